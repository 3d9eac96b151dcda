"""`Session`: an agent whose journal is in a store."""

import asyncio
import math
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import field, replace
from decimal import Decimal
from functools import partial
from typing import Any, Generic, Literal, Protocol, Unpack

from andy_engine.delegation.aside import ask_aside, without_asides
from andy_engine.delegation.children import Children
from andy_engine.events.json_data import as_json
from andy_engine.events.replay import IDS_PER_ENTRY
from andy_engine.events.result import OutputT, SimpleAgentResult
from andy_engine.events.stream import EventStream
from andy_engine.events.types import ContinuationProgress, Event, PlanChanged, ToolCalled
from andy_engine.features.importing import add_history
from andy_engine.journal import transcript
from andy_engine.journal.entries import Arrived, Cleared, Heard, Spent
from andy_engine.journal.foreign import read_history
from andy_engine.journal.identity import Owner
from andy_engine.journal.messages import AssistantMessage, UserInput, UserMessage, user_message
from andy_engine.journal.news import as_request
from andy_engine.journal.plan import Plan
from andy_engine.journal.requests import PendingRequest
from andy_engine.journal.usage import Usage
from andy_engine.llm.provider import ModelRequest, load_profiles
from andy_engine.runtime.actions.compaction import compact_now
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.options import AgentOptions, RunOptions, Selection, Values
from andy_engine.runtime.run import Run
from andy_engine.runtime.scoping import in_scope
from andy_engine.sessions import folds, stored_options
from andy_engine.sessions.answers import Reply, record_answers
from andy_engine.sessions.claimed_work import NEVER_BEGAN, ClaimedWork, Job
from andy_engine.sessions.commands import CommandOutput, CommandRegistry, Expansion
from andy_engine.sessions.core import POLL_SECONDS, Sent, SessionCore
from andy_engine.sessions.export import ExportFormat, exported
from andy_engine.sessions.loaded import Opening
from andy_engine.sessions.recap import recap
from andy_engine.sessions.sending import MESSAGE, message_key
from andy_engine.sessions.tasks import Tasks
from andy_engine.stores.errors import SessionBusyError
from andy_engine.stores.records import SessionInfo, Status
from andy_tools.calls import Refuse, resolved
from andy_tools.permissions.rules import Permissions
from andy_tools.support.clock import Moment
from andy_tools.support.frozen import frozen
from andy_tools.support.signals import Signal

_COMMAND_BY_DEFAULT = (
    "submit() has run /{} as a command, and commands can show and change other people's sessions. "
    "Pass commands=True if the text is trusted, and otherwise commands=False or use owned_by()."
)


@frozen
class Submission(Generic[OutputT]):
    """What became of the text that `submit` was given."""

    status: Literal["started", "queued", "handled", "scheduled"]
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
class ScheduledMessage:
    """Text that `submit(at=...)` has stored, and that no run has yet taken."""

    key: str
    at: float
    text: str


@frozen
class SessionState:
    """Where a session stands."""

    status: Status
    pending: tuple[PendingRequest, ...]
    plan: Plan | None
    usage: Usage
    queued: tuple[str, ...]
    max_total_tokens: int | None
    max_cost: Decimal | None
    jobs: tuple[PendingRequest, ...] = ()
    """Every job and timer that is going, whether or not a run is paused for it."""
    scheduled: tuple[ScheduledMessage, ...] = ()


class View(Protocol):
    """The `Sessions` that a session came from, which are all that its commands may see."""

    commands: "CommandRegistry[Session]"


class Session(Generic[OutputT]):
    """Get one from `container.sessions().open(...)`."""

    def __init__(self, core: SessionCore, view: View, id: str, *, is_confined: bool) -> None:
        self.id = id
        self._core, self._view, self._is_confined = core, view, is_confined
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
        tool_choice: str | None = None,
    ) -> SimpleAgentResult[OutputT]:
        """Like `process_message`. Raises SessionBusyError if a run is going anywhere."""
        options = RunOptions(values, tool_selection, permissions, tool_choice=tool_choice)
        job = _starting(message, options, streamed=False)
        return _begun(await self._core.see_through(job))

    def stream(
        self,
        message: UserInput,
        *,
        values: Values = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
        tool_choice: str | None = None,
    ) -> EventStream[OutputT]:
        """Yields a run's events. Leaving the stream does not stop the run; `cancel` does."""
        options = RunOptions(values, tool_selection, permissions, tool_choice=tool_choice)
        job = _starting(message, options, streamed=True)
        return EventStream(lambda reader: self._core.start(job, without_asides(reader)).outcome())

    async def submit(
        self,
        text: UserInput,
        *,
        values: Values = None,
        commands: bool | None = None,
        key: str | None = None,
        at: Moment | None = None,
    ) -> Submission[OutputT]:
        """Handle a command, start a run, or queue the text for the one that is going.

        Unless `commands` says, they are handled only outside `owned_by`, and with a warning.
        The same `key` never sends twice. `at` schedules the message, which needs `supervise`.
        """
        if at is not None and values:
            raise ValueError("values are not stored, so `at` cannot take them. Use a run scope.")
        are_handled = at is None and (not self._is_confined if commands is None else commands)
        if are_handled and isinstance(text, str) and (found := self._view.commands.match(text)):
            if commands is None:
                warnings.warn(_COMMAND_BY_DEFAULT.format(found[0].name), stacklevel=2)
            if key is not None and not await self._core.send.first_command(text, key):
                return Submission("handled")
            output: CommandOutput = await resolved(found[0].handler(self, found[1]))
            if isinstance(output, Refuse):
                return Submission("handled", output.reason, failed=True)
            if not isinstance(output, Expansion):
                return Submission("handled", output or "")
            text = output.text

        if at is not None:
            await self._core.send.schedule(user_message(text), key, at)
            return Submission("scheduled")

        async def start(message: UserMessage | None) -> Sent | None:
            async def job(work: ClaimedWork) -> Opening | None:
                if opening := await work.new_run(message, RunOptions(values), True):
                    work.loaded.abandon_unfinished()
                    refs.append(work.loaded.conversation.length)
                return opening

            refs: list[int] = []
            work = self._core.start(job)
            return Sent("started", refs[0], "", work) if await work.begun() else None

        sent = await self._core.start_or_queue(user_message(text), start, key=key, is_staged=False)
        if sent.status == "queued":
            return Submission("queued")
        outcome = sent.work.outcome if sent.work else partial(self._result_after, sent.ref)
        return Submission("started", _outcome=outcome)

    async def unschedule(self, key: str) -> bool:
        """Take back a scheduled message. False if it has been sent, or never was scheduled."""
        session, id, store = self._core.id, message_key(key), self._core.services.store

        async def job(work: ClaimedWork) -> None:
            conversation = (await work.load()).conversation
            if id in conversation.news.due_messages:
                conversation.append(Heard(id))
                found.append(True)

        found = [await store.write(lambda db: db.post.take_back(session, id))]
        if not any(found) and id in (await folds.standing(store, session)).summary.news.unheard:
            with suppress(SessionBusyError):  # the run that is going will take it
                await self._core.see_through(job)
        if any(found):
            await store.write(lambda db: db.post.free_key(session, id))
        return any(found)

    async def notify(
        self, text: str, *, values: Values = None
    ) -> SimpleAgentResult[OutputT] | None:
        """Tell the model something, as the host. Returns the result if this starts a run."""
        await self._core.send.notice("host", user_message(text).text)
        return await self._attend(values)

    async def complete(
        self, call_key: str, result: object, *, values: Values = None
    ) -> SimpleAgentResult[OutputT] | None:
        """Deliver the result of a call that returned `Deferred`, and carry the session on.

        `result` is whatever a tool may return, or an exception. Only the first for a call counts.
        Returns None if no run was called for, or the one that is going will take it.
        """
        await self._core.send.result(call_key, result)
        return await self._attend(values)

    async def retry(self, *, values: Values = None) -> SimpleAgentResult[OutputT] | None:
        """Carry on a run that an outage or a budget stopped. None if there is none."""

        async def job(work: ClaimedWork) -> Opening | None:
            return (await work.load()).retried_run(values)

        return await self._core.see_through(job)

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
        arguments: Mapping[str, Any] | None = None,
        by: Owner | None = None,
    ) -> SimpleAgentResult[OutputT]:
        """Answer a pending request and carry on. The same answer again changes nothing.

        Args:
            text: A question's reply, a refusal's reason, or a note with an approval.
            arguments: Approves the call with these in place of all its own.
            by: Who decided, for the record.
        """
        reply = Reply(request_id, approve, text, remember, arguments, by)

        async def job(work: ClaimedWork) -> Opening | None:
            loaded, work.values = await work.load(), values
            await work.claim.writer.commit()
            if await self._core.answered_before(reply):
                is_cut_short = work.claim.writer.summary.run_status == "interrupted"
                return loaded.resumed_run(values, False) if is_cut_short else None
            opening = loaded.resumed_run(values, False)
            record_answers(
                loaded.conversation, [reply], self._core.services.executor().registry.toolbox
            )
            return opening

        while True:
            try:
                result = await self._core.see_through(job)
                return result or await self._with_type(_begun(await self._core.latest_result()))
            except SessionBusyError:  # perhaps with the answer to another request of the round
                await asyncio.sleep(POLL_SECONDS)

    async def cancel(self, *, keep_text: bool = False) -> list[str]:
        """End the run, wherever it is and even if it is paused. Returns the text left queued.

        With `keep_text`, what a reply has streamed in this process is stored, as interrupted.
        """
        handed_back: list[str] = []

        async def job(work: ClaimedWork) -> None:
            await work.give_up_run()
            handed_back.extend(await work.claim.take_back_mail())

        while True:
            if (work := self._core.work) is not None:
                if keep_text and work.run is not None:
                    work.run.keeps_text = True
                work.interrupt()
                await asyncio.wait([work.task], timeout=POLL_SECONDS)
                continue
            try:
                await self._core.see_through(job)
                return handed_back
            except SessionBusyError:
                await self._core.services.store.write(
                    lambda db: db.post.request_cancel(self._core.id)
                )
                await self._core.services.clock.sleep(POLL_SECONDS)

    async def options(self) -> Mapping[str, Any]:
        """The options of the agent's next run: those that are stored, over its definition's."""
        waiting, _ = stored_options.dump(self._core.loaded.unsaved)
        config = await self._core.configuration()
        definition = self._core.services.definitions.options(config.agent)
        return {**definition, **stored_options.load({**config.options, **waiting})}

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

    async def import_history(self, messages: Iterable[Any]) -> None:
        """Add a conversation in OpenAI's or Anthropic's format. No call in it is run."""
        history = await asyncio.to_thread(read_history, messages)

        async def add(run: Run) -> None:
            add_history(run.conversation, history, run.setup.options["executor"], run.setup.clock)

        await self._core.while_idle(None, add)

    async def compact(self) -> None:
        """Write a checkpoint now, unless a run is unfinished."""
        await self._core.while_idle(None, compact_now)

    @property
    def children(self) -> Children:
        return Children(self._core.live_run, self._core.while_idle, self._core.conversation)

    @property
    def tasks(self) -> Tasks:
        """Its shell commands and children."""
        return Tasks(self._core, self.children)

    async def side_question(
        self, text: str, *, earlier: Sequence[tuple[str, str]] = (), values: Values = None
    ) -> SimpleAgentResult:
        """Ask a read-only copy of the session, even during a run. Only its cost is kept.

        `earlier` holds the questions and answers that this one follows on from. Its events go to
        `events` alone, with the origin `("aside",)`.
        """
        beside = await self._core.run_at_hand(values)
        spent: list[Spent] = []
        try:
            return await ask_aside(beside, text, earlier, values, spent, streamed=True)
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

    async def history(self) -> Sequence[Event]:
        """What `follow` would give so far, and a `ModelCalled` for each request that was paid."""
        services = self._core.services
        events = await recap(services.store, self._core.id, services.clock.now())
        return [await self._typed(event) for event in events]

    async def context_size(self, *, values: Values = None) -> tuple[int, int]:
        """The tokens that the next request would hold, as Andy estimates them, and the limit."""
        run = await self._core.run_at_hand(values)

        async def measure() -> tuple[int, int]:
            await load_profiles(run.providers)
            for work_between in run.between_rounds:  # another agent may hold the conversation
                await work_between(run)
            return run.context_size()

        return run.context_size() if run.is_live else await in_scope(run, measure)

    async def state(self) -> SessionState:
        store, key = self._core.services.store, self._core.id
        standing, info = await folds.standing(store, key), await self.info()
        mail, rows = await store.read(
            lambda db: (db.post.mail(key), db.post.arrivals(key, math.inf))
        )
        summary, pending = standing.summary, standing.replay.root.state.calls.pending
        arrivals = transcript.decode([row.data for row in rows])
        waiting = (entry.usage for entry in arrivals if isinstance(entry, Spent))
        now = self._core.services.clock.now()
        scheduled = tuple(
            ScheduledMessage(id.removeprefix(MESSAGE), now, message.text)
            for id, message in summary.news.due_messages.items()
        ) + tuple(
            ScheduledMessage(row.id.removeprefix(MESSAGE), row.due, entry.message.text)
            for row, entry in zip(rows, arrivals, strict=True)
            if isinstance(entry, Arrived) and isinstance(entry.message, UserMessage)
        )
        jobs = tuple(map(as_request, summary.news.jobs.values()))
        budget = Budget(**summary.config.options.get("budget") or {})
        limits = budget.max_total_tokens, budget.max_cost
        usage, queued = sum(waiting, summary.usage), tuple(each.text for each in mail)
        return SessionState(
            info.status, pending, standing.plan, usage, queued, *limits, jobs, scheduled
        )

    async def messages(self) -> dict[int, UserMessage | AssistantMessage]:
        """What was said, by the refs that `fork` takes."""
        entries = await self._core.entries()
        return {
            ref: e for ref, e in enumerate(entries) if isinstance(e, UserMessage | AssistantMessage)
        }

    async def request_at(self, ref: int) -> ModelRequest:
        """The request behind the reply with this ref in `messages()`, as it was sent."""
        return await self._core.rebuilder.request_at(ref)

    async def export(
        self, format: ExportFormat = "json", *, turns: int | None = None, child: str | None = None
    ) -> str:
        """The JSON form is a transcript that any agent can restore.

        Args:
            turns: For Markdown, only so many of the latest messages, with what came of them.
            child: Only this child's conversation. A grandchild is `agent-1/agent-1`.
        """
        entries = await self._core.entries()
        return await asyncio.to_thread(exported, self.id, entries, format, turns, child)

    async def info(self) -> SessionInfo:
        """Its status and title. It costs less than `state`."""
        services = self._core.services
        info = await services.store.read(lambda db: db.info(self._core.id, services.clock.now()))
        return replace(info, id=self.id)

    async def _attend(self, values: Values) -> SimpleAgentResult | None:
        work = await self._core.attend(values)
        return None if work is None else await work.outcome()

    async def _result_after(self, ref: int) -> SimpleAgentResult | None:
        async with aclosing(self.follow(ref * IDS_PER_ENTRY - 1)) as events:
            async for _, event in events:
                if isinstance(event, ContinuationProgress) and event.result and not event.origin:
                    return event.result
        return None

    async def _typed(self, event: Event) -> Event:
        if isinstance(event, ContinuationProgress) and event.result and not event.origin:
            return replace(event, result=await self._with_type(event.result))
        return event

    async def _with_type(self, result: SimpleAgentResult) -> SimpleAgentResult:
        """The store holds an output as data. It gets its type back if this process knows that."""
        if result.output is not None:
            with suppress(Exception):  # the host's validators run here
                config, services = await self._core.configuration(), self._core.services
                options = {**await self.options(), **self._core.loaded.code_options(config)}
                if result.agent not in (None, config.agent):
                    options = dict(services.definitions.options(result.agent))
                setup = services.set_up(**options)
                parse, text = setup.parse_output, result.response
                if parse and as_json(parse(text)) == result.output:  # else the type has changed
                    return replace(result, output=parse(text))
        return result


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
