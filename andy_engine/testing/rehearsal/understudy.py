"""An executor that answers from a record, and so runs none of the host's tools."""

import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic_core import to_json

from andy_engine.features.names import RECALL, WRITE_NOTE
from andy_engine.journal.messages import ToolCall
from andy_engine.testing.rehearsal.scenes import RecordedCall, Scene
from andy_tools.arguments import ArgumentError, parse
from andy_tools.calls import CallDeferred, Invocation
from andy_tools.context import ToolContext
from andy_tools.executor import Scope, ToolExecutor, secrets_of
from andy_tools.permissions.rules import Permissions
from andy_tools.results import ToolResult

SameCall = Callable[[ToolCall, ToolCall], bool]
_OF_THE_JOURNAL = {RECALL, WRITE_NOTE, "update_plan", "final_answer", "find_tools"}


def journal_tools(executor: ToolExecutor) -> set[str]:
    """The engine's tools that touch nothing but the rehearsal's own copy of the conversation."""
    return _OF_THE_JOURNAL - executor.registry.toolbox.by_name.keys()


class Understudy(ToolExecutor):
    def __init__(self, real: ToolExecutor, scene: Scene, same_call: SameCall | None) -> None:
        # Without the network, no vendor is asked to run a tool of its own.
        super().__init__(
            real.registry, permissions=Permissions(network=False), secrets=secrets_of(real)
        )
        self._same_call = same_call
        self.unused = list(scene.calls)
        self._places = {each: place for place, each in enumerate(scene.calls)}
        self._used: list[RecordedCall] = []
        self.calls: list[ToolCall] = []
        self.stray = ""
        """The first call that the record could not answer."""
        self._is_stopping = False
        for each in scene.calls:  # an imported or a refused call was never started
            known = real.registry.toolbox.by_name.get(each.call.name)
            each.effect = each.effect or (known.effect if known else None)

    async def execute(
        self,
        name: str,
        arguments: str | Mapping[str, Any],
        context: ToolContext | None = None,
        *,
        scope: Scope | None = None,
        on_start: Callable[[Invocation], Awaitable[None]] | None = None,
    ) -> ToolResult:
        assert scope is not None and context is not None
        if self._is_stopping:
            raise CallDeferred
        tool = scope.toolbox.by_name.get(name)
        is_handoff = tool and name.startswith("transfer_to_") and name not in self.registry
        if name not in journal_tools(self):
            written = arguments if isinstance(arguments, str) else to_json(arguments).decode()
            call = ToolCall(name, written)
            result = self._answer(call, is_withheld=name in scope.toolbox.withheld)
            if not is_handoff:
                if tool is not None and on_start is not None:  # the guards go by its effect
                    await on_start(Invocation(tool, {}, context, _parsed(call) or {}))
                return result
        bare = Scope(scope.toolbox)  # the host's tool hooks may act, as its tools do
        return await super().execute(name, arguments, context, scope=bare, on_start=on_start)

    def _answer(self, call: ToolCall, is_withheld: bool) -> ToolResult:
        """Raises CallDeferred, which pauses the run, if the record has no answer."""
        self.calls.append(call)
        found = next((each for each in self._in_reach() if self._is_same(each.call, call)), None)
        if found is None or (is_withheld and found.result and not found.result.is_error):
            found, self.stray = None, described(call) + " (not offered to it)" * is_withheld
        elif found in self.unused:
            self.unused.remove(found)
            self._used.append(found)
        if found is None or found.result is None:
            self._is_stopping = True
            raise CallDeferred
        return found.result

    def _in_reach(self) -> list[RecordedCall]:
        """Reads may be reordered or repeated, but not across a write, which may change them."""
        place = self._places.__getitem__
        since = max((place(each) for each in self._used if each.effect != "read"), default=0)
        until = next((place(each) for each in self.unused if each.effect != "read"), math.inf)
        again = [each for each in reversed(self._used) if each.effect == "read"]
        return [each for each in (*self.unused, *again) if since <= place(each) <= until]

    def _is_same(self, recorded: ToolCall, new: ToolCall) -> bool:
        if recorded.name != new.name:
            return False
        old, given = _parsed(recorded), _parsed(new)
        if old is None or given is None:
            return recorded.broken_arguments == new.arguments
        return old == given or bool(self._same_call and self._same_call(recorded, new))


def described(call: ToolCall) -> str:
    return f"{call.name} {call.broken_arguments or call.arguments}"


def _parsed(call: ToolCall) -> Mapping[str, Any] | None:
    try:
        return parse(call.broken_arguments or call.arguments)
    except ArgumentError:
        return None
