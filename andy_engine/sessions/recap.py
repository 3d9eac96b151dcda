"""A session's stored events so far, with what each request cost."""

import math
from collections.abc import Sequence

from andy_engine.delegation.aside import ASIDE
from andy_engine.events.replay import Replay
from andy_engine.events.types import Event, ModelCalled
from andy_engine.journal import transcript
from andy_engine.journal.entries import Entry, Spent
from andy_engine.journal.usage import NO_USAGE
from andy_engine.sessions.feed import replayed
from andy_engine.stores.store import Store


class _WithSpending(Replay):
    def events(self, entry: Entry, at: float) -> list[tuple[int, Event]]:
        events = super().events(entry, at)
        track, origin = self.root, list[str]()
        while entry.kind == "child":
            origin.append(entry.child)
            track, entry = track.children[entry.child], entry.entry
        if entry.kind == "spent" and entry.usage != NO_USAGE:  # else it only frees a reservation
            events.append((-1, _called(entry, track.run_id, at, origin)))
        return events


async def recap(store: Store, session: str, now: float) -> list[Event]:
    pages = replayed(store, session, _WithSpending())
    events = [event async for page in pages for _, event in page]
    # A side question's cost waits there if the session was claimed at the time.
    rows = await store.read(lambda db: db.post.arrivals(session, math.inf))
    waiting = transcript.decode([row.data for row in rows])
    return events + [_called(each, "", now, ()) for each in waiting if each.kind == "spent"]


def _called(spent: Spent, run_id: str, at: float, origin: Sequence[str]) -> ModelCalled:
    if spent.purpose == ASIDE:  # its run was never stored
        run_id, origin = "", [ASIDE]
    facts = spent.model, spent.purpose, spent.seconds or 0.0, spent.usage, ""
    return ModelCalled(run_id, at, *facts, origin=tuple(origin))
