"""Plain SQL on a driver's connection: building a statement would cost more than running it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

_MAX_ROWS = 200  # in one statement


class Sql:
    """One transaction. Statements are written with `?`, and with PostgreSQL's locking clauses."""

    def __init__(self, driver: Any, is_postgres: bool) -> None:
        self.driver = driver
        self.is_postgres = is_postgres

    def run(self, statement: str, *values: object) -> Any:
        return self.driver.execute(_in_dialect(statement, self.is_postgres), values)

    def all(self, statement: str, *values: object) -> list[Any]:
        rows: list[Any] = self.run(statement, *values).fetchall()
        return rows

    def one(self, statement: str, *values: object) -> Any:
        """The first row, or None."""
        return next(iter(self.all(statement, *values)), None)

    def with_rows(
        self, statement: str, rows: Sequence[Sequence[object]], row: str = ""
    ) -> list[Any]:
        """Puts `rows` in place of `{rows}`. They go together, since each call gives up the GIL."""
        found: list[Any] = []
        for start in range(0, len(rows), _MAX_ROWS):
            part = rows[start : start + _MAX_ROWS]
            filled = _with_rows(statement, row or f"({marks(part[0])})", len(part))
            cursor = self.run(filled, *[value for each in part for value in each])
            found += () if cursor.description is None else cursor.fetchall()
        return found


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


@lru_cache(maxsize=1024)
def _with_rows(statement: str, row: str, count: int) -> str:
    return statement.replace("{rows}", ",".join([row] * count))


@lru_cache(maxsize=2048)
def _in_dialect(statement: str, is_postgres: bool) -> str:
    if is_postgres:
        return statement.replace("?", "%s")
    return statement.replace(" FOR UPDATE", "").replace(" SKIP LOCKED", "")
