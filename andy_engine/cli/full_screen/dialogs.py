"""Small dialogs: choosing one of many, and making sure."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from andy_engine.cli.showing import visible

T = TypeVar("T")


class Dialog(ModalScreen[T | None]):
    """A framed window in the middle of the screen. Esc answers None."""

    DEFAULT_CSS = """
    Dialog { align: center middle; }
    Dialog .frame {
        width: 96%; max-width: 100; height: auto; max-height: 90%; padding: 0 1;
        border: round $primary; background: $surface;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [("escape,ctrl+c", "dismiss")]

    def frame(self, title: str, keys: str) -> Vertical:
        frame = Vertical(classes="frame")
        frame.border_title, frame.border_subtitle = Text(title), Text(keys)
        return frame


class Picker(Dialog[str]):
    """Gives the line that was picked. Typing narrows the list."""

    DEFAULT_CSS = """
    Picker .frame { height: 90%; max-height: 30; }
    Picker OptionList { height: 1fr; text-wrap: nowrap; text-overflow: ellipsis; }
    Picker OptionList > .option-list--option-highlighted { background: $primary; text-style: bold; }
    """
    MOST_LISTED: ClassVar[int | None] = 200
    BINDINGS: ClassVar[list[BindingType]] = [
        ("up", "move('cursor_up')"),
        ("down", "move('cursor_down')"),
        ("pageup", "move('page_up')"),
        ("pagedown", "move('page_down')"),
    ]

    def __init__(self, title: str, lines: Sequence[str]) -> None:
        super().__init__()
        self._title, self._lines, self._shown = title, lines, list[str]()
        self._list = OptionList(compact=True)
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        with self.frame(self._title, "↑ ↓ choose · Enter picks · Esc"):
            yield Input(placeholder="Type to narrow the list", compact=True)
            yield self._list
            yield from self._footer()

    def on_mount(self) -> None:
        self.narrow("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self.narrow(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self._shown:
            self._list.action_select()
        else:
            self._take_unlisted(event.value.strip())

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._shown[event.option_index])

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    def _footer(self) -> ComposeResult:
        return ()

    def _take_unlisted(self, typed: str) -> None:
        """Enter was pressed on text that no line matches."""

    def narrow(self, typed: str) -> None:
        words, lines = typed.lower().split(), [line.lower().strip() for line in self._lines]
        found = [n for n, line in enumerate(lines) if all(word in line for word in words)]
        found.sort(key=lambda n: not lines[n].startswith(f"{typed.lower()} "))  # a row's number
        self._shown = [self._lines[n] for n in found[: self.MOST_LISTED]]
        self._list.set_options(Text(visible(line)) for line in self._shown)
        self._list.action_first()


class Confirm(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [("y,Y", "dismiss(True)"), ("n,N", "dismiss(False)")]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        with self.frame("Are you sure?", "[y]es  [n]o"):
            yield Static(Text(visible(self._question)))
