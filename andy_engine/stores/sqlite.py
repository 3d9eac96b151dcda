"""A store in one SQLite file, used by one thread."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from andy_engine.stores.database import Database
from andy_engine.stores.errors import StoreError
from andy_engine.stores.sql import Sql

T = TypeVar("T")
_OLDEST = (3, 35)  # for RETURNING
_PRAGMAS = (
    # A commit rewrites about five pages for a few short rows, and a log that grows costs more to
    # sync than one that is reused. A file keeps the page size that it was made with.
    "page_size=1024",
    "wal_autocheckpoint=256",
    "synchronous=FULL",
    "fullfsync=ON",  # without it, macOS leaves a commit in the drive's cache
    "secure_delete=ON",  # what is deleted leaves the file too
    "temp_store=MEMORY",
)


class Sqlite(Database):
    def __init__(self, url: sa.URL) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise StoreError(
                f"Sessions need SQLite 3.35 or later, and Python has {sqlite3.sqlite_version}. "
                "Upgrade it, or use PostgreSQL."
            )
        options = {"isolation_level": None, "timeout": 1, "check_same_thread": False}
        engine = sa.create_engine(
            sa.URL.create("sqlite", database=_private_file(url.database)),
            poolclass=sa.StaticPool,
            connect_args=options | {"cached_statements": 512},
        )
        sa.event.listen(engine, "connect", _configure)
        super().__init__(url, engine)

    def scrub(self) -> None:
        self._sql.all("PRAGMA wal_checkpoint(TRUNCATE)")

    def _transaction(self, work: Callable[[Sql], T], writes: bool, is_impatient: bool) -> T:
        driver = self._sql.driver
        driver.execute(_begin(writes))
        try:
            result = work(self._sql)
            driver.execute("COMMIT")
        except BaseException:
            driver.rollback()
            raise
        return result

    def _may_pass(self, error: BaseException) -> bool:
        return isinstance(error, sqlite3.OperationalError) and "locked" in str(error)

    def _begin_setup(self, connection: sa.Connection, writes: bool) -> None:
        connection.exec_driver_sql(_begin(writes))

    def _finish_setup(self) -> None:
        with self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            self._sql = Sql(connection.connection.dbapi_connection, False)


def _begin(writes: bool) -> str:
    return "BEGIN IMMEDIATE" if writes else "BEGIN"  # with the lock taken first, a wait can work


def _configure(driver: Any, _: object) -> None:
    driver.create_function("andy_lower", 1, str.lower)  # SQLite's own knows only ASCII
    for pragma in _PRAGMAS:
        driver.execute(f"PRAGMA {pragma}")


def _private_file(name: str | None) -> str:
    if name in (None, "", ":memory:"):
        return ":memory:"
    file = Path(name or "").expanduser().absolute()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.touch(mode=0o600)
    except OSError as error:
        raise StoreError(f"Cannot create the store {file}: {error.strerror}.") from None
    return str(file)
