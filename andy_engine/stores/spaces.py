"""Whose a session is. An owner's is stored as `namespace/owner/id`, so no id can name another's."""

from typing import NamedTuple
from urllib.parse import quote, unquote

DEFAULT_NAMESPACE = "web"  # the router's, whose sessions had such ids before there were owners


class Space(NamedTuple):
    """The sessions that a view can see."""

    prefix: str = ""
    owner: str | None = None


EVERYTHING = Space()


def namespace_prefix(namespace: str) -> str:
    return f"{quote(namespace, safe='')}/"


def space_of(owner: str, namespace: str) -> Space:
    return Space(f"{namespace_prefix(namespace)}{quote(owner, safe='@:|+')}/", owner)


def space_around(key: str, namespace: str | None = None) -> Space | None:
    """The space of the owner whom a stored id names, or None if the id names no owner."""
    first, owner, *rest = (*key.split("/", 2), "")
    space = space_of(unquote(owner), unquote(first) if namespace is None else namespace)
    return space if owner and rest and rest[0] and key.startswith(space.prefix) else None


def within(space: Space, column: str = "id") -> tuple[str, tuple[object, ...]]:
    """A condition on the sessions' table, and its values."""
    # LIKE would ignore case on SQLite, and read % and _ as wildcards.
    where, values = f"substr({column}, 1, ?) = ?", (len(space.prefix), space.prefix)
    if space.owner is None:
        return where, values
    # The prefix decides. The owner is there for its index.
    return f"{where} AND (owned_by = ? OR owned_by IS NULL)", (*values, space.owner)
