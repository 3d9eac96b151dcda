"""Wildcard matching over the parts of a path or the words of a command, in bounded time."""

from collections.abc import Sequence
from fnmatch import fnmatchcase


def matches(pattern: Sequence[str], parts: Sequence[str], any_parts: str = "**") -> bool:
    """Each item matches one part, as in a shell; `any_parts` matches any number of them."""
    reachable = {0}
    for item in pattern:
        if item == any_parts:
            reachable = set(range(min(reachable), len(parts) + 1))
        else:
            reachable = {i + 1 for i in reachable if i < len(parts) and fnmatchcase(parts[i], item)}
        if not reachable:
            return False
    return len(parts) in reachable


def has_wildcard(text: str) -> bool:
    return any(char in text for char in "*?[")
