"""A stretch of a journal with its long texts cut, at a cost that does not follow its length."""

import asyncio
from typing import Any

from pydantic_core import from_json

from andy_engine.stores.inspection import Glimpse, Inspection
from andy_engine.stores.store import Store
from andy_engine.stores.tables import SessionRow
from andy_tools.support.text import map_strings, shorten, without_secrets

PAGE_ENTRIES = 250
_LEAD_IN = 30  # entries before a page, which tell what its runs were doing when it begins
_SHOWN_CHARS = 600


async def page(store: Store, row: SessionRow, start: int | None, end: int | None) -> dict[str, Any]:
    """From `start`, or else up to `end`, or else the latest."""
    end = min(row.length, row.length if end is None else end)
    start = max(end - PAGE_ENTRIES, 0) if start is None else min(start, end)
    end = min(end, start + PAGE_ENTRIES)
    lead = min(start, _LEAD_IN) if start < end else 0
    span = start - lead, end
    rows = await store.read(lambda db: Inspection(db.sql).glimpses(row.id, *span, _SHOWN_CHARS))
    entries = await asyncio.to_thread(lambda: [_brief(*each) for each in enumerate(rows, span[0])])
    return {"start": start, "end": end, "before": entries[:lead], "entries": entries[lead:]}


def _brief(ref: int, row: Glimpse) -> dict[str, Any]:
    """The stored JSON as it is, so that a damaged or a newer entry hides none of the others."""
    try:
        entry, path = from_json(row.data), []
        while entry["kind"] == "child":
            path.append(entry["child"])
            entry = entry["entry"]
        if entry["kind"] == "configured":
            entry = without_secrets(entry)
        elif entry["kind"] in ("tool", "user"):
            said = entry.get("result", entry)
            said["size"] = len(said["text"].encode())
            if row.starts and row.starts[0]:
                said["text"] = bytes(row.starts[0][0]).decode(errors="ignore") + "…"
                said["size"] = row.starts[0][1]
    except (ValueError, LookupError, TypeError):
        entry, path = {"kind": "damaged"}, []
    brief = map_strings(entry, lambda text: shorten(text, _SHOWN_CHARS))
    return {"ref": ref, "at": row.at, "path": path, "entry": brief}
