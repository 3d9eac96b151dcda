"""Small windows over the dialog: a question, a wait, and a list of models."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Button, Static
from textual.worker import WorkType

from andy_engine.cli.full_screen.dialogs import Dialog, Picker
from andy_engine.cli.showing import visible

T = TypeVar("T")


class Question(Dialog[str]):
    """Gives the label of the button that was pressed."""

    DEFAULT_CSS = """
    Question .frame { max-width: 66; padding: 1 2; }
    Question VerticalScroll { height: auto; max-height: 12; }
    Question Horizontal { height: 1; margin-top: 1; align-horizontal: right; }
    Question Button { margin-left: 2; min-width: 0; background: $panel; }
    """
    AUTO_FOCUS = "Button"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "app.focus_previous", show=False),
        Binding("right", "app.focus_next", show=False),
    ]

    def __init__(self, text: str, *answers: str) -> None:
        super().__init__()
        self.text, self._answers = text, answers

    def compose(self) -> ComposeResult:
        with self.frame("", "← → choose · Enter · Esc"):
            yield VerticalScroll(Static(visible(self.text), markup=False), can_focus=False)
            yield Horizontal(*(Button(each, name=each, compact=True) for each in self._answers))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.name)


class Waiting(Dialog[T | Exception]):
    """Keeps the fields as they are until `work` ends. Esc cancels it."""

    DEFAULT_CSS = "Waiting .frame { max-width: 66; padding: 1 2; }"

    def __init__(self, text: str, work: Callable[[], Awaitable[T]]) -> None:
        super().__init__()
        self._text, self._work = text, work

    def compose(self) -> ComposeResult:
        with self.frame("", "Esc cancels"):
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


class ModelPicker(Picker):
    """It describes the chosen model, and also takes a name that is not listed."""

    MOST_LISTED = None

    def __init__(self, names: Sequence[str], facts: Callable[[str], str]) -> None:
        super().__init__("Model", names)
        self._facts_of, self._facts = facts, Static(markup=False)

    def on_option_list_option_highlighted(self) -> None:
        describe: WorkType[None] = self._describe
        self.run_worker(describe, exclusive=True, exit_on_error=False)

    def _footer(self) -> ComposeResult:
        yield self._facts

    def _take_unlisted(self, typed: str) -> None:
        self.dismiss(typed or None)

    def narrow(self, typed: str) -> None:
        super().narrow(typed)
        self._facts.update("" if self._shown else "None is listed. Enter takes what you typed.")

    async def _describe(self) -> None:
        if (place := self._list.highlighted) is not None:
            facts = await asyncio.to_thread(self._facts_of, self._shown[place])
            if self._shown:
                self._facts.update(facts)
