"""`recall` and `write_note`: how the model gets back, or holds on to, what leaves its view."""

import asyncio
from functools import cache
from typing import Annotated

from pydantic import Field

from andy_engine.actions.compaction import record_chars
from andy_engine.context import search
from andy_engine.journal.entries import NoteWritten
from andy_engine.journal.messages import ToolMessage, UserMessage
from andy_engine.run import run_of
from andy_engine.toolkit import RECALL, WRITE_NOTE
from andy_tools.context import ToolContext
from andy_tools.results import ToolError, ToolResult
from andy_tools.text import clean
from andy_tools.tool import Tool

MAX_ANSWER_CHARS = 6000
_HEADER_CHARS = 100
_NOTES_SHARE = 0.25  # of a checkpoint's record, which therefore always has room for them


async def recall(
    context: ToolContext,
    query: Annotated[str, Field(max_length=500)] = "",
    ref: int | None = None,
    offset: Annotated[int, Field(ge=0)] = 0,
) -> ToolResult:
    """Show earlier messages of this conversation that were hidden to save room.

    Give a `ref` from a notice, or a `query` to search them. `offset` continues either.
    """
    run = run_of(context)
    view, entries = run.conversation.view, run.conversation.entries
    room = min(MAX_ANSWER_CHARS, view.max_result_chars, run.fit().room)
    limit = max(room - _HEADER_CHARS, _HEADER_CHARS)
    if ref is None:
        if not query.strip():
            raise ToolError("Give a `query` to search for, or the `ref` of an entry to read.")
        whole = {row.ref for row in view.rows if row.shown is row.original}
        refs = search.searchable(entries, whole, RECALL)
    elif not 0 <= ref < len(entries) or (found := search.readable(entry := entries[ref])) is None:
        raise ToolError(f"There is no entry with ref {ref}. Search with `query` instead.")
    elif query.strip():
        refs = [ref]
    else:
        holder = entry.result if isinstance(entry, ToolMessage) else entry
        images = (
            holder.images if isinstance(holder, ToolResult | UserMessage) and not offset else ()
        )
        return ToolResult(
            search.page(found[1], ref, min(offset, len(found[1])), limit), images=images
        )
    # A long journal takes a while to scan, and other runs share this event loop.
    return ToolResult(await asyncio.to_thread(search.search, entries, refs, query, offset, limit))


async def write_note(context: ToolContext, text: str, replace: int | None = None) -> str:
    """Save a short note that stays in view through every checkpoint.

    `replace` is the number of a note to overwrite; empty text deletes it.
    """
    run, text = run_of(context), clean(text).strip()
    notes = run.conversation.digest.notes
    if replace is not None and replace not in notes:
        raise ToolError(f"There is no note {replace}. The notes are: {list(notes)}.")
    if replace is None and not text:
        raise ToolError("The note is empty.")
    same = (number for number, note in notes.items() if note == text)
    number = replace or next(same, max(notes, default=0) + 1)
    limit = int(record_chars(run) * _NOTES_SHARE)
    if text and sum(len(note) + 6 for note in (notes | {number: text}).values()) > limit:
        raise ToolError(
            f"Notes hold {limit} characters in all. Shorten it, or replace one of {list(notes)}."
        )
    run.record(NoteWritten(number, text))
    return f"Note {number} {'saved' if text else 'deleted'}."


@cache
def memory_tools() -> tuple[Tool, Tool]:
    return Tool(recall, name=RECALL, effect="read"), Tool(
        write_note, name=WRITE_NOTE, effect="read"
    )
