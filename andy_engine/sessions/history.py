"""A session's journal as it goes into the store and comes out of it."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from typing import Any, cast

from andy_engine.context.reading import attachments_of
from andy_engine.journal import transcript
from andy_engine.journal.entries import Arrived, ChildEntry, Entry, innermost
from andy_engine.journal.messages import ToolMessage, UserMessage
from andy_engine.journal.sent import Requested
from andy_engine.stores.errors import DamagedError, StoreError
from andy_engine.stores.records import StoredRow
from andy_engine.stores.store import Store
from andy_tools.attachments import apart

BLOB_CHARS = 8192
BLOB_BYTES = 1024
WORTH_A_THREAD = 50
Page = list[tuple[Entry, float]]
"""Entries, each with the time at which it was appended."""
Parts = Sequence[str | bytes | None]


async def pages(
    store: Store, session: str, start: int = 0, end: int | None = None
) -> AsyncGenerator[Page, None]:
    """Read a journal in pages, up to `end` or to where it ended at the first read."""
    while end is None or start < end:
        rows, end = await _rows(store, session, start, end)
        if rows:
            is_light = len(rows) < WORTH_A_THREAD and not any(row.parts for row in rows)
            yield (
                _decode(session, rows)
                if is_light
                else await asyncio.to_thread(_decode, session, rows)
            )
        start += len(rows)


async def read(store: Store, session: str, start: int = 0, end: int | None = None) -> list[Entry]:
    return [entry async for page in pages(store, session, start, end) for entry, _ in page]


def damaged(session: str, problem: Exception) -> StoreError:
    return DamagedError(f"Session {session!r} is damaged, or a newer release wrote it. {problem}")


def split(entry: Entry) -> tuple[Entry, Parts]:
    """The entry without its large text, images and files, and those: the text first."""
    inner = entry.message if isinstance(entry, Arrived) else innermost(entry)
    if isinstance(inner, Requested):  # the same in most sessions, so they share one copy
        texts = [t if len(t) >= BLOB_CHARS else None for t in (inner.prompt, inner.declarations)]
        return (_with(entry, [text and "" for text in texts]), texts) if any(texts) else (entry, ())
    if not isinstance(inner, ToolMessage | UserMessage):
        return entry, ()
    text, images = inner.result.text if inner.kind == "tool" else inner.text, attachments_of(inner)
    if len(text) < BLOB_CHARS and not images:
        return entry, ()
    parts = [
        text if len(text) >= BLOB_CHARS else None,
        *(image.data if len(image.data) >= BLOB_BYTES else None for image in images),
    ]
    return _with(entry, [part and part[:0] for part in parts]), parts if any(parts) else ()


async def _rows(
    store: Store, session: str, start: int, end: int | None
) -> tuple[list[StoredRow], int]:
    return await store.read(lambda db: db.journals.page(session, start, end))


def _decode(session: str, rows: Sequence[StoredRow]) -> Page:
    try:
        entries = transcript.decode([row.data for row in rows])
    except transcript.TranscriptError as error:
        raise damaged(session, error) from None
    pairs = zip(entries, rows, strict=True)
    return [(_with(entry, row.parts) if row.parts else entry, row.at) for entry, row in pairs]


def _with(entry: Entry, parts: Parts) -> Entry:
    """The entry with each part that is not None put in its place."""
    if isinstance(entry, ChildEntry):
        return replace(entry, entry=_with(entry.entry, parts))
    if isinstance(entry, Arrived):
        return replace(entry, message=cast(Any, _with(entry.message, parts)))
    if isinstance(entry, Requested):
        named = zip(("prompt", "declarations"), parts, strict=True)
        texts: Any = {name: _as_text(part) for name, part in named if part is not None}
        return replace(entry, **texts)
    assert isinstance(entry, ToolMessage | UserMessage)
    text, *data = parts
    if text is None:
        text = entry.result.text if entry.kind == "tool" else entry.text
    images, files = apart(
        replace(image, data=own) if isinstance(own, bytes) else image
        for image, own in zip(attachments_of(entry), data, strict=True)
    )
    words = _as_text(text)
    if isinstance(entry, UserMessage):
        return replace(entry, text=words, images=images, files=files)
    return replace(entry, result=replace(entry.result, text=words, images=images, files=files))


def _as_text(part: str | bytes) -> str:
    return part.decode() if isinstance(part, bytes) else part
