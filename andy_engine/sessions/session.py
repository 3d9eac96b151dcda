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
    """The receipt from `Session.submit`, which says what became of the text."""

    status: Literal["started", "queued", "handled", "scheduled"]
    """`started`: it began a run. `queued`: it waits for the run that is going.
    `handled`: it was a slash command. `scheduled`: it is stored for a later time.
    """
    output: str = ""
    """What a slash command answered. It is empty for anything else."""
    failed: bool = False
    """True if a slash command refused, in which case `output` says why."""
    _outcome: Callable[[], Awaitable[SimpleAgentResult | None]] | None = field(
        default=None, repr=False
    )

    async def result(self) -> SimpleAgentResult[OutputT] | None:
        """Wait for the run that the text started, and return its result.

        Returns None unless `status` is `started`. Giving up the wait does not stop the run.
        """
        return None if self._outcome is None else await self._outcome()


@frozen
class ScheduledMessage:
    """A message that `Session.submit(at=...)` has stored, and that no run has taken yet."""

    key: str
    """What `Session.unschedule` takes: the key given to `submit`, or else a random one."""
    at: float
    """When it is due, in seconds since the Unix epoch."""
    text: str


@frozen
class SessionState:
    """Where a session stands, as `Session.state` reads it from the store."""

    status: Status
    """`idle`, `running`, `awaiting_input`, or `interrupted` if its run needs `resume`."""
    pending: tuple[PendingRequest, ...]
    """The approvals, questions and results that a paused run waits for."""
    plan: Plan | None
    usage: Usage
    """All that the session has spent, children and side questions included."""
    queued: tuple[str, ...]
    """Text that was submitted, and that no run has taken yet."""
    max_total_tokens: int | None
    """The token limit of the `budget` that is stored with the session, if there is one."""
    max_cost: Decimal | None
    """That budget's limit in dollars."""
    jobs: tuple[PendingRequest, ...] = ()
    """Every job and timer that is going, whether or not a run is paused for it."""
    scheduled: tuple[ScheduledMessage, ...] = ()
    """The messages that wait for their time."""


class View(Protocol):
    """The `Sessions` that a session came from, which are all that its commands may see."""

    commands: "CommandRegistry[Session]"


class Session(Generic[OutputT]):
    """An agent whose conversation is stored, so that any process can carry it on.

    Get one from `container.sessions().open(...)`:

        session = await container.sessions().open("customer-7", max_turns=10)
        result = await session.run("Refund A-1042")
        if result.stop_reason == "awaiting_input":  # also days later, in another process
            result = await session.answer(result.pending[0].id, approve=True)

    A session has one run at a time. `run` and `stream` start one, and `submit` also adds to one
    that is going. `answer`, `complete`, `resume` and `retry` carry on one that has stopped.

    A run's `values` are never stored. Pass them again to whichever method carries the run on,
    or it raises ValueError.
    """

    def __init__(self, core: SessionCore, view: View, id: str, *, is_confined: bool) -> None:
        self.id = id
        """Its id among the `Sessions` that it came from."""
        self._core, self._view, self._is_confined = core, view, is_confined
        listeners = core.listeners
        self.events = Signal[Event](listeners, object)
        """Every event of its runs in this process. `follow` also hears other processes."""
        self.continuation_progress = Signal[ContinuationProgress](listeners, ContinuationProgress)
        """The events about windows, checkpoints and the end of each run."""
        self.plan_changed = Signal[PlanChanged](listeners, PlanChanged)
        """An event for each change to the plan."""
        self.tool_called = Signal[ToolCalled](listeners, ToolCalled)
        """An event for each tool call that has its result."""

    @property
    def owner(self) -> str | None:
        """The owner whom this session belongs to, or None if it has none."""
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
        """Send a message, run the agent until it stops, and return the result.

        A limit, a provider's failure or a pause is a result, with its `stop_reason`. A new message
        ends a paused or an interrupted run, and voids its approvals and questions. Cancelling this
        call cancels the run.

        Args:
            message: Text, or a list of text, images and files.
            values: Data for this run's tools and hooks. The model does not see it.
            tool_selection: Narrows the tools that this run is offered.
            permissions: Further permission rules for this run.
            tool_choice: `"required"` or a tool's name, to force a call in the first request.

        Raises:
            SessionBusyError: A run is going, in any process. `submit` would join it.
        """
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
        """Start a run as `run` does, and yield its events. The last one carries the result.

            async for event in session.stream("Where is my order?"):
                if isinstance(event, TextDelta):
                    print(event.text, end="")

        Leaving the stream does not stop the run. `cancel` does.
        """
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
        """Send a message whether or not a run is going, and return once it is stored.

        The message starts a run, or is queued for the one that is going. The receipt says which,
        and `await receipt.result()` waits for a run that it started.

        Args:
            text: Text, or a list of text, images and files.
            values: As for `run`. Only a run that this message starts gets them.
            commands: Whether text such as `/help` runs as a slash command. Pass False unless you
                trust the sender with every session. By default it does, with a warning, except
                under `owned_by`.
            key: An idempotency key. A message is never sent twice with the same one.
            at: When to send it: a `datetime`, a Unix time, or a `timedelta` from now. Some process
                must then be supervising the store (see `Sessions.supervise`).

        Raises:
            SessionBusyError: The session's queue is full.
            ValueError: `key` has been used for another message.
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
        """Take back the scheduled message with this key, and free the key.

        Returns False if it has already been sent, or was never scheduled.
        """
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
        """Give the model a notice, which comes from your program and not from the user.

        It joins the run that is going, or starts one. Returns the result of a run that it starts,
        and otherwise None.
        """
        await self._core.send.notice("host", user_message(text).text)
        return await self._attend(values)

    async def complete(
        self, call_key: str, result: object, *, values: Values = None
    ) -> SimpleAgentResult[OutputT] | None:
        """Deliver the result of a call that returned `Deferred`, and carry the session on.

        Returns the result of the run that follows. Returns None if no run is called for, or if one
        that is already going will take the call's result.

        Args:
            call_key: The `context.call_key` that the tool had.
            result: Whatever a tool may return, or an exception. Only the first for a call counts.

        Raises:
            LookupError: No such call expects a result.
        """
        await self._core.send.result(call_key, result)
        return await self._attend(values)

    async def retry(self, *, values: Values = None) -> SimpleAgentResult[OutputT] | None:
        """Carry on a run that a provider's failure or a spent budget stopped, with no new message.

        Raise the budget first, if that was the cause. An interrupted run is resumed. Returns None
        if there is nothing to carry on.
        """

        async def job(work: ClaimedWork) -> Opening | None:
            return (await work.load()).retried_run(values)

        return await self._core.see_through(job)

    async def resume(self, *, values: Values = None) -> SimpleAgentResult[OutputT] | None:
        """Carry on a run that a crash or a shutdown interrupted. Returns None if there is none.

        A read or an idempotent call that was cut short runs again. A write does not: the model is
        told that its outcome is unknown. Raises SessionBusyError if a run is going.
        """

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
        """Answer a pending approval or question, carry the run on, and return its result.

        If the session is busy, this waits its turn. The same answer again changes nothing, and
        returns the latest result.

        Args:
            request_id: The `id` of a request in `result.pending` or `state().pending`.
            approve: Whether the call may run. False also declines a question.
            text: A question's reply, a refusal's reason, or a note with an approval.
            remember: `"always"` keeps the request's `always_rules`. `"trust"` trusts the folder.
            values: Those that the run began with.
            arguments: Approves the call with these in place of all its own.
            by: Who decided, for the record.

        Raises:
            LookupError: No such request is pending, or it has had another answer.
            ValueError: The answer does not suit the request, which stays pending.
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
        """End the run, in whichever process it is and even if it is paused.

        Returns the messages that were still queued, which are now dropped.

        Args:
            keep_text: Store what a reply has streamed so far, marked as interrupted. This works
                only if the run is in this process and the agent has no `after_model` hook.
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
        """Return the options of the next run: the stored ones, over those of the definition."""
        waiting, _ = stored_options.dump(self._core.loaded.unsaved)
        config = await self._core.configuration()
        definition = self._core.services.definitions.options(config.agent)
        return {**definition, **stored_options.load({**config.options, **waiting})}

    async def configure(self, **options: Unpack[AgentOptions[Any]]) -> None:
        """Change and store agent options, such as `model`, from the next run on.

        The conversation is kept. Raises SessionBusyError if a run is going.
        """
        self._core.services.set_up(**options)  # so that a mistake is never stored
        await self._core.store_options(options)

    async def clear(self) -> None:
        """Empty the model's context and plan, and end a paused or an interrupted run.

        The journal keeps what was said. Raises SessionBusyError if a run is going.
        """

        async def job(work: ClaimedWork) -> None:
            await work.give_up_run()
            work.loaded.conversation.append(Cleared())

        await self._core.see_through(job)

    async def import_history(self, messages: Iterable[Any]) -> None:
        """Add a list of messages in OpenAI's or Anthropic's format to the conversation.

        No tool call in it is run. Raises SessionBusyError if a run is going or unfinished.
        """
        history = await asyncio.to_thread(read_history, messages)

        async def add(run: Run) -> None:
            add_history(run.conversation, history, run.setup.options["executor"], run.setup.clock)

        await self._core.while_idle(None, add)

    async def compact(self) -> None:
        """Shrink the model's context now, by writing a checkpoint in place of older messages.

        Raises SessionBusyError if a run is going or unfinished.
        """
        await self._core.while_idle(None, compact_now)

    @property
    def children(self) -> Children:
        """The session's sub-agents, which you can list, start, write to and stop."""
        return Children(self._core.live_run, self._core.while_idle, self._core.conversation)

    @property
    def tasks(self) -> Tasks:
        """The session's shell commands and sub-agents, to watch, stop or move to the background."""
        return Tasks(self._core, self.children)

    async def side_question(
        self, text: str, *, earlier: Sequence[tuple[str, str]] = (), values: Values = None
    ) -> SimpleAgentResult:
        """Ask a read-only copy of the session a question, even during a run.

        The conversation keeps nothing but the cost. Its events have the origin `("aside",)`, and go
        only to `events`, not to `stream` or `follow`.

        Args:
            earlier: The pairs of question and answer that this one follows on from.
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
        """Yield `(id, event)` for the stored events, and then for new ones from any process.

        It goes on until the session is deleted or the container closes. Deltas and tool progress
        are not stored, so their id is None and they can be missed.

        Args:
            after: The id of the last event that you have. By default it starts at the beginning.
        """
        feeds, position = self._core.services.feeds, self._core.live_length
        async with aclosing(feeds.follow(self._core.id, self.events, position, after)) as events:
            async for number, event in events:
                yield number, await self._typed(event)

    async def history(self) -> Sequence[Event]:
        """Return the stored events so far, to draw a session that has been reopened.

        They are those of `follow`, with a `ModelCalled` for each request that was paid for.
        """
        services = self._core.services
        events = await recap(services.store, self._core.id, services.clock.now())
        return [await self._typed(event) for event in events]

    async def context_size(self, *, values: Values = None) -> tuple[int, int]:
        """Return the estimated tokens of the next request, and the size of the context window.

        No request is sent. Pass `values` if the run scope or the prompt's function needs them.
        """
        run = await self._core.run_at_hand(values)

        async def measure() -> tuple[int, int]:
            await load_profiles(run.providers)
            for work_between in run.between_rounds:  # another agent may hold the conversation
                await work_between(run)
            return run.context_size()

        return run.context_size() if run.is_live else await in_scope(run, measure)

    async def state(self) -> SessionState:
        """Return the session's status, plan and usage, and all that it is waiting for."""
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

    async def last_result(self) -> SimpleAgentResult[OutputT] | None:
        """Return how the latest run ended or paused, whichever process ran it.

        Returns None before the first run, after `clear`, and while a run is going or interrupted.
        """
        standing = await folds.standing(self._core.services.store, self._core.id)
        summary, track = standing.summary, standing.replay.root
        has_stopped = summary.ending is not None or summary.run_status == "awaiting_input"
        if not has_stopped or track.ending is None:
            return None
        return await self._with_type(track.result(track.ending))

    async def messages(self) -> dict[int, UserMessage | AssistantMessage]:
        """Return the user's messages and the model's replies, in order and by ref.

        A ref is a place in the journal. `Sessions.fork` and `request_at` take one.
        """
        entries = await self._core.entries()
        return {
            ref: e for ref, e in enumerate(entries) if isinstance(e, UserMessage | AssistantMessage)
        }

    async def request_at(self, ref: int) -> ModelRequest:
        """Return the request that the model was sent for the reply with this ref in `messages()`.

        Raises ValueError if the ref is not that of a reply, or the reply was imported.
        """
        return await self._core.rebuilder.request_at(ref)

    async def export(
        self, format: ExportFormat = "json", *, turns: int | None = None, child: str | None = None
    ) -> str:
        """Return the conversation as text.

        Args:
            format: `json` is a transcript that any agent can restore. `markdown` is for reading.
                `full-markdown` adds arguments, results, reasoning and the system prompt.
            turns: For Markdown, only so many of the user's latest messages, and what followed them.
            child: Only this child's conversation. A grandchild is `agent-1/agent-1`.
        """
        entries = await self._core.entries()
        return await asyncio.to_thread(exported, self.id, entries, format, turns, child)

    async def info(self) -> SessionInfo:
        """Return the session's title, status and times. This costs less than `state`."""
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
    """The inside of a session, for the engine's other layers."""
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
