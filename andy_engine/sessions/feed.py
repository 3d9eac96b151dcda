"""Following one session. Readers share its latest events, so a slow one costs only its place."""

import asyncio
from bisect import bisect_right
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

from andy_engine.events.replay import IDS_PER_ENTRY, Replay
from andy_engine.events.types import Event
from andy_engine.sessions import folds, history
from andy_engine.stores.errors import StoreError
from andy_engine.stores.store import Store

MAX_KEPT_DELTAS = 2000
_KEPT_EVENTS = 200
Numbered = tuple[int, Event]


class Feed:
    def __init__(self, store: Store, session: str) -> None:
        self._store, self._session = store, session
        self._replay: Replay | None = None
        self._events: list[Numbered] = []
        self._first_id: int | None = None
        """Events before it are read from the store again. None until the first look."""
        self._deltas: deque[Numbered] = deque(maxlen=MAX_KEPT_DELTAS)
        """Each with the length that the journal had when it came."""
        self._delta_count = 0
        self._error: Exception | None = None
        self._changed = asyncio.Event()
        self.length = self.expected_length = self.readers = 0
        self.created: float | None = None
        self.is_over = False

    def add_delta(self, length: int, event: Event) -> None:
        self.expected_length = max(length, self.expected_length)
        self._deltas.append((length, event))
        self._delta_count += 1
        self._wake()

    def end(self, error: Exception | None = None) -> None:
        self.is_over, self._error = True, error
        self._wake()

    async def update(self, stored: tuple[int, float] | None) -> None:
        """`stored` is the session's length and when it was created, as the store has them now."""
        if stored is None or self.created not in (None, stored[1]):
            return self.end()  # it was deleted
        try:
            if self._replay is None:
                self._replay = await self._start(stored[0])
                self.length = self._replay.root.length
                self._first_id = self.length * IDS_PER_ENTRY
            async for events in replayed(self._store, self._session, self._replay):
                self._events += events
                self.length = self._replay.root.length
                if (surplus := len(self._events) - len(events) - _KEPT_EVENTS) > _KEPT_EVENTS:
                    self._first_id = self._events[surplus][0]
                    del self._events[:surplus]
                self._wake()
        except LookupError:
            return self.end()
        except StoreError as error:
            return self.end(error)
        self.created = stored[1]
        self._wake()

    async def read(self, after: int) -> AsyncGenerator[tuple[int | None, Event], None]:
        next_delta = 0
        while True:
            if self._first_id is not None and after + 1 < (first_id := self._first_id):
                async with aclosing(self._earlier(after, first_id)) as earlier:
                    async for numbered in earlier:
                        yield numbered
                after = first_id - 1
                continue
            place = bisect_right(self._events, after, key=lambda pair: pair[0])
            event = self._events[place] if place < len(self._events) else None
            next_ref = self.length if event is None else event[0] // IDS_PER_ENTRY
            next_delta = max(next_delta, oldest := self._delta_count - len(self._deltas))
            delta = self._deltas[next_delta - oldest] if next_delta < self._delta_count else None
            if delta is not None and delta[0] <= next_ref:
                next_delta += 1
                if delta[0] > after // IDS_PER_ENTRY:
                    yield None, delta[1]
            elif event is not None:
                after = event[0]
                yield event
            elif self._error is not None:
                raise self._error
            elif self.is_over:
                return
            else:
                await self._changed.wait()

    async def _start(self, length: int) -> Replay:
        standing = await folds.standing_before(self._store, self._session, None)
        if length - standing.length > 2 * folds.LONG_TAIL_ENTRIES:  # it has no snapshots yet
            standing = await folds.standing(self._store, self._session)
        return standing.replay

    async def _earlier(self, after: int, end: int) -> AsyncGenerator[Numbered, None]:
        store, session = self._store, self._session
        try:
            standing = await folds.standing_before(store, session, (after + 1) // IDS_PER_ENTRY)
            async for events in replayed(store, session, standing.replay, -(-end // IDS_PER_ENTRY)):
                for numbered in events:
                    if after < numbered[0] < end:
                        yield numbered
        except LookupError:  # it was deleted, which the next look will find
            return

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()


async def replayed(
    store: Store, session: str, replay: Replay, end: int | None = None
) -> AsyncGenerator[list[Numbered], None]:
    """The events of the entries that `replay` has yet to see, a page at a time."""

    def events_of(page: history.Page) -> list[Numbered]:
        try:
            return [numbered for entry, at in page for numbered in replay.events(entry, at)]
        except (ValueError, KeyError) as problem:
            raise history.damaged(session, problem) from None

    async for page in history.pages(store, session, replay.root.length, end):
        is_short = len(page) < history.WORTH_A_THREAD
        yield events_of(page) if is_short else await asyncio.to_thread(events_of, page)
