"""What the sessions of one container share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

from andy_engine.journal.entries import Entry
from andy_engine.journal.identity import new_id
from andy_engine.runtime.definition import Definitions
from andy_engine.runtime.options import Setup
from andy_engine.sessions.feeds import Feeds
from andy_engine.sessions.peers import Peers
from andy_engine.sessions.summary import Summary
from andy_engine.stores.budgets import Books
from andy_engine.stores.records import Batch
from andy_engine.stores.store import Store
from andy_tools.executor import ToolExecutor
from andy_tools.support.clock import Clock


@dataclass(slots=True, eq=False)
class SessionServices:
    store: Store
    set_up: Callable[..., Setup]
    """Takes what `container.agent` takes, and raises for a mistake."""
    definitions: Definitions
    books: Books
    lease: float
    clock: Clock
    listeners: Sequence[Callable[[Any], object]]
    forget_elsewhere: Callable[[str], Awaitable[None]]
    """Deletes what is kept for an owner outside the store."""
    executor: Callable[[], ToolExecutor]
    max_runs: int
    peers: Peers = field(init=False)
    feeds: Feeds = field(init=False)
    _background: set[asyncio.Task[None]] = field(default_factory=set)
    _watching: set[asyncio.Task[None]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.peers = Peers(self.store)
        self.feeds = Feeds(self.store, self.peers)

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that closing waits for."""
        self._background.add(task := asyncio.create_task(work, context=Context()))
        task.add_done_callback(self._background.discard)
        return task

    def until_closing(self, work: Coroutine[Any, Any, None]) -> None:
        self._watching.add(task := asyncio.create_task(work, context=Context()))
        task.add_done_callback(self._watching.discard)

    def stop_watching(self) -> None:
        for task in self._watching:
            task.cancel()

    async def aclose(self) -> None:
        while going := [task for task in self._background if not task.done()]:
            await asyncio.wait(going)
        await self.feeds.aclose()
        self.peers.receiver.close()

    async def create(
        self, session_id: str, owner: str | None, entries: Sequence[Entry]
    ) -> str | None:
        """Gives the token of its creation, or None if there is such a session already."""
        now, token = self.clock.now(), new_id()

        def batch_of() -> Batch:
            batch = Summary().batch(entries, [now] * len(entries))
            # A fork's past was spent by the original, and is counted there.
            return batch._replace(rows=[r._replace(tally=None, label=None) for r in batch.rows])

        batch = batch_of() if len(entries) == 1 else await asyncio.to_thread(batch_of)
        is_new = await self.store.write(lambda db: db.create(session_id, owner, batch, now, token))
        return token if is_new else None
