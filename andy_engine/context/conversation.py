"""One journal, and the folds that are kept up with it."""

import asyncio
import threading
from collections.abc import Iterable
from typing import Any, Protocol

from andy_engine.context.digest import Digest
from andy_engine.context.gauge import Gauges
from andy_engine.context.sent import Sent
from andy_engine.context.view import View
from andy_engine.journal.calls import Calls, check_arguments
from andy_engine.journal.entries import (
    ChildEntry,
    Cleared,
    Delegated,
    Entry,
    HandedOff,
    Marked,
    PlanRevised,
    Received,
    Reported,
    RunEnded,
)
from andy_engine.journal.members import AboutChild, Member
from andy_engine.journal.news import News
from andy_engine.journal.plan import Plan
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.transcript import TranscriptError

MAX_RESULT_CHARS = 16_000
# These come every turn, so they skip the folds that do not read them.
_ACCOUNTS = frozenset({"turn_started", "reserved", "spent"})
_OF_A_ROUND = frozenset({"turn_started", "assistant", "call_started", "tool"})
_ABOUT_CHILDREN = (ChildEntry, Delegated, Reported, Received, Marked)


class Sink(Protocol):
    """Makes a session's journal durable."""

    has_mail: bool
    """The latest commit found text queued for the run."""

    @property
    def is_leaving(self) -> bool:
        """This process is giving the run up, and another may resume it."""

    def note_append(self) -> float:
        """Returns the time that is stored with the entry."""

    async def commit(self) -> None: ...

    async def look(self) -> None:
        """Journal what has arrived for the session, or fallen due."""

    def commit_soon(self) -> None:
        """Once the run next waits for anything, unless it has committed by then."""


class Past(Protocol):
    """A session's stored journal, for what has left memory."""

    async def read(self, start: int, end: int) -> list[Entry]: ...

    async def conversation(self, max_result_chars: int) -> "Conversation":
        """A new fold of it."""

    def archive(self) -> Any: ...


class Conversation:
    """A journal in memory, with the folds that `append` keeps up to date."""

    def __init__(
        self, entries: Iterable[Entry] = (), max_result_chars: int = MAX_RESULT_CHARS
    ) -> None:
        self.entries: list[Entry] = []
        """From `first_ref` on. Only a session lets go of earlier ones."""
        self.first_ref = 0
        self.past: Past | None = None
        self.calls = Calls()
        self.news = News()
        self.view = View(max_result_chars)
        self.sent = Sent()
        self.gauges = Gauges()
        self.plan: Plan | None = None
        self.handoff: HandedOff | None = None
        """The latest handoff, which decides who holds the conversation."""
        self.memo: dict[object, Any] = {}
        self.archive: Any = None
        """The index of what is hidden, which `recall` builds when it is first needed."""
        self.sink: Sink | None = None
        self.children: dict[str, tuple[Member, Conversation]] = {}
        self.workers: dict[str, asyncio.Task[None]] = {}
        """The tasks that run its children."""
        self.name = ""
        self._parent: Conversation | None = None
        self._digest: Digest | None = None
        self.cleared_at = 0
        self._lock = threading.Lock()  # a sync tool may rename the agent from its thread
        for entry in entries:
            self.restore(entry)

    def __getstate__(self) -> dict[str, Any]:
        return (
            vars(self)
            | {"memo": {}, "workers": {}}
            | dict.fromkeys(("archive", "sink", "past", "_lock"))
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def length(self) -> int:
        return self.first_ref + len(self.entries)

    def holder(self, first: str | None) -> str | None:
        """The definition that has the conversation which began with `first`."""
        if (handoff := self.handoff) is None or handoff.first != first:
            return first
        is_pending = self.calls.open and handoff.call_key in self.calls.round
        return handoff.by if is_pending else handoff.to

    def restore(self, entry: Entry) -> None:
        """Append an entry that comes from outside."""
        try:
            check_arguments(entry)
            self.append(entry)
        except ValueError as problem:
            message = f"The transcript is damaged at entry {self.length}: {problem}."
            raise TranscriptError(message) from None

    async def read(self, start: int, end: int) -> list[Entry]:
        first = self.first_ref
        recent = self.entries[max(start - first, 0) : max(end - first, 0)]
        if self.past is None or start >= first:
            return recent
        return [*await self.past.read(start, min(end, first)), *recent]

    def let_go(self, before: int) -> None:
        """Drop the entries before this ref, which are stored."""
        _ = self.digest
        with self._lock:
            del self.entries[: before - self.first_ref]
            self.first_ref = before

    async def copy(self) -> "Conversation":
        """Nothing that is added to it is stored."""
        chars = self.view.max_result_chars
        if self.past is None:
            return await asyncio.to_thread(Conversation, self.entries.copy(), chars)
        copy = await self.past.conversation(chars)
        for entry in await self.read(copy.length, self.length):
            copy.append(entry)
        return copy

    def append(self, entry: Entry) -> float | None:
        """Returns the time that is stored with the entry, if it is stored."""
        if self._parent is not None:  # it comes back through the root
            return self._parent.append(ChildEntry(self.name, entry))
        with self._lock:
            self._fold(entry)
            at = None if self.sink is None else self.sink.note_append()
            self.entries.append(entry)
        return at

    @property
    def root(self) -> "Conversation":
        return self if self._parent is None else self._parent.root

    def settle(self, now: float, *, spares_background: bool = True) -> None:
        """A crash, a pause or an export during a round leaves calls and children unfinished."""
        self.end_children(now, spares_background and self.sink is not None)
        for result in self.calls.interrupted():
            self.append(result)

    def end_children(self, now: float, spares_background: bool) -> None:
        for name, (member, _) in self.children.items():
            if not (spares_background and member.outlives):
                self.end_child(name, now)

    def end_child(self, name: str, now: float) -> None:
        """For a child that no task is running."""
        member, child = self.children[name]
        if member.is_at_work:
            child.settle(now)
            if member.run_start is not None:
                child.append(RunEnded(StopReason.CANCELLED, now))
            self.append(Reported(name, StopReason.CANCELLED, ""))
            self.append(Received(name))

    def _fold(self, entry: Entry) -> None:
        if entry.kind not in _OF_A_ROUND:
            self.gauges.apply(entry)
        if entry.kind in _ACCOUNTS:
            return
        if entry.kind == "requested":
            self.sent = self.sent.after(entry, self.view.messages)
            return
        self.calls.apply(entry)
        if entry.kind != "call_started":
            self.view.apply(entry, self.first_ref + len(self.entries))
        if entry.kind in _OF_A_ROUND and not (
            entry.kind == "tool" and entry.result.outcome_unknown
        ):
            return
        if self._parent is None:
            self.news = self.news.after(entry, self.calls.as_run)
        if isinstance(entry, PlanRevised):
            self.plan = entry.plan
        elif isinstance(entry, Cleared):
            self.view, self.plan, self._digest = View(self.view.max_result_chars), None, None
            self.cleared_at, self.archive, self.handoff = self.length, None, None
        elif entry.kind == "handed_off":
            self.handoff = entry
        elif entry.kind == "configured" and self.handoff and self.handoff.first != entry.agent:
            self.handoff = None
        elif isinstance(entry, _ABOUT_CHILDREN):
            self._fold_into_child(entry)

    def _fold_into_child(self, entry: AboutChild) -> None:
        if entry.child not in self.children:
            if not isinstance(entry, Delegated):
                raise ValueError(f"there is no child {entry.child!r}")
            child = Conversation((), self.view.max_result_chars)
            child._parent, child.name = self, entry.child
            self.children[entry.child] = Member(entry), child
        member, child = self.children[entry.child]
        member.apply(entry, len(child.entries))
        if isinstance(entry, ChildEntry):
            child._fold(entry.entry)
            child.entries.append(entry.entry)

    @property
    def digest(self) -> Digest:
        self._digest = self._digest or Digest(self.cleared_at)
        self._digest.catch_up(self.entries, self.first_ref)
        return self._digest
