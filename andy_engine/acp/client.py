"""`AcpAgent`: another program's agent, as a tool or as the model."""

import asyncio
import importlib
import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, cast
from weakref import WeakKeyDictionary

import acp
from acp import schema

from andy_engine.acp.relay import Relay
from andy_engine.context.reading import readable
from andy_engine.journal.messages import AssistantMessage
from andy_engine.journal.usage import Usage
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.provider import DeltaSink, ModelProfile, ModelReply, ModelRequest
from andy_engine.runtime.run import Run, current_run
from andy_tools.results import ToolError, ToolResult, failure
from andy_tools.selection import ToolSelection
from andy_tools.support import child
from andy_tools.support.clock import Timeout
from andy_tools.support.text import SHORTEST_SECRET, looks_secret, one_line
from andy_tools.tool import VALID_NAME, Tool

START_SECONDS = 60


class _FailedError(Exception):
    def __init__(self, message: str, was_prompted: bool) -> None:
        super().__init__(message)
        self.was_prompted = was_prompted


class AcpAgent:
    """Runs another program's agent over ACP, as a tool (`as_tool`) or as an agent's model.

    Each prompt starts the program afresh, and ends it. Its requests for permission are judged by
    the run's own permissions.

    Args:
        command: The program and its arguments, as a list or one line. No shell reads it.
        name: The name of the tool or the model.
        env: Its environment, besides a few harmless variables such as PATH and HOME.
        tools: Names or patterns of the run's tools to lend it.
        timeout: Seconds that it may take over one prompt.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        *,
        name: str = "acp_agent",
        env: Mapping[str, str] | None = None,
        tools: Iterable[str] = (),
        timeout: float = 3600,
    ) -> None:
        self._argv = shlex.split(command) if isinstance(command, str) else [*map(str, command)]
        if not self._argv or not VALID_NAME.fullmatch(name):
            raise ValueError("AcpAgent needs a command, and a name of letters, digits and `_`.")
        self.profile = ModelProfile(name)
        self._env = dict(env or {})
        self._secrets = [
            v for k, v in self._env.items() if looks_secret(k, v) and len(v) >= SHORTEST_SECRET
        ]
        self._lent = ToolSelection(tools, exclude=[name])
        self._timeout = timeout
        self._prompted: WeakKeyDictionary[Run, int] = WeakKeyDictionary()

    def as_tool(self, *, description: str, needs_approval: bool = False) -> Tool:
        """Return a tool that gives the agent a `task`, and returns its answer.

        `description` tells the model what the agent is good for.
        """
        name = self.profile.name

        async def delegate(task: str) -> ToolResult:
            if (run := current_run()) is None:
                raise ToolError("This tool works only inside an agent.")
            relay = Relay(run, name, (name,), None)
            try:
                response = await self._prompt(run, relay, task)
            except _FailedError as error:
                return failure(
                    str(error), output=relay.safe(relay.answer), outcome_unknown=error.was_prompted
                )
            if response.stop_reason != "end_turn":
                return failure(
                    f"{name} stopped: {response.stop_reason}.", output=relay.safe(relay.answer)
                )
            return ToolResult(relay.safe(relay.answer))

        return Tool(
            delegate,
            name=name,
            description=description,
            needs_approval=needs_approval,
            timeout=math.inf,
        )

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        """Send the conversation to the agent as one prompt, and return its answer.

        The agent acts on its own, so a failure is a `ProviderError` that is never retried.
        """
        name, run = self.profile.name, current_run()
        try:
            if run is None or request.purpose != "turn":
                raise _FailedError(
                    "It acts on its own, so it serves only as an agent's model.", False
                )
            if run.setup.parse_output is not None:
                raise _FailedError("It cannot give an output_type. Use it as a tool.", False)
            if self._prompted.get(run) == run.state.turns or _is_asked_again(run):
                raise _FailedError("It has had this prompt, which is not sent again.", True)
            self._prompted[run] = run.state.turns
            response = await self._prompt(
                run, relay := Relay(run, name, (), deltas), _as_text(request)
            )
            if response.stop_reason not in ("end_turn", "refusal"):
                raise _FailedError(
                    f"It stopped: {response.stop_reason}. {relay.safe(relay.answer)}", True
                )
        except _FailedError as error:
            raise ProviderError(str(error), provider=name, kind="rejected") from None
        text = relay.safe(relay.answer) if relay.answer.strip() else "(It finished without a word.)"
        message = AssistantMessage(
            text, finish="stop" if response.stop_reason == "end_turn" else "content_filter"
        )
        used = response.usage
        return ModelReply(message, Usage(used.input_tokens, used.output_tokens) if used else None)

    async def aclose(self) -> None:
        """Do nothing, since no process outlives its prompt."""

    async def _prompt(self, run: Run, relay: Relay, text: str) -> schema.PromptResponse:
        folder, session_id, process = run.setup.working_directory, None, None
        relay.secrets += self._secrets
        try:
            async with AsyncExitStack() as stack:
                servers: list[Any] = []
                if self._lent.include:
                    lending = await asyncio.to_thread(
                        importlib.import_module, "andy_engine.acp.lending"
                    )
                    servers.append(await stack.enter_async_context(lending.lent(run, self._lent)))
                    relay.secrets.append(servers[0].headers[0].value.removeprefix("Bearer "))
                process = await stack.enter_async_context(
                    child.running(self._argv, folder, self._env)
                )
                agent = acp.connect_to_agent(cast(acp.Client, relay), process.stdin, process.stdout)
                stack.push_async_callback(_quietly_close, agent)
                with Timeout(run.setup.clock, START_SECONDS):
                    offers = (await agent.initialize(acp.PROTOCOL_VERSION)).agent_capabilities
                    if servers and not (
                        offers and offers.mcp_capabilities and offers.mcp_capabilities.http
                    ):
                        raise _FailedError(
                            "It cannot be lent tools: it takes no HTTP MCP server.", False
                        )
                    session_id = (
                        await agent.new_session(str(folder), mcp_servers=servers)
                    ).session_id
                with Timeout(run.setup.clock, self._timeout):
                    try:
                        return await agent.prompt(session_id, [schema.TextContentBlock(text=text)])
                    except asyncio.CancelledError:
                        with suppress(Exception):
                            await asyncio.wait_for(agent.cancel(session_id), 0.2)
                        raise
        except (acp.RequestError, OSError, ValueError) as error:
            is_gone = isinstance(error, ConnectionError) and process is not None
            cause = process.last_words if process and is_gone else str(error) or "it timed out"
            cause += f": {error.data}" if isinstance(error, acp.RequestError) and error.data else ""
            message = f"{self.profile.name} failed: {one_line(relay.safe(cause), 400)}"
            raise _FailedError(message.removesuffix(".") + ".", session_id is not None) from None


async def _quietly_close(agent: Any) -> None:
    with suppress(Exception):
        await agent.close()


def _is_asked_again(run: Run) -> bool:
    """A second turn for one message follows a crash, or an answer that a hook refused."""
    return run.state.asks > 1


def _as_text(request: ModelRequest) -> str:
    said = [found for message in request.messages if (found := readable(message))]
    lines = [text if len(said) == 1 else f"{who}: {text}" for who, text in said]
    return "\n\n".join(filter(None, [request.system_prompt, *lines]))
