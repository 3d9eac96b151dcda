"""Small windows over the dialog: a question, a wait, and a list of models."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Input, OptionList, Static
from textual.worker import WorkType

from andy_engine.cli.showing import visible

T = TypeVar("T")


class Window(ModalScreen[T | None]):
    """Esc answers None."""

    DEFAULT_CSS = """
    Window { align: center middle; }
    Window > Vertical {
        width: 66; max-width: 100%; height: auto; max-height: 100%; padding: 1 2;
        background: $panel; border: round $accent; border-subtitle-color: $text-muted;
    }
    Window VerticalScroll { height: auto; max-height: 12; }
    Window Horizontal { height: 1; margin-top: 1; align-horizontal: right; }
    Window Button { margin-left: 2; min-width: 0; }
    Window OptionList { height: 10; margin: 1 0; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Back")]


class Question(Window[str]):
    AUTO_FOCUS = "Button"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "app.focus_previous", show=False),
        Binding("right", "app.focus_next", show=False),
    ]

    def __init__(self, text: str, *answers: str) -> None:
        super().__init__()
        self.text, self._answers = text, answers

    def compose(self) -> ComposeResult:
        with Vertical():
            yield VerticalScroll(Static(visible(self.text), markup=False), can_focus=False)
            yield Horizontal(*(Button(each, name=each, compact=True) for each in self._answers))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.name)


class Waiting(Window[T | Exception]):
    """Keeps the fields as they are until `work` ends. Esc cancels it."""

    def __init__(self, text: str, work: Callable[[], Awaitable[T]]) -> None:
        super().__init__()
        self._text, self._work = text, work

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_subtitle = "Esc cancels"
            yield Static(self._text, markup=False)

    def on_mount(self) -> None:
        self.run_worker(self._finish())

    async def _finish(self) -> None:
        outcome: T | Exception
        try:
            outcome = await self._work()
        except Exception as error:
            outcome = error
        while not self.is_active:  # only the top screen can be dismissed
            await asyncio.sleep(0.1)
        self.dismiss(outcome)


class ModelPicker(Window[str]):
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "move('cursor_down')", show=False),
        Binding("up", "move('cursor_up')", show=False),
        Binding("pagedown", "move('page_down')", show=False),
        Binding("pageup", "move('page_up')", show=False),
    ]

    def __init__(self, names: Sequence[str], facts: Callable[[str], str]) -> None:
        super().__init__()
        self._names, self._shown, self._facts_of = names, names, facts
        self._list, self._facts = OptionList(compact=True), Static(markup=False)
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title = "Model"
            frame.border_subtitle = "↑↓ move · Enter picks · Esc back"
            yield Input(placeholder="Type to narrow the list", compact=True)
            yield self._list
            yield self._facts

    def on_mount(self) -> None:
        self._narrow("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._narrow(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        place = self._list.highlighted
        self.dismiss(event.value.strip() or None if place is None else self._shown[place])

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._shown[event.option_index])

    def on_option_list_option_highlighted(self) -> None:
        describe: WorkType[None] = self._describe
        self.run_worker(describe, exclusive=True, exit_on_error=False)

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    def _narrow(self, typed: str) -> None:
        words = typed.lower().split()
        self._shown = [name for name in self._names if all(w in name.lower() for w in words)]
        self._list.set_options(map(Text, self._shown))
        self._list.highlighted = 0 if self._shown else None
        self._facts.update("" if self._shown else "None is listed. Enter takes what you typed.")

    async def _describe(self) -> None:
        if (place := self._list.highlighted) is not None:
            facts = await asyncio.to_thread(self._facts_of, self._shown[place])
            if self._shown:
                self._facts.update(facts)
