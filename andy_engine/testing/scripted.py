"""A model that follows a script, and fails if the run strays from it."""

import asyncio
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from andy_engine.journal.messages import AssistantMessage, ToolCall
from andy_engine.llm.prices import Prices
from andy_engine.llm.provider import DeltaSink, ModelProfile, ModelReply, ModelRequest, call_sink
from andy_tools.calls import MaybeAwaitable, resolved

Reply = str | ToolCall | Sequence[ToolCall] | AssistantMessage | ModelReply | Exception
ScriptStep = Reply | Callable[[ModelRequest], MaybeAwaitable[Reply]]


class ScriptError(AssertionError):
    """The run did not go as the script or the recording says."""


def call(name: str, /, **arguments: Any) -> ToolCall:
    """Return a script step that calls a tool. A list of them is one reply with several calls."""
    return ToolCall(name, json.dumps(arguments))


def cut_off(text: str = "", *calls: ToolCall) -> AssistantMessage:
    """Return a script step whose reply is cut off by the output limit."""
    return AssistantMessage(text, calls, finish="length")


async def hang(_: ModelRequest) -> NoReturn:
    """Never answer. Put the function itself in a script, to test timeouts and cancellation."""
    while True:
        await asyncio.Event().wait()


class ScriptedProvider:
    """A model for tests, which answers each request with the next step of a script.

    `requests` lists what it was sent. As a context manager, it calls `assert_finished` on leaving.

        llm = ScriptedProvider([call("order_status", order_id="A-1"), "It has shipped."])
        container = AndyContainer(tools=[order_status], llm_provider=llm)

    Args:
        steps: Each is text, a `call`, a list of calls, an `AssistantMessage`, a `ModelReply`, an
            exception to raise, or a function from the request to one of those.
        name: The model's name.
        context_window: Its window in tokens.
        prices: Its prices, for testing costs and budgets.
    """

    def __init__(
        self,
        steps: Iterable[ScriptStep],
        *,
        name: str = "scripted",
        context_window: int | None = None,
        prices: Prices | None = None,
    ) -> None:
        self.profile = ModelProfile(name, context_window, prices)
        self.requests: list[ModelRequest] = []
        self._steps = [steps] if isinstance(steps, str) else list(steps)
        self._failure: AssertionError | None = None

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        """Answer with the next step. Raises ScriptError if there is none left."""
        self.requests.append(request)
        try:
            if len(self.requests) > len(self._steps):
                raise ScriptError(f"Request {len(self.requests)} is one more than the script has.")
            step = self._steps[len(self.requests) - 1]
            reply = _as_reply(await resolved(step(request)) if callable(step) else step)
        except AssertionError as failure:  # the run turns it into a result, which a test may miss
            self._failure = self._failure or failure
            raise
        if deltas is not None:
            if reply.message.reasoning:
                deltas.reasoning(reply.message.reasoning)
            for word in re.findall(r"\s*\S+|\s+", reply.message.text):
                deltas.text(word)
        if (arguments := call_sink(deltas)) is not None:
            for place, each in enumerate(reply.message.tool_calls):
                for word in re.findall(r"\s*\S+", each.arguments):
                    arguments(place, each.name, word)
        return reply

    async def aclose(self) -> None:
        """Do nothing, since there is nothing to close."""

    def assert_finished(self) -> None:
        """Fail if there was a request too many or too few, or a step's own assertion failed."""
        if self._failure is not None:
            raise self._failure
        if (unused := len(self._steps) - len(self.requests)) > 0:
            raise ScriptError(f"{unused} of the script's {len(self._steps)} steps were not used.")

    def __enter__(self) -> "ScriptedProvider":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or self._failure is not None:
            self.assert_finished()


def _as_reply(reply: Reply) -> ModelReply:
    match reply:
        case Exception():
            raise reply
        case ModelReply():
            return reply
        case AssistantMessage():
            return ModelReply(reply)
        case str():
            return ModelReply(AssistantMessage(reply))
        case ToolCall():
            return ModelReply(AssistantMessage("", (reply,)))
    return ModelReply(AssistantMessage("", tuple(reply)))
