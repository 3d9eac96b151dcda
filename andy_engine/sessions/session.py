"""`Session`: an agent whose journal is in a store."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from decimal import Decimal
from functools import partial
from typing import Any, Literal

from andy_engine.context.conversation import Conversation
from andy_engine.delegation.aside import ask_aside
from andy_engine.delegation.children import Children, Work
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.stream import EventStream
from andy_engine.events.types import ContinuationProgress, Event, PlanChanged, ToolCalled
from andy_engine.journal import transcript
from andy_engine.journal.calls import Calls
from andy_engine.journal.entries import Cleared, Configured, PlanRevised, Spent, innermost
from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import AssistantMessage, UserInput, UserMessage, user_message
from andy_engine.journal.plan import Plan
from andy_engine.journal.requests import PendingRequest
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.runtime.actions.compaction import compact_now
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.lifecycle import Reader
from andy_engine.runtime.options import Selection
from andy_engine.runtime.run import Asked, Run
from andy_engine.sessions import history, stored_options
from andy_engine.sessions.answers import Reply, record_answers
from andy_engine.sessions.claim import Claim
from andy_engine.sessions.claimed_work import NEVER_BEGAN, Job, Shift
from andy_engine.sessions.commands import CommandOutput, CommandRegistry, Expansion
from andy_engine.sessions.export import ExportFormat, exported
from andy_engine.sessions.feed import Feeds
from andy_engine.sessions.loaded import ANY_RESULT_CHARS, Opening, Services, Workspace
from andy_engine.stores.errors import SessionBusyError
from andy_engine.stores.records import SessionInfo, Status
from andy_engine.stores.store import tables
from andy_tools.calls import Refuse, resolved
from andy_tools.permissions.rules import Permissions
from andy_tools.support.frozen import frozen
from andy_tools.support.signals import Listeners, Signal

MAX_QUEUED = 100
_POLL_SECONDS = 0.03
Values = Mapping[str, Any] | None


@frozen
class Submission:
    status: Literal["started", "queued", "handled"]
    output: str = ""
    """What a command said."""
    failed: bool = False
    """The command could not do what was asked, and `output` says why."""
    _outcome: Callable[[], Awaitable[SimpleAgentResult | None]] | None = field(
        default=None, repr=False
    )

    async def result(self) -> SimpleAgentResult | None:
        """Wait for the run that was started, if one was. Giving up the wait does not stop it."""
        return None if self._outcome is None else await self._outcome()


@frozen
class SessionState:
    status: Status
    pending: tuple[PendingRequest, ...]
    plan: Plan | None
    usage: Usage
    queued: tuple[str, ...]
    max_total_tokens: int | None
    max_cost: Decimal | None


class Session:
    """Get one from `container.sessions().open(...)`."""

    def __init__(
        self,
        services: Services,
        session_id: str,
        commands: "CommandRegistry[Session]",
        shifts: set[Shift],
        feeds: Feeds,
    ) -> None:
        self.id = session_id
        self._services = services
        self._commands = commands
        self._all_shifts = shifts
        self._feeds = feeds
        self._shift: Shift | None = None
        listeners = Listeners()
        self._workspace = Workspace(services, session_id, listeners)
        self.events = Signal[Event](listeners, object)
        self.continuation_progress = Signal[ContinuationProgress](listeners, ContinuationProgress)
        self.plan_changed = Signal[PlanChanged](listeners, PlanChanged)
        self.tool_called = Signal[ToolCalled](listeners, ToolCalled)
        for listener in services.listeners:
            self.events.subscribe(listener)

    async def run(
        self,
        message: UserInput,
        *,
        values: Values = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
    ) -> SimpleAgentResult:
        """Like `process_message`. Raises SessionBusyError if a run is going anywhere."""
        job = _starting(message, Asked(values, tool_selection, permissions), streamed=False)
        return _present(await self._attend(job))

    def stream(
        self,
        message: UserInput,
        *,
        values: Values = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
    ) -> EventStream:
        """Yields a run's events. Leaving the stream does not stop the run; `cancel` does."""
        job = _starting(message, Asked(values, tool_selection, permissions), streamed=True)
        return EventStream(lambda reader: self._start(job, reader).outcome())

    async def submit(
        self, text: str, *, values: Values = None, commands: bool = True
    ) -> Submission:
        """Handle a command, start a run, or queue the text for the one that is going."""
        if commands and (found := self._commands.match(text)):
            output: CommandOutput = await resolved(found[0].handler(self, found[1]))
            if isinstance(output, Refuse):
                return Submission("handled", output.reason, failed=True)
            if not isinstance(output, Expansion):
                return Submission("handled", output or "")
            text = output.text
        message, message_id, services = user_message(text), new_id(), self._services
        while True:
            try:
                shift = self._start(_starting(text, Asked(values), streamed=True))
                await shift.begun()
                return Submission("started", _outcome=shift.outcome)
            except SessionBusyError:
                arguments = self.id, message_id, message.text, services.clock.now(), MAX_QUEUED
                if await services.store.run(tables.enqueue, *arguments):
                    return Submission("queued")
                await asyncio.sleep(_POLL_SECONDS)  # it is claimed, but not yet or not for a run

    async def resume(self, *, values: Values = None) -> SimpleAgentResult | None:
        """Carry on an interrupted run. None if there is none."""

        async def job(shift: Shift) -> Opening | None:
            return (await shift.load()).resumed_run(values, False)

        return await self._attend(job)

    async def answer(
        self,
        request_id: str,
        *,
        approve: bool | None = None,
        text: str = "",
        remember: Literal["always", "trust"] | None = None,
        values: Values = None,
    ) -> SimpleAgentResult:
        """Answer a pending request and carry on. `text` is a reply, or a refusal's reason."""

        async def job(shift: Shift) -> Opening | None:
            opening = (await shift.load()).resumed_run(values, False)
            record_answers(
                shift.workspace.conversation, [Reply(request_id, approve, text, remember)]
            )
            return opening

        while True:
            try:
                return _present(await self._attend(job))
            except SessionBusyError:  # perhaps with the answer to another request of the round
                await asyncio.sleep(_POLL_SECONDS)

    async def cancel(self) -> list[str]:
        """End the run, wherever it is and even if it is paused. Returns the text left queued."""
        handed_back: list[str] = []

        async def job(shift: Shift) -> None:
            await shift.workspace.catch_up(shift.claim, needs_agent=False)
            shift.workspace.abandon_unfinished()
            handed_back.extend(await shift.claim.take_back_mail())

        while True:
            if (shift := self._shift) is not None and shift.claim.is_wanted:
                shift.interrupt()
                await asyncio.wait([shift.task], timeout=_POLL_SECONDS)
                continue
            try:
                await self._attend(job)
                return handed_back
            except SessionBusyError:
                await self._services.store.run(tables.request_cancel, self.id)
                await self._services.clock.sleep(_POLL_SECONDS)

    async def options(self) -> Mapping[str, Any]:
        """The agent's stored options, over those of its definition."""
        config = await self._configuration()
        return {**self._services.definition(config.agent), **stored_options.load(config.options)}

    async def configure(self, **options: Any) -> None:
        """Change the agent's options, such as `model`, from the next run on."""
        self._services.build_agent(**options)  # so that a mistake is never stored
        await self._attend(partial(_store_options, options))

    async def clear(self) -> None:
        """Empty the model's context and plan, and end any unfinished run. The record is kept."""

        async def job(shift: Shift) -> None:
            await shift.workspace.catch_up(shift.claim, needs_agent=False)
            shift.workspace.abandon_unfinished()
            shift.workspace.conversation.append(Cleared())

        await self._attend(job)

    async def compact(self) -> None:
        """Write a checkpoint now, unless a run is unfinished."""
        await self._while_idle(None, compact_now)

    @property
    def children(self) -> Children:
        return Children(self._live, self._while_idle, self._present)

    async def side_question(self, text: str, *, values: Values = None) -> SimpleAgentResult:
        """Ask a read-only copy of the session, even during a run. Only its cost is kept."""
        beside = await self._beside(values)
        if beside.budgets and (await self.info()).status == "running" and self._shift is None:
            raise SessionBusyError("Another process is spending this session's budget. Ask there.")
        spent: list[Spent] = []
        try:
            return await ask_aside(beside, text, values, spent)
        finally:
            await self._charge(spent)

    def follow(self, after: int | None = None) -> AsyncGenerator[tuple[int | None, Event], None]:
        """Every stored event after the one with id `after`, then new ones from any process.

        Deltas and tool progress have no id. They come only from this process, and can be missed.
        """

        def position() -> int | None:
            return None if (run := self._live()) is None else len(run.conversation.entries)

        return self._feeds.follow(self.id, self.events, position, after)

    async def state(self) -> SessionState:
        store, calls = self._services.store, Calls()
        entries = (await history.read(store, self.id)).entries
        info = await self.info()
        queued = tuple(text for _, text in await store.run(tables.mail, self.id))
        for entry in entries:
            calls.apply(entry)
        latest = next((e for e in reversed(entries) if isinstance(e, PlanRevised | Cleared)), None)
        plan = latest.plan if isinstance(latest, PlanRevised) else None
        usage = sum((e.usage for e in map(innermost, entries) if isinstance(e, Spent)), NO_USAGE)
        budget = Budget(**history.configuration(entries).options.get("budget") or {})
        return SessionState(
            info.status,
            calls.pending,
            plan,
            usage,
            queued,
            budget.max_total_tokens,
            budget.max_cost,
        )

    async def messages(self) -> dict[int, UserMessage | AssistantMessage]:
        """What was said, by the refs that `fork` takes."""
        entries = (await history.read(self._services.store, self.id)).entries
        return {
            ref: e for ref, e in enumerate(entries) if isinstance(e, UserMessage | AssistantMessage)
        }

    async def export(self, format: ExportFormat = "json") -> str:
        """The JSON form is a transcript that any agent can restore."""
        entries = (await history.read(self._services.store, self.id)).entries
        return await asyncio.to_thread(exported, self.id, entries, format)

    async def info(self) -> SessionInfo:
        """Its status and title. Unlike `state`, it does not read the journal."""
        return await self._services.store.run(tables.info, self.id, self._services.clock.now())

    def _live(self) -> Run | None:
        run = self._shift.run if self._shift is not None else None
        return run if run is not None and run.is_live else None

    async def _beside(self, values: Values = None) -> Run:
        """The run that is going, or one that is set up as the next would be."""
        return self._live() or (await self._workspace.snapshot()).idle_run(values)

    async def _configuration(self) -> Configured:
        (known,) = transcript.decode(
            [await self._services.store.run(tables.configuration, self.id)]
        )
        assert isinstance(known, Configured)
        return known

    async def _present(self) -> Conversation:
        if (run := self._live()) is not None:
            return run.conversation
        entries = (await history.read(self._services.store, self.id)).entries
        return await asyncio.to_thread(Conversation, ANY_RESULT_CHARS, entries)

    async def _while_idle(self, values: Values, work: Work) -> None:
        async def job(shift: Shift) -> None:
            if (await shift.load()).has_unfinished_run:
                raise SessionBusyError(f"Session {self.id!r} has an unfinished run.")
            shift.run = shift.workspace.idle_run(values)
            await work(shift.run)

        await self._attend(job)

    async def _charge(self, spent: Sequence[Spent]) -> None:
        """If another process holds the session, the cost goes unrecorded."""

        async def job(shift: Shift) -> None:
            conversation = (await shift.load()).conversation
            for entry in spent:
                conversation.append(entry)

        while self._shift is not None and self._shift.claim.is_wanted and self._live() is None:
            await asyncio.sleep(_POLL_SECONDS)
        if (run := self._live()) is not None:
            for entry in spent:
                run.conversation.append(entry)
        elif spent:
            with suppress(SessionBusyError):
                await self._attend(job)

    async def _reconfigure(self) -> None:
        """Store what open() was given, or leave that to this process's next claim."""
        with suppress(SessionBusyError):
            await self._attend(partial(_store_options, {}))

    def _start(self, job: Job, reader: Reader | None = None) -> Shift:
        if self._shift is not None and self._shift.claim.is_wanted:
            raise SessionBusyError(
                f"Session {self.id!r} has a run going. Use submit() to add to it."
            )
        services = self._services
        claim = Claim(services.store, self.id, services.lease, services.clock)
        self._shift = shift = Shift(self._workspace, claim, job, reader)
        self._all_shifts.add(shift)
        shift.task.add_done_callback(lambda _: self._end(shift))
        return shift

    def _end(self, shift: Shift) -> None:
        self._all_shifts.discard(shift)
        if self._shift is shift:
            self._shift = None

    async def _attend(self, job: Job) -> SimpleAgentResult | None:
        """Wait for a job. Cancelling the wait cancels the job, as it does with an agent."""
        shift = self._start(job)
        try:
            return await shift.outcome()
        except asyncio.CancelledError:
            shift.interrupt()
            await asyncio.wait([shift.task])
            raise


def _starting(message: UserInput, asked: Asked, *, streamed: bool) -> Job:
    return partial(Shift.new_run, message=user_message(message), asked=asked, streamed=streamed)


async def _store_options(options: Mapping[str, Any], shift: Shift) -> None:
    shift.workspace.configure(None, options)
    await shift.load()


def _present(result: SimpleAgentResult | None) -> SimpleAgentResult:
    if result is None:
        raise RuntimeError(NEVER_BEGAN)
    return result
