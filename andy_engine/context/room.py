"""Sharing a number of characters among the sections of a text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from andy_tools.support.text import shorten


class Rows(Protocol):
    def __len__(self) -> int: ...

    def __reversed__(self) -> Iterator[Any]: ...


@dataclass(slots=True)
class Section:
    render: Callable[[int], str]
    """Gives its text in at most so many characters."""
    text: str = ""


class Room:
    """Sections appear in the order that they are made, and grow in the order of `give`."""

    def __init__(self, limit: int) -> None:
        self._limit = self._left = max(limit, 0)
        self._sections: list[Section] = []

    @property
    def text(self) -> str:
        return "".join(section.text for section in self._sections)

    def section(self, render: Callable[[int], str]) -> Section:
        self._sections.append(section := Section(render))
        return section

    def rows(self, title: str, rows: Rows, show: Callable[[Any], str] = str) -> Section:
        return self.section(partial(listing, title, rows, show))

    def give(self, share: float, *sections: Section, spare: float = 0) -> None:
        """Let each grow to `share` of the room, but leave `spare` of it for later ones."""
        for section in sections:
            free = self._left - int(self._limit * spare)
            limit = min(int(self._limit * share), len(section.text) + free)
            if limit > len(section.text) and len(text := section.render(limit)) > len(section.text):
                self._left, section.text = self._left + len(section.text) - len(text), text

    def take_back(self, section: Section) -> None:
        self._left, section.text = self._left + len(section.text), ""


def listing(title: str, rows: Rows, show: Callable[[Any], str], limit: int) -> str:
    """The newest rows that fit, and a count of the others."""
    title, omitted = f"## {title}\n", f"({len(rows)} older, left to recall)\n"
    room, shown = limit - len(title) - len(omitted) - 1, list[str]()
    for row in reversed(rows):
        line = show(row) + "\n"
        if len(line) > room + len(omitted) * (len(shown) + 1 == len(rows)):
            if not shown and room > 40:
                shown.append(shorten(line, room - 1) + "\n")
            break
        room -= len(line)
        shown.append(line)
    if not shown and (not rows or room < 0):
        return ""
    left = len(rows) - len(shown)
    count = f"({left} older, left to recall)\n" if left else ""
    return title + count + "".join(reversed(shown)) + "\n"
