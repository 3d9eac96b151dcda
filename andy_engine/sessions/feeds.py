"""Every session that this process follows. One task asks the store about them all."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from contextvars import Context
from functools import partial

from andy_engine.delegation.aside import without_asides
from andy_engine.events.replay import IDS_PER_ENTRY
from andy_engine.events.types import (
    AttemptDiscarded,
    Event,
    ReasoningDelta,
    TextDelta,
    ToolProgress,
)
from andy_engine.sessions.feed import Feed
from andy_engine.sessions.peers import Peers
from andy_engine.stores.errors import StoreError
from andy_engine.stores.notices import tag_of
from andy_engine.stores.store import Store
from andy_tools.support.logs import log
from andy_tools.support.signals import Signal

POLL_SECONDS = 0.2
_NOTIFIED_POLL_SECONDS = 2
_EAGER_POLL_SECONDS = 0.01
_UNSTORED = (TextDelta, ReasoningDelta, AttemptDiscarded, ToolProgress)


class Feeds:
    def __init__(self, store: Store, peers: Peers) -> None:
        self._store, self._receiver = store, peers.receiver
        self._feeds: dict[str, Feed] = {}
        self._by_tag: dict[str, Feed] = {}
        self._poller: asyncio.Task[None] | None = None
        self._is_closing = False
        self._is_wanted = asyncio.Event()
        self._stop_hearing: dict[Feed, Callable[[], None]] = {}
        peers.on_growth, peers.on_delta = self._note_growth, self._note_delta

    async def follow(
        self,
        session: str,
        events: Signal[Event],
        position: Callable[[], int | None],
        after: int | None,
    ) -> AsyncGenerator[tuple[int | None, Event], None]:
        self._receiver.start()
        if (feed := self._feeds.get(session)) is None or feed.is_over:
            feed = self._feeds[session] = self._by_tag[tag_of(session)] = Feed(self._store, session)
            self._stop_hearing[feed] = events.subscribe(
                without_asides(partial(self._hear, feed, position))
            )
        if self._poller is None or self._poller.done():
            self._is_wanted = asyncio.Event()
            self._poller = asyncio.create_task(self._poll(), context=Context())
        self.hurry()
        feed.readers += 1
        try:
            if after is not None and after > 0:
                stored = await self._store.read(lambda db: db.lengths([session]))
                if after // IDS_PER_ENTRY >= stored.get(session, (0,))[0]:
                    after = None  # it is from a deleted session that had the same id
            async with aclosing(feed.read(-1 if after is None else after)) as items:
                async for item in items:
                    yield item
        finally:
            feed.readers -= 1
            if not feed.readers:
                self._stop_hearing.pop(feed)()
                if self._feeds.get(session) is feed:
                    del self._feeds[session], self._by_tag[tag_of(session)]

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

    def _hear(self, feed: Feed, position: Callable[[], int | None], event: Event) -> None:
        if (length := position()) is not None:
            feed.expected_length = length
            if isinstance(event, _UNSTORED):
                return feed.add_delta(length, event)
        self.hurry()

    def _note_growth(self, tags: list[str] | None) -> None:
        if tags is None or not self._by_tag.keys().isdisjoint(tags):
            self.hurry()

    def _note_delta(self, tag: str, length: int, event: Event) -> None:
        if (feed := self._by_tag.get(tag)) is not None:
            feed.add_delta(length, event)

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
            await asyncio.gather(*(feeds[name].update(lengths.get(name)) for name in changed))
            if is_last:
                return
            await asyncio.sleep(min(_EAGER_POLL_SECONDS * (1 + len(feeds) / 20), POLL_SECONDS))
            if not any(feed.length < feed.expected_length for feed in feeds.values()):
                pause = _NOTIFIED_POLL_SECONDS if self._receiver.is_listening else POLL_SECONDS
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._is_wanted.wait()
