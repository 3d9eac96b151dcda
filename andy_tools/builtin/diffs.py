"""Unified diffs in bounded time and size. difflib alone can take minutes over one large file."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import islice
from typing import NamedTuple

_CONTEXT = 3
_MAX_SECONDS = 2
_WINDOW = 5000
_MAX_EXACT_LINES = 1000
_MAX_LINE_CHARS = 1000
_LINE = re.compile(r".*\n|.+")


class Comparison(NamedTuple):
    name: str
    old: str
    new: str
    note: str = ""
    """Why there is no text to compare."""


class _Row(NamedTuple):
    sign: str
    old_before: int
    new_before: int
    """How many lines of each text come before it."""
    line: str


class _LateError(Exception):
    pass


def unified(files: Iterable[Comparison], limit: int, safe: Callable[[str], str]) -> str:
    """About `limit` characters at most. `safe` sees each line whole, before any is shortened."""
    writer = _Writer(limit, safe)
    try:
        is_whole = all(map(writer.add, files))
    except _LateError:
        writer.end_hunk()
        is_whole = False
    if not is_whole:
        writer.lines.append("[Cut here. The rest of the change is not shown.]")
    elif writer.has_shortened:
        writer.lines.append(f"[Cut: lines that end in … are over {_MAX_LINE_CHARS:,} characters.]")
    return "".join(f"{line}\n" for line in writer.lines)


class _Writer:
    def __init__(self, limit: int, safe: Callable[[str], str]) -> None:
        self._room = limit
        self._safe = safe
        self._deadline = time.monotonic() + _MAX_SECONDS
        self._hunk: list[_Row] = []
        self.lines: list[str] = []
        self.has_shortened = False

    def add(self, file: Comparison) -> bool:
        """False if there was no room for all of it."""
        name = self._safe(file.name if file.name.isprintable() else repr(file.name))
        heads = [f"--- {name}", f"+++ {name}", *filter(None, [file.note])]
        if not self._takes("\n".join(heads)):
            return False
        self.lines += heads
        rows = _rows(_LINE.findall(file.old), _LINE.findall(file.new), self._deadline)
        is_whole = all(map(self._add_row, _near_changes(rows)))
        self.end_hunk()
        return is_whole

    def end_hunk(self) -> None:
        if hunk := self._hunk:
            old = _span(hunk[0].old_before, sum(row.sign != "+" for row in hunk))
            new = _span(hunk[0].new_before, sum(row.sign != "-" for row in hunk))
            self.lines += [f"@@ -{old} +{new} @@", *(row.sign + row.line for row in hunk)]
            self._room -= len(f"@@ -{old} +{new} @@\n")
            self._hunk = []

    def _add_row(self, row: _Row | None) -> bool:
        if row is None:
            self.end_hunk()
            return True
        line = self._safe(row.line.removesuffix("\n"))
        if len(line) > _MAX_LINE_CHARS:
            line, self.has_shortened = line[:_MAX_LINE_CHARS] + "…", True
        if not row.line.endswith("\n"):
            line += "\n\\ No newline at end of file"
        if has_room := self._takes(row.sign + line):
            self._hunk.append(row._replace(line=line))
        return has_room

    def _takes(self, text: str) -> bool:
        self._room -= len(text) + 1
        return self._room >= 0


def _span(before: int, count: int) -> str:
    return f"{before + 1}" if count == 1 else f"{before + bool(count)},{count}"


def _near_changes(rows: Iterable[_Row]) -> Iterator[_Row | None]:
    """The changed rows and their context, with None where rows are left out."""
    held, since_change = deque[_Row](maxlen=_CONTEXT), _CONTEXT
    for row in rows:
        if row.sign != " ":
            if since_change > 2 * _CONTEXT:
                yield None
            yield from (*held, row)
            held.clear()
            since_change = 0
        elif (since_change := since_change + 1) <= _CONTEXT:
            yield row
        else:
            held.append(row)


def _rows(old: list[str], new: list[str], deadline: float) -> Iterator[_Row]:
    i = j = 0
    for same in _matches(old, new, deadline):
        yield from (_Row("-", n, j, old[n]) for n in range(i, same.a))
        yield from (_Row("+", same.a, n, new[n]) for n in range(j, same.b))
        # The middle of a long match is never shown. One row of it is enough to part two hunks.
        ends = [*range(same.size)[: _CONTEXT + 1], *range(_CONTEXT + 1, same.size)[-_CONTEXT:]]
        yield from (_Row(" ", same.a + n, same.b + n, old[same.a + n]) for n in ends)
        i, j = same.a + same.size, same.b + same.size


def _matches(old: list[str], new: list[str], deadline: float) -> Iterator[Match]:
    """The runs of equal lines, in order, found a window at a time. The last ends both texts."""
    yield Match(0, 0, start := _equal_count(old, new))
    tail = _equal_count(islice(reversed(old), len(old) - start), reversed(new[start:]))
    i, j, old_end, new_end = start, start, len(old) - tail, len(new) - tail
    while i < old_end and j < new_end:
        if time.monotonic() > deadline:
            raise _LateError
        before, after = old[i : min(i + _WINDOW, old_end)], new[j : min(j + _WINDOW, new_end)]
        if size := _equal_count(before, after):
            found = [Match(0, 0, size)]
        else:
            found = _Matcher(before, after, deadline).get_matching_blocks()
            found = found[:-1] or found  # the last is empty, and marks the window's end
        yield from (Match(i + each.a, j + each.b, each.size) for each in found)
        i, j = i + found[-1].a + found[-1].size, j + found[-1].b + found[-1].size
    yield Match(old_end, new_end, tail)


def _equal_count(old: Iterable[str], new: Iterable[str]) -> int:
    count = 0
    for before, after in zip(old, new, strict=False):
        if before != after:
            break
        count += 1
    return count


class _Matcher(SequenceMatcher[str]):
    """Once late it finds no more matches, which makes the diff longer but not wrong."""

    def __init__(self, old: Sequence[str], new: Sequence[str], deadline: float) -> None:
        super().__init__(None, old, new, autojunk=len(new) > _MAX_EXACT_LINES)
        self._deadline = deadline

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        if time.monotonic() > self._deadline:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)
