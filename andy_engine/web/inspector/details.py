"""One entry in full, with the request that it belongs to or the messages that it took away."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher, unified_diff
from itertools import islice
from typing import Any

from pydantic_core import from_json

from andy_engine.context.sent import likeness
from andy_engine.journal.entries import ChildEntry, Entry, within
from andy_engine.journal.messages import Message
from andy_engine.llm.provider import ModelRequest
from andy_engine.sessions import history
from andy_engine.sessions.rebuilding import ABOUT_A_TURN, Position, Rebuilder
from andy_engine.stores.store import Store
from andy_tools.support.text import without_secrets

_TURN_ENTRIES = 200  # children at work may put theirs between a request and its reply
_SHRINKING = ("checkpoint", "masked", "clipped", "cleared", "images_hidden", "images_withheld")
_FIELDS = ("max_output_tokens", "tool_choice", "extra_body", "provider_tools", "cache_key")


async def of(store: Store, rebuilder: Rebuilder, session: str, ref: int) -> dict[str, Any]:
    """A turn's start stands for its reply, or for the last that is known of it."""
    (entry,) = await history.read(store, session, ref, ref + 1)
    path: tuple[str, ...] = ()
    while isinstance(entry, ChildEntry):
        path, entry = (*path, entry.child), entry.entry
    if entry.kind == "turn_started":
        later = await history.read(store, session, ref + 1, ref + _TURN_ENTRIES)
        ref, entry = _last_of_turn(ref, entry, [within(each, path) for each in later])
    elif entry.kind == "configured":
        entry = replace(entry, options=without_secrets(entry.options))
    found: dict[str, Any] = {"ref": ref, "path": path, "entry": entry}
    if entry.kind in ABOUT_A_TURN + _SHRINKING:
        position = await rebuilder.after(ref, path)
        found |= await asyncio.to_thread(_seen, position, entry.kind in _SHRINKING)
    return found


def _last_of_turn(start: int, entry: Entry, later: Sequence[Entry | None]) -> tuple[int, Entry]:
    last = start, entry
    for ref, each in enumerate(later, start + 1):
        if last[1].kind == "assistant" or (each and each.kind in ("overflowed", "run_ended")):
            break
        if each is not None and each.kind in ABOUT_A_TURN:
            last = ref, each
    return last


def _seen(position: Position, has_shrunk: bool) -> dict[str, Any]:
    if has_shrunk:
        return {"messages": list(_compared(position.view_before, position.view.messages))}
    if position.turn is None or not position.is_in_turn:
        return {}
    request = position.turn.request()
    before = position.turn_before.request() if position.turn_before else None
    return {
        "request": _without_messages(request),
        "messages": list(_compared(before.messages if before else (), request.messages)),
        "is_rewritten": position.turn.messages is position.turn.sent.rewritten,
        "changes": before and _changes(before, request),
    }


def _without_messages(request: ModelRequest) -> dict[str, Any]:
    tools = [from_json(tool.declaration) for tool in request.tools]
    fields = {name: getattr(request, name) for name in (*_FIELDS, "missing")}
    return {"system_prompt": request.system_prompt, "tools": tools, **fields}


def _changes(before: ModelRequest, after: ModelRequest) -> dict[str, Any]:
    lines = before.system_prompt.split("\n"), after.system_prompt.split("\n")
    old, new = ({tool.name: tool for tool in each.tools} for each in (before, after))
    values = ((name, getattr(before, name), getattr(after, name)) for name in _FIELDS)
    return {
        "prompt": list(islice(unified_diff(*lines, n=1, lineterm=""), 2, None)),
        "tools_added": [name for name in new if name not in old],
        "tools_removed": [name for name in old if name not in new],
        "tools_changed": [name for name in new if name in old and old[name] != new[name]],
        "fields": [(name, a, b) for name, a, b in values if a != b],
    }


def _compared(before: Sequence[Message], after: Sequence[Message]) -> Iterator[dict[str, Any]]:
    """Every message of both, in order, with what became of it."""
    matcher = SequenceMatcher(None, [*map(likeness, before)], [*map(likeness, after)])
    for tag, a, a_end, b, b_end in matcher.get_opcodes():
        if tag != "equal":
            yield from ({"change": "dropped", "message": each} for each in before[a:a_end])
            yield from ({"change": "added", "message": each} for each in after[b:b_end])
            continue
        for old, new in zip(before[a:a_end], after[b:b_end], strict=True):
            yield {"change": "kept", "message": new} | (
                {} if old == new else {"change": "changed", "before": old}
            )
