"""Small dialogs: choosing one of many, and making sure."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from andy_engine.cli.showing import visible

T = TypeVar("T")
_LISTED = 200


class Dialog(ModalScreen[T | None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape,ctrl+c", "dismiss")]

    def frame(self, title: str, keys: str) -> Vertical:
        frame = Vertical(classes="frame")
        frame.border_title, frame.border_subtitle = Text(title), Text(keys)
        return frame


class Picker(Dialog[int]):
    """Gives the number of the line that was picked."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("up", "move('cursor_up')"),
        ("down", "move('cursor_down')"),
        ("pageup", "move('page_up')"),
        ("pagedown", "move('page_down')"),
    ]

    def __init__(self, title: str, lines: Sequence[str]) -> None:
        super().__init__()
        self._title, self._lines, self._list = title, lines, OptionList(compact=True)
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        with self.frame(self._title, "↑ ↓ choose · Enter opens · Esc"):
            yield Input(placeholder="Type to narrow the list", compact=True)
            yield self._list

    def on_mount(self) -> None:
        self._narrow("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._narrow(event.value)

    def on_input_submitted(self) -> None:
        self._list.action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(int(event.option_id or 0))

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    def _narrow(self, typed: str) -> None:
        words, lines = typed.lower().split(), [line.lower().strip() for line in self._lines]
        found = [n for n, line in enumerate(lines) if all(word in line for word in words)]
        found.sort(key=lambda n: not lines[n].startswith(f"{typed.lower()} "))  # a row's number
        self._list.set_options(
            Option(Text(visible(self._lines[n])), str(n)) for n in found[:_LISTED]
        )
        self._list.action_first()


class Confirm(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [("y,Y", "dismiss(True)"), ("n,N", "dismiss(False)")]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        with self.frame("Are you sure?", "[y]es  [n]o"):
            yield Static(Text(visible(self._question)))
