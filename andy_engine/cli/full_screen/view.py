"""A scrolling list of rows, whose cost depends on the screen and not on their number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import BindingType
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from andy_engine.cli import drawing
from andy_engine.cli.full_screen.lines import Lines, has_gap
from andy_engine.cli.rows import Row, Worker

Spot = tuple[int, int]
"""A row's number, and a line of it."""
_WHEEL_LINES = 3
_MARGIN, _MARK = Strip([Segment(" ")]), Strip([Segment("▌", Style(color="cyan"))])


@dataclass(eq=False)
class Place:
    """Some rows, and where the reader is in them."""

    rows: Sequence[Row]
    top: Spot | None = None
    """None follows the end."""
    toggled: set[Row] = field(default_factory=set)
    chosen: int | None = None


class RowsView(Widget, can_focus=True):
    FOCUS_ON_CLICK = False
    BINDINGS: ClassVar[list[BindingType]] = [
        ("up", "step(-1)"),
        ("down", "step(1)"),
        ("enter", "enter"),
        ("o", "open"),
        ("home", "start"),
        ("end", "follow"),
    ]

    @dataclass
    class Opened(Message):
        """The person wants this row in a tab."""

        row: Row

    def __init__(self, log_level: Callable[[], str], id: str) -> None:
        super().__init__(id=id)
        self.place = Place([])
        self._log_level, self._lines = log_level, Lines()
        self._frame: list[tuple[int, Strip]] | None = None

    def show(self, place: Place) -> None:
        self.place, self._frame = place, None
        self.refresh()

    def move(self, count: int) -> None:
        end = self._end()
        top = self._shifted(min(self.place.top or end, end), count)
        self._go(None if top >= end else top)

    def page(self, count: int) -> None:
        self.move(count * max(self.size.height - 2, 1))

    def toggle(self, number: int) -> None:
        """What is above it stays where it is."""
        top = self.place.top or self._end()
        self.place.toggled ^= {self.place.rows[number]}
        top = min(top, (number, 0))
        self._go(None if top >= self._end() else top)

    def choose_last(self) -> None:
        shown = (number for number, _ in reversed(self._visible()))
        self.place.chosen = next(filter(self._can_choose, shown), None)
        self.show(self.place)

    def action_start(self) -> None:
        self._go((0, 0))

    def action_follow(self) -> None:
        self._go(None)

    def action_step(self, by: int) -> None:
        if (chosen := self.place.chosen) is None:
            return self.move(by)
        beyond = range(chosen + by, len(self.place.rows) if by > 0 else -1, by)
        if (found := next(filter(self._can_choose, beyond), None)) is None:
            return self.move(by)
        self.place.chosen = found
        is_seen = any(number == found for number, _ in self._visible()[1:-1])
        top = self.place.top if is_seen else self._shifted((found, 0), -self.size.height // 2)
        return self._go(None if top is None or top >= self._end() else top)

    def action_enter(self) -> None:
        if self.place.chosen is not None and self.place.chosen < len(self.place.rows):
            self._act_on(self.place.chosen)

    def action_open(self) -> None:
        if self.place.chosen is not None and self.place.chosen < len(self.place.rows):
            self.post_message(self.Opened(self.place.rows[self.place.chosen]))

    def on_click(self, event: events.Click) -> None:
        if event.y < len(frame := self._visible()) and not self.text_selection:
            self._act_on(frame[event.y][0])

    def on_mouse_scroll_up(self) -> None:
        self.move(-_WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.move(_WHEEL_LINES)

    def on_resize(self) -> None:
        self.show(self.place)

    def on_blur(self) -> None:
        self.place.chosen = None

    def render_line(self, y: int) -> Strip:
        number, line = frame[y] if y < len(frame := self._visible()) else (-1, Strip([]))
        if self.text_selection and (span := self.text_selection.get_span(y)):
            start, end = (cell_len(line.text[: None if at < 0 else at]) for at in span)
            selected = line.crop(start, end).apply_style(Style(reverse=True))
            line = Strip.join([line.crop(0, start), selected, line.crop(end)])
        margin = _MARK if number == self.place.chosen and line.cell_length else _MARGIN
        line = Strip.join([margin, line.apply_offsets(0, y)])
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract("\n".join(line.text.rstrip() for _, line in self._visible())), "\n"

    def _act_on(self, number: int) -> None:
        if isinstance(row := self.place.rows[number], Worker):
            self.post_message(self.Opened(row))
        elif drawing.can_unfold(row):
            self.toggle(number)

    def _can_choose(self, number: int) -> bool:
        row = self.place.rows[number]
        is_live = isinstance(row, Worker) or drawing.can_unfold(row)
        return is_live and drawing.is_shown(row, self._log_level())

    def _go(self, top: Spot | None) -> None:
        self.place.top = top
        self.screen.clear_selection()
        self.show(self.place)
        self.post_message(self.Moved())

    class Moved(Message):
        pass

    def _drawn(self, number: int) -> list[Strip]:
        rows, level = self.place.rows, self._log_level()
        if not drawing.is_shown(row := rows[number], level):
            return []
        is_open = (row in self.place.toggled) != drawing.starts_open(row, level)
        lines = self._lines.of(row, self.size.width - 2, is_open=is_open)
        return [Strip([]), *lines] if lines and number and has_gap(rows[number - 1], row) else lines

    def _shifted(self, spot: Spot, count: int) -> Spot:
        number, line = spot[0], spot[1] + count
        while line < 0 and number > 0:
            number -= 1
            line += len(self._drawn(number))
        while number < len(self.place.rows) and line >= (height := len(self._drawn(number))):
            number, line = number + 1, line - height
        return number, max(line, 0)

    def _end(self) -> Spot:
        """The top of the last screenful."""
        return self._shifted((len(self.place.rows), 0), -self.size.height)

    def _visible(self) -> list[tuple[int, Strip]]:
        if self._frame is None:
            self._frame, end = [], self._end()
            number, start = min(self.place.top or end, end)
            while number < len(self.place.rows) and (room := self.size.height - len(self._frame)):
                self._frame += ((number, line) for line in self._drawn(number)[start:][:room])
                number, start = number + 1, 0
        return self._frame
