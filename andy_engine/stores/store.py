"""A database for sessions, used from any event loop through threads of its own."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from andy_engine.stores.queue import Job, Queue
from andy_engine.stores.records import Append, Flags
from andy_engine.stores.threads import Threads

if TYPE_CHECKING:  # SQLAlchemy is slow to import, so a store's own thread does it
    from andy_engine.stores.database import Database
    from andy_engine.stores.tables import Tables

T = TypeVar("T")
_POSTGRES_CONNECTIONS = 8


def check_url(url: str) -> str:
    scheme = url.partition("://")[0].partition("+")[0].lower()
    if "://" not in url or scheme not in ("sqlite", "postgresql", "postgres"):
        raise ValueError("must be a URL such as sqlite:///andy.db or postgresql://user@host/name")
    if scheme == "sqlite" and url.partition("://")[2][:1] not in ("", "/"):
        raise ValueError("needs three slashes before the path, as in sqlite:///andy.db")
    return f"{'sqlite' if scheme == 'sqlite' else 'postgresql'}://{url.partition('://')[2]}"


class Store:
    """The SQLite or PostgreSQL database that holds sessions and stored budgets.

    A container makes one from `Settings(store=...)`. To give it your own:

        AndyContainer(store=Store("postgresql://user@host/name"))

    `url` may also be like `sqlite:///andy.db`, and any other kind raises ValueError. Nothing is
    opened or created until the first use. Its members are for the engine, and may change.
    """

    def __init__(self, url: str) -> None:
        self._url = check_url(url)
        self._is_sqlite = self._url.startswith("sqlite")
        self._threads: Threads | None = None
        self._database: Database | None = None
        self._lock = threading.Lock()
        self._queue = Queue(self._submit, self.opened)

    @property
    def is_networked(self) -> bool:
        """True for PostgreSQL, and False for SQLite."""
        return not self._is_sqlite

    @property
    def file(self) -> Path | None:
        """The path of a SQLite store, or None for PostgreSQL."""
        from sqlalchemy import make_url

        return Path(make_url(self._url).database or "").expanduser() if self._is_sqlite else None

    def read(self, work: Callable[["Tables"], T]) -> asyncio.Future[T]:
        """Run `work` in a transaction that only reads, on one of the store's threads."""
        return self._start(work, writes=False)

    def write(self, work: Callable[["Tables"], T]) -> asyncio.Future[T]:
        """Run `work` whole or not at all, even if cancelled. It may share a transaction."""
        return self._start(work, writes=True)

    def append(self, append: Append, on_done: Callable[[Flags | Exception], None]) -> None:
        """Add entries to a journal. Appends that come together share a statement and a commit."""
        self._queue.add(Job(append, True, on_done))

    def write_later(self, work: Callable[["Tables"], T]) -> Future[T]:
        """Start a write from code that has no event loop to wait in. `aclose` waits for it."""
        asked = time.monotonic()
        return self._later(lambda: self.opened().run(work, writes=True, asked=asked))

    async def with_database(self, use: Callable[["Database"], T]) -> T:
        """Run `use` on one of the store's threads, outside any transaction."""
        return await asyncio.wrap_future(self._later(lambda: use(self.opened())))

    async def aclose(self) -> None:
        """Close the connections. The store may be used again afterwards."""
        await self._queue.wait()
        if self._threads is not None:
            threads, self._threads = self._threads, None
            await asyncio.to_thread(threads.close)
        if self._database is not None:
            database, self._database = self._database, None
            await asyncio.to_thread(database.close)

    def _start(self, work: Callable[["Tables"], T], *, writes: bool) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        # PostgreSQL has several connections, and a wait for one row must hold up no other.
        self._queue.add(Job(work, writes, partial(_settle, future)), is_alone=self.is_networked)
        return future

    def _later(self, function: Callable[[], T]) -> Future[T]:
        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)

        future: Future[T] = Future()
        self._submit(work)
        return future

    def _submit(self, work: Callable[[], None]) -> None:
        if self._threads is None:
            with self._lock:
                # One thread for SQLite: it takes one writer at a time, and a queue is fairer.
                count = 1 if self._is_sqlite else _POSTGRES_CONNECTIONS
                self._threads = self._threads or Threads(count)
        self._threads.submit(work)

    def opened(self) -> "Database":
        """Return the database, and open it if need be. This blocks, so call it in a thread."""
        with self._lock:
            self._database = self._database or _open(self._url)
            return self._database


def _open(address: str) -> "Database":
    import sqlalchemy as sa

    from andy_engine.stores.postgres import Postgres
    from andy_engine.stores.sqlite import Sqlite

    url = sa.make_url(address)
    return Sqlite(url) if url.drivername == "sqlite" else Postgres(url, _POSTGRES_CONNECTIONS)


def _settle(future: asyncio.Future[Any], outcome: Any) -> None:
    if not future.done():
        future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(
            outcome
        )
