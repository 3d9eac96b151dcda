"""The statements behind what waits for a session's holder: queued text, arrivals and receipts."""

from collections.abc import Sequence
from typing import Any

from andy_engine.stores.errors import NoSessionError, SessionBusyError
from andy_engine.stores.notices import announce
from andy_engine.stores.records import Arrival, Mail, Receipt
from andy_engine.stores.spaces import Space, within
from andy_engine.stores.sql import Sql, marks

MAX_QUEUED = 100
MAX_ARRIVALS = 1000
_OWN = "WHERE session_id = ?"
_NEXT_ARRIVAL = f"next_arrival = (SELECT min(due) FROM andy_arrivals {_OWN})"


class Post:
    """One transaction. It may be tried again, so each method is repeatable."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def mail(self, session: str) -> list[Mail]:
        query = f"SELECT id, text, agent, data FROM andy_inbox {_OWN} ORDER BY place"
        return [Mail(*row) for row in self._sql.all(query, session)]

    def add_mail(self, session: str, mail: Mail) -> None:
        """The session's row must be locked."""
        if mail in (waiting := self.mail(session)):
            return
        if len(waiting) >= MAX_QUEUED:
            raise SessionBusyError(f"Session {session!r} already has {MAX_QUEUED} messages queued.")
        self._sql.run(
            "INSERT INTO andy_inbox (session_id, id, text, agent, data, place)"
            f" SELECT ?, ?, ?, ?, ?, coalesce(max(place), 0) + 1 FROM andy_inbox {_OWN}",
            *(session, *mail, session),
        )
        self._flag(session, "has_mail = TRUE")

    def remove_mail(self, session: str, ids: Sequence[str]) -> None:
        if ids:
            self._sql.run(f"DELETE FROM andy_inbox {_OWN} AND id IN ({marks(ids)})", session, *ids)
            left = f"has_mail = EXISTS (SELECT 1 FROM andy_inbox {_OWN})"
            self._sql.run(f"UPDATE andy_sessions SET {left} WHERE id = ?", session, session)

    def arrivals(self, session: str, until: float) -> list[Arrival]:
        query = f"SELECT id, due, data FROM andy_arrivals {_OWN} AND due <= ? ORDER BY due, place"
        return [Arrival(*row) for row in self._sql.all(query, session, until)]

    def add_arrival(self, session: str, arrival: Arrival) -> None:
        """The session's row must be locked."""
        query = f"SELECT count(*), max(place) FROM andy_arrivals {_OWN}"
        count, last = self._sql.one(query, session)
        if count >= MAX_ARRIVALS:
            raise SessionBusyError(f"{MAX_ARRIVALS} things already wait for session {session!r}.")
        row = session, arrival.id, arrival.due, (last or 0) + 1, arrival.data
        self._sql.run(
            f"INSERT INTO andy_arrivals VALUES ({marks(row)}) ON CONFLICT DO NOTHING", *row
        )
        self._flag(session, _NEXT_ARRIVAL, session)

    def remove_arrivals(self, session: str, ids: Sequence[str]) -> bool:
        """The session's row must be locked. False if it had none of them."""
        if not ids:
            return False
        removal = f"DELETE FROM andy_arrivals {_OWN} AND id IN ({marks(ids)})"
        removed = self._sql.run(removal, session, *ids).rowcount
        self._sql.run(f"UPDATE andy_sessions SET {_NEXT_ARRIVAL} WHERE id = ?", session, session)
        return bool(removed)

    def send(
        self, session: str, item: Mail | Arrival | None, receipt: Receipt | None
    ) -> Receipt | None:
        """If its key has been used, nothing is sent, and the first receipt is returned."""
        length = self.lock(session)
        if receipt is not None and (first := self.receipt(session, receipt.key)) is not None:
            return first
        if isinstance(item, Mail):
            self.add_mail(session, item)
        elif item is not None:
            self.add_arrival(session, item)
        if receipt is not None:
            self.keep(session, receipt._replace(ref=length))
        return None

    def take_back(self, session: str, id: str) -> bool:
        self.lock(session)
        return self.remove_arrivals(session, [id])

    def free_key(self, session: str, key: str) -> None:
        self._sql.run(f"DELETE FROM andy_receipts {_OWN} AND key = ?", session, key)

    def receipt(self, session: str, key: str) -> Receipt | None:
        query = f"SELECT key, content, status, ref FROM andy_receipts {_OWN} AND key = ?"
        return (row := self._sql.one(query, session, key)) and Receipt(*row)

    def receipts(self, space: Space, key: str) -> list[Any]:
        """The id of each session that has a receipt with this key, and that receipt's content."""
        where, values = within(space, "s.id")
        joined = "andy_receipts JOIN andy_sessions s ON s.id = session_id"
        return self._sql.all(
            f"SELECT s.id, content FROM {joined} WHERE key = ? AND {where}", key, *values
        )

    def keep(self, session: str, receipt: Receipt) -> None:
        self._sql.run(
            "INSERT INTO andy_receipts VALUES (?, ?, ?, ?, ?) ON CONFLICT (session_id, key)"
            " DO UPDATE SET status = excluded.status, ref = excluded.ref",
            *(session, *receipt),
        )

    def lock(self, session: str) -> int:
        """Returns the journal's length."""
        row = self._sql.one("SELECT length FROM andy_sessions WHERE id = ? FOR UPDATE", session)
        if row is None:
            raise NoSessionError(f"There is no session {session!r}.")
        return int(row[0])

    def request_cancel(self, session: str) -> None:
        self._flag(session, "must_cancel = TRUE")

    def _flag(self, session: str, change: str, *values: object) -> None:
        self._sql.run(f"UPDATE andy_sessions SET {change} WHERE id = ?", *values, session)
        announce(self._sql, "flagged", [session])
