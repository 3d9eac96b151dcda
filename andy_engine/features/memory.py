"""`recall` and `write_note`: how the model gets back, or holds on to, what leaves its view."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from typing import Annotated

from pydantic import Field

from andy_engine.context import reading
from andy_engine.context.tokens import text_weight, within_weight
from andy_engine.features.names import RECALL, WRITE_NOTE
from andy_engine.journal.entries import NoteWritten
from andy_engine.runtime.actions.compaction import record_limits
from andy_engine.runtime.hooks import Feature
from andy_engine.runtime.run import current_run, run_of
from andy_tools.attachments import apart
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
    from andy_engine.features.searching import search_entry, search_hidden
    from andy_engine.recall.excerpts import listing

    run = run_of(context)
    conversation, view = run.conversation, run.conversation.view
    chars = max(min(MAX_ANSWER_CHARS, view.max_result_chars) - _HEADER_CHARS, _HEADER_CHARS)
    weight = max(run.fit().round_weight * _ANSWER_SHARE, _HEADER_CHARS)
    if ref is None:
        if not query.strip():
            raise ToolError("Give a `query` to search for, or the `ref` of an entry to read.")
        has_more = view.is_partial or run.setup.limits.remembers
        found = await search_hidden(run, query) if has_more else []
    elif (
        not conversation.cleared_at <= ref < conversation.length
        or ref in conversation.digest.withdrawn
        or not reading.readable(entry := (await conversation.read(ref, ref + 1))[0])
    ):
        raise ToolError(f"There is no entry with ref {ref}. Search with `query` instead.")
    elif query.strip():
        found = await search_entry(entry, ref, query)
    else:
        page = within_weight(partial(reading.page, entry, ref, offset), chars, weight)
        images, files = apart(reading.attachment_at(entry, offset))
        return ToolResult(page, images=images, files=files)
    return ToolResult(listing(found, offset, chars, weight - _HEADER_CHARS // 4))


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

    def __init__(self, more: str = "") -> None:
        self._more = more

    @cache  # noqa: B019 (there are two instances)
    def tools(self) -> Sequence[Tool]:
        (searching := Tool(recall, effect="read")).description += self._more
        return searching, Tool(write_note, effect="read")

    def before_turn(self) -> Callable[[], Awaitable[None]] | None:
        run = current_run()
        if run is None or not run.setup.limits.owes_reminder(run.conversation.view):
            return None
        from andy_engine.features.reminders import remind

        return partial(remind, run)


MEMORY = _Memory()
LONG_MEMORY = _Memory(" A query also searches your other conversations with this user.")
