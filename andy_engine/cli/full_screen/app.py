"""The Textual application, as the front of a desk."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import ClassVar

from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual.app import App
from textual.binding import Binding, BindingType
from textual.keys import Keys
from textual.screen import Screen

from andy_engine.cli import asking, own_commands
from andy_engine.cli.chat import Chat
from andy_engine.cli.desk import Desk
from andy_engine.cli.full_screen import commands
from andy_engine.cli.full_screen.dialogs import Picker
from andy_engine.cli.full_screen.forms import Approval, Form, Questions
from andy_engine.cli.full_screen.pages import SessionPage
from andy_engine.cli.full_screen.screen import MainScreen
from andy_engine.cli.session_list import SessionList
from andy_engine.cli.setup import Launch
from andy_engine.cli.workspace import Workspace
from andy_tools import PermissionRequest, Question, Refuse


async def run(launch: Launch) -> str:
    """Returns what to print on the way out."""
    # Textual takes Alt+Enter for Enter, which would send half a message.
    ANSI_SEQUENCES_KEYS["\x1b\r"] = (Keys.ControlJ,)  # type: ignore[index]
    app = AndyApp(launch)
    try:
        await app.run_async()
    finally:
        await app.aclose()
    if app.failure is not None:
        raise app.failure
    if app.return_code:
        raise SystemExit(app.return_code)
    return app.desk.farewell


class AndyApp(App[None], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+z", "suspend_process", priority=True)]

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.desk = Desk(launch, self)
        self.main = MainScreen(self.desk)
        self.failure: Exception | None = None
        self._sessions = SessionList(self.desk, self._pick_session, self.main.export)
        self._starting: asyncio.Task[None] | None = None

    def get_default_screen(self) -> Screen[None]:
        return self.main

    def on_mount(self) -> None:
        # Textual makes new tasks start at once, which the engine's own are not written for.
        asyncio.get_running_loop().set_task_factory(None)
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh(layout=True))
        self._starting = asyncio.create_task(self._start())

    async def aclose(self) -> None:
        if self._starting is not None:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        for home in self.main.tabs.homes.values():
            home.chat.put_back = self._note_unsent
            if home.aside is not None:
                home.aside.stop()
        await self.desk.aclose()

    def add_commands(self, workspace: Workspace) -> None:
        own_commands.register(table := own_commands.Commands(self.desk, workspace), self.desk)
        self._sessions.register(table)
        commands.register(table, self.main)

    async def show(self, chat: Chat) -> None:
        if chat not in (homes := self.main.tabs.homes):
            homes[chat] = home = SessionPage(chat)
            chat.on_change = lambda _: self.redraw()
            chat.put_back = partial(self.main.dock.put_back, home)
        self.main.tabs.show(homes[chat])

    async def ask(self, chat: Chat | None, asked: PermissionRequest | Question) -> str | Refuse:
        form: Form
        if isinstance(asked, Question):
            form = Questions(asked)
        else:
            form = Approval(asked, await asking.subject(asked))
        (waiting := (tabs := self.main.tabs).forms[chat]).append(form)
        if chat is not None:
            tabs.add(tabs.homes[chat])  # it may have been closed
        if tabs.form is not form:
            self.bell()
        self.redraw()
        try:
            return await form.answer
        finally:
            waiting.remove(form)
            self.redraw()

    @asynccontextmanager
    async def handed_over(self) -> AsyncIterator[None]:
        failure: BaseException | None = None
        with self.batch_update(), self.suspend():
            try:
                yield
            except BaseException as error:  # `suspend` would not take the screen back
                failure = error
        if failure is not None:
            raise failure

    def redraw(self) -> None:
        self.main.redraw()

    def leave(self) -> None:
        self.exit()

    def _note_unsent(self, text: str) -> None:
        self.desk.farewell += f"Not sent: {text}\n" * bool(text)

    async def _pick_session(self, lines: Sequence[str]) -> str | None:
        return await self.main.pick(Picker("Sessions", lines))

    async def _start(self) -> None:
        try:
            chat = await self.desk.start()
        except Exception as error:
            self.failure = error
            return self.exit()
        if not self.desk.launch.has_model:
            self.call_later(self.main.open_settings, chat, "providers")
        return None
