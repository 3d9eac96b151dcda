"""What a rehearsal found."""

from collections.abc import Iterator
from typing import Literal

from andy_engine.journal.messages import ToolCall
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_tools.support.frozen import frozen
from andy_tools.support.text import one_line


@frozen
class Take:
    """What one agent did about one message."""

    calls: tuple[ToolCall, ...]
    response: str
    stop_reason: StopReason | None
    """None if the run did not end, or was stopped at a call that the record cannot answer."""
    turns: int
    usage: Usage
    """What it used, without its sub-agents, which a rehearsal does not run."""


@frozen
class Difference:
    """The first place at which the rehearsed run differs from the recorded one."""

    kind: Literal["call", "missing_call", "stop_reason", "output", "wording", "unchecked"]
    ref: int
    """The ref of the recorded reply, or of the message if it got no reply."""
    recorded: str
    rehearsed: str


@frozen
class Exchange:
    """One user message, with what the recorded agent and the changed agent did about it."""

    ref: int
    message: str
    recorded: Take
    rehearsed: Take
    difference: Difference | None


@frozen
class Rehearsal:
    """The report that `rehearse` returns. Print it for a readable summary."""

    session_id: str
    exchanges: tuple[Exchange, ...]
    """One item for each run that a user began."""
    problem: str = ""
    """Why it could not be played to its end, or "" if it was."""
    notes: tuple[str, ...] = ()
    """Remarks on where your options did not apply, as after a handoff."""

    @property
    def differences(self) -> tuple[Difference, ...]:
        """The first difference of each exchange that has one."""
        return tuple(each.difference for each in self.exchanges if each.difference)

    @property
    def passed(self) -> bool:
        """Whether it was played to its end, with no difference but `wording` or `unchecked`."""
        return not self.problem and all(
            d.kind in ("wording", "unchecked") for d in self.differences
        )

    @property
    def recorded_usage(self) -> Usage:
        """The tokens and cost of the recorded runs, in total."""
        return sum((each.recorded.usage for each in self.exchanges), NO_USAGE)

    @property
    def rehearsed_usage(self) -> Usage:
        """The tokens and cost of the rehearsed runs, in total."""
        return sum((each.rehearsed.usage for each in self.exchanges), NO_USAGE)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        verdict = "not played" if self.problem else "passed" if self.passed else "parted"
        yield f"{one_line(self.session_id, 200)}: {verdict}, messages: {len(self.exchanges)}"
        yield from (f"  {one_line(said, 600)}" for said in (self.problem, *self.notes) if said)
        yield from _side_by_side("  ", _spent(self.recorded_usage), _spent(self.rehearsed_usage))
        for number, each in enumerate(self.exchanges, 1):
            if (found := each.difference) is not None:
                what = found.kind.replace("_", " ")
                yield f"  Message {number} ({one_line(each.message, 60)}): {what}, ref {found.ref}"
                yield from _side_by_side("    ", found.recorded, found.rehearsed)


def _side_by_side(indent: str, recorded: str, rehearsed: str) -> Iterator[str]:
    yield f"{indent}recorded:  {one_line(recorded, 300)}"
    yield f"{indent}rehearsed: {one_line(rehearsed, 300)}"


def _spent(usage: Usage) -> str:
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.total_tokens:,} tokens, {cost}"
