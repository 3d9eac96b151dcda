"""The statements behind sessions: finding, claiming and removing them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from andy_engine.stores.accounts import Accounts
from andy_engine.stores.errors import ClaimLostError, NoSessionError, SessionBusyError, busy
from andy_engine.stores.journals import Journals
from andy_engine.stores.notices import announce
from andy_engine.stores.owners import abandoned, is_dead
from andy_engine.stores.post import Post
from andy_engine.stores.records import Batch, Flags, Heading, Mail, SessionInfo, Status
from andy_engine.stores.shelves import Shelves
from andy_engine.stores.spaces import Space, namespace_prefix, space_around, within
from andy_engine.stores.sql import Sql, marks

_PRUNED_SESSIONS = 100
_PRUNED_ENTRIES = 5000  # in one transaction, so that others get their turn


class SessionRow(NamedTuple):
    id: str
    title: str
    agent: str | None
    status: Status
    created: float
    updated: float
    folder: str | None
    owned_by: str | None
    length: int
    token: str | None
    owner: str
    lease_until: float
    last_token: str | None
    has_mail: bool
    must_cancel: bool
    next_arrival: float | None
    alarm: float | None
    ending: str | None
    tokens: int
    cost: float | None

    def is_held(self, now: float) -> bool:
        is_leased = self.token is not None and self.lease_until > now
        return is_leased and self.token not in abandoned and not is_dead(self.owner)

    def info(self, now: float) -> SessionInfo:
        status: Status = "running" if self.is_held(now) else self.status
        return SessionInfo(self.id, self.title, self.agent, status, *self[4:8])


SELECT_SESSIONS = f"SELECT {', '.join(SessionRow._fields)} FROM andy_sessions"


class Tables:
    """One transaction. It may be tried again, so each method is repeatable."""

    def __init__(self, sql: Sql) -> None:
        self.sql = sql
        self.journals = Journals(sql)

    @property
    def accounts(self) -> Accounts:
        return Accounts(self.sql)

    @property
    def post(self) -> Post:
        return Post(self.sql)

    @property
    def shelves(self) -> Shelves:
        return Shelves(self.sql)

    def create(self, session: str, owner: str | None, batch: Batch, now: float, token: str) -> bool:
        """Returns False, and changes nothing, if the session exists."""
        values = session, owner, token, now, now, len(batch.rows), *(batch.heading or ())
        created = self.sql.run(
            "INSERT INTO andy_sessions (id, owned_by, last_token, created, updated, length,"
            f" {', '.join(Heading._fields)}) VALUES ({marks(values)}) ON CONFLICT DO NOTHING",
            *values,
        )
        if is_new := bool(created.rowcount):
            self.journals.store([(session, batch._replace(heading=None))])
        return is_new

    def claim(
        self, session: str, token: str, process: str, now: float, until: float
    ) -> tuple[Flags, str | None]:
        """Claim a session. Returns its flags, and the token of its last claim or its creation."""
        row = self._locked(session)
        if row.token != token and row.is_held(now):
            raise busy(session)
        self.sql.run(
            "UPDATE andy_sessions SET token = ?, last_token = ?, owner = ?, lease_until = ?,"
            " must_cancel = FALSE WHERE id = ?",
            *(token, token, process, until, session),
        )
        return Flags(row.has_mail, False, row.next_arrival), row.last_token

    def renew(self, session: str, token: str, until: float) -> Flags | ClaimLostError:
        flags = self.sql.one(
            "UPDATE andy_sessions SET lease_until = ? WHERE id = ? AND token = ?"
            " RETURNING has_mail, must_cancel, next_arrival",
            *(until, session, token),
        )
        if flags is None:
            return ClaimLostError(f"Session {session!r} was taken over by another process.")
        return Flags(*flags)

    def release(
        self, session: str, token: str, unless_mail: bool, unless_due: float | None
    ) -> bool:
        """Returns False if the claim is kept, because something is waiting for its holder."""
        ours, is_wanted = "WHERE id = ? AND token = ?", "(? AND has_mail) OR next_arrival <= ?"
        freeing = (
            f"UPDATE andy_sessions SET token = NULL, owner = NULL {ours}"
            f" AND (must_cancel OR NOT coalesce({is_wanted}, FALSE))"
        )
        if self.sql.run(freeing, session, token, unless_mail, unless_due).rowcount:
            return True
        return not self.sql.one(f"SELECT 1 FROM andy_sessions {ours}", session, token)

    def configuration(self, session: str) -> str:
        return str(self._one("SELECT configuration FROM andy_sessions WHERE id = ?", session)[0])

    def enqueue(self, session: str, mail: Mail | None, now: float | None) -> int | None:
        """Returns the journal's length, or None if no run is going to take the message.

        With no `now`, a run that is waiting for a process to carry it on counts too.
        """
        row = self._locked(session)
        is_going = row.status == "interrupted"  # which, while held, means running
        if not is_going or (now is not None and not row.is_held(now)):
            return row.length if mail in self.post.mail(session) else None
        if mail is not None:
            self.post.add_mail(session, mail)
        return row.length

    def has_run_going(self, session: str, now: float) -> bool:
        row = SessionRow(*self._one(f"{SELECT_SESSIONS} WHERE id = ?", session))
        return row.status == "interrupted" and row.is_held(now)

    def owner(self, session: str) -> str | None:
        found: str | None = self._one("SELECT owned_by FROM andy_sessions WHERE id = ?", session)[0]
        return found

    def adopt(self, namespace: str) -> None:
        """Give an owner to each session that was stored under a router's id without one."""
        where, values = within(Space(namespace_prefix(namespace)))
        query = f"SELECT id FROM andy_sessions WHERE owned_by IS NULL AND {where}"
        for (key,) in self.sql.all(query, *values):
            if (space := space_around(key, namespace)) is not None:
                self.set_owner(key, space.owner)

    def set_owner(self, session: str, owner: str | None) -> None:
        self.sql.run("UPDATE andy_sessions SET owned_by = ? WHERE id = ?", owner, session)
        self.sql.run("UPDATE andy_shelves SET session_id = NULL WHERE session_id = ?", session)

    def owned(self, space: Space, limit: int) -> list[str]:
        """An owner's sessions, in every namespace."""
        where, values = within(space)
        query = f"SELECT id FROM andy_sessions WHERE owned_by = ? OR ({where}) LIMIT ?"
        return [key for (key,) in self.sql.all(query, space.owner, *values, limit)]

    def waiting(self, space: Space, request_id: str | None, offset: int, limit: int) -> list[Any]:
        """Each pending request's session, owner, time and data, the oldest first."""
        where, values = within(space, "s.id")
        if request_id is not None:
            where, values = f"{where} AND r.id = ?", (*values, request_id)
        return self.sql.all(
            "SELECT s.id, owned_by, at, data FROM andy_requests r JOIN andy_sessions s"
            f" ON s.id = session_id WHERE {where} ORDER BY at, call_key LIMIT ? OFFSET ?",
            *(*values, limit, offset),
        )

    def find(
        self, space: Space, now: float, prefix: str, limit: int | None, folder: str | None
    ) -> list[SessionInfo]:
        where, values = within(space._replace(prefix=(prefix := space.prefix + prefix)))
        if folder is not None:
            where, values = f"{where} AND folder = ?", (*values, folder)
        order = f"ORDER BY id <> ?, updated DESC, id LIMIT {2**62 if limit is None else int(limit)}"
        return [row.info(now) for row in self._rows(f"{where} {order}", *values, prefix)]

    def info(self, session: str, now: float) -> SessionInfo:
        return SessionRow(*self._one(f"{SELECT_SESSIONS} WHERE id = ?", session)).info(now)

    def unfinished(self, space: Space, now: float) -> list[SessionInfo]:
        """Those that are running or interrupted, the longest idle first."""
        where, values = within(space)
        rows = self._rows(f"status = 'interrupted' AND {where} ORDER BY updated", *values)
        return [row.info(now) for row in rows]

    def due(self, space: Space, now: float, limit: int) -> list[tuple[str, int]]:
        """The id and length of each that no process holds, and for which something is due."""
        where, values = within(space._replace(owner=None))  # or the owner's index would be used
        rows = [
            row
            for column in ("next_arrival", "alarm")
            for row in self._rows(
                f"{column} <= ? AND {where} ORDER BY {column} LIMIT ?", now, *values, limit
            )
        ]
        return [*dict.fromkeys((row.id, row.length) for row in rows if not row.is_held(now))]

    def lengths(self, names: Sequence[str]) -> dict[str, tuple[int, float]]:
        """Each one's length, and when it was created."""
        query = "SELECT id, length, created FROM andy_sessions WHERE id IN ({rows})"
        rows = self.sql.with_rows(query, [(name,) for name in names], "?")
        return {name: (length, created) for name, length, created in rows}

    def delete(self, session: str, now: float) -> None:
        if self._locked(session).is_held(now):
            raise SessionBusyError(f"Session {session!r} has a run going. Cancel it first.")
        self._remove([session])

    def prune(self, space: Space, before: float, now: float, after: str) -> tuple[list[str], str]:
        """Delete a few, from the id `after` on. Also returns the last id looked at, if any."""
        where, values = within(space)
        rows = self._rows(
            # Written so that SQLite walks the ids, rather than sort every idle session.
            f"id > ? AND updated < ? AND status || '' = 'idle' AND {where}"
            " ORDER BY id LIMIT ? FOR UPDATE SKIP LOCKED",
            *(after, before, *values, _PRUNED_SESSIONS),
        )
        pruned, entries, last = [], 0, ""
        for row in rows:
            last = row.id
            if not row.is_held(now) and not row.has_mail and row.alarm is row.next_arrival is None:
                pruned.append(row.id)
                if (entries := entries + row.length) > _PRUNED_ENTRIES:
                    break
        if pruned:
            self._remove(pruned)
        return pruned, last

    def tallies(self, space: Space, span: tuple[float, float], after: tuple[str, int]) -> list[Any]:
        """A page of counted rows: session, ref, time, tally, label, agent and a charge's data."""
        where, values = within(space)
        return self.sql.all(
            "SELECT id, ref, at, tally, label, agent, CASE tally WHEN 'spent' THEN data END"
            " FROM andy_sessions JOIN andy_entries ON session_id = id"
            f" WHERE {where} AND id >= ? AND updated >= ?"
            " AND ref > CASE id WHEN ? THEN ? ELSE -1 END"
            " AND tally IS NOT NULL AND at >= ? AND at < ? ORDER BY id, ref LIMIT 5000",
            *(*values, after[0], span[0], *after, *span),
        )

    def activity(self, space: Space, since: float, after: tuple[str, int]) -> list[Any]:
        """A page of charges, results, and children's starts and ends, with any blob's size."""
        where, values = within(space)
        return self.sql.all(
            "SELECT id, ref, at, label, data,"
            " (SELECT length(b.data) FROM andy_blobs b WHERE b.hash = substr(blobs, 1, 64))"
            " FROM andy_sessions JOIN andy_entries ON session_id = id"
            f" WHERE {where} AND id >= ? AND updated >= ?"
            " AND ref > CASE id WHEN ? THEN ? ELSE -1 END"
            " AND (at >= ? AND (tally IS NOT NULL OR data LIKE ?) OR data LIKE ?)"
            " ORDER BY id, ref LIMIT 1000",
            *(*values, after[0], since, *after, since),
            *('%"kind":"reported"}%', '%"kind":"delegated"}%'),
        )

    def _rows(self, where: str, *values: object) -> list[SessionRow]:
        return [
            SessionRow(*row) for row in self.sql.all(f"{SELECT_SESSIONS} WHERE {where}", *values)
        ]

    def _locked(self, session: str) -> SessionRow:
        return SessionRow(*self._one(f"{SELECT_SESSIONS} WHERE id = ? FOR UPDATE", session))

    def _one(self, query: str, session: str) -> Any:
        if (row := self.sql.one(query, session)) is None:
            raise NoSessionError(f"There is no session {session!r}.")
        return row

    def _remove(self, sessions: Sequence[str]) -> None:
        self.journals.remove(sessions)
        chosen = f"IN ({marks(sessions)})"
        for table in ("inbox", "arrivals", "receipts", "requests", "budgets", "reservations"):
            self.sql.run(f"DELETE FROM andy_{table} WHERE session_id {chosen}", *sessions)
        self.sql.run(
            f"UPDATE andy_shelves SET session_id = NULL WHERE session_id {chosen}", *sessions
        )
        self.sql.run(f"DELETE FROM andy_sessions WHERE id {chosen}", *sessions)
        announce(self.sql, "grew", sessions)
