"""Following sessions. Readers share one list of events, so a slow one costs only its place."""

import asyncio
import logging
from bisect import bisect_right
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from contextvars import Context

from andy_engine.events.replay import IDS_PER_ENTRY, Replay
from andy_engine.events.types import (
    AttemptDiscarded,
    Event,
    ReasoningDelta,
    TextDelta,
    ToolProgress,
)
from andy_engine.sessions import history
from andy_engine.stores.errors import StoreError
from andy_engine.stores.store import Store
from andy_tools.support.logs import log
from andy_tools.support.signals import Signal

POLL_SECONDS = 0.2
MAX_KEPT_DELTAS = 2000
_EAGER_POLL_SECONDS = 0.01
_ENTRIES_WORTH_A_THREAD = 200
_UNSTORED = (TextDelta, ReasoningDelta, AttemptDiscarded, ToolProgress)


class _Feed:
    def __init__(self, position: Callable[[], int | None], hurry: Callable[[], None]) -> None:
        self._position, self._hurry = position, hurry
        self.replay = Replay()
        self.events: list[tuple[int, Event]] = []
        self.deltas: deque[tuple[int, Event]] = deque(maxlen=MAX_KEPT_DELTAS)
        """Each with the length that the journal had when it came."""
        self.delta_count = 0
        self.length = 0
        self.expected_length = 0
        self.created: float | None = None
        self.readers = 0
        self.is_over = False
        self.error: Exception | None = None
        self.changed = asyncio.Event()

    def hear(self, event: Event) -> None:
        if (length := self._position()) is not None:
            self.expected_length = length
            if isinstance(event, _UNSTORED):
                self.deltas.append((length, event))
                self.delta_count += 1
                return self.wake()
        self._hurry()

    def wake(self) -> None:
        self.changed.set()
        self.changed.clear()

    def end(self, error: Exception | None = None) -> None:
        self.is_over, self.error = True, error
        self.wake()

    async def read(self, after: int) -> AsyncGenerator[tuple[int | None, Event], None]:
        place, next_delta = 0, 0
        while True:
            place = max(place, bisect_right(self.events, after, place, key=lambda pair: pair[0]))
            next_ref = (
                self.events[place][0] // IDS_PER_ENTRY if place < len(self.events) else self.length
            )
            next_delta = max(next_delta, oldest := self.delta_count - len(self.deltas))
            if (
                next_delta < self.delta_count
                and (delta := self.deltas[next_delta - oldest])[0] <= next_ref
            ):
                next_delta += 1
                if delta[0] > after // IDS_PER_ENTRY:
                    yield None, delta[1]
            elif place < len(self.events):
                after = self.events[place][0]
                yield self.events[place]
            elif self.error is not None:
                raise self.error
            elif self.is_over:
                return
            else:
                await self.changed.wait()


class Feeds:
    """One task asks the store about every followed session at once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._feeds: dict[str, _Feed] = {}
        self._poller: asyncio.Task[None] | None = None
        self._is_closing = False
        self._is_wanted = asyncio.Event()
        self._stop_hearing: dict[_Feed, Callable[[], None]] = {}

    async def follow(
        self,
        session: str,
        events: Signal[Event],
        position: Callable[[], int | None],
        after: int | None,
    ) -> AsyncGenerator[tuple[int | None, Event], None]:
        if after is not None and after > 0:
            length, _ = (await self._store.read(lambda db: db.lengths([session]))).get(
                session, (0, 0)
            )
            if after // IDS_PER_ENTRY >= length:  # from a deleted session that had the same id
                after = None
        if self._poller is None or self._poller.done():
            self._is_wanted = asyncio.Event()
            self._poller = asyncio.create_task(self._poll(), context=Context())
        if (feed := self._feeds.get(session)) is None or feed.is_over:
            feed = self._feeds[session] = _Feed(position, self.hurry)
            self._stop_hearing[feed] = events.subscribe(feed.hear)
            self.hurry()
        feed.readers += 1
        try:
            async for item in feed.read(-1 if after is None else after):
                yield item
        finally:
            feed.readers -= 1
            if not feed.readers:
                self._stop_hearing.pop(feed)()
                if self._feeds.get(session) is feed:
                    del self._feeds[session]

    def hurry(self) -> None:
        self._is_wanted.set()

    async def aclose(self) -> None:
        self._is_closing = True  # one last look, for the runs that have just ended
        self.hurry()
        if self._poller is not None and not self._poller.done():
            await asyncio.wait([self._poller], timeout=1)
            self._poller.cancel()
        self._is_closing = False
        for feed in self._feeds.values():
            feed.end()

    async def _poll(self) -> None:
        while feeds := {name: feed for name, feed in self._feeds.items() if not feed.is_over}:
            self._is_wanted.clear()
            is_last = self._is_closing
            try:
                lengths = await self._store.read(lambda db: db.lengths(list(feeds)))
            except StoreError as error:
                log(logging.WARNING, "follow_failed", reason=str(error))
                await asyncio.sleep(POLL_SECONDS)
                continue
            changed = [n for n, f in feeds.items() if lengths.get(n) != (f.length, f.created)]
            await asyncio.gather(*(self._update(n, feeds[n], lengths.get(n)) for n in changed))
            if is_last:
                return
            await asyncio.sleep(min(_EAGER_POLL_SECONDS * (1 + len(feeds) / 20), POLL_SECONDS))
            if not any(feed.length < feed.expected_length for feed in feeds.values()):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_wanted.wait(), POLL_SECONDS)

    async def _update(self, session: str, feed: _Feed, stored: tuple[int, float] | None) -> None:
        if stored is None or feed.created not in (None, stored[1]):
            return feed.end()  # it was deleted
        try:
            news = await history.read(self._store, session, feed.length)
            if len(news.entries) < _ENTRIES_WORTH_A_THREAD:
                feed.events += feed.replay.read(news.entries, news.times)
            else:
                feed.events += await asyncio.to_thread(feed.replay.read, news.entries, news.times)
        except LookupError:
            return feed.end()
        except (StoreError, ValueError) as error:
            return feed.end(error)
        feed.length, feed.created = feed.length + len(news.entries), stored[1]
        feed.wake()
