"""A session as this process holds it: the folded journal, and the runs that can be made from it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from andy_engine.context.conversation import MAX_RESULT_CHARS, Conversation
from andy_engine.delegation.aside import without_asides
from andy_engine.events.types import OptionsChanged
from andy_engine.journal.entries import (
    Configured,
    Entry,
    Hushed,
    RunEnded,
    RunResumed,
    RunTerms,
    Spent,
)
from andy_engine.journal.identity import AgentIdentity
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.policies.state import RunState
from andy_engine.runtime.budget import Budget, local_ledger
from andy_engine.runtime.ledger import Cap, joined
from andy_engine.runtime.lifecycle import resume, start
from andy_engine.runtime.options import RunOptions, Setup, Values
from andy_engine.runtime.pausing import ask_later
from andy_engine.runtime.run import Run
from andy_engine.sessions import folds, stored_options
from andy_engine.sessions.claim import Claim
from andy_engine.sessions.past import StoredPast
from andy_engine.sessions.running import RunningCommands
from andy_engine.sessions.selections import allow_stale_names, offered_by
from andy_engine.sessions.services import SessionServices
from andy_engine.sessions.summary import Summary
from andy_engine.stores.budgets import StoredLedger
from andy_engine.stores.notices import tag_of
from andy_engine.stores.records import Account, Status
from andy_engine.stores.spaces import EVERYTHING
from andy_tools.permissions.rules import restrictions_of
from andy_tools.support.signals import Listeners
from andy_tools.support.text import clean

Opening = tuple[Run, Callable[[], None]]
"""A run, and the function that journals its first entries."""


_BUDGET_STOPS = (StopReason.TOKEN_BUDGET_EXCEEDED, StopReason.COST_BUDGET_EXCEEDED)


class NeedsHostError(ValueError):
    """The run needs something that is not stored, and that only its host can give again."""


class Latest(NamedTuple):
    """The latest run."""

    run_id: str
    state: RunState
    elapsed: float


class LoadedSession:
    def __init__(self, services: SessionServices, session: str, listeners: Listeners) -> None:
        self._services = services
        self._session = session
        self._listeners = listeners
        self._identity = AgentIdentity(lambda _: None, services.clock)
        self._agent_name: str | None = None
        self._given: dict[str, Any] = {}
        """Options passed in this process, as objects. They include what cannot be stored."""
        self._unsaved: dict[str, Any] = {}
        self.space = EVERYTHING
        """The space of the session's owner, or everything if it has none."""
        self.created: tuple[str, Configured] | None = None
        """The token and only entry of a session that this process has just made."""
        self._spent_before_given = NO_USAGE
        self._own_budget: tuple[Cap, Account, Usage] | None = None
        self._summary = Summary()
        """As of the last `catch_up`."""
        self._latest: Latest | None = None
        self._is_unfinished = False
        self.commands = RunningCommands(services)
        self._next_setup: Setup | None = None
        self._snapshot_length = 0
        self._refreshing: asyncio.Task[None] | None = None
        self._options: dict[str, Any] = {}
        self._definition: str | None = None
        self._stored: set[str] = set()
        """The options that came from the store."""
        self._conversation: Conversation | None = None
        self._claim: Claim | None = None

    @property
    def conversation(self) -> Conversation:
        assert self._conversation is not None
        return self._conversation

    @property
    def status(self) -> Status:
        return self._summary.run_status

    @property
    def unfinished(self) -> Latest | None:
        return self._latest if self._is_unfinished else None

    @property
    def workers(self) -> list[asyncio.Task[None]]:
        """The tasks of the children that are at work."""
        tasks = () if self._conversation is None else self._conversation.workers.values()
        return [task for task in tasks if not task.done()]

    @property
    def agent(self) -> str | None:
        return self._definition

    @property
    def unsaved(self) -> Mapping[str, Any]:
        """Options that wait for the next run."""
        return self._unsaved

    @property
    def past(self) -> StoredPast:
        return StoredPast(self._services.store, self._session, self.space)

    def configure(self, agent: str | None, given: Mapping[str, Any]) -> None:
        """Takes effect, and is stored, at the next `catch_up`."""
        self._agent_name, self._next_setup = agent or self._agent_name, None
        self._unsaved |= given

    def configure_later(self, given: Mapping[str, Any]) -> None:
        """Configure during a run. Listeners are told now, since `options` shows it at once."""
        self.configure(None, given)
        self._listeners.emit(OptionsChanged("", self._services.clock.now(), tuple(given)))

    async def note_budget(self, budget: Budget | None, is_new: bool) -> None:
        """A Budget object counts from when it is given, whichever process does the spending."""
        if budget is None or budget is (self._given | self._unsaved).get("budget"):
            return
        self._spent_before_given = NO_USAGE
        if not is_new:
            summary = (await folds.standing(self._services.store, self._session)).summary
            stored = stored_options.dump({"budget": budget})[0]["budget"]
            _, self._spent_before_given = summary.spent_under(stored)

    def code_options(self, config: Configured) -> dict[str, Any]:
        return {name: v for name, v in (self._given | self._unsaved).items() if name in config.code}

    def forget(self) -> None:
        self._conversation = self._claim = None

    async def catch_up(self, claim: Claim, *, needs_agent: bool = True) -> None:
        """Read what others have written since this process last held the session."""
        held, last, created = self._conversation, self._claim, self.created
        self.created = None
        if last is claim:
            await claim.writer.commit()
        if last is not claim:
            self.forget()
        if held is not None and last is not None and _is_current(last, claim):
            self._summary = last.writer.summary
        elif created is not None and created[0] == claim.previous_token:
            (fold := folds.Whole(MAX_RESULT_CHARS)).apply(created[1], 0)
            held = self._adopt(fold)
        else:
            held = await self._load(None)
        wanted = stored = self._summary.config
        self._is_unfinished = self._summary.has_open_run and self._summary.terms is not None
        saving = self._unsaved.copy()
        if needs_agent:
            wanted = self._merge()
            self._next_setup = setup = self._setup()
            chars = setup.options["max_tool_result_chars"]
            if chars != held.view.max_result_chars and not held.workers:
                held = await self._load(chars)
        if held.sink is not claim.writer:
            is_new = held.sink is None
            claim.writer.attach(held, self._summary)
            if is_new:
                self._identity._activate(held.append, self._identities)
            for lost in self._summary.unsettled.values():  # a crash has lost its outcome
                held.append(charge := Spent(lost.model, lost.usage, settles=lost.key))
                if self.unfinished is not None:
                    self.unfinished.state.apply(charge)
        self._conversation, self._claim = held, claim
        claim.on_written = partial(self.keep_snapshot, folds.LONG_TAIL_ENTRIES)
        await claim.writer.look()
        if needs_agent:
            if wanted != stored:
                held.append(wanted)
                await claim.writer.commit()
                self._announce(stored, wanted)
            # Whatever has been added in the meantime waits for the next claim.
            self._unsaved = {n: v for n, v in self._unsaved.items() if saving.get(n, ...) is not v}
            self._agent_name = None

    def keep_snapshot(self, tail: int = folds.TAIL_ENTRIES) -> None:
        """Have a new snapshot made, if so many entries have been stored since the last."""
        if self._claim is None or (self._refreshing is not None and not self._refreshing.done()):
            return
        if (length := self._claim.writer.summary.length) - self._snapshot_length >= tail:
            self._snapshot_length, chars = length, self.conversation.view.max_result_chars
            refresh = folds.refresh(self._services.store, self._session, chars)
            self._refreshing = self._services.in_background(refresh)

    def new_run(
        self,
        options: RunOptions,
        messages: Callable[[], Iterable[Entry]],
        streamed: bool,
        *,
        is_staged: bool = False,
    ) -> Opening:
        """A staged run is only begun here. Its tools and listeners are where it is carried on."""
        setup, self._next_setup = self._next_setup or self._setup(), None
        listeners = Listeners() if is_staged else self._listeners
        if is_staged:
            setup.options = setup.options | {"tool_selection": None, "core_tools": None}
        run = self._run(setup, listeners, options, streamed=streamed)

        def opening() -> Iterator[Entry]:
            yield _terms(run, self._offered if is_staged else offered_by(run))
            yield from messages()

        def begin() -> None:
            self.abandon_unfinished()
            start(run, opening())
            self.note_latest(run)

        return run, begin

    def note_latest(self, run: Run) -> None:
        self._latest = Latest(run.id, run.state, run.elapsed)

    def resumed_run(self, values: Values, streamed: bool) -> Opening | None:
        if self.unfinished is None or self._summary.terms is None:
            return None
        return self._reopened(self.unfinished, self._summary.terms, values, streamed)

    def retried_run(self, values: Values) -> Opening | None:
        if (stopped := self._retriable()) is None:
            return self.resumed_run(values, False)
        return self._reopened(*stopped, values, False)

    def stage_retry(self, values: Values) -> bool:
        """Reopen the latest run, for any process to carry on. False if it cannot be retried."""
        if (stopped := self._retriable()) is None:
            return False
        self.require_values(values)
        latest, terms = stopped
        resumed = RunResumed(latest.run_id, self._services.clock.now(), latest.elapsed)
        if terms != self._summary.terms:
            self.conversation.append(terms)
        self.conversation.append(resumed)
        latest.state.apply(resumed)
        return True

    def _retriable(self) -> tuple[Latest, RunTerms] | None:
        """The latest run and the terms for going on, if an outage or a budget stopped it."""
        latest, terms, ending = self._latest, self._summary.terms, self._summary.ending
        if latest is None or terms is None or latest.state.refusal is not None:
            return None
        if ending in _BUDGET_STOPS:
            # The budget that it began under would only stop it again. Today's budgets still hold.
            return latest, replace(terms, budget=None)
        return (latest, terms) if ending is StopReason.PROVIDER_ERROR else None

    def unprompted(self, values: Values) -> RunOptions:
        """The options of a run that no user starts. It may do no more than the latest might."""
        scope = (
            {} if self._summary.terms is None else stored_options.load(self._summary.terms.scope)
        )
        permissions = scope.get("permissions")
        return RunOptions(
            values, scope.get("tool_selection"), permissions and restrictions_of(permissions)
        )

    def require_values(self, values: Values) -> None:
        """A run that carries the latest one on must not quietly lack what that one had."""
        names = () if self._summary.terms is None else self._summary.terms.value_names
        if missing := set(names) - set(map(str, values or ())):
            raise NeedsHostError(
                f"The run began with values[{min(missing)!r}], and values are not stored. "
                "Pass them again."
            )

    def anchor_run(self, values: Values) -> Run:
        """The parent of background children, while the session has no run of its own."""
        return self._run(self._setup(), self._listeners, self.unprompted(values), streamed=True)

    def _reopened(
        self, earlier: Latest, terms: RunTerms, values: Values, streamed: bool
    ) -> Opening:
        self.require_values(values)
        setup = self._setup(**stored_options.as_they_stood(self._options, terms.limits))
        options = RunOptions(values, **stored_options.load(terms.scope))
        allow_stale_names(setup, [options.tool_selection], terms.offered)
        run = self._run(setup, self._listeners, options, run_id=earlier.run_id, streamed=streamed)

        def begin() -> None:
            self._is_unfinished = False
            if terms != self._summary.terms:
                run.conversation.append(terms)
            resume(run, earlier.state, earlier.elapsed)
            if terms.budget is not None:
                # The host's Budget began afresh with this process, so the old one is rebuilt too.
                stood = local_ledger(Budget(**terms.budget))
                stood.usage = terms.spent_before + run.state.usage
                run.ledgers = joined(stood, *run.ledgers)

        return run, begin

    def share_deltas(self, run: Run) -> Callable[[], None]:
        """Pass deltas to followers in other processes, until the returned function is called."""
        if not (run.streamed and self._services.store.is_networked):
            return lambda: None
        peers, tag = self._services.peers, tag_of(self._session)
        share = without_asides(lambda event: peers.share(tag, run.conversation.length, event))
        return self._listeners.add(share, object)

    def idle_run(self, values: Values = None) -> Run:
        """A run for the host's own work. It cannot pause, since nothing would resume it."""
        (setup := self._setup()).fallback_prompt = None
        return self._run(setup, self._listeners, RunOptions(values), streamed=True)

    async def snapshot(self) -> "LoadedSession":
        """A copy as the store has it now. It needs no claim, and nothing added to it is kept."""
        copy = LoadedSession(self._services, self._session, self._listeners)
        copy._given, copy._unsaved, copy.space = self._given, self._unsaved, self.space
        copy._spent_before_given = self._spent_before_given
        copy._identity, copy.commands = self._identity, self.commands
        copy._conversation = await copy._load(None)
        copy._merge()
        if (
            chars := copy._setup().options["max_tool_result_chars"]
        ) != copy.conversation.view.max_result_chars:
            copy._conversation = await copy._load(chars)
        return copy

    def abandon_unfinished(self, reason: StopReason = StopReason.CANCELLED) -> None:
        self.conversation.settle(now := self._services.clock.now())
        if self._is_unfinished:
            self._is_unfinished = False
            self.conversation.append(RunEnded(reason, now))

    def abandon_everything(self, reason: StopReason) -> None:
        """Its background children end too, and nothing that it waited for will start a run."""
        self.conversation.settle(self._services.clock.now(), spares_background=False)
        self.abandon_unfinished(reason)
        if (news := self.conversation.news).unheard or news.expected.keys() - news.silenced:
            self.conversation.append(Hushed(ends_jobs=True))

    def _announce(self, before: Configured, after: Configured) -> None:
        names = [name for name, value in after.options.items() if before.options.get(name) != value]
        names += ["agent"] * (before.agent != after.agent)
        self._listeners.emit(OptionsChanged("", self._services.clock.now(), tuple(names)))

    @property
    def _offered(self) -> tuple[str, ...] | None:
        return None if self._summary.terms is None else self._summary.terms.offered

    async def _load(self, chars: int | None) -> Conversation:
        return self._adopt(await folds.whole(self._services.store, self._session, chars))

    def _adopt(self, fold: folds.Whole) -> Conversation:
        fold.conversation.past = self.past
        self._summary, track = fold.standing.summary, fold.standing.replay.root
        self._identities, self._snapshot_length = fold.identities, fold.snapshot_length
        self._latest = Latest(track.run_id, fold.state, track.elapsed)
        return fold.conversation

    def _merge(self) -> Configured:
        """Work out the options: the definition's, then the stored ones, then those just given."""
        stored = self._summary.config
        dumped, code = stored_options.dump(self._unsaved)
        code |= set(stored.code) - self._unsaved.keys()
        wanted = Configured(
            self._agent_name or stored.agent, {**stored.options, **dumped}, tuple(sorted(code))
        )
        given = self._given | self._unsaved
        if missing := code - given.keys():
            raise NeedsHostError(
                f"Session {self._session!r} was opened with {min(missing)}=..., which is code and "
                "is not stored. Pass it to open() here too, or use an agent definition."
            )
        # An object of this process is kept unless another process has since stored something else.
        own, _ = stored_options.dump(given)
        loaded = stored_options.load(wanted.options)
        live = {
            name: value
            for name, value in given.items()
            if own.get(name) == wanted.options.get(name)
        }
        self._own_budget = None
        if (budget := loaded.get("budget")) is not None and budget.key is None:
            since, spent = self._summary.spent_under(wanted.options["budget"])
            cap = local_ledger(budget).cap
            cap = cap.after(self._spent_before_given) if "budget" in live else cap
            self._own_budget = cap, Account(self._session, "", str(since)), spent
        self._definition, self._stored = wanted.agent, loaded.keys() - live.keys()
        self._given = live
        self._options = {**self._services.definitions.options(wanted.agent), **loaded, **live}
        return wanted

    def _setup(self, **changes: Any) -> Setup:
        (setup := self._services.set_up(**self._options | changes)).fallback_prompt = ask_later
        setup.watcher = self.commands
        if stored := self._stored & {"tool_selection", "core_tools"}:
            allow_stale_names(setup, map(self._options.get, stored), self._offered)
        return setup

    def _run(self, setup: Setup, listeners: Listeners, options: RunOptions, **more: Any) -> Run:
        name = self._session.removeprefix(self.space.prefix)
        options = options._replace(owner=self.space.owner, session_id=name, agent=self._definition)
        run = Run(setup, self.conversation, listeners, self._identity, options, **more)
        if self._own_budget is not None:
            cap, account, spent = self._own_budget
            own = StoredLedger(self._services.books, cap, account, floor=spent)
            run.ledgers = joined(own, *run.ledgers)
        return run


def _is_current(last: Claim, claim: Claim) -> bool:
    """Whether what this process held under its `last` claim is still all that is stored."""
    if last is claim:
        return True
    summary, is_next = last.writer.summary, claim.previous_token == last.token
    return is_next and summary.length == last.writer.length and not summary.has_open_run


def _terms(run: Run, offered: tuple[str, ...] | None) -> RunTerms:
    limits, budget, options = run.setup.limits, run.setup.options["budget"], run.options
    budget = None if budget is None or budget.key else budget  # the store keeps one with a key
    stood = {
        "max_turns": limits.turns_per_window,
        "max_output_tokens": limits.output_tokens,
        "continuation_policy": limits.policy if limits.continues else None,
    }
    scope: dict[str, Any] = {
        "tool_selection": options.tool_selection,
        "permissions": options.permissions,
    }
    scope |= {} if options.tool_choice is None else {"tool_choice": options.tool_choice}
    return RunTerms(
        limits=stored_options.dump(stood)[0],
        scope=stored_options.dump(scope)[0],
        budget=stored_options.dump({"budget": budget})[0]["budget"],
        value_names=tuple(clean(str(name)) for name in options.values or ()),
        spent_before=NO_USAGE if budget is None else budget.usage,
        offered=offered,
    )
