"""The statements behind sessions."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from andy_engine.stores.accounts import Accounts
from andy_engine.stores.errors import (
    ClaimLostError,
    NoSessionError,
    SessionBusyError,
    StoreError,
    busy,
)
from andy_engine.stores.owners import abandoned, is_dead
from andy_engine.stores.records import Batch, Flags, SessionInfo, Status
from andy_engine.stores.schema import (
    budgets,
    charges,
    entries,
    inbox,
    insert_if_new,
    requests,
    reservations,
    sessions,
)
from andy_engine.stores.spaces import Space, namespace_prefix, space_around

_OURS = sa.and_(sessions.c.id == sa.bindparam("session"), sessions.c.token == sa.bindparam("claim"))
_FLAGS = sessions.c.has_mail, sessions.c.must_cancel, sessions.c.has_charges
_RENEW = sessions.update().where(_OURS).returning(*_FLAGS)
_ADVANCE = _RENEW.where(sessions.c.length == sa.bindparam("first_ref"))
_INSERT = entries.insert()


class Tables:
    """One transaction. It may be tried again, so each method is repeatable."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._execute = connection, connection.execute

    @property
    def accounts(self) -> Accounts:
        return Accounts(self._connection)

    def create(self, session: str, owner: str | None, batch: Batch, now: float) -> bool:
        """Returns False, and changes nothing, if the session exists."""
        values = {"id": session, "owned_by": owner, "created": now, "updated": now}
        statement = insert_if_new(self._connection, sessions).returning(sessions.c.id)
        if is_new := self._execute(statement, values | _summary(batch)).first() is not None:
            self._insert_rows(session, batch)
        return is_new

    def claim(self, session: str, token: str, owner: str, now: float, until: float) -> Flags:
        row = self._locked(session)
        if row.token != token and _is_held(row, now):
            raise busy(session)
        self._set(session, token=token, owner=owner, lease_until=until, must_cancel=False)
        return Flags(row.has_mail, False, row.has_charges)

    def append(self, session: str, token: str, batch: Batch, now: float, until: float) -> Flags:
        """The update is the fence: it matches only the present owner, at the expected length."""
        values = {"session": session, "claim": token, "first_ref": batch.first_ref, "updated": now}
        flags = self._execute(_ADVANCE, {**values, **_summary(batch), "lease_until": until}).first()
        if flags is None:
            ours = {"session": session, "claim": token}
            if (row := self._execute(sessions.select().where(_OURS), ours).first()) is None:
                raise ClaimLostError(f"Session {session!r} was taken over by another process.")
            if row.length != batch.first_ref + len(batch.rows):  # else a commit's reply was lost
                raise StoreError(f"Session {session!r} is not as long as its owner expects.")
            return Flags(row.has_mail, row.must_cancel, row.has_charges)
        self._insert_rows(session, batch)
        if batch.delivered:
            self.discard(session, batch.delivered)
        if batch.charged:
            own = charges.c.session_id == session
            self._execute(charges.delete().where(own, charges.c.id.in_(batch.charged)))
            self._set(session, has_charges=sa.exists().where(own))
        return Flags(*flags)

    def renew(self, session: str, token: str, until: float) -> Flags:
        flags = self._execute(
            _RENEW, {"session": session, "claim": token, "lease_until": until}
        ).first()
        if flags is None:
            raise ClaimLostError(f"Session {session!r} was taken over by another process.")
        return Flags(*flags)

    def release(self, session: str, token: str, unless_mail: bool) -> bool:
        """Returns False if the claim is kept, because a message is waiting for its owner."""
        ours = {"session": session, "claim": token}
        row = self._execute(sessions.select().where(_OURS).with_for_update(), ours).first()
        if row is not None and unless_mail and row.has_mail and not row.must_cancel:
            return False
        self._execute(sessions.update().where(_OURS), {**ours, "token": None, "owner": None})
        return True

    def load(self, session: str, first_ref: int) -> Sequence[tuple[float, str]]:
        length = self._row(session, sa.select(sessions.c.length)).length
        wanted = (
            entries.c.session_id == session,
            entries.c.ref >= first_ref,
            entries.c.ref < length,
        )
        query = sa.select(entries.c.at, entries.c.data).where(*wanted).order_by(entries.c.ref)
        rows: Any = self._execute(query).all()
        if len(rows) != length - first_ref:
            raise StoreError(f"Session {session!r} is damaged: some of its entries are missing.")
        return rows  # type: ignore[no-any-return]

    def configuration(self, session: str) -> str:
        return str(self._row(session, sa.select(sessions.c.configuration)).configuration)

    def entry_at(self, session: str, ref: int) -> tuple[float, str] | None:
        query = sa.select(entries.c.at, entries.c.data)
        row = self._execute(
            query.where(entries.c.session_id == session, entries.c.ref == ref)
        ).first()
        return None if row is None else (row.at, row.data)

    def enqueue(
        self, session: str, message_id: str, text: str, now: float | None, limit: int
    ) -> int | None:
        """Returns the journal's length, or None if no run is going to take the message.

        With no `now`, a run that is waiting for a process to carry it on counts too.
        """
        row, waiting = self._locked(session), self.mail(session)
        if message_id in (known for known, _ in waiting):
            return int(row.length)
        is_going = row.status == "interrupted"  # which, while held, means running
        if not is_going or (now is not None and not _is_held(row, now)):
            return None
        if len(waiting) >= limit:
            raise SessionBusyError(f"Session {session!r} already has {limit} messages queued.")
        last = sa.select(sa.func.max(inbox.c.place)).where(inbox.c.session_id == session)
        values = {"id": message_id, "place": (self._execute(last).scalar() or 0) + 1, "text": text}
        self._execute(inbox.insert(), {"session_id": session, **values})
        self._set(session, has_mail=True)
        return int(row.length)

    def mail(self, session: str) -> list[tuple[str, str]]:
        query = sa.select(inbox.c.id, inbox.c.text).where(inbox.c.session_id == session)
        return [(row.id, row.text) for row in self._execute(query.order_by(inbox.c.place))]

    def discard(self, session: str, message_ids: Sequence[str]) -> None:
        self._locked(session)
        self._execute(
            inbox.delete().where(inbox.c.session_id == session, inbox.c.id.in_(message_ids))
        )
        left = sa.exists().where(inbox.c.session_id == session)
        self._set(session, has_mail=left)

    def add_charges(self, session: str, spent: Mapping[str, str]) -> None:
        self._locked(session)
        rows = [{"session_id": session, "id": id, "data": data} for id, data in spent.items()]
        self._execute(insert_if_new(self._connection, charges), rows)
        self._set(session, has_charges=True)

    def charges(self, session: str) -> dict[str, str]:
        query = sa.select(charges.c.id, charges.c.data).where(charges.c.session_id == session)
        return {row.id: row.data for row in self._execute(query)}

    def owner(self, session: str) -> str | None:
        found: str | None = self._row(session, sa.select(sessions.c.owned_by)).owned_by
        return found

    def adopt(self, namespace: str) -> None:
        """Give an owner to each session that was stored under a router's id without one."""
        unowned = sessions.c.owned_by.is_(None), _starts_with(namespace_prefix(namespace))
        for key in self._execute(sa.select(sessions.c.id).where(*unowned)).scalars().all():
            if (space := space_around(key, namespace)) is not None:
                self.set_owner(key, space.owner)

    def set_owner(self, session: str, owner: str | None) -> None:
        self._set(session, owned_by=owner)

    def owned(self, space: Space, limit: int) -> Sequence[str]:
        """An owner's sessions, in every namespace."""
        is_theirs = sa.or_(sessions.c.owned_by == space.owner, sa.and_(*_within(space)))
        return self._execute(sa.select(sessions.c.id).where(is_theirs).limit(limit)).scalars().all()

    def waiting(
        self, space: Space, request_id: str | None, offset: int, limit: int
    ) -> Sequence[Any]:
        """Each pending request's session, owner, time and data, the oldest first."""
        query = sa.select(sessions.c.id, sessions.c.owned_by, requests.c.at, requests.c.data)
        query = query.join(sessions, sessions.c.id == requests.c.session_id).where(*_within(space))
        query = query if request_id is None else query.where(requests.c.id == request_id)
        ordered = query.order_by(requests.c.at, requests.c.call_key)
        return self._execute(ordered.offset(offset).limit(limit)).all()

    def request_cancel(self, session: str) -> None:
        self._set(session, must_cancel=True)

    def find(
        self, space: Space, now: float, prefix: str, limit: int | None, folder: str | None = None
    ) -> list[SessionInfo]:
        prefix = space.prefix + prefix
        query = sessions.select().where(*_within(space._replace(prefix=prefix)))
        query = query if folder is None else query.where(sessions.c.folder == folder)
        order = sessions.c.id != prefix, sessions.c.updated.desc(), sessions.c.id
        return [_info(row, now) for row in self._execute(query.order_by(*order).limit(limit))]

    def info(self, session: str, now: float) -> SessionInfo:
        return _info(self._row(session, sessions.select()), now)

    def unfinished(self, space: Space, now: float) -> list[SessionInfo]:
        """Those that are running or interrupted, the longest idle first."""
        query = sessions.select().where(sessions.c.status == "interrupted", *_within(space))
        return [_info(row, now) for row in self._execute(query.order_by(sessions.c.updated))]

    def lengths(self, names: Sequence[str]) -> dict[str, tuple[int, float]]:
        """Each one's length, and when it was created."""
        query = sa.select(sessions.c.id, sessions.c.length, sessions.c.created)
        return {
            r.id: (r.length, r.created)
            for r in self._execute(query.where(sessions.c.id.in_(names)))
        }

    def delete(self, session: str, now: float) -> None:
        if _is_held(self._locked(session), now):
            raise SessionBusyError(f"Session {session!r} has a run going. Cancel it first.")
        self._remove(session)

    def prune(self, space: Space, before: float, now: float) -> list[str]:
        old = sessions.select().where(sessions.c.updated < before, sessions.c.status == "idle")
        rows = self._execute(old.where(*_within(space)).with_for_update()).all()
        pruned = [row.id for row in rows if not _is_held(row, now) and not row.has_mail]
        for session in pruned:
            self._remove(session)
        return pruned

    def tallies(self, space: Space, since: float, until: float) -> Sequence[Any]:
        """Each counted row's time, tally, label and agent, and its data if it is a charge."""
        data = sa.case((entries.c.tally == "spent", entries.c.data), else_="")
        query = sa.select(entries.c.at, entries.c.tally, entries.c.label, sessions.c.agent, data)
        query = query.join(sessions, sessions.c.id == entries.c.session_id).where(*_within(space))
        return self._execute(
            query.where(entries.c.tally.is_not(None), entries.c.at >= since, entries.c.at < until)
        ).all()

    def _insert_rows(self, session: str, batch: Batch) -> None:
        numbered = enumerate(batch.rows, batch.first_ref)
        if rows := [{"session_id": session, "ref": ref, **row._asdict()} for ref, row in numbered]:
            self._execute(_INSERT, rows)
        for call_key, asked in batch.requests.items():
            own = {"session_id": session, "call_key": call_key}
            self._execute(requests.delete().filter_by(**own))
            if asked is not None:
                row = {"id": asked[0], "data": asked[1], "at": batch.rows[-1].at}
                self._execute(requests.insert(), own | row)

    def _locked(self, session: str) -> Any:
        return self._row(session, sessions.select().with_for_update())

    def _row(self, session: str, query: sa.Select[Any]) -> Any:
        if (row := self._execute(query.where(sessions.c.id == session)).first()) is None:
            raise NoSessionError(f"There is no session {session!r}.")
        return row

    def _set(self, session: str, **values: Any) -> None:
        self._execute(sessions.update().where(sessions.c.id == session).values(**values))

    def _remove(self, session: str) -> None:
        for table in (entries, inbox, charges, requests, budgets, reservations):
            self._execute(table.delete().where(table.c.session_id == session))
        self._execute(sessions.delete().where(sessions.c.id == session))


def _within(space: Space) -> list[sa.ColumnElement[bool]]:
    if space.owner is None:
        return [_starts_with(space.prefix)]
    # The prefix decides. The owner is there for its index.
    by_owner = sa.or_(sessions.c.owned_by == space.owner, sessions.c.owned_by.is_(None))
    return [by_owner, _starts_with(space.prefix)]


def _starts_with(prefix: str) -> sa.ColumnElement[bool]:
    # LIKE would ignore case on SQLite, and read % and _ as wildcards.
    return sa.func.substr(sessions.c.id, 1, len(prefix)) == prefix


def _summary(batch: Batch) -> dict[str, Any]:
    length = batch.first_ref + len(batch.rows)
    return {
        "length": length,
        "status": batch.status,
        "title": batch.title,
        "agent": batch.agent,
        "folder": batch.folder,
        "configuration": batch.configuration,
    }


def _is_held(row: Any, now: float) -> bool:
    is_leased = row.token is not None and row.lease_until > now
    return is_leased and row.token not in abandoned and not is_dead(row.owner)


def _info(row: Any, now: float) -> SessionInfo:
    status: Status = "running" if _is_held(row, now) else row.status
    return SessionInfo(
        row.id, row.title, row.agent, status, row.created, row.updated, row.folder, row.owned_by
    )
