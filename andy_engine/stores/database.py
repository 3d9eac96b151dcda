"""Transactions, and what to do when they fail. All of it blocks, and is called in a thread."""

import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from andy_engine.stores import migration, schema
from andy_engine.stores.errors import RETRY_SECONDS, RowLockedError, StoreDownError, StoreError
from andy_engine.stores.sql import Sql
from andy_engine.stores.tables import Tables
from andy_tools.support.text import one_line, redact

T = TypeVar("T")
_LOCK_TIMEOUT = "55P03"
_SAME_OUTAGE_SECONDS = 3


class Database(ABC):
    def __init__(self, url: sa.URL, engine: sa.Engine) -> None:
        self._secrets = [str(s) for s in (url.password, url.query.get("password")) if s]
        self._name = url.set(query={}).render_as_string(hide_password=True)
        self._engine = engine
        self._errors: Any = (sa.exc.SQLAlchemyError, OSError, engine.dialect.loaded_dbapi.Error)
        self.connect_arguments: dict[str, Any] = {}
        """For a connection outside the pool."""
        self._is_ready = False
        self._lock = threading.Lock()
        self._outage: tuple[float, float, str] | None = None
        """When it began, when it was last met, and its message."""

    def run(
        self, work: Callable[[Tables], T], *, writes: bool, asked: float, is_impatient: bool = False
    ) -> T:
        """One transaction. It is tried again after a lost connection, so it must be repeatable.

        Retries are timed from the start of an outage, and not of each transaction, so that a queue
        of them takes no longer than one. `asked` is when this one joined that queue.
        """
        pause = 0.02
        while True:
            if (outage := self._outage) and outage[1] >= max(asked, outage[0] + RETRY_SECONDS):
                raise StoreDownError(outage[2])
            started = time.monotonic()
            try:
                if not self._is_ready:
                    self._prepare()
                result = self._transaction(lambda sql: work(Tables(sql)), writes, is_impatient)
            except self._errors as error:
                message = self._message(cause := getattr(error, "orig", None) or error)
                if not self._may_pass(cause):
                    is_locked = getattr(cause, "sqlstate", None) == _LOCK_TIMEOUT
                    raise (RowLockedError if is_locked else StoreError)(message) from None
                goes_on = (outage := self._outage) and started - outage[1] < _SAME_OUTAGE_SECONDS
                self._outage = (
                    outage[0] if outage and goes_on else started,
                    time.monotonic(),
                    message,
                )
                if self._outage[1] < self._outage[0] + RETRY_SECONDS:
                    time.sleep(random.uniform(0, pause := min(2 * pause, 1)))
            else:
                if writes:
                    self._outage = None
                return result

    def version(self) -> int | None:
        """Read the schema's version without upgrading it. None if there is no store yet."""
        try:
            return self._stored_version()
        except self._errors as error:
            raise StoreError(self._message(getattr(error, "orig", None) or error)) from None

    def scrub(self) -> None:  # noqa: B027
        """Take what was deleted out of any file that still holds it."""

    def close(self) -> None:
        self._engine.dispose()

    @abstractmethod
    def _transaction(self, work: Callable[[Sql], T], writes: bool, is_impatient: bool) -> T:
        """One that `is_impatient` must not wait long for a row, since others need its thread."""

    @abstractmethod
    def _may_pass(self, error: BaseException) -> bool: ...

    @abstractmethod
    def _begin_setup(self, connection: sa.Connection, writes: bool) -> None: ...

    def _finish_setup(self) -> None:  # noqa: B027
        pass

    def _message(self, cause: BaseException) -> str:
        # Only the driver's first line: the rest quotes the statement and its data.
        line = one_line(str(cause).partition("\n")[0], 300)
        return redact(f"The store at {self._name} failed: {line}", self._secrets)

    def _stored_version(self) -> int | None:
        with self._engine.begin() as connection:
            self._begin_setup(connection, False)
            return migration.stored_version(connection)

    def _prepare(self) -> None:
        with self._lock:
            if self._is_ready:
                return
            if self._stored_version() != schema.VERSION:
                with self._engine.begin() as connection:
                    self._begin_setup(connection, True)
                    migration.upgrade(connection)
            self._finish_setup()
            self._is_ready = True
