"""The tables."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import TSVECTOR

from andy_engine.recall.words import TOKENIZER

VERSION = 2

metadata = sa.MetaData()
meta = sa.Table(
    "andy_meta",
    metadata,
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("channel", sa.Text),  # random, since any role may listen on one whose name it knows
)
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
    sa.Column("last_token", sa.Text),  # it outlasts the claim
    sa.Column("has_mail", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("must_cancel", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("next_arrival", sa.Double, index=True),
    sa.Column("alarm", sa.Double, index=True),  # when its journal next needs a process
    sa.Column("owned_by", sa.Text, index=True),
    # These repeat the journal too. During a run the totals lag by a few turns.
    sa.Column("ending", sa.Text),
    sa.Column("tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("cost", sa.Double, server_default="0"),  # null: a price is unknown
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
    sa.Column("blobs", sa.Text),  # the hashes of its text and images, if any is kept apart
)
inbox = sa.Table(
    "andy_inbox",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("place", sa.Integer, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("agent", sa.Text),
    sa.Column("data", sa.Text),
)

# Entries from outside, which the holder of the claim journals once they are due.
arrivals = sa.Table(
    "andy_arrivals",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("due", sa.Double, nullable=False),
    sa.Column("place", sa.Integer, nullable=False),
    sa.Column("data", sa.Text, nullable=False),
)

# What has been sent to a session, so that sending it again does nothing.
receipts = sa.Table(
    "andy_receipts",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True, index=True),
    sa.Column("content", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("ref", sa.Integer, nullable=False),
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

# Large results and images, by their SHA-256.
blobs = sa.Table(
    "andy_blobs",
    metadata,
    sa.Column("hash", sa.Text, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

blob_uses = sa.Table(
    "andy_blob_uses",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("hash", sa.Text, primary_key=True, index=True),
)

# Caches of the folds, which can be deleted at any time.
snapshots = sa.Table(
    "andy_snapshots",
    metadata,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("length", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# How far each session is indexed for recall. One with no session is waiting to be emptied.
shelves = sa.Table(
    "andy_shelves",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("session_id", sa.Text, unique=True),
    sa.Column("indexed_to", sa.Integer, nullable=False, server_default="0"),
    sa.Column("cleared_at", sa.Integer, nullable=False, server_default="0"),
    sa.Column("settled_to", sa.Integer, nullable=False, server_default="0"),
    sa.Column("passages", sa.Integer, nullable=False, server_default="0"),
    sa.Column("chars", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("state", sa.Text, nullable=False, server_default="{}"),
    sqlite_autoincrement=True,
)

passages = sa.Table(
    "andy_passages",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True, autoincrement=False),  # its shelf, then its place
    sa.Column("ref", sa.Integer, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("chars", sa.Integer, nullable=False),
    sa.Column("start", sa.Integer, nullable=False),
    sa.Column("is_part", sa.Boolean, nullable=False),
    sa.Column("speaker", sa.Text, nullable=False),
    sa.Column("at", sa.Double),
    sa.Column("scope", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("words", sa.Text().with_variant(TSVECTOR, "postgresql")),  # null: as in `text`
)
_INDEXED = "{0}.id, {0}.scope, coalesce({0}.words, {0}.text)"
_TEXT_SEARCH = {
    "postgresql": [
        "CREATE INDEX ix_andy_passages_words ON andy_passages USING gin (words)"
        " WITH (gin_pending_list_limit = 256)"
    ],
    "sqlite": [
        "CREATE VIRTUAL TABLE andy_words USING fts5(scope, words, content='', columnsize=0,"
        f' tokenize="{TOKENIZER}")',
        "CREATE TRIGGER andy_index AFTER INSERT ON andy_passages BEGIN"
        f" INSERT INTO andy_words (rowid, scope, words) VALUES ({_INDEXED.format('new')}); END",
        "CREATE TRIGGER andy_unindex AFTER DELETE ON andy_passages BEGIN"
        " INSERT INTO andy_words (andy_words, rowid, scope, words)"
        f" VALUES ('delete', {_INDEXED.format('old')}); END",
    ],
}


@sa.event.listens_for(passages, "after_create")
def _add_text_search(_: sa.Table, connection: sa.Connection, **__: object) -> None:
    for statement in _TEXT_SEARCH[connection.dialect.name]:
        connection.exec_driver_sql(statement)
