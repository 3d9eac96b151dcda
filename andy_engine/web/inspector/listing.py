"""Finding sessions."""

from functools import partial
from typing import Any

from andy_engine.stores.inspection import Inspection, Search
from andy_engine.stores.spaces import Space, space_around
from andy_engine.stores.store import Store
from andy_engine.stores.tables import SessionRow, Tables

PAGE_SESSIONS = 50
_SEARCHED_AT_ONCE = 1000


def described(row: SessionRow, now: float) -> dict[str, Any]:
    space = space_around(row.id) if row.owned_by else None
    shared = ("id", "title", "agent", "created", "updated", "length", "tokens", "cost")
    return {name: getattr(row, name) for name in shared} | {
        "name": row.id.removeprefix(space.prefix) if space else row.id,
        "owner": row.owned_by,
        "status": row.info(now).status,
        "stop_reason": row.ending,
    }


async def find(
    store: Store, space: Space, search: Search, in_messages: bool, now: float, offset: int
) -> dict[str, Any]:
    """A page of them, and the offset of the next if there may be one."""
    text = search.text if in_messages else ""
    wanted = search._replace(text="") if text else search
    limit = _SEARCHED_AT_ONCE if text else PAGE_SESSIONS
    rows = await store.read(
        lambda db: Inspection(db.sql).sessions(space, wanted, now, offset, limit + 1)
    )
    found: list[dict[str, Any]] = []
    for place, row in enumerate(rows):
        if place == limit or len(found) == PAGE_SESSIONS:
            return {"sessions": found, "next": offset + place}
        about = described(row, now)
        # One session at a time, so that runs which share the store get their turn.
        if search.status in ("", about["status"]) and (
            not text or await store.read(partial(_mentions, row.id, text))
        ):
            found.append(about)
    return {"sessions": found, "next": None}


def _mentions(session: str, text: str, db: Tables) -> bool:
    return text.lower() in session.lower() or Inspection(db.sql).mentions(session, text)
