"""The tables, their version, and the way from older versions."""

from collections.abc import Callable

import sqlalchemy as sa

from andy_engine.stores.errors import StoreError

VERSION = 1
MIGRATIONS: dict[int, Callable[[sa.Connection], None]] = {}
"""By the version that each one starts from. They run in one transaction."""
_SETUP_LOCK = 0x616E6479

metadata = sa.MetaData()
meta = sa.Table("andy_meta", metadata, sa.Column("version", sa.Integer, nullable=False))
sessions = sa.Table(
    "andy_sessions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("length", sa.Integer, nullable=False),
    # These five repeat the journal, so that listing and opening need not read it.
    sa.Column("configuration", sa.Text),
    sa.Column("agent", sa.Text),
    sa.Column("folder", sa.Text),
    sa.Column("title", sa.Text, nullable=False, server_default=""),
    sa.Column("status", sa.Text, nullable=False, server_default="idle", index=True),
    sa.Column("token", sa.Text),
    sa.Column("owner", sa.Text),
    sa.Column("lease_until", sa.Double),
    sa.Column("has_mail", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("must_cancel", sa.Boolean, nullable=False, server_default=sa.false()),
)
entries = sa.Table(
    "andy_entries",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("ref", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("tally", sa.Text),
    sa.Column("label", sa.Text),
    sa.Column("data", sa.Text, nullable=False),
)
inbox = sa.Table(
    "andy_inbox",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("place", sa.Integer, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
)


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
    is_whole = version in MIGRATIONS or (version == VERSION and present == metadata.tables.keys())
    if not is_whole:
        raise StoreError("The store is damaged: a table or its version is missing. Restore it.")
    return version


def upgrade(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":  # replicas may start together
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SETUP_LOCK)))
    if (version := stored_version(connection)) is None:
        metadata.create_all(connection)
        connection.execute(meta.insert().values(version=VERSION))
    elif version < VERSION:
        for step in range(version, VERSION):
            MIGRATIONS[step](connection)
        connection.execute(meta.update().values(version=VERSION))
