"""The conversation: one prompt that always listens, and one task that acts on its lines in turn."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO, cast

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.filters import Condition, has_completions
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import StdoutProxy
from rich.console import Console

from andy_engine import AndyContainer, Event
from andy_engine.cli import asking, stand_ins
from andy_engine.cli.choices import COMPLETED, Choices
from andy_engine.cli.completion import CommandCompleter
from andy_engine.cli.own_commands import OwnCommands
from andy_engine.cli.screen import Screen, previous
from andy_engine.cli.setup import Launch
from andy_engine.cli.showing import misspelt, visible
from andy_engine.sessions import Session
from andy_tools import PermissionRequest, Question, Refuse


async def converse(choices: Choices) -> int:
    setup = Launch(choices)
    if names := setup.ignored_files:
        print(visible(f"{', '.join(names)} in {setup.folder} can run programs and redirect keys."))
        with suppress(EOFError):
            if (
                await PromptSession[str]().prompt_async("Trust this folder? [y/N] ")
            ).strip().lower() in ("y", "yes"):
                setup.trust()
    container = setup.container()
    with StdoutProxy(sleep_between_writes=0.02, raw=True) as output:
        console = Console(
            file=cast(TextIO, output), force_terminal=sys.stdout.isatty(), highlight=False
        )
        terminal = Terminal(setup, container, Screen(console, choices.log_level))
        container.prompt.override(terminal.ask)
        farewell = await terminal.run()
    print(farewell, end="")
    return COMPLETED


class Terminal:
    def __init__(self, setup: Launch, container: AndyContainer, screen: Screen) -> None:
        self._setup, self._container, self._screen = setup, container, screen
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        self._jobs: set[asyncio.Task[None]] = set()
        self._question: tuple[str, asyncio.Future[str]] | None = None
        self._asking = asyncio.Lock()
        self._unsubscribe: Callable[[], None] = lambda: None
        self._input = PromptSession[str](
            self._message,
            history=_history(container.settings().data_directory),
            key_bindings=self._keys(),
            erase_when_done=True,
            reserve_space_for_menu=0,
        )
        self._input.app.ttimeoutlen, self._input.app.timeoutlen = 0.05, 0.1

    async def run(self) -> str:
        """Returns what to print on the way out. The prompt is up first, since start-up may ask."""
        reading, self._is_done = asyncio.create_task(self._read()), asyncio.Event()
        try:
            async with self._container.lifespan():
                await self._start()
                acting = asyncio.create_task(self._act())
                await self._is_done.wait()
                acting.cancel()
                await self._stop()
                is_used = bool(await self._session.messages())
        finally:
            reading.cancel()
            await asyncio.wait([reading])
        resume = f"Resume this session with: andy -r {self._session.id[:8]}\n" * is_used
        return visible(f"Not sent: {self._unsent}\n" * bool(self._unsent) + resume)

    async def ask(self, asked: PermissionRequest | Question) -> str | Refuse:
        async with self._asking:
            buffer = self._input.default_buffer
            stray = [buffer.text]  # what was not meant as an answer
            buffer.reset()
            try:
                return await asking.ask(asked, self._screen, self._read_answer, stray.append)
            finally:
                self._question = None
                self._put_back("".join(stray))

    async def _start(self) -> None:
        sessions, screen = self._container.sessions(), self._screen
        self._own = OwnCommands(
            self._setup, self._container, screen, self._switch, self._is_done.set
        )
        if not self._setup.has_model:
            screen.say(stand_ins.NO_MODEL, "yellow")
        for server in self._container.mcp().status.values():
            if server.reason:
                screen.say(server.reason, "yellow")
        await self._switch(await self._setup.session(self._container))
        self._input.completer = CommandCompleter(sessions, lambda: self._session)
        screen.say("Andy. /help lists the commands, and Ctrl-D leaves.", "dim")

    async def _switch(self, session: Session) -> None:
        self._unsubscribe()
        self._session, self._unsubscribe = session, session.events.subscribe(self._hear)
        state = await session.state()
        self._screen.begin(state.plan, state.usage)
        previous((await session.messages()).values(), self._screen)
        if state.status in ("interrupted", "awaiting_input"):
            self._screen.say("Its last run is unfinished. /resume carries it on.", "yellow")

    def _hear(self, event: Event) -> None:
        self._screen.hear(event)
        self._input.app.invalidate()

    async def _read(self) -> None:
        self._unsent = ""
        try:
            while True:
                line = await self._input.prompt_async(pre_run=self._restore, handle_sigint=False)
                if self._question is not None and not self._question[1].done():
                    self._screen.say(f"{self._question[0]}{line}", "dim")
                    self._question[1].set_result(line)
                elif line.strip():
                    self._lines.put_nowait(line.strip())
        except EOFError:
            pass
        finally:
            self._is_done.set()

    async def _read_answer(self, label: str) -> str:
        self._question = label, asyncio.get_running_loop().create_future()
        self._input.app.invalidate()
        return await self._question[1]

    async def _act(self) -> None:
        while True:
            job = self._spawn(self._handle(line := await self._lines.get()))
            if not line.lower().startswith(("/btw", "/resume", "/agents send")):  # these take long
                await asyncio.wait([job])

    async def _handle(self, line: str) -> None:
        commands, screen = self._container.sessions().commands, self._screen
        self._container.skills().refresh()
        if (found := commands.match(line)) is not None:
            screen.say(line, "bold")
        elif problem := misspelt(line, self._container.sessions()):
            self._put_back(line * (" " in line))  # it may be more than a slip
            return screen.say(problem, "yellow")
        else:
            line += self._own.take_shell_output()
        receipt = await self._session.submit(line, commands=True)
        if receipt.status == "queued":
            screen.say("Queued. It joins the run after its next tool call.", "dim")
        elif receipt.failed:
            screen.say(receipt.output, "yellow")
        elif receipt.output and found is not None:
            {"diff": screen.diff, "btw": screen.markdown}.get(found[0].name, screen.say)(
                receipt.output
            )

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finish(task: asyncio.Task[None]) -> None:
            self._jobs.discard(task)
            if not task.cancelled() and (error := task.exception()) is not None:
                self._screen.say(str(error) or type(error).__name__, "red")

        self._jobs.add(task := asyncio.create_task(work))
        task.add_done_callback(finish)
        return task

    async def _stop(self) -> None:
        """Stop what this terminal started, and give back what was typed and not yet taken."""
        waiting = [self._lines.get_nowait() for _ in range(self._lines.qsize())]
        if others := self._jobs - {asyncio.current_task()}:
            for job in others:
                job.cancel()
            await asyncio.wait(others)
        if self._screen.is_running:
            waiting[:0] = await self._session.cancel()
        self._put_back("\n".join(waiting))

    def _put_back(self, text: str) -> None:
        self._unsent = "\n".join(filter(None, [self._unsent, text]))
        if self._input.app.is_running and not self._input.app.is_done:
            self._restore()

    def _restore(self) -> None:
        if self._unsent:
            buffer = self._input.default_buffer
            buffer.text = "\n".join(filter(None, [self._unsent, buffer.text]))
            buffer.cursor_position, self._unsent = len(buffer.text), ""
        self._input.app.invalidate()

    def _message(self) -> StyleAndTextTuples:
        is_completing = self._input.default_buffer.complete_state is not None
        self._input.reserve_space_for_menu = 8 if is_completing else 0
        if self._question is not None:
            return [("bold", self._question[0])]
        return [
            *((style, f"{line}\n") for style, line in self._screen.live_lines()),
            ("bold", "> "),
        ]

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        is_busy = Condition(lambda: self._screen.is_running or bool(self._jobs))

        @keys.add("c-c", filter=is_busy)
        @keys.add("escape", filter=is_busy & ~has_completions)
        def stop(_: KeyPressEvent) -> None:
            self._spawn(self._stop())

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
            self._screen.say(self._screen.reasoning or "There is no reasoning to show.", "dim")

        return keys


def _history(data: Path | None) -> History:
    file = (data or platformdirs.user_data_path("andy")).expanduser() / "history"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(file)
