"""Creating the tables, and the way from an older version. Either is one transaction."""

from contextlib import suppress

import sqlalchemy as sa

from andy_engine.journal import transcript
from andy_engine.journal.calls import Calls
from andy_engine.journal.entries import RunEnded, Spent, innermost
from andy_engine.journal.identity import new_id
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.stores.errors import StoreError
from andy_engine.stores.schema import VERSION, entries, meta, metadata, requests, sessions
from andy_engine.stores.spaces import DEFAULT_NAMESPACE
from andy_engine.stores.sql import Sql
from andy_engine.stores.tables import Tables

_PAGE_ROWS = 5000
_TABLES = {
    1: {"andy_meta", "andy_sessions", "andy_entries", "andy_inbox"},
    VERSION: set(metadata.tables),
}


def stored_version(connection: sa.Connection) -> int | None:
    """None if the database has no store yet. Only reads, so a refused store is left untouched."""
    present = set(sa.inspect(connection).get_table_names()) & metadata.tables.keys()
    if not present:
        return None
    versions = connection.scalars(sa.select(meta.c.version)).all() if meta.name in present else []
    version = versions[0] if len(versions) == 1 else None
    if isinstance(version, int) and version > VERSION:
        raise StoreError(
            f"The store has schema version {version}, and this release knows up to {VERSION}. "
            "Upgrade andy-engine."
        )
    if version == VERSION:  # another process may have upgraded it since the first look
        present = set(sa.inspect(connection).get_table_names())
    if version not in _TABLES or not present >= _TABLES[version]:
        raise StoreError("The store is damaged: a table or its version is missing. Restore it.")
    return int(version)


def upgrade(connection: sa.Connection) -> None:
    if (version := stored_version(connection)) is None:
        metadata.create_all(connection)
        connection.execute(meta.insert().values(version=VERSION, channel=f"andy_{new_id()}"))
    elif version < VERSION:
        _add_what_is_missing(connection)
        driver = connection.connection.dbapi_connection
        Tables(Sql(driver, connection.dialect.name == "postgresql")).adopt(DEFAULT_NAMESPACE)
        _list_pending_requests(connection)
        _add_totals(connection)
        connection.execute(meta.update().values(version=VERSION, channel=f"andy_{new_id()}"))


def _add_what_is_missing(connection: sa.Connection) -> None:
    metadata.create_all(connection)
    for table in metadata.tables.values():
        known = {column["name"] for column in sa.inspect(connection).get_columns(table.name)}
        for column in (column for column in table.columns if column.name not in known):
            described = sa.schema.CreateColumn(column).compile(connection)
            connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {described}")
        for index in table.indexes:
            index.create(connection, checkfirst=True)


def _list_pending_requests(connection: sa.Connection) -> None:
    unfinished = sa.select(sessions.c.id, sessions.c.updated).where(sessions.c.status != "idle")
    for session, at in connection.execute(unfinished).all():
        own = entries.c.session_id == session
        starts = entries.c.data.like('{"run_id":"%","kind":"run_started"}')
        start = connection.scalar(sa.select(sa.func.max(entries.c.ref)).where(own, starts)) or 0
        last_run = sa.select(entries.c.data).where(own, entries.c.ref >= start)
        calls = Calls()
        with suppress(ValueError):  # a damaged session must not keep the others from opening
            for entry in transcript.decode(connection.scalars(last_run.order_by("ref")).all()):
                calls.apply(entry)
        for request in calls.pending:
            row = {
                "call_key": request.call_key,
                "id": request.id,
                "data": transcript.encode(request),
            }
            connection.execute(requests.insert(), {"session_id": session, "at": at, **row})


def _add_totals(connection: sa.Connection) -> None:
    usage: dict[str, Usage] = {}
    endings: dict[str, str | None] = {}
    kinds = (entries.c.data.like(f'%"kind":"{kind}"}}%') for kind in ("spent", "run_ended"))
    place = sa.tuple_(entries.c.session_id, entries.c.ref)
    query = sa.select(entries.c.session_id, entries.c.ref, entries.c.data).where(sa.or_(*kinds))
    query = query.order_by(entries.c.session_id, entries.c.ref)
    after = ("", -1)
    while rows := connection.execute(query.where(place > after).limit(_PAGE_ROWS)).all():
        after = rows[-1][0], rows[-1][1]
        for session, _, data in rows:
            with suppress(ValueError):
                (entry,) = transcript.decode([data])
                if isinstance(inner := innermost(entry), Spent):
                    usage[session] = usage.get(session, NO_USAGE) + inner.usage
                elif isinstance(entry, RunEnded):
                    endings[session] = entry.stop_reason.value
    update = sessions.update().where(sessions.c.id == sa.bindparam("session"))
    totals = [
        {"session": session, "tokens": used.total_tokens, "cost": used.cost}
        for session, used in usage.items()
    ]
    if totals:
        connection.execute(update, totals)
    if endings:
        ended = [{"session": session, "ending": ending} for session, ending in endings.items()]
        connection.execute(update.where(sessions.c.status == "idle"), ended)
