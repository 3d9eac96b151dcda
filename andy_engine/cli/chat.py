"""One open session: what is typed into it, in turn, and what it has to show."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any

from andy_engine import Event
from andy_engine.cli.record import Record
from andy_engine.cli.rows import Changes, Folded, Printed, Reply, Row, Said
from andy_engine.cli.showing import misspelt
from andy_engine.cli.workspace import Workspace
from andy_engine.sessions import Command, Expansion, Session, TaskInfo
from andy_tools import Permissions, Refuse, granted, is_trusted

_SLOW_COMMANDS = ("/btw", "/resume", "/agents send", "/mcp login")
_CHANGE_FIGURES = frozenset(
    {"tool_started", "tool_called", "task_ended", "options_changed", "message_added"}
    | {"window_started", "checkpoint_created", "completed", "stopped"}
)
_REFRESH_SECONDS = 0.1


class Chat:
    def __init__(self, workspace: Workspace, session: Session) -> None:
        self.workspace, self.session = workspace, session
        self.on_change: Callable[[Row | None], None] = lambda _: None
        self.put_back: Callable[[str], None] = lambda _: None
        """Takes text that was typed and never sent."""
        self.record = Record(lambda row: self.on_change(row))
        self.transcript, self.say = self.record.own, self.record.own.say
        self.folder = workspace.launch.folder
        self.queued: Sequence[str] = ()
        self.held = ""
        """A saved prompt that waits for the run to end."""
        self.attached: list[str] = []
        """What goes with the next message."""
        self.files: asyncio.Future[list[str]] | None = None
        """The project's files, kept while one `@` mention is being typed."""
        self.tasks: Sequence[TaskInfo] = ()
        self.context_limit, self.edit_mode, self.thinking, self.model = 0, "", "", ""
        self.instance: str | None = None
        self.grants: Sequence[str] = ()
        self.is_trusted = self.has_stored_trust = self.has_unused_options = False
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        self._jobs: set[asyncio.Task[None]] = set()
        self._is_stale = asyncio.Event()

    @property
    def is_busy(self) -> bool:
        return self.record.is_running or bool(self._jobs)

    @property
    def title(self) -> str:
        said = (row.text for row in self.transcript.rows if isinstance(row, Said))
        return next((text for text in said if not text.startswith("/")), "")

    async def start(self) -> None:
        for number, event in enumerate(await self.session.history()):
            self.record.hear(event)
            if number % 1000 == 999:
                await asyncio.sleep(0)
        self.record.settle()
        self._unsubscribe = self.session.events.subscribe(self._hear)
        self.workspace.sessions.append(self.session)
        state = await self.session.state()
        self.record.plan, self.queued = state.plan and self.record.plan, state.queued
        if state.status == "running":
            self.say("It has a run going in another process. What you send joins that.", "yellow")
        elif state.status != "idle":
            self.say("Its last run is unfinished. /resume carries it on.", "yellow")
        await self.refresh()
        self._loops = [asyncio.create_task(work()) for work in (self._act, self._keep_fresh)]

    async def close(self) -> None:
        """Ends what it has going."""
        for loop in self._loops:
            loop.cancel()
        await self.stop()
        for task in await self.session.tasks.list():
            if task.type == "command" and task.status == "running":
                await self.session.tasks.delete(task.id)
        self._unsubscribe()
        self.workspace.sessions.remove(self.session)

    def send(self, line: str) -> None:
        if line.strip():
            self._lines.put_nowait(line.strip())

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        """Its failure is shown, and `stop` ends it."""

        async def shown() -> None:
            try:
                await work
            except Exception as error:
                self.say(str(error) or type(error).__name__, "red")

        def finish(task: asyncio.Task[None]) -> None:
            work.close()
            self._jobs.discard(task)
            self._is_stale.set()
            self.on_change(None)

        self._jobs.add(task := asyncio.create_task(shown()))
        task.add_done_callback(finish)
        return task

    async def stop(self) -> None:
        """Stop what this terminal started, and give back what was typed and not yet taken."""
        waiting = [self._lines.get_nowait() for _ in range(self._lines.qsize())]
        held, self.held = self.held, ""
        was_running = self.record.is_running
        others = self._jobs - {asyncio.current_task()}
        if was_running:  # first, since a job that is cancelled would end it without its text
            waiting[:0] = await self.session.cancel(keep_text=True)
        for job in others:
            job.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        if self.record.is_running and not was_running:
            waiting[:0] = await self.session.cancel(keep_text=True)
        typed = [self.transcript.typed_as.pop(text, text) for text in waiting]
        if held and typed:
            self.say(f"Not run: {held}", "yellow")
        self.queued = ()
        self.put_back("\n".join(typed) or held)

    async def answer(self, command: Command[Session], argument: str) -> str | Expansion | Refuse:
        """What the command answers, which is not shown."""
        answer = command.handler(self.session, argument)
        return (await answer if inspect.isawaitable(answer) else answer) or ""

    async def output_of(self, task_id: str) -> list[Printed]:
        """It grows as the command prints."""
        text = await self.session.tasks.output(task_id)
        if task_id not in self.record.outputs:  # it has been silent since it got this id
            self.record.keep_output(task_id, task_id, text)
        return self.record.outputs[task_id]

    def mark_stale(self) -> None:
        self._is_stale.set()

    async def refresh(self) -> None:
        """Reads what events do not say."""
        settings, options = self.workspace.container.settings(), await self.session.options()
        self.folder = Path(options.get("working_directory") or self.folder)
        rules = settings.permissions.plus(
            Permissions.model_validate(options.get("permissions") or {})
        )
        self.edit_mode = rules.edit_mode
        self.grants = granted(self.folder, settings.data_directory)
        self.has_stored_trust = is_trusted(self.folder, settings.data_directory)
        self.is_trusted = rules.trusted or self.has_stored_trust
        self.instance = options.get("model")
        self.model, _, level = self.workspace.model_of(self.instance)
        self.thinking = options.get("thinking") or level
        self.tasks = await self.session.tasks.list()
        if self.queued:
            self.queued = (await self.session.state()).queued
        if not (self.record.is_running and self.context_limit):
            self.record.context, self.context_limit = await self.session.context_size()
        self.on_change(None)

    async def _keep_fresh(self) -> None:
        while await self._is_stale.wait():
            self._is_stale.clear()
            # The last figures stay. Whatever is wrong shows when the person next acts.
            await asyncio.gather(self.refresh(), return_exceptions=True)
            await asyncio.sleep(_REFRESH_SECONDS)

    def _hear(self, event: Event) -> None:
        self.record.hear(event)
        if event.kind in _CHANGE_FIGURES or (event.kind == "task_output" and not self.tasks):
            self._is_stale.set()
        if event.kind == "options_changed":
            self.has_unused_options = self.record.is_running
        elif event.kind in ("completed", "stopped") and not event.origin:
            held, self.held, self.has_unused_options = self.held, "", False
            (self.send if event.kind == "completed" else self.put_back)(held)
        self.on_change(None)

    async def _act(self) -> None:
        while True:
            job = self.spawn(self._handle(line := await self._lines.get()))
            if not line.lower().startswith(_SLOW_COMMANDS):
                await asyncio.wait([job])

    async def _handle(self, line: str) -> None:
        container = self.workspace.container
        container.skills().refresh()
        if (found := container.sessions().commands.match(line)) is not None:
            await self._obey(*found, line)
        elif problem := misspelt(line, container.sessions()):
            self.put_back(line * (" " in line))  # it may be more than a slip
            self.say(problem, "yellow")
        else:
            await self._submit(line, line)

    async def _obey(self, command: Command[Session], argument: str, line: str) -> None:
        if command.is_prompt and self.record.is_running:
            if self.held:
                self.say(f"{line} replaces {self.held}, which will not run.", "yellow")
            self.held = line
            return
        if not command.is_prompt:
            self.transcript.add(Said(line))
        self.transcript.shows_checkpoints = command.name != "compress"  # it shows its own
        try:
            answer = await self.answer(command, argument)
        finally:
            self.transcript.shows_checkpoints = True
        if isinstance(answer, Expansion):
            await self._submit(answer.text, line)
        elif isinstance(answer, Refuse):
            self.say(answer.reason, "yellow")
        elif answer:
            self._show(command.name, answer)
        if command.name == "clear":
            self.record.plan = None

    def _show(self, command: str, output: str) -> None:
        title, _, rest = output.partition("\n")
        if command == "diff":
            self.transcript.add(Changes(output))
        elif command == "btw":
            self.transcript.add(Reply([output]))
        elif command == "compress" and rest:
            self.transcript.add(Folded(title, rest, is_asked_for=True))
        else:
            self.say(output)

    async def _submit(self, text: str, typed: str) -> None:
        if (whole := "\n\n".join([text, *self.attached])) != typed:
            self.transcript.typed_as[whole] = typed
        try:
            receipt = await self.session.submit(whole, commands=False)
        except Exception:
            self.put_back(typed)
            raise
        self.attached.clear()
        if receipt.status == "queued":
            self.queued = [*self.queued, whole]
