"""The events of a stored journal. Every process makes the same ones, with the same ids."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from andy_engine.context.conversation import Conversation
from andy_engine.events.fold import events_of, last_events, result_of, time_at_work
from andy_engine.events.types import Event
from andy_engine.journal.entries import (
    ChildEntry,
    Entry,
    RunEnded,
    RunResumed,
    RunStarted,
    RunSuspended,
)
from andy_engine.journal.stop_reason import StopReason
from andy_engine.policies.state import RunState

IDS_PER_ENTRY = 10


class Replay:
    def __init__(self) -> None:
        self._conversation = Conversation()
        self._root = _Track(self._conversation)

    def read(self, entries: Sequence[Entry], times: Sequence[float]) -> list[tuple[int, Event]]:
        found: list[tuple[int, Event]] = []
        for entry, at in zip(entries, times, strict=True):
            first_id = len(self._conversation.entries) * IDS_PER_ENTRY
            self._conversation.append(entry)
            found += enumerate(self._root.events(entry, at), first_id)
        return found


class _Track:
    """The runs of one conversation in a tree."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._state = RunState(conversation.calls, None)
        self._run_id = ""
        self._start = 0
        self._is_paused = False
        self._times: list[float] = []
        self._children: dict[str, _Track] = {}

    def events(self, entry: Entry, at: float) -> Iterator[Event]:
        if isinstance(entry, RunStarted):
            self._state = RunState(self._conversation.calls, None)
            self._run_id, self._start, self._is_paused = entry.run_id, len(self._times), False
        self._times.append(at)
        self._state.apply(entry)
        match entry:
            case ChildEntry(child=name):
                if name not in self._children:
                    self._children[name] = _Track(self._conversation.children[name][1])
                for event in self._children[name].events(entry.entry, at):
                    yield replace(event, origin=(name, *event.origin))
            case RunEnded() | RunSuspended() if not _is_handed_over(entry):
                self._is_paused = isinstance(entry, RunSuspended)
                yield from self._ending(entry)
            case RunResumed() if not self._is_paused:
                pass  # to a follower, a run that moved to another process never stopped
            case _:
                self._is_paused &= not isinstance(entry, RunResumed)
                yield from events_of(entry, self._state, self._run_id, at)

    def _ending(self, entry: RunEnded | RunSuspended) -> Iterator[Event]:
        if entry.elapsed is None:  # no run of its own wrote it, or the first release did
            own = slice(self._start, len(self._times))
            elapsed = time_at_work(self._conversation.entries[own], self._times[own])
            entry = replace(entry, elapsed=elapsed)
        result = result_of(entry, self._state, self._conversation, self._run_id)
        return last_events(result, self._state, entry.timestamp)


def _is_handed_over(entry: RunEnded | RunSuspended) -> bool:
    """Its process was leaving, and another will carry the run on."""
    has_paused = entry.stop_reason is StopReason.AWAITING_INPUT
    return isinstance(entry, RunSuspended) and not (has_paused or entry.scope_raised)
