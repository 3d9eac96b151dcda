"""The tables."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

VERSION = 2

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
    sa.Column("owner", sa.Text),  # the process that holds the claim
    sa.Column("lease_until", sa.Double),
    sa.Column("has_mail", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("must_cancel", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("has_charges", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("owned_by", sa.Text, index=True),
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


# What was spent beside a run in another process, until the holder of the claim journals it.
charges = sa.Table(
    "andy_charges",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("data", sa.Text, nullable=False),
)

# The pending requests, which repeat the journal so that an approver's list need not read it.
requests = sa.Table(
    "andy_requests",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("call_key", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, index=True),
    sa.Column("at", sa.Double, nullable=False, index=True),
    sa.Column("data", sa.Text, nullable=False),
)

# A host's budget has a key and no session. A session's own has no key.
budgets = sa.Table(
    "andy_budgets",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("period", sa.Text, primary_key=True),
    sa.Column("spent", sa.Text, nullable=False),
)

reservations = sa.Table(
    "andy_reservations",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("session_id", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("period", sa.Text, nullable=False),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("nanodollars", sa.BigInteger),  # whole, so that the database can sum them exactly
    sa.Column("process", sa.Text, nullable=False),
    sa.Column("lease_until", sa.Double, nullable=False),
    sa.Column("is_charged", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("ix_andy_reservations_account", "session_id", "key", "period"),
)


def insert_if_new(connection: sa.Connection, table: sa.Table) -> Any:
    insert: Any = postgresql.insert if connection.dialect.name == "postgresql" else sqlite.insert
    return insert(table).on_conflict_do_nothing()
