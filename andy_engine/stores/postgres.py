"""A store in PostgreSQL. Nothing that it sets outlasts a transaction, as a pooler needs."""

from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from andy_engine.stores.database import Database
from andy_engine.stores.notices import is_pooled
from andy_engine.stores.sql import Sql
from andy_tools.support.extras import require_extra

T = TypeVar("T")
_OPTIONS = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
_READ_ONLY = "25006"
_DEADLOCK = "40P01"
_SETUP_LOCK = 0x616E6479


class Postgres(Database):
    def __init__(self, url: sa.URL, connections: int) -> None:
        require_extra("postgres", "psycopg")
        defaults = {name: value for name, value in _OPTIONS.items() if name not in url.query}
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_size=connections,
            connect_args=defaults | {"prepare_threshold": None},
            isolation_level="AUTOCOMMIT",  # so that BEGIN and the limits take one round trip
        )
        sa.event.listen(engine, "connect", _allow_preparing)
        super().__init__(url, engine)
        self.connect_arguments = {**defaults, **engine.dialect.create_connect_args(engine.url)[1]}

    def _transaction(self, work: Callable[[Sql], T], writes: bool, is_impatient: bool) -> T:
        with self._engine.begin() as connection:
            driver: Any = connection.connection.dbapi_connection
            try:
                # A process that stalls inside a transaction must not hold a session's row for ever.
                driver.execute(_begin("200ms" if is_impatient else "10s", "5s"), prepare=False)
                return work(Sql(driver, True))
            except self._errors as error:
                if driver.closed or getattr(error, "sqlstate", None) == _READ_ONLY:
                    connection.invalidate()  # after a failover, the name leads to another server
                raise

    def _may_pass(self, error: BaseException) -> bool:
        state = getattr(error, "sqlstate", None)
        is_operational = isinstance(error, self._engine.dialect.loaded_dbapi.OperationalError)
        is_lost = (is_operational and (state or "08")[:2] in ("08", "57")) or state == "25P03"
        return self._is_ready and (is_lost or state in (_READ_ONLY, _DEADLOCK))

    def _begin_setup(self, connection: sa.Connection, writes: bool) -> None:
        driver: Any = connection.connection.dbapi_connection
        driver.execute(_begin("10min" if writes else "10s", "2min"), prepare=False)
        if writes:  # replicas may start together
            driver.execute("SELECT pg_advisory_xact_lock(%s)", [_SETUP_LOCK])


def _begin(lock_timeout: str, idle_timeout: str) -> str:
    return (
        f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{lock_timeout}';"
        f" SET LOCAL idle_in_transaction_session_timeout = '{idle_timeout}'"
    )


def _allow_preparing(driver: Any, _: object) -> None:
    if not is_pooled(driver):
        driver.prepare_threshold = 5
    driver.commit()
