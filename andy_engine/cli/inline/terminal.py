"""One prompt that always listens, in front of one chat at a time."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import TextIO, cast

from prompt_toolkit import PromptSession
from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.patch_stdout import StdoutProxy
from rich.console import Console

from andy_engine.cli import own_commands, stand_ins
from andy_engine.cli.chat import Chat
from andy_engine.cli.completion import suggestions
from andy_engine.cli.desk import Desk
from andy_engine.cli.inline import forms
from andy_engine.cli.inline.parking import ParkingOutput
from andy_engine.cli.inline.screen import Screen
from andy_engine.cli.rows import Row, Thought
from andy_engine.cli.session_list import SessionList
from andy_engine.cli.setup import Launch
from andy_engine.cli.showing import can_draw
from andy_engine.cli.status import banner
from andy_engine.cli.typed_history import history_in
from andy_engine.cli.workspace import Workspace
from andy_tools import PermissionRequest, Question, Refuse


async def run(launch: Launch) -> str:
    """Returns what to print on the way out."""
    with StdoutProxy(sleep_between_writes=0.02, raw=True) as output:
        is_tty = sys.stdout.isatty()
        console = Console(file=cast(TextIO, output), force_terminal=is_tty, highlight=False)
        return await Terminal(launch, console).run()


class _Completer(Completer):
    def __init__(self, current: Callable[[], Chat | None]) -> None:
        self._current = current

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        return ()

    async def get_completions_async(
        self, document: Document, event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        if (chat := self._current()) is not None:
            for each in await suggestions(chat, document.text_before_cursor):
                yield Completion(each.text, -each.replaces, each.label, each.about)


class Terminal:
    def __init__(self, launch: Launch, console: Console) -> None:
        self._desk = Desk(launch, self)
        self._screen, self._sessions = Screen(console, self._desk), SessionList(self._desk)
        self._chat: Chat | None = None
        self._question: tuple[str, asyncio.Future[str]] | None = None
        self._asking, self._is_done = asyncio.Lock(), asyncio.Event()
        self._unsent, self._lines_above = "", 0
        self._input = PromptSession[str](
            self._message,
            history=history_in(self._desk.data_directory),
            key_bindings=self._keys(),
            completer=_Completer(lambda: None if self._question else self._chat),
            erase_when_done=True,
            reserve_space_for_menu=0,
            enable_suspend=True,
            color_depth=ColorDepth.from_env(),
            output=ParkingOutput.from_pty(sys.stdout) if can_draw() else None,
        )
        self._input.app.ttimeoutlen, self._input.app.timeoutlen = 0.05, 0.1
        self._input.app.after_render += self._park

    async def run(self) -> str:
        """The prompt is up first, since start-up may ask."""
        reading = asyncio.create_task(self._read())
        try:
            await self._desk.start()
            await self._is_done.wait()
        finally:
            reading.cancel()
            await asyncio.wait([reading])
            await self._desk.aclose()
        return f"Not sent: {self._unsent}\n" * bool(self._unsent) + self._desk.farewell

    def add_commands(self, workspace: Workspace) -> None:
        own_commands.register(commands := own_commands.Commands(self._desk, workspace), self._desk)
        self._sessions.register(commands)
        switch = commands.present("sessions")

        @commands.add("sessions")
        async def sessions(chat: Chat, argument: str) -> own_commands.Output:
            if chat.record.is_running and argument.startswith(("new", "resume ")):
                return Refuse("A run is going. Stop it first.")
            return await switch(chat, argument)

    async def show(self, chat: Chat) -> None:
        """The one before stays open, so that its background work goes on."""
        before, self._chat, launch = self._chat, chat, chat.workspace.launch
        if before is None and not launch.choices.no_banner:
            self._screen.console.print(banner(chat))
        self._screen.print_earlier(chat)
        if not launch.has_model:
            self._screen.say(stand_ins.NO_MODEL, "yellow")
        if before is not None:
            self._screen.say(f"Now in session {chat.session.id[:8]}.")
        elif not launch.choices.no_banner:
            self._screen.say("/help lists the commands, and Ctrl-D leaves.", "dim")
        chat.on_change, chat.put_back = lambda row: self._hear(chat, row), self._put_back
        self.redraw()

    async def ask(self, chat: Chat | None, asked: PermissionRequest | Question) -> str | Refuse:
        async with self._asking:
            buffer = self._input.default_buffer
            stray = [buffer.text]  # what was not meant as an answer
            buffer.reset()
            if chat is not None and chat is not self._chat:
                self._screen.say(f"Session {chat.session.id[:8]} asks:", "yellow")
            try:
                if isinstance(asked, Question):
                    return await forms.question(asked, self._screen, self._read_answer)
                return await forms.approval(asked, self._screen, self._read_answer, stray.append)
            finally:
                self._question = None
                self._put_back("".join(stray))

    def handed_over(self) -> AbstractAsyncContextManager[object]:
        return in_terminal()

    def redraw(self) -> None:
        self._input.app.invalidate()

    def leave(self) -> None:
        self._is_done.set()

    def _hear(self, chat: Chat, row: Row | None) -> None:
        if row is not None and chat is self._chat:
            self._screen.hear(chat, row)
        self.redraw()

    async def _read(self) -> None:
        try:
            while True:
                line = await self._input.prompt_async(pre_run=self._restore, handle_sigint=False)
                if self._question is not None and not self._question[1].done():
                    self._screen.say(f"{self._question[0]}{line}", "dim")
                    self._question[1].set_result(line)
                else:
                    (self._chat.send if self._chat else self._desk.early_lines.append)(line)
        except EOFError:
            pass
        finally:
            self._is_done.set()

    async def _read_answer(self, label: str) -> str:
        self._question = label, asyncio.get_running_loop().create_future()
        self.redraw()
        return await self._question[1]

    def _put_back(self, text: str) -> None:
        self._unsent = "\n".join(filter(None, [self._unsent, text]))
        if self._input.app.is_running and not self._input.app.is_done:
            self._restore()

    def _restore(self) -> None:
        if self._unsent:
            buffer = self._input.default_buffer
            buffer.text = "\n".join(filter(None, [self._unsent, buffer.text]))
            buffer.cursor_position, self._unsent = len(buffer.text), ""
        self.redraw()

    def _message(self) -> StyleAndTextTuples:
        is_completing = self._input.default_buffer.complete_state is not None
        self._input.reserve_space_for_menu = 8 if is_completing else 0
        if self._question is not None:
            return [("bold", self._question[0])]
        lines = self._screen.live_lines(self._chat) if self._chat else []
        self._lines_above = len(lines)
        return [*((style, f"{line}\n") for style, line in lines), ("bold", "> ")]

    def _park(self, app: Application[str]) -> None:
        is_streaming = self._chat is not None and self._chat.record.is_running
        is_quiet = not (app.is_done or self._question or self._input.default_buffer.text)
        if is_streaming and is_quiet and isinstance(app.output, ParkingOutput):
            app.output.park(self._lines_above)

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        is_busy = Condition(lambda: self._chat is not None and self._chat.is_busy)

        @keys.add("c-c", filter=is_busy)
        @keys.add("escape", filter=is_busy & ~has_completions)
        def stop(_: KeyPressEvent) -> None:
            if self._chat is not None:
                self._chat.spawn(self._chat.stop())

        @keys.add("c-c", filter=~is_busy)
        def clear(event: KeyPressEvent) -> None:
            if not event.current_buffer.text:
                self._screen.say("Ctrl-D or /exit leaves.", "dim")
            event.current_buffer.reset()

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("c-o")
        def unfold(_: KeyPressEvent) -> None:
            thought = self._chat and self._chat.transcript.latest(Thought)
            text = (
                thought.text if isinstance(thought, Thought) else "There is no reasoning to show."
            )
            self._screen.say(text, "dim")

        return keys
