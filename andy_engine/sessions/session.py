"""`Session`: an agent whose journal is in a store."""

import asyncio
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import field, replace
from decimal import Decimal
from functools import partial
from typing import Any, Generic, Literal, Protocol, Unpack

from andy_engine.delegation.aside import ask_aside
from andy_engine.delegation.children import Children
from andy_engine.events.json_data import as_json
from andy_engine.events.result import OutputT, SimpleAgentResult
from andy_engine.events.stream import EventStream
from andy_engine.events.types import ContinuationProgress, Event, PlanChanged, ToolCalled
from andy_engine.journal import transcript
from andy_engine.journal.entries import Cleared, Spent
from andy_engine.journal.messages import AssistantMessage, UserInput, UserMessage, user_message
from andy_engine.journal.plan import Plan
from andy_engine.journal.requests import PendingRequest
from andy_engine.journal.usage import Usage
from andy_engine.runtime.actions.compaction import compact_now
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.options import AgentOptions, RunOptions, Selection, Values
from andy_engine.sessions import folds, stored_options
from andy_engine.sessions.answers import Reply, record_answers
from andy_engine.sessions.claimed_work import NEVER_BEGAN, ClaimedWork, Job
from andy_engine.sessions.commands import CommandOutput, CommandRegistry, Expansion
from andy_engine.sessions.core import POLL_SECONDS, SessionCore
from andy_engine.sessions.export import ExportFormat, exported
from andy_engine.sessions.loaded import Opening
from andy_engine.stores.errors import SessionBusyError
from andy_engine.stores.records import SessionInfo, Status
from andy_tools.calls import Refuse, resolved
from andy_tools.permissions.rules import Permissions
from andy_tools.support.frozen import frozen
from andy_tools.support.signals import Signal

_COMMAND_BY_DEFAULT = (
    "submit() has run /{} as a command, and commands can show and change other people's sessions. "
    "Pass commands=True if the text is trusted, and otherwise commands=False or use owned_by()."
)


@frozen
class Submission(Generic[OutputT]):
    status: Literal["started", "queued", "handled"]
    output: str = ""
    """What a command said."""
    failed: bool = False
    """The command could not do what was asked, and `output` says why."""
    _outcome: Callable[[], Awaitable[SimpleAgentResult | None]] | None = field(
        default=None, repr=False
    )

    async def result(self) -> SimpleAgentResult[OutputT] | None:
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


class View(Protocol):
    """The `Sessions` that a session came from, which are all that its commands may see."""

    commands: "CommandRegistry[Session]"

    @property
    def owner(self) -> str | None: ...


class Session(Generic[OutputT]):
    """Get one from `container.sessions().open(...)`."""

    def __init__(self, core: SessionCore, view: View, id: str) -> None:
        self.id = id
        self._core, self._view = core, view
        listeners = core.listeners
        self.events = Signal[Event](listeners, object)
        self.continuation_progress = Signal[ContinuationProgress](listeners, ContinuationProgress)
        self.plan_changed = Signal[PlanChanged](listeners, PlanChanged)
        self.tool_called = Signal[ToolCalled](listeners, ToolCalled)

    @property
    def owner(self) -> str | None:
        return self._core.loaded.space.owner

    async def run(
        self,
        message: UserInput,
        *,
        values: Values = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
    ) -> SimpleAgentResult[OutputT]:
        """Like `process_message`. Raises SessionBusyError if a run is going anywhere."""
        job = _starting(message, RunOptions(values, tool_selection, permissions), streamed=False)
        return _begun(await self._core.see_through(job))

    def stream(
        self,
        message: UserInput,
        *,
        values: Values = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
    ) -> EventStream[OutputT]:
        """Yields a run's events. Leaving the stream does not stop the run; `cancel` does."""
        job = _starting(message, RunOptions(values, tool_selection, permissions), streamed=True)
        return EventStream(lambda reader: self._core.start(job, reader).outcome())

    async def submit(
        self, text: str, *, values: Values = None, commands: bool | None = None
    ) -> Submission[OutputT]:
        """Handle a command, start a run, or queue the text for the one that is going.

        Unless `commands` says, they are handled only outside `owned_by`, and with a warning.
        """
        are_handled = self._view.owner is None if commands is None else commands
        if are_handled and (found := self._view.commands.match(text)):
            if commands is None:
                warnings.warn(_COMMAND_BY_DEFAULT.format(found[0].name), stacklevel=2)
            output: CommandOutput = await resolved(found[0].handler(self, found[1]))
            if isinstance(output, Refuse):
                return Submission("handled", output.reason, failed=True)
            if not isinstance(output, Expansion):
                return Submission("handled", output or "")
            text = output.text

        async def start() -> Submission:
            work = self._core.start(_starting(text, RunOptions(values), streamed=True))
            await work.begun()
            return Submission("started", _outcome=work.outcome)

        started = await self._core.start_or_queue(user_message(text), start, is_staged=False)
        return started if isinstance(started, Submission) else Submission("queued")

    async def resume(self, *, values: Values = None) -> SimpleAgentResult[OutputT] | None:
        """Carry on an interrupted run. None if there is none."""

        async def job(work: ClaimedWork) -> Opening | None:
            return (await work.load()).resumed_run(values, False)

        return await self._core.see_through(job)

    async def answer(
        self,
        request_id: str,
        *,
        approve: bool | None = None,
        text: str = "",
        remember: Literal["always", "trust"] | None = None,
        values: Values = None,
    ) -> SimpleAgentResult[OutputT]:
        """Answer a pending request and carry on. `text` is a reply, or a refusal's reason."""

        async def job(work: ClaimedWork) -> Opening | None:
            opening = (await work.load()).resumed_run(values, False)
            record_answers(work.loaded.conversation, [Reply(request_id, approve, text, remember)])
            return opening

        while True:
            try:
                return _begun(await self._core.see_through(job))
            except SessionBusyError:  # perhaps with the answer to another request of the round
                await asyncio.sleep(POLL_SECONDS)

    async def cancel(self) -> list[str]:
        """End the run, wherever it is and even if it is paused. Returns the text left queued."""
        handed_back: list[str] = []

        async def job(work: ClaimedWork) -> None:
            await work.give_up_run()
            handed_back.extend(await work.claim.take_back_mail())

        while True:
            if (work := self._core.work) is not None:
                work.interrupt()
                await asyncio.wait([work.task], timeout=POLL_SECONDS)
                continue
            try:
                await self._core.see_through(job)
                return handed_back
            except SessionBusyError:
                await self._core.services.store.write(lambda db: db.request_cancel(self._core.id))
                await self._core.services.clock.sleep(POLL_SECONDS)

    async def options(self) -> Mapping[str, Any]:
        """The agent's stored options, over those of its definition."""
        config = await self._core.configuration()
        definition = self._core.services.definitions.options(config.agent)
        return {**definition, **stored_options.load(config.options)}

    async def configure(self, **options: Unpack[AgentOptions[Any]]) -> None:
        """Change the agent's options, such as `model`, from the next run on."""
        self._core.services.set_up(**options)  # so that a mistake is never stored
        await self._core.store_options(options)

    async def clear(self) -> None:
        """Empty the model's context and plan, and end any unfinished run. The record is kept."""

        async def job(work: ClaimedWork) -> None:
            await work.give_up_run()
            work.loaded.conversation.append(Cleared())

        await self._core.see_through(job)

    async def compact(self) -> None:
        """Write a checkpoint now, unless a run is unfinished."""
        await self._core.while_idle(None, compact_now)

    @property
    def children(self) -> Children:
        return Children(self._core.live_run, self._core.while_idle, self._core.conversation)

    async def side_question(self, text: str, *, values: Values = None) -> SimpleAgentResult:
        """Ask a read-only copy of the session, even during a run. Only its cost is kept."""
        beside = await self._core.run_at_hand(values)
        spent: list[Spent] = []
        try:
            return await ask_aside(beside, text, values, spent)
        finally:
            await self._core.charge(spent)

    async def follow(
        self, after: int | None = None
    ) -> AsyncGenerator[tuple[int | None, Event], None]:
        """Every stored event after the one with id `after`, then new ones from any process.

        Deltas and tool progress have no id. They can be missed.
        """
        feeds, position = self._core.services.feeds, self._core.live_length
        async with aclosing(feeds.follow(self._core.id, self.events, position, after)) as events:
            async for number, event in events:
                yield number, await self._typed(event)

    async def state(self) -> SessionState:
        store, key = self._core.services.store, self._core.id
        standing, info = await folds.standing(store, key), await self.info()
        mail, charges = await store.read(lambda db: (db.mail(key), db.charges(key)))
        summary, pending = standing.summary, standing.replay.root.state.calls.pending
        waiting = (e.usage for e in transcript.decode([*charges.values()]) if isinstance(e, Spent))
        budget = Budget(**summary.config.options.get("budget") or {})
        limits = budget.max_total_tokens, budget.max_cost
        usage, queued = sum(waiting, standing.usage), tuple(each.text for each in mail)
        return SessionState(info.status, pending, standing.plan, usage, queued, *limits)

    async def messages(self) -> dict[int, UserMessage | AssistantMessage]:
        """What was said, by the refs that `fork` takes."""
        entries = await self._core.entries()
        return {
            ref: e for ref, e in enumerate(entries) if isinstance(e, UserMessage | AssistantMessage)
        }

    async def export(self, format: ExportFormat = "json") -> str:
        """The JSON form is a transcript that any agent can restore."""
        return await asyncio.to_thread(exported, self.id, await self._core.entries(), format)

    async def info(self) -> SessionInfo:
        """Its status and title. It costs less than `state`."""
        services = self._core.services
        info = await services.store.read(lambda db: db.info(self._core.id, services.clock.now()))
        return replace(info, id=self.id)

    async def _typed(self, event: Event) -> Event:
        """The store holds an output as data. It gets its type back if this process knows that."""
        if not isinstance(event, ContinuationProgress) or event.origin:
            return event
        if (result := event.result) is not None and result.output is not None:
            with suppress(Exception):  # the host's validators run here
                given = self._core.loaded.code_options(await self._core.configuration())
                setup = self._core.services.set_up(**{**await self.options(), **given})
                parse, text = setup.parse_output, result.response
                if parse and as_json(parse(text)) == result.output:  # else the type has changed
                    return replace(event, result=replace(result, output=parse(text)))
        return event


def core_of(session: Session) -> SessionCore:
    return session._core


def view_of(session: Session) -> Any:
    return session._view


def _starting(message: UserInput, options: RunOptions, *, streamed: bool) -> Job:
    return partial(
        ClaimedWork.new_run, message=user_message(message), options=options, streamed=streamed
    )


def _begun(result: SimpleAgentResult | None) -> SimpleAgentResult:
    if result is None:
        raise RuntimeError(NEVER_BEGAN)
    return result
