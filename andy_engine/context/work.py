"""What the latest run has done: a fold over the journal."""

from typing import Literal

from andy_engine.context.reading import attached
from andy_engine.context.recent import Recent, Said
from andy_engine.context.room import Room
from andy_engine.journal.entries import CallStarted, Entry, RunStarted
from andy_engine.journal.messages import AssistantMessage, ToolCall, ToolMessage
from andy_tools.support.frozen import frozen
from andy_tools.support.text import one_line
from andy_tools.tool import Effect

ARGUMENT_CHARS = 200
OUTCOME_CHARS = 200
_REPORT_CHARS = 4000
_REPORT_ROWS = 150


@frozen
class CallRecord:
    """One finished call, with excerpts of its arguments and its outcome."""

    ref: int
    """The result's place in the journal. The model reads all of it with `recall(ref=...)`."""
    name: str
    """The tool's name."""
    arguments: str
    """The start of the arguments, on one line."""
    outcome: str
    """The start of the result, on one line."""
    status: Literal["ok", "failed", "outcome unknown"]
    effect: Effect | None
    """The effect that the tool declares, or None if the call was never started."""

    def __str__(self) -> str:
        return f"- [ref {self.ref}] {self.name}({self.arguments}) -> {self.status}: {self.outcome}"


class Work:
    def __init__(self, rows: int = _REPORT_ROWS) -> None:
        self.calls: Recent[CallRecord] = Recent(rows)
        self.remarks: Recent[Said] = Recent(rows)
        """The model's text."""
        self.open: dict[str, ToolCall] = {}
        self._rows = rows
        self._effects: dict[str, Effect] = {}

    def apply(self, entry: Entry, ref: int) -> None:
        match entry:
            case AssistantMessage():
                self.open = {call.key: call for call in entry.tool_calls}
                if entry.text.strip():
                    self.remarks.append(Said(ref, entry.text[: 2 * _REPORT_CHARS]))
            case CallStarted():
                self._effects[entry.call_key] = entry.effect
            case ToolMessage():
                self.calls.append(self._record(entry, ref))
            case RunStarted():
                self.calls, self.remarks = Recent(self._rows), Recent(self._rows)

    def report(self) -> str:
        """The response of a run that was stopped before the model could answer."""
        room, said = Room(_REPORT_CHARS), self.remarks.last(_REPORT_ROWS)
        remarks = room.rows("What the model said", said, lambda remark: remark.text)
        calls = room.rows("Work so far", self.calls.last(_REPORT_ROWS))
        room.give(0.5, remarks, calls)
        room.give(1, remarks, calls)
        return room.text.strip()

    def _record(self, message: ToolMessage, ref: int) -> CallRecord:
        call, result = self.open[message.call_key], message.result
        images = f" (with {attached(message)})" if result.images or result.files else ""
        return CallRecord(
            ref,
            one_line(call.name, 64),
            one_line(call.readable_arguments, ARGUMENT_CHARS),
            one_line(result.text, OUTCOME_CHARS) + images,
            "outcome unknown" if result.outcome_unknown else "failed" if result.is_error else "ok",
            self._effects.pop(call.key, None),
        )
