"""What the pages share: a list, the chosen entry's fields, a message and buttons."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widget import Widget
from textual.widgets import Button, Input, OptionList, Static
from textual.worker import WorkType

from andy_engine.cli.configuration import ConfigurationError
from andy_engine.cli.full_screen.settings.fields import Field
from andy_engine.cli.full_screen.settings.prompts import Question, Waiting
from andy_engine.cli.showing import visible
from andy_engine.cli.workspace import Workspace

T = TypeVar("T")
Action = Callable[[], Awaitable[None]]


class Menu(OptionList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "screen.turn(-1)", show=False),
        Binding("right", "screen.turn(1)", show=False),
    ]


class _Form(VerticalScroll, can_focus=False, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "app.focus_previous", show=False),
        Binding("down", "app.focus_next", show=False),
    ]


class _Buttons(Horizontal):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,up", "app.focus_previous", show=False),
        Binding("right,down", "app.focus_next", show=False),
    ]


class Page(Vertical):
    DEFAULT_CSS = """
    Page > .body { height: 1fr; }
    Page .entries {
        width: 20; height: 100%; max-height: 100%; margin-right: 2;
        text-wrap: nowrap; text-overflow: ellipsis;
    }
    Page _Form { scrollbar-size-vertical: 1; }
    Page .note { color: $text-muted; margin-bottom: 1; }
    Page .gap { margin-top: 1; }
    Page Collapsible { border: none; padding: 0; margin-top: 1; background: transparent; }
    Page Collapsible > Contents { padding: 0; }
    Page CollapsibleTitle { padding: 0; }
    Page > .message { height: auto; max-height: 5; color: $text-success; }
    Page > .message.problem { color: $text-error; }
    Page > .message.doubtful { color: $text-warning; }
    Page > _Buttons { height: 1; margin-top: 1; }
    Page > _Buttons Button { margin-right: 1; min-width: 0; background: $panel; }
    """
    TITLE: ClassVar[str]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.current: str | None = None
        """The entry whose fields are shown. None is a new one."""
        self.entries, self.form = Menu(compact=True, classes="entries"), _Form()
        self._message, self._buttons = Static(markup=False, classes="message"), _Buttons()
        self._names: list[str | None] = []
        self._actions: Mapping[str, Action] = {}
        self._turn = asyncio.Lock()

    def read(self) -> None:
        """Read the entries from the files."""
        raise NotImplementedError

    def labels(self) -> Mapping[str, str]:
        raise NotImplementedError

    def rows(self) -> Iterable[Widget]:
        raise NotImplementedError

    def actions(self) -> Mapping[str, Action]:
        """By the label of the button."""
        raise NotImplementedError

    async def write(self) -> None:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield Horizontal(self.entries, self.form, classes="body")
        yield self._message
        yield self._buttons

    @property
    def fields(self) -> dict[str, Field]:
        return {field.key: field for field in self.form.query(Field)}

    @property
    def edits(self) -> dict[str, Any]:
        return {key: field.value for key, field in self.fields.items() if field.is_edited}

    @property
    def is_edited(self) -> bool:
        return bool(self.edits)

    def act(self, action: Action) -> None:
        """One at a time, and outside the message loop, since an action may ask or wait."""

        async def run() -> None:
            async with self._turn:
                try:
                    await action()
                except Exception as error:  # a traceback would show the keys among its locals
                    self.say(str(error) or type(error).__name__, is_problem=True)

        work: WorkType[None] = run
        self.run_worker(work)

    def say(self, text: str, *, is_problem: bool = False) -> None:
        self._message.update(visible(text))
        self._message.set_class(is_problem, "problem")
        self._message.set_class(not is_problem and " overrides " in text, "doubtful")

    async def ask(self, text: str, *answers: str) -> str | None:
        return await self.app.push_screen_wait(Question(text, *answers))

    async def wait_for(self, text: str, work: Callable[[], Awaitable[T]]) -> T | None:
        """None if the person would not wait."""
        outcome = await self.app.push_screen_wait(Waiting(text, work))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def may_discard(self) -> bool:
        text = f"The edits to {self.current or 'the new entry'} are not saved."
        return not self.is_edited or await self.ask(text, "Keep editing", "Discard") == "Discard"

    async def enter(self) -> None:
        """Another page, or an editor, may have changed the files."""
        self.entries.focus()
        if not self.is_edited:
            await self.load(self.current)

    async def load(self, name: str | None, message: str = "") -> None:
        """Shows that entry, or else the first."""
        try:
            self.read()
        except ConfigurationError:
            self._names = []
            self.entries.clear_options()
            await self._fill([], {})
            raise
        self._names = [*self.labels(), None]
        self.current = name if name and name in self._names else self._names[0]
        self.relabel()
        await self.show()
        self.say(message)

    def relabel(self) -> None:
        if self._names:
            with self.entries.prevent(OptionList.OptionHighlighted):
                labels = [*self.labels().values(), "+ Add"]
                self.entries.set_options(Text(visible(label)) for label in labels)
                self.entries.highlighted = self._names.index(self.current)

    async def show(self) -> None:
        await self._fill([*self.rows()], self.actions())

    async def choose(self, name: str | None) -> None:
        self.current = name
        self.say("")
        await self.show()

    async def save(self) -> None:
        if self.fields and (self.is_edited or self.current is None):
            await self.write()
        elif self._names:
            self.say("Nothing to save.")

    def focus_form(self) -> None:
        if first := next((each for each in self.form.query("*") if each.focusable), None):
            first.focus()

    def focus_button(self, label: str) -> None:
        next(each for each in self._buttons.children if each.name == label).focus()

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if event.option_list is self.entries:
            self.act(self._follow_the_list)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        async def focus() -> None:
            self.focus_form()

        if event.option_list is self.entries:
            self.act(focus)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.submitted(next(up for up in event.input.ancestors if isinstance(up, Field)))

    def submitted(self, field: Field) -> None:
        self.screen.focus_next()

    async def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button.name == "Close":
            await self.run_action("screen.close")
        elif action := self._actions.get(event.button.name or ""):
            self.act(action)

    async def _follow_the_list(self) -> None:
        place = self.entries.highlighted
        if place is None or self._names[place] == self.current:
            return
        if await self.may_discard():
            await self.choose(self._names[place])
        else:
            self.relabel()

    async def _fill(self, rows: list[Widget], actions: Mapping[str, Action]) -> None:
        if self.has_focus_within:
            self.screen.set_focus(self.entries)  # what has it may be about to go
        self._actions = actions
        buttons = [Button(label, name=label, compact=True) for label in (*actions, "Close")]
        with self.app.batch_update():
            for holder, children in ((self.form, rows), (self._buttons, buttons)):
                await holder.remove_children()
                await holder.mount_all(children)


def note(text: str) -> Static:
    return Static(visible(text), markup=False, classes="note")
