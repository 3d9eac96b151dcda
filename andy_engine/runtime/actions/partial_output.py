"""`OutputDelta`: reading a typed answer while it is being written."""

from collections.abc import Callable
from typing import Any

from andy_engine.events.types import OutputDelta
from andy_engine.journal.messages import AssistantMessage
from andy_engine.runtime.run import Run
from andy_tools.support.text import clean

_GROWTH = 1.02  # each reading parses all of it, so a long answer is read at growing intervals
_SHORT_CHARS = 1000


class PartialOutput:
    def __init__(self, run: Run, read: Callable[[str | None, str], Any]) -> None:
        self._run, self._read = run, read
        self.restart()

    def restart(self) -> None:
        self._written: dict[object, str] = {None: "".join(self._run.state.pieces)}
        self._read_at: dict[object, int] = {}
        self.shown: Any = None

    def add(self, key: object, tool: str | None, piece: str) -> None:
        """`tool` is None for a piece of the text."""
        key = tool and (tool, key)
        text = self._written.pop(key, "")
        text += piece  # with one reference to it, this copies nothing
        self._written[key] = text
        if len(text) < _SHORT_CHARS or len(text) > self._read_at.get(key, 0) * _GROWTH:
            self._read_at[key] = len(text)
            self._show(tool, text)

    def finish(self, reply: AssistantMessage) -> None:
        """Some vendors send a call whole."""
        self._show(None, "".join(self._run.state.pieces) + reply.text)
        for call in reply.tool_calls:
            self._show(call.name, call.arguments)

    def _show(self, tool: str | None, text: str) -> None:
        partial, run = self._read(tool, clean(text)), self._run
        if partial is not None and partial != self.shown:
            self.shown = partial
            run.listeners.emit(OutputDelta(run.id, run.setup.clock.now(), partial))
