"""Recall for a session, from an index in its store."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import asdict

from pydantic_core import from_json, to_json

from andy_engine.features.names import RECALL
from andy_engine.journal.entries import Cleared, Filtered
from andy_engine.recall.archive import Reach
from andy_engine.recall.embeddings import MAX_VECTORS, Vectors
from andy_engine.recall.passages import Cutter, Passage
from andy_engine.recall.ranking import ranked
from andy_engine.sessions import history
from andy_engine.stores.errors import NoSessionError, StoreError
from andy_engine.stores.shelves import Addition, Shelf
from andy_engine.stores.spaces import Space
from andy_engine.stores.store import Store
from andy_tools.support.text import clean

_MAX_PASSAGES = 1000  # of one entry, from its two ends
_BACKLOG_SECONDS = 2


class StoredArchive:
    def __init__(self, store: Store, session: str, space: Space) -> None:
        self._store, self._session, self._space = store, session, space
        self.vectors = Vectors()

    async def catch_up(self, reach: Reach) -> None:
        self._reach = reach
        self._shelf = await self._index(self._session, reach.end)
        if reach.other_sessions and self._space.owner is not None:
            deadline = time.monotonic() + _BACKLOG_SECONDS
            for other in await self._store.read(lambda db: db.shelves.stale(self._space)):
                if time.monotonic() > deadline:  # the next search goes on from here
                    return
                with suppress(NoSessionError, StoreError):  # a damaged one harms no other
                    if other != self._session:
                        await self._index(other, None)

    async def search(self, query: str, nearness: Mapping[int, float]) -> list[Passage]:
        shelf, (_, left_out, other_sessions) = self._shelf, self._reach
        space = self._space if other_sessions and self._space.owner is not None else None
        return await self._store.read(
            lambda db: ranked(db.shelves.index(shelf, left_out, space), clean(query), nearness)
        )

    async def unembedded(self, limit: int) -> tuple[list[tuple[int, Passage]], int]:
        start = max(self.vectors.count, (shelf := self._shelf).passages - MAX_VECTORS)
        end = min(start + limit, shelf.passages)
        found = await self._store.read(lambda db: db.shelves.passages(shelf, start, end))
        return [pair for pair in found if pair[1].ref >= shelf.cleared_at], end

    async def _index(self, session: str, end: int | None) -> Shelf:
        store = self._store
        while True:
            shelf = await store.read(lambda db: db.shelves.of(session))
            if (shelf := shelf or await store.write(lambda db: db.shelves.open(session))) is None:
                raise NoSessionError(f"There is no session {session!r}.")
            if (last := await self._fill(shelf, session, end)) is not None:
                return last

    async def _fill(self, shelf: Shelf, session: str, end: int | None) -> Shelf | None:
        """Index the entries up to `end`. Returns None if another process is doing so too."""
        async with aclosing(history.pages(self._store, session, shelf.indexed_to, end)) as pages:
            async for page in pages:
                first_ref = shelf.indexed_to
                while rest := page[shelf.indexed_to - first_ref :]:
                    added = await asyncio.to_thread(_cut, shelf, rest)
                    if not await self._add(shelf, added):
                        return None
                    shelf = added.shelf
        return shelf

    async def _add(self, shelf: Shelf, added: Addition) -> bool:
        return await self._store.write(lambda db: db.shelves.add(shelf, added, self._space))


def _cut(shelf: Shelf, page: history.Page) -> Addition:
    cutter, cleared_at = Cutter(**{"tool": RECALL} | from_json(shelf.state)), shelf.cleared_at
    passages, withdrawn, refused = list[Passage](), list[int](), list[int]()
    settled_to = shelf.settled_to
    for ref, (entry, _) in enumerate(page, shelf.indexed_to):
        settled_to = (
            ref if entry.kind in ("turn_started", "run_ended", "run_suspended") else settled_to
        )
        refused += cutter.refused_by(entry, ref)
        withdrawn += entry.withdrawn if isinstance(entry, Filtered) else ()
        cleared_at = ref if isinstance(entry, Cleared) else cleared_at
        (own := cutter.cut(entry, ref))[_MAX_PASSAGES // 2 : -_MAX_PASSAGES // 2] = []
        if len(passages := passages + own if own else passages) >= _MAX_PASSAGES // 4:
            break
    counts = shelf.passages + len(passages), shelf.chars + sum(p.end - p.start for p in passages)
    state = to_json(asdict(cutter)).decode()
    return Addition(
        passages,
        withdrawn,
        refused,
        Shelf(shelf.id, ref + 1, cleared_at, settled_to, *counts, state),
    )
