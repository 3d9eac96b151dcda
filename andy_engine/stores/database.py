"""Transactions on SQLite or PostgreSQL. Everything here blocks, and is called in a thread."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
import tenacity

from andy_engine.stores import migration, schema
from andy_engine.stores.errors import StoreError
from andy_engine.stores.tables import Tables
from andy_tools.support.extras import require_extra
from andy_tools.support.text import one_line, redact

T = TypeVar("T")
RETRY_SECONDS = 10
_POSTGRES_OPTIONS = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 30_000}


class Database:
    def __init__(self, url: str, connections: int) -> None:
        parsed = sa.make_url(url)
        self._is_sqlite = parsed.get_backend_name() == "sqlite"
        self._secrets = [str(s) for s in (parsed.password, parsed.query.get("password")) if s]
        self._name = parsed.set(query={}).render_as_string(hide_password=True)
        self._engine = _sqlite(parsed) if self._is_sqlite else _postgres(parsed, connections)
        self._is_ready = False
        self._lock = threading.Lock()

    def run(self, work: Callable[[Tables], T], *, writes: bool) -> T:
        """One transaction. It is tried again after a lost connection, so it must be repeatable."""

        def once() -> T:
            self._prepare()
            return self._transaction(lambda connection: work(Tables(connection)), writes)

        try:
            try:
                return once()
            except sa.exc.DBAPIError as error:
                if not self._may_pass(error):
                    raise
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception(self._may_pass),
                wait=tenacity.wait_random_exponential(0.02, max=1),
                stop=tenacity.stop_after_delay(RETRY_SECONDS),
                reraise=True,
            )(once)
        except (sa.exc.SQLAlchemyError, OSError) as error:
            # Only the driver's first line: the rest quotes the statement and its data.
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            message = f"The store at {self._name} failed: {one_line(cause, 300)}"
            raise StoreError(redact(message, self._secrets)) from None

    def scrub(self) -> None:
        """SQLite's log still holds what was deleted."""
        if self._is_sqlite:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    def _transaction(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        with self._engine.begin() as connection:
            if self._is_sqlite:  # taking the write lock first lets busy_timeout do its job
                driver: Any = connection.connection.dbapi_connection
                try:
                    driver.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                except self._engine.dialect.loaded_dbapi.Error as error:
                    raise sa.exc.OperationalError(None, None, error) from None
            return work(connection)

    def _prepare(self) -> None:
        with self._lock:
            if self._is_ready:
                return
            if self._transaction(migration.stored_version, False) != schema.VERSION:
                self._transaction(migration.upgrade, True)
            if self._is_sqlite:
                with self._engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            self._is_ready = True

    def _may_pass(self, error: BaseException) -> bool:
        if not isinstance(error, sa.exc.DBAPIError):
            return False
        if self._is_sqlite:
            return "locked" in str(error.orig)
        state = getattr(error.orig, "sqlstate", None)
        is_unreachable = isinstance(error, sa.exc.OperationalError) and (state or "08")[:2] in (
            "08",
            "57",
        )
        return self._is_ready and (error.connection_invalidated or is_unreachable)


def _sqlite(url: sa.URL) -> sa.Engine:
    path = ":memory:"
    if url.database not in (None, "", ":memory:"):
        file = Path(url.database or "").expanduser().absolute()
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            if not file.exists():
                file.touch(mode=0o600)  # conversations are private
        except OSError as error:
            raise StoreError(f"Cannot create the store {file}: {error.strerror}.") from None
        path = str(file)
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=path),
        poolclass=sa.StaticPool,
        connect_args={"isolation_level": None, "timeout": 5, "check_same_thread": False},
    )

    @sa.event.listens_for(engine, "connect")
    def configure(driver: Any, _: object) -> None:
        driver.execute("PRAGMA synchronous=FULL")
        driver.execute("PRAGMA secure_delete=ON")  # what is deleted leaves the file too

    return engine


def _postgres(url: sa.URL, connections: int) -> sa.Engine:
    require_extra("postgres", "psycopg")
    defaults = {name: value for name, value in _POSTGRES_OPTIONS.items() if name not in url.query}
    address = url.set(drivername="postgresql+psycopg")
    engine = sa.create_engine(address, pool_size=connections, connect_args=defaults)
    # Several rows go in one statement: psycopg's executemany ends with a Flush message, after
    # which the server no longer times an idle transaction.
    engine.dialect.use_insertmanyvalues_wo_returning = True

    @sa.event.listens_for(engine, "connect")
    def limit_stalls(driver: Any, _: object) -> None:
        # A process that stalls inside a transaction must not hold a session's row for ever.
        driver.execute("SET idle_in_transaction_session_timeout = '5s'")
        driver.execute("SET lock_timeout = '10s'")  # nor may any other holder hang a run
        driver.commit()

    return engine
