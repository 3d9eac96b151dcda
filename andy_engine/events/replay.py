"""The events of a stored journal. Every process makes the same ones, with the same ids."""

from collections.abc import Iterator
from dataclasses import replace

from andy_engine.context.work import Work
from andy_engine.events.fold import events_of, last_events, result_of
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import Event
from andy_engine.journal.calls import Calls
from andy_engine.journal.entries import (
    ChildEntry,
    Entry,
    RunEnded,
    RunResumed,
    RunStarted,
    RunSuspended,
)
from andy_engine.journal.messages import AssistantMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.policies.state import RunState

IDS_PER_ENTRY = 10
_UNTIMED = ("activation", "answered", "arrived", "configured", "hushed", "spent")


class Replay:
    """A fold that holds no more than the latest run needs."""

    def __init__(self) -> None:
        self.root = Track(Calls())

    def events(self, entry: Entry, at: float) -> list[tuple[int, Event]]:
        first_id = self.root.length * IDS_PER_ENTRY
        self.apply(entry, at)
        return list(enumerate(self.root.events(entry, at), first_id))

    def apply(self, entry: Entry, at: float) -> None:
        self.root.state.calls.apply(entry)
        self.root.apply(entry, at)


class Track:
    """The runs of one conversation in a tree."""

    def __init__(self, calls: Calls, length: int = 0) -> None:
        self.length = length
        self.state = RunState(calls, None)
        self.run_id = ""
        self.ending: RunEnded | RunSuspended | None = None
        self._work = Work()
        self._was_paused = self._is_paused = False
        self.children: dict[str, Track] = {}
        self._lengths: dict[str, int] = {}
        """The length of each child's journal."""
        self._earlier, self._began, self._latest, self._is_working = 0.0, 0.0, 0.0, False

    @property
    def elapsed(self) -> float:
        """What passes after the last entry before a crash or a pause is not counted."""
        return self._earlier + max(self._latest - self._began, 0)

    def apply(self, entry: Entry, at: float) -> None:
        if isinstance(entry, RunStarted):
            self.state, self.ending = RunState(self.state.calls, None), None
            going = self.state.calls.children
            self.children = {name: each for name, each in self.children.items() if name in going}
            self.run_id, self._is_paused = entry.run_id, False
        self.state.apply(entry)
        self._work.apply(entry, self.length)
        self._count_time(entry, at)
        self.length += 1
        match entry:
            case AssistantMessage():
                self.state.calls.keep_wire_ids(0)  # no reply is admitted here
            case ChildEntry(child=name):
                if name not in self.children:
                    calls = self.state.calls.children[name]
                    self.children[name] = Track(calls, self._lengths.get(name, 0))
                self.children[name].apply(entry.entry, at)
                self._lengths[name] = self.children[name].length
            case RunEnded() | RunSuspended() if not _is_handed_over(entry):
                self._is_paused, self.ending = True, entry
            case RunResumed():
                self._was_paused, self._is_paused = self._is_paused, False

    def events(self, entry: Entry, at: float) -> Iterator[Event]:
        """The events of the entry that was applied last."""
        match entry:
            case ChildEntry(child=name):
                for event in self.children[name].events(entry.entry, at):
                    yield replace(event, origin=(name, *event.origin))
            case RunEnded() | RunSuspended() if not _is_handed_over(entry):
                yield from last_events(self.result(entry), self.state, entry.timestamp)
            case RunResumed() if not self._was_paused:
                pass  # to a follower, a run that moved to another process never stopped
            case _:
                yield from events_of(entry, self.state, self.run_id, at)

    def result(self, ending: RunEnded | RunSuspended) -> SimpleAgentResult:
        if ending.elapsed is None:  # no run of its own wrote it, or the first release did
            ending = replace(ending, elapsed=self.elapsed)
        return result_of(ending, self.state, lambda: self._work, self.run_id)

    def _count_time(self, entry: Entry, at: float) -> None:
        if isinstance(entry, RunStarted | RunResumed):
            self._earlier = entry.elapsed if isinstance(entry, RunResumed) else 0.0
            self._began, self._is_working = at, True
        if self._is_working and entry.kind not in _UNTIMED:
            self._latest = at
        self._is_working &= not isinstance(entry, RunSuspended | RunEnded)


def _is_handed_over(entry: RunEnded | RunSuspended) -> bool:
    """Its process was leaving, and another will carry the run on."""
    has_paused = entry.stop_reason is StopReason.AWAITING_INPUT
    return isinstance(entry, RunSuspended) and not (has_paused or entry.scope_raised)
