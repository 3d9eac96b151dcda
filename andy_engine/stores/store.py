"""A database for sessions, used from any event loop through threads of its own."""

import asyncio
import importlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from andy_engine.stores import tables as tables
    from andy_engine.stores.database import Database
else:

    class _Names:
        """Stands in for the module, whose import of SQLAlchemy must happen in a store's thread."""

        def __getattr__(self, name: str) -> str:
            return name

    tables = _Names()

P = ParamSpec("P")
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

    async def run(
        self, work: Callable[Concatenate["Connection", P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a function of `tables` as one transaction. Cancelling does not stop one under way."""
        return await self.in_thread(lambda: self.run_here(work, *args, **kwargs))

    async def in_thread(self, function: Callable[[], T]) -> T:
        if self._threads is None:
            self._threads = ThreadPoolExecutor(self._size, thread_name_prefix="andy-store")
        return await asyncio.wrap_future(self._threads.submit(function))

    def run_here(
        self, work: Callable[Concatenate["Connection", P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """The same, for code that is already in one of the store's threads."""
        database = self._open()
        function = getattr(importlib.import_module("andy_engine.stores.tables"), str(work))
        writes = not getattr(function, "only_reads", False)
        result: T = database.run(lambda db: function(db, *args, **kwargs), writes=writes)
        return result

    async def aclose(self) -> None:
        """Close the connections. The store may be used again afterwards."""
        if self._threads is not None:
            threads, self._threads = self._threads, None
            await asyncio.to_thread(threads.shutdown)
        if self._database is not None:
            database, self._database = self._database, None
            await asyncio.to_thread(database.close)

    def _open(self) -> "Database":
        with self._lock:
            if self._database is None:
                from andy_engine.stores.database import Database

                self._database = Database(self._url, self._size)
            return self._database
