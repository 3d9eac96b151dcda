"""`recall` and `write_note`: how the model gets back, or holds on to, what leaves its view."""

import asyncio
from collections.abc import Sequence
from functools import cache, partial
from typing import Annotated

from pydantic import Field

from andy_engine.context import search
from andy_engine.context.tokens import text_weight, within_weight
from andy_engine.features.names import RECALL, WRITE_NOTE
from andy_engine.journal.entries import NoteWritten
from andy_engine.runtime.actions.compaction import record_limits
from andy_engine.runtime.hooks import Feature
from andy_engine.runtime.run import run_of
from andy_tools.context import ToolContext
from andy_tools.results import ToolError, ToolResult
from andy_tools.support.text import clean
from andy_tools.tool import Tool

MAX_ANSWER_CHARS = 6000
_HEADER_CHARS = 100
_ANSWER_SHARE = 0.9  # of what a round may weigh, so that an answer is never itself clipped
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
    withdrawn = run.conversation.digest.withdrawn
    chars = max(min(MAX_ANSWER_CHARS, view.max_result_chars) - _HEADER_CHARS, _HEADER_CHARS)
    weight = max(run.fit().round_weight * _ANSWER_SHARE, _HEADER_CHARS)
    if ref is None:
        if not query.strip():
            raise ToolError("Give a `query` to search for, or the `ref` of an entry to read.")
        whole = {row.ref for row in view.rows if row.shown is row.original}
        refs = search.searchable(entries, whole | withdrawn, RECALL)
    elif not 0 <= ref < len(entries) or ref in withdrawn or not search.readable(entries[ref]):
        raise ToolError(f"There is no entry with ref {ref}. Search with `query` instead.")
    elif query.strip():
        refs = [ref]
    else:
        render = partial(search.page, entries[ref], ref, offset)
        return ToolResult(
            within_weight(render, chars, weight), images=search.image_at(entries[ref], offset)
        )
    # A long journal takes a while to scan, and other runs share this event loop.
    found = await asyncio.to_thread(search.search, entries, refs, query, offset)
    return ToolResult(within_weight(partial(search.listing, found, offset), chars, weight))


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
    chars, weight = (int(limit * _NOTES_SHARE) for limit in record_limits(run))
    together = "00. \n".join(["", *(notes | {number: text}).values()])
    if text and (len(together) > chars or text_weight(together) > weight):
        raise ToolError(f"The notes are full. Shorten this one, or replace one of {list(notes)}.")
    run.record(NoteWritten(number, text))
    return f"Note {number} {'saved' if text else 'deleted'}."


class _Memory(Feature):
    tool_names = (RECALL, WRITE_NOTE)
    waits_for_pressure = True

    @cache  # noqa: B019 (there is one instance)
    def tools(self) -> Sequence[Tool]:
        return Tool(recall, effect="read"), Tool(write_note, effect="read")


MEMORY = _Memory()
