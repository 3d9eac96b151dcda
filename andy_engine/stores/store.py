"""A database for sessions, used from any event loop through threads of its own."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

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
    """Nothing is imported, opened or created until the first use."""

    def __init__(self, url: str) -> None:
        self._url = check_url(url)
        # One thread for SQLite: it takes one writer at a time, and a queue is fairer than its lock.
        self._size = 1 if self._url.startswith("sqlite") else _POSTGRES_CONNECTIONS
        self._threads: ThreadPoolExecutor | None = None
        self._database: Database | None = None
        self._lock = threading.Lock()

    async def read(self, work: Callable[["Tables"], T]) -> T:
        return await self.in_thread(lambda: self.transact(work, writes=False))

    async def write(self, work: Callable[["Tables"], T]) -> T:
        """One transaction. Cancelling does not stop one under way."""
        return await self.in_thread(lambda: self.transact(work))

    async def in_thread(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._submit(function))

    def write_later(self, work: Callable[["Tables"], T]) -> Future[T]:
        """For code that cannot wait, or must not be cancelled. `aclose` waits for it."""
        return self._submit(lambda: self.transact(work))

    async def scrub(self) -> None:
        if self._database is not None:
            await self.in_thread(self._database.scrub)

    def _submit(self, function: Callable[[], T]) -> Future[T]:
        if self._threads is None:
            self._threads = ThreadPoolExecutor(self._size, thread_name_prefix="andy-store")
        return self._threads.submit(function)

    def transact(self, work: Callable[["Tables"], T], *, writes: bool = True) -> T:
        """For code that is already in one of the store's threads."""
        with self._lock:
            if self._database is None:
                from andy_engine.stores.database import Database

                self._database = Database(self._url, self._size)
            database = self._database
        return database.run(work, writes=writes)

    async def aclose(self) -> None:
        """Close the connections. The store may be used again afterwards."""
        if self._threads is not None:
            threads, self._threads = self._threads, None
            await asyncio.to_thread(threads.shutdown)
        if self._database is not None:
            database, self._database = self._database, None
            await asyncio.to_thread(database.close)
