"""The events of a stored journal. Every process makes the same ones, with the same ids."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import cast

from andy_engine.context.conversation import Conversation
from andy_engine.events.fold import events_of
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import ContinuationProgress, Event, ProgressKind
from andy_engine.journal.entries import (
    ChildEntry,
    Entry,
    RunEnded,
    RunResumed,
    RunStarted,
    RunSuspended,
)
from andy_engine.journal.stop_reason import StopReason
from andy_engine.llm.errors import ErrorKind, ProviderError
from andy_engine.policies.state import RunState
from andy_engine.runtime import ending
from andy_engine.sessions import history
from andy_engine.sessions.loaded import ANY_RESULT_CHARS

IDS_PER_ENTRY = 10


class Replay:
    def __init__(self) -> None:
        self._conversation = Conversation(ANY_RESULT_CHARS)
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
            case RunEnded() | RunSuspended(stop_reason=StopReason.AWAITING_INPUT):
                self._is_paused = isinstance(entry, RunSuspended)
                yield from self._ending(entry, at)
            case RunResumed() if not self._is_paused:
                pass  # to a follower, a run that moved to another process never stopped
            case _:
                self._is_paused &= not isinstance(entry, RunResumed)
                yield from events_of(entry, self._state, self._run_id, at, lambda call: call)

    def _ending(self, entry: RunEnded | RunSuspended, at: float) -> Iterator[Event]:
        state, reason = self._state, entry.stop_reason
        own = slice(self._start, len(self._times))
        result = SimpleAgentResult(
            response=ending.response_of(state, self._conversation, reason),
            stop_reason=reason,
            turn_count=state.turns,
            duration=timedelta(
                seconds=history.elapsed(self._conversation.entries[own], self._times[own])
            ),
            usage=state.usage,
            run_id=self._run_id,
            provider_error=_provider_error(entry),
            pending=self._conversation.calls.pending,
            files=tuple(state.files),
        )
        if reason in ending.NO_PROGRESS:
            yield ContinuationProgress(
                self._run_id, at, "no_progress_detected", state.window, state.turns
            )
        kind: ProgressKind = "completed" if result.success else "stopped"
        yield ContinuationProgress(self._run_id, at, kind, state.window, state.turns, result=result)


def _provider_error(entry: RunEnded | RunSuspended) -> ProviderError | None:
    if isinstance(entry, RunSuspended) or entry.error_kind is None:
        return None
    return _StoredError(entry.detail, status=entry.status, kind=cast(ErrorKind, entry.error_kind))


class _StoredError(ProviderError):
    """Its message already names the provider."""

    def __str__(self) -> str:
        return self.message
