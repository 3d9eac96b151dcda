"""A session's journal as read from the store, and what can be told from it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from andy_engine.events.fold import time_at_work
from andy_engine.journal import transcript
from andy_engine.journal.entries import (
    Configured,
    Entry,
    Reserved,
    RunEnded,
    RunStarted,
    RunTerms,
    Spent,
    innermost,
)
from andy_engine.journal.messages import UserMessage
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.stores.errors import StoreError
from andy_engine.stores.store import Store
from andy_tools.support.frozen import frozen


@dataclass(slots=True)
class StoredJournal:
    entries: list[Entry] = field(default_factory=list)
    times: list[float] = field(default_factory=list)


@frozen
class Unfinished:
    """The latest run, if it has not ended."""

    run_id: str
    terms: RunTerms
    entries: Sequence[Entry]
    elapsed: float


async def read(store: Store, session: str, first_ref: int = 0) -> StoredJournal:
    rows = await store.read(lambda db: db.load(session, first_ref))
    try:
        entries = (
            await asyncio.to_thread(transcript.decode, [data for _, data in rows]) if rows else []
        )
    except transcript.TranscriptError as error:
        raise StoreError(
            f"Session {session!r} is damaged, or a newer release wrote it. {error}"
        ) from None
    return StoredJournal(entries, [at for at, _ in rows])


def configuration(entries: Sequence[Entry]) -> Configured:
    return next((e for e in reversed(entries) if isinstance(e, Configured)), Configured(None, {}))


def spent_under(budget: object, entries: Sequence[Entry]) -> tuple[int, Usage]:
    """Where the session's stored budget became `budget`, and what it has spent since."""
    since, spent = None, NO_USAGE
    for ref, entry in enumerate(entries):
        if isinstance(entry, Configured) and entry.options.get("budget") != budget:
            since, spent = None, NO_USAGE
        elif isinstance(entry, Configured) and since is None:
            since = ref
        elif since is not None and isinstance(inner := innermost(entry), Spent):
            spent += inner.usage
    return len(entries) if since is None else since, spent


def lost_requests(entries: Sequence[Entry]) -> list[Entry]:
    """A charge, at its reservation, for each request whose outcome a crash has lost."""
    unsettled: dict[str | None, Reserved] = {}
    for entry in map(innermost, entries):
        if isinstance(entry, Reserved):
            unsettled[entry.key] = entry
        elif isinstance(entry, Spent):
            unsettled.pop(entry.settles, None)
    return [Spent(lost.model, lost.usage, settles=lost.key) for lost in unsettled.values()]


def unfinished(entries: Sequence[Entry], times: Sequence[float]) -> Unfinished | None:
    for start in reversed(range(len(entries))):
        if isinstance(first := entries[start], RunEnded):
            return None
        if isinstance(first, RunStarted):
            break
    else:
        return None
    own = entries[start:]
    terms = next((entry for entry in own if isinstance(entry, RunTerms)), None)
    if terms is None or not any(isinstance(entry, UserMessage) for entry in own):
        return None
    return Unfinished(first.run_id, terms, own, time_at_work(own, times[start:]))


async def is_prefix(
    store: Store, session: str, entries: Sequence[Entry], times: Sequence[float]
) -> bool:
    """False if the session was deleted, and its id reused, since `entries` were read."""
    stored = await store.read(lambda db: db.entry_at(session, len(entries) - 1))
    return stored == (times[-1], transcript.encode(entries[-1]))
