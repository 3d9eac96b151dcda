"""The statements behind the inspector. None of them writes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import to_json

from andy_engine.journal import transcript
from andy_engine.journal.entries import innermost
from andy_engine.stores.errors import NoSessionError
from andy_engine.stores.spaces import Space, within
from andy_engine.stores.sql import Sql
from andy_engine.stores.tables import SELECT_SESSIONS, SessionRow


class Search(NamedTuple):
    text: str = ""
    """Part of an id or a title."""
    owner: str = ""
    agent: str = ""
    status: str = ""
    stop_reason: str = ""
    min_cost: float | None = None
    max_cost: float | None = None
    order: str = "updated"


class Glimpse(NamedTuple):
    at: float
    data: str
    starts: Sequence[tuple[bytes, int] | None]
    """The beginning and the size of each part that `data` leaves out."""


class Inspection:
    """One transaction."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def session(self, space: Space, session: str) -> SessionRow:
        where, values = within(space)
        if not (
            row := self._sql.one(f"{SELECT_SESSIONS} WHERE id = ? AND {where}", session, *values)
        ):
            raise NoSessionError(f"There is no session {session!r}.")
        return SessionRow(*row)

    def sessions(
        self, space: Space, search: Search, now: float, offset: int, limit: int
    ) -> list[SessionRow]:
        """A claim may be a dead process's, so the caller checks `status` again."""
        pattern, status = _containing(search.text), search.status
        conditions: list[tuple[str, Sequence[object]]] = [within(space)]
        for is_asked, where, values in (
            (search.text, self._holds("id || ' ' || title"), (pattern,)),
            (search.owner, "owned_by = ?", (search.owner,)),
            (search.agent, "agent = ?", (search.agent,)),
            (search.stop_reason, "ending = ?", (search.stop_reason,)),
            (search.min_cost is not None, "cost >= ?", (search.min_cost,)),
            (search.max_cost is not None, "cost <= ?", (search.max_cost,)),
            (status == "running", "token IS NOT NULL AND lease_until > ?", (now,)),
            (status not in ("", "running"), "status = ?", (status,)),
        ):
            conditions += [(where, values)] if is_asked else []
        order = {"cost": "coalesce(cost, 0)", "tokens": "tokens"}.get(search.order, "updated")
        rows = self._sql.all(
            f"{SELECT_SESSIONS} WHERE {' AND '.join(where for where, _ in conditions)}"
            f" ORDER BY {order} DESC, id LIMIT ? OFFSET ?",
            *(*(value for _, values in conditions for value in values), limit, offset),
        )
        return [SessionRow(*row) for row in rows]

    def mentions(self, session: str, text: str) -> bool:
        """In a message, a call or a result that is not large enough to be kept apart."""
        query = f"SELECT data FROM andy_entries WHERE session_id = ? AND {self._holds('data')}"
        rows = self._sql.all(query, session, _containing(to_json(text).decode()[1:-1]))
        return any(text.lower() in _said_in(data).lower() for (data,) in rows)

    def glimpses(self, session: str, start: int, end: int, most_bytes: int) -> list[Glimpse]:
        rows = self._sql.all(
            "SELECT at, data, blobs FROM andy_entries"
            " WHERE session_id = ? AND ref >= ? AND ref < ? ORDER BY ref",
            *(session, start, end),
        )
        query = (
            f"SELECT substr(data, 1, {most_bytes:d}), length(data) FROM andy_blobs WHERE hash = ?"
        )
        return [
            Glimpse(
                at, data, [self._sql.one(query, h) for h in hashes.split(",")] if hashes else ()
            )
            for at, data, hashes in rows
        ]

    def outline(self, session: str, start: int, end: int) -> list[Any]:
        """Refs, with each charge's data and the end of the others', which names their kind."""
        tail = "right(data, 30)" if self._sql.is_postgres else "substr(data, -30)"
        return self._sql.all(
            f"SELECT ref, CASE WHEN data LIKE ? THEN data ELSE {tail} END FROM andy_entries"
            " WHERE session_id = ? AND ref >= ? AND ref < ? AND coalesce(tally, 'spent') = 'spent'"
            " ORDER BY ref",
            *('%"kind":"spent"}%', session, start, end),
        )

    def _holds(self, column: str) -> str:
        lower = "lower" if self._sql.is_postgres else "andy_lower"
        return f"{lower}({column}) LIKE {lower}(?) ESCAPE '!'"


def _said_in(data: str) -> str:
    with suppress(ValueError):
        entry = innermost(transcript.decode([data])[0])
        if entry.kind == "assistant":
            calls = (f"{call.name} {call.readable_arguments}" for call in entry.tool_calls)
            return "\n".join([entry.text, *calls])
        if entry.kind in ("user", "tool"):
            return entry.text if entry.kind == "user" else entry.result.text
    return ""


def _containing(text: str) -> str:
    return "%" + re.sub("([%_!])", r"!\1", text) + "%"
