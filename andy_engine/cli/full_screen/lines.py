"""Rows as lines of a given width. Only those that are looked at are ever drawn."""

from functools import lru_cache

from rich.console import Console, RenderableType
from rich.text import Text
from textual.strip import Strip

from andy_engine.cli import drawing, rows
from andy_engine.cli.showing import visible

_CONSOLE = Console(force_terminal=True, highlight=False)
_BLANK = Strip([], 0)
_KEPT_ROWS = 1000
_MAX_DRAFT_CHARS = 4000
_MAX_MARKDOWN_CHARS = 50_000
_SPACED = rows.Said | rows.Reply | rows.Aside


class Lines:
    def __init__(self) -> None:
        self._kept: dict[rows.Row, tuple[object, list[Strip]]] = {}

    def of(self, row: rows.Row, width: int, *, is_open: bool) -> list[Strip]:
        key, kept = (row.revision, width, is_open), self._kept.get(row)
        if kept is None or kept[0] != key:
            if len(self._kept) > _KEPT_ROWS:
                self._kept.clear()
            self._kept[row] = kept = key, _draw(row, width, is_open)
        return kept[1]


def has_gap(above: rows.Row, row: rows.Row) -> bool:
    is_commands = isinstance(above, rows.Said) and above.text.startswith("/")
    return isinstance(row, _SPACED) or (isinstance(above, _SPACED) and not is_commands)


def _draw(row: rows.Row, width: int, is_open: bool) -> list[Strip]:
    lines: list[Strip] = []
    parts = list(drawing.parts(row, is_open=is_open))
    for number, part in enumerate(parts):
        if not isinstance(part, str):
            lines += _strips(part, width)
            continue
        lines += [_BLANK] * bool(number and isinstance(parts[number - 1], str))
        is_growing = not row.is_done and number == len(parts) - 1
        if len(part) <= (_MAX_DRAFT_CHARS if is_growing else _MAX_MARKDOWN_CHARS):
            lines += _markdown(part, width)
        else:  # parsing it again for each piece of it would hold up the keys
            for line in part.split("\n"):
                for start in range(0, len(line) or 1, _MAX_DRAFT_CHARS):
                    lines += _plain(line[start : start + _MAX_DRAFT_CHARS], width)
    return lines


@lru_cache(512)
def _markdown(text: str, width: int) -> list[Strip]:
    lines = _strips(drawing.markdown(text), width)
    written = [number for number, line in enumerate(lines) if line.text.strip()]
    return lines[written[0] : written[-1] + 1] if written else []


@lru_cache(8192)
def _plain(line: str, width: int) -> list[Strip]:
    return _strips(Text(visible(line)), width)


def _strips(renderable: RenderableType, width: int) -> list[Strip]:
    options = _CONSOLE.options.update(width=max(width, 4))
    return [Strip(line) for line in _CONSOLE.render_lines(renderable, options, pad=False)]
