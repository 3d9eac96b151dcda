"""On PostgreSQL, telling other processes at once what they would otherwise poll for."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from andy_engine.stores.sql import Sql

_MAX_BYTES = 7800  # of one notification


def tag_of(session: str) -> str:
    """What a notice calls a session, whose id may be too long for one."""
    return hashlib.sha256(session.encode()).hexdigest()[:24]


def is_pooled(driver: Any) -> bool:
    """A pooler makes up the process id that it gives at connection."""
    return bool(driver.execute("SELECT pg_backend_pid()").fetchone()[0] != driver.info.backend_pid)


def announce(sql: Sql, kind: str, sessions: Sequence[str]) -> None:
    if sql.is_postgres:
        send(sql, kind, [*map(tag_of, sessions)])


def send(sql: Sql, kind: str, items: Sequence[object]) -> None:
    """Notify the other processes, when the transaction commits."""
    for packed in _packed(items):
        sql.run("SELECT pg_notify(channel, ?) FROM andy_meta", f'["{kind}",[{packed.decode()}]]')


def _packed(items: Sequence[object]) -> Iterator[bytes]:
    packed = b""
    for data in map(to_json, items):
        if len(data) < _MAX_BYTES:
            if len(packed) + len(data) > _MAX_BYTES:
                yield packed[1:]
                packed = b""
            packed += b"," + data
    if packed:
        yield packed[1:]
