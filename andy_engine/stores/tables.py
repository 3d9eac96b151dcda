"""Every statement that a store runs. Each function is one repeatable transaction."""

from collections.abc import Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from andy_engine.stores.errors import ClaimLostError, NoSessionError, SessionBusyError, StoreError
from andy_engine.stores.owners import abandoned, is_dead
from andy_engine.stores.records import Batch, Flags, SessionInfo, Status
from andy_engine.stores.schema import entries, inbox, sessions

F = TypeVar("F")
_ANY_SESSION = sessions.c.id == sa.bindparam("session")
_OURS = sa.and_(_ANY_SESSION, sessions.c.token == sa.bindparam("claim"))
_FLAGS = sessions.c.has_mail, sessions.c.must_cancel
_RENEW = sessions.update().where(_OURS).returning(*_FLAGS)
_ADVANCE = _RENEW.where(sessions.c.length == sa.bindparam("first_ref"))
_INSERT = entries.insert()


def _only_reads(function: F) -> F:
    function.only_reads = True  # type: ignore[attr-defined]
    return function


def create(db: sa.Connection, session: str, batch: Batch, now: float) -> bool:
    """Returns False, and changes nothing, if the session exists."""
    insert: Any = postgresql.insert if db.dialect.name == "postgresql" else sqlite.insert
    values = {"id": session, "created": now, "updated": now, **_summary(batch)}
    statement = insert(sessions).on_conflict_do_nothing().returning(sessions.c.id)
    if is_new := db.execute(statement, values).first() is not None:
        _insert_rows(db, session, batch)
    return is_new


def claim(
    db: sa.Connection, session: str, token: str, owner: str, now: float, until: float
) -> Flags:
    row = _locked(db, session)
    if row.token != token and _is_held(row, now):
        raise SessionBusyError(f"Session {session!r} has a run going. Use submit() to add to it.")
    values = {"token": token, "owner": owner, "lease_until": until, "must_cancel": False}
    db.execute(sessions.update().where(_ANY_SESSION), {"session": session, **values})
    return Flags(row.has_mail, False)


def append(
    db: sa.Connection, session: str, token: str, batch: Batch, now: float, until: float
) -> Flags:
    """The update is the fence: it matches only for the present owner, at the expected length."""
    values = {"session": session, "claim": token, "first_ref": batch.first_ref, "updated": now}
    flags = db.execute(_ADVANCE, {**values, **_summary(batch), "lease_until": until}).first()
    if flags is None:
        row = db.execute(
            sessions.select().where(_OURS), {"session": session, "claim": token}
        ).first()
        if row is None:
            raise ClaimLostError(f"Session {session!r} was taken over by another process.")
        if row.length != batch.first_ref + len(batch.rows):  # else only our commit's reply was lost
            raise StoreError(f"Session {session!r} is not as long as its owner expects.")
        return Flags(row.has_mail, row.must_cancel)
    _insert_rows(db, session, batch)
    if batch.delivered:
        discard(db, session, batch.delivered)
    return Flags(*flags)


def renew(db: sa.Connection, session: str, token: str, until: float) -> Flags:
    flags = db.execute(_RENEW, {"session": session, "claim": token, "lease_until": until}).first()
    if flags is None:
        raise ClaimLostError(f"Session {session!r} was taken over by another process.")
    return Flags(*flags)


def release(db: sa.Connection, session: str, token: str, unless_mail: bool) -> bool:
    """Returns False if the claim is kept, because a message is waiting for its owner."""
    row = db.execute(
        sessions.select().where(_OURS).with_for_update(), {"session": session, "claim": token}
    ).first()
    if row is not None and unless_mail and row.has_mail and not row.must_cancel:
        return False
    db.execute(
        sessions.update().where(_OURS),
        {"session": session, "claim": token, "token": None, "owner": None},
    )
    return True


@_only_reads
def load(db: sa.Connection, session: str, first_ref: int) -> Sequence[tuple[float, str]]:
    length = db.scalar(sa.select(sessions.c.length).where(sessions.c.id == session))
    if length is None:
        raise _missing(session)
    wanted = (entries.c.session_id == session, entries.c.ref >= first_ref, entries.c.ref < length)
    query = sa.select(entries.c.at, entries.c.data).where(*wanted).order_by(entries.c.ref)
    rows: Any = db.execute(query).all()
    if len(rows) != length - first_ref:
        raise StoreError(f"Session {session!r} is damaged: some of its entries are missing.")
    return rows  # type: ignore[no-any-return]


@_only_reads
def configuration(db: sa.Connection, session: str) -> str:
    found = db.scalar(sa.select(sessions.c.configuration).where(sessions.c.id == session))
    if found is None:
        raise _missing(session)
    return str(found)


@_only_reads
def entry_at(db: sa.Connection, session: str, ref: int) -> tuple[float, str] | None:
    query = sa.select(entries.c.at, entries.c.data)
    row = db.execute(query.where(entries.c.session_id == session, entries.c.ref == ref)).first()
    return None if row is None else (row.at, row.data)


def enqueue(
    db: sa.Connection, session: str, message_id: str, text: str, now: float | None, limit: int
) -> bool:
    """Returns False, and changes nothing, if no run is going to take the message.

    With no `now`, a run that is waiting for a process to carry it on counts too.
    """
    row, waiting = _locked(db, session), mail(db, session)
    if message_id in (known for known, _ in waiting):
        return True
    is_going = row.status == "interrupted"  # which, while held, means running
    if not is_going or (now is not None and not _is_held(row, now)):
        return False
    if len(waiting) >= limit:
        raise SessionBusyError(f"Session {session!r} already has {limit} messages queued.")
    place = sa.select(sa.func.coalesce(sa.func.max(inbox.c.place), 0) + 1).where(
        inbox.c.session_id == session
    )
    db.execute(
        inbox.insert(),
        {"session_id": session, "id": message_id, "place": db.scalar(place), "text": text},
    )
    db.execute(sessions.update().where(sessions.c.id == session).values(has_mail=True))
    return True


@_only_reads
def mail(db: sa.Connection, session: str) -> list[tuple[str, str]]:
    query = sa.select(inbox.c.id, inbox.c.text).where(inbox.c.session_id == session)
    return [(row.id, row.text) for row in db.execute(query.order_by(inbox.c.place))]


def discard(db: sa.Connection, session: str, message_ids: Sequence[str]) -> None:
    _locked(db, session)
    db.execute(inbox.delete().where(inbox.c.session_id == session, inbox.c.id.in_(message_ids)))
    left = sa.exists().where(inbox.c.session_id == session)
    db.execute(sessions.update().where(sessions.c.id == session).values(has_mail=left))


def request_cancel(db: sa.Connection, session: str) -> None:
    db.execute(sessions.update().where(sessions.c.id == session).values(must_cancel=True))


@_only_reads
def find(
    db: sa.Connection, now: float, prefix: str, limit: int | None, folder: str | None = None
) -> list[SessionInfo]:
    query = sessions.select().where(_starts_with(prefix))
    query = query if folder is None else query.where(sessions.c.folder == folder)
    order = sessions.c.id != prefix, sessions.c.updated.desc(), sessions.c.id
    return [_info(row, now) for row in db.execute(query.order_by(*order).limit(limit))]


@_only_reads
def info(db: sa.Connection, session: str, now: float) -> SessionInfo:
    row = db.execute(sessions.select().where(sessions.c.id == session)).first()
    if row is None:
        raise _missing(session)
    return _info(row, now)


@_only_reads
def unfinished(db: sa.Connection, now: float, prefix: str) -> list[SessionInfo]:
    """Those that are running or interrupted, the longest idle first."""
    query = sessions.select().where(sessions.c.status == "interrupted", _starts_with(prefix))
    return [_info(row, now) for row in db.execute(query.order_by(sessions.c.updated))]


@_only_reads
def lengths(db: sa.Connection, names: Sequence[str]) -> dict[str, tuple[int, float]]:
    """Each one's length, and when it was created."""
    query = sa.select(sessions.c.id, sessions.c.length, sessions.c.created)
    return {r.id: (r.length, r.created) for r in db.execute(query.where(sessions.c.id.in_(names)))}


def delete(db: sa.Connection, session: str, now: float) -> None:
    if _is_held(_locked(db, session), now):
        raise SessionBusyError(f"Session {session!r} has a run going. Cancel it first.")
    _remove(db, session)


def prune(db: sa.Connection, before: float, now: float) -> list[str]:
    old = sessions.select().where(sessions.c.updated < before, sessions.c.status == "idle")
    rows = db.execute(old.with_for_update()).all()
    pruned = [row.id for row in rows if not _is_held(row, now) and not row.has_mail]
    for session in pruned:
        _remove(db, session)
    return pruned


@_only_reads
def tallies(db: sa.Connection, since: float, until: float) -> Sequence[Any]:
    """Each counted row's time, tally, label and agent, and its data if it is one of spending."""
    data = sa.case((entries.c.tally == "spent", entries.c.data), else_="")
    query = sa.select(entries.c.at, entries.c.tally, entries.c.label, sessions.c.agent, data)
    query = query.join(sessions, sessions.c.id == entries.c.session_id)
    return db.execute(
        query.where(entries.c.tally.is_not(None), entries.c.at >= since, entries.c.at < until)
    ).all()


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


def _insert_rows(db: sa.Connection, session: str, batch: Batch) -> None:
    if rows := batch.rows:
        db.execute(
            _INSERT,
            [
                {"session_id": session, "ref": ref, **row._asdict()}
                for ref, row in enumerate(rows, batch.first_ref)
            ],
        )


def _locked(db: sa.Connection, session: str) -> Any:
    row = db.execute(sessions.select().where(sessions.c.id == session).with_for_update()).first()
    if row is None:
        raise _missing(session)
    return row


def _is_held(row: Any, now: float) -> bool:
    is_leased = row.token is not None and row.lease_until > now
    return is_leased and row.token not in abandoned and not is_dead(row.owner)


def _info(row: Any, now: float) -> SessionInfo:
    status: Status = "running" if _is_held(row, now) else row.status
    return SessionInfo(row.id, row.title, row.agent, status, row.created, row.updated, row.folder)


def _remove(db: sa.Connection, session: str) -> None:
    for table in (entries, inbox):
        db.execute(table.delete().where(table.c.session_id == session))
    db.execute(sessions.delete().where(sessions.c.id == session))


def _missing(session: str) -> LookupError:
    return NoSessionError(f"There is no session {session!r}.")
