"""The rows of a form. Each knows what it began with, so that only a change is saved."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Checkbox, Input, Label, Select, TextArea

from andy_engine.cli.configuration import ConfigurationError
from andy_engine.cli.configuration.masking import hint
from andy_engine.cli.showing import visible


class Field(Horizontal):
    DEFAULT_CSS = """
    Field { height: auto; color: $text-muted; }
    Field:focus-within { color: $text-accent; }
    Field > Label { width: 14; }
    Field Checkbox { color: $foreground; }
    Field Input, Field Select, Field TextArea, Field Vertical { width: 1fr; }
    Field Input, Field TextArea, Field SelectCurrent { background: $panel; }
    Field Vertical, Field Horizontal { height: auto; }
    Field TextArea { height: auto; max-height: 8; padding: 0; margin-bottom: 1; }
    Field Horizontal > Input:first-child { margin-right: 1; }
    """

    def __init__(self, key: str, label: str, control: Widget, first: Any) -> None:
        super().__init__(Label(label), control, name=key)
        self.key, self.control, self._first = key, control, first

    @property
    def value(self) -> Any:
        raise NotImplementedError

    @property
    def is_edited(self) -> bool:
        return bool(self.value != self._first)


class Line(Field):
    control: Input

    def __init__(
        self, key: str, label: str, value: object, note: str = "", *, is_secret: bool = False
    ) -> None:
        text = "" if value is None else visible(str(value))
        box = Input(text, visible(note), password=is_secret, compact=True, select_on_focus=False)
        super().__init__(key, label, box, text.strip() or None)

    @property
    def value(self) -> str | None:
        return self.control.value.strip() or None


class _Area(TextArea):
    """The arrows leave it at its ends."""

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual may draw it once more after its removal, when it has no styles left."""
        if not self.is_attached:
            return [Strip.blank(crop.width)] * crop.height
        return super().render_lines(crop)

    def action_cursor_up(self, select: bool = False) -> None:
        if not select and self.navigator.is_first_wrapped_line(self.cursor_location):
            self.screen.focus_previous()
        else:
            super().action_cursor_up(select)

    def action_cursor_down(self, select: bool = False) -> None:
        if not select and self.navigator.is_last_wrapped_line(self.cursor_location):
            self.screen.focus_next()
        else:
            super().action_cursor_down(select)


class Paragraph(Field):
    control: TextArea

    def __init__(self, key: str, label: str, value: str, note: str) -> None:
        text = visible(value)
        area = _Area(text, compact=True, placeholder=note, highlight_cursor_line=False)
        super().__init__(key, label, area, text.strip())

    @property
    def value(self) -> str:
        return self.control.text.strip()


class _Menu(Select[str], inherit_bindings=False):
    """The arrows are for moving between fields."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,space", "show_overlay", show=False)]


class Choice(Field):
    control: _Menu

    def __init__(
        self, key: str, label: str, value: str | None, choices: Iterable[str], unset: str
    ) -> None:
        names = dict.fromkeys(filter(None, [*choices, value]))
        options = [(Text(unset), ""), *((Text(visible(name)), name) for name in names)]
        menu = _Menu(options, value=value or "", allow_blank=False, compact=True)
        super().__init__(key, label, menu, value)

    @property
    def value(self) -> str | None:
        return self.control.selection or None if self.control.is_mounted else self._first


class _Box(Checkbox):
    @property
    def BUTTON_INNER(self) -> str:  # type: ignore[override]
        return "X" if self.value else " "  # colour alone would not tell them apart


class Tick(Field):
    control: Checkbox

    def __init__(self, key: str, label: str, value: bool, text: str) -> None:
        super().__init__(key, label, _Box(text, value, compact=True), value)

    @property
    def value(self) -> bool:
        return self.control.value


class _Pair(Horizontal):
    def __init__(self, name: str = "", kept: str | None = None) -> None:
        super().__init__()
        self.first_name, self.kept = name, kept
        note = "value" if kept is None else visible(hint(kept))
        self.key = Input(visible(name), "name", compact=True, select_on_focus=False)
        self.secret = Input("", note, password=True, compact=True)

    def compose(self) -> ComposeResult:
        yield from (self.key, self.secret)


class Pairs(Field):
    """Names with hidden values. A row with no name is dropped, and the last row adds one."""

    def __init__(self, key: str, label: str, pairs: Mapping[str, str]) -> None:
        self._pairs = pairs
        self._rows = [*(_Pair(*pair) for pair in pairs.items()), _Pair()]
        super().__init__(key, label, Vertical(*self._rows), {})

    @property
    def value(self) -> dict[str, str | None]:
        """What has changed. None is for a name that has gone."""
        now: dict[str, str] = {}
        for row in self._rows:
            name = row.key.value.strip()
            name = row.first_name if name == visible(row.first_name).strip() else name
            if name:
                now[name] = row.secret.value.strip() or row.kept or ""
        gone = {name: None for name in self._pairs if name not in now}
        return gone | {name: value for name, value in now.items() if value != self._pairs.get(name)}

    def on_input_changed(self) -> None:
        if self._rows[-1].key.value:
            self._rows.append(_Pair())
            self.control.mount(self._rows[-1])


def whole_number(text: str | None, label: str) -> int | None:
    if text is None:
        return None
    digits = text.replace(",", "").replace("_", "")
    if not (digits.isdecimal() and 0 < len(digits) < 16 and int(digits)):
        raise ConfigurationError(f"{label} is a whole number above zero, or empty.")
    return int(digits)


def names_in(text: str | None) -> list[str] | None:
    """Empty leaves the setting unset, so an empty list is typed as `none`."""
    if text is None:
        return None
    return [] if text.lower() == "none" else text.replace(",", " ").split()


def as_typed(names: list[str] | None) -> str | None:
    return None if names is None else ", ".join(names) or "none"
