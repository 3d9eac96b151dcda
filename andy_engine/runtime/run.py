"""One run: its state, and the one way to add to its journal."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Protocol, TypeVar

from andy_engine.context.conversation import Conversation
from andy_engine.context.tokens import fixed_weight
from andy_engine.events.fold import events_of
from andy_engine.journal.entries import Entry, Filtered
from andy_engine.journal.identity import AgentIdentity, new_id
from andy_engine.llm.errors import ProviderError
from andy_engine.policies.pressure import Fit
from andy_engine.policies.progress import Progress
from andy_engine.policies.state import RunState
from andy_engine.policies.steps import DEFAULT_OUTPUT_TOKENS, output_allowance
from andy_engine.runtime.budget import with_budget, worst_case
from andy_engine.runtime.hooks import RunInfo
from andy_engine.runtime.ledger import BudgetExceededError, Ledger
from andy_engine.runtime.options import RunOptions, Setup, combined
from andy_engine.runtime.tool_offer import ToolOffer
from andy_tools.calls import MaybeAwaitable, Refuse, resolved
from andy_tools.context import ToolContext
from andy_tools.executor import Scope, secrets_of
from andy_tools.support.signals import Listeners
from andy_tools.support.text import redact

DEFAULT_CONTEXT_TOKENS = 120_000
T = TypeVar("T")
R = TypeVar("R")
C = TypeVar("C", bound=ToolContext)


class Helpers(Protocol):
    """Tasks that work for a run. Only a session's background children outlive it."""

    async def wait(self) -> None: ...

    async def aclose(self, *, spares_background: bool) -> None: ...


class Run:
    """One run in progress: its agent's setup, its conversation, and where it stands."""

    def __init__(
        self,
        setup: Setup,
        conversation: Conversation,
        listeners: Listeners,
        identity: AgentIdentity,
        options: RunOptions,
        *,
        run_id: str | None = None,
        streamed: bool = False,
        parent: "Run | None" = None,
    ) -> None:
        self.setup = setup
        self.conversation = conversation
        self.listeners = listeners
        self.id = run_id or new_id()
        self.info: RunInfo = RunInfo(
            self.id,
            identity,
            dict(options.values or {}),
            owner=options.owner,
            session_id=options.session_id,
            agent=options.agent,
            deps=options.deps,
        )
        self.options = options
        self.streamed = streamed
        self.parent = parent
        limits = setup.limits
        progress = Progress(limits.policy.rolling_tool_round_window) if limits.continues else None
        self.state = RunState(conversation.calls, progress)
        self.last_overflow: ProviderError | None = None
        self.output_ceiling: int | None = None
        """Set if the provider has refused a larger allowance."""
        self.ledgers: tuple[Ledger, ...] = with_budget(
            parent.ledgers if parent else (), setup.options["budget"], setup.wiring.books
        )
        self.shortfall: BudgetExceededError | None = None
        self.scope_error: Exception | None = None
        self.asking: asyncio.Lock = asyncio.Lock() if parent is None else parent.asking
        self.is_live = self.has_ended = self.is_leaving_scope = False
        self.keeps_text = False
        """If it is cancelled during a reply, the text so far is journalled."""
        self.helpers: Helpers | None = None
        self.deferred: set[str] = set()
        """Calls of the open round that wait for a person or a job, or for a call that does."""
        self.between_rounds = [f.between_rounds for f in setup.features if f.between_rounds]
        self.replaced_output: Any = None
        self.started = setup.clock.monotonic()
        self.refresh()

    def refresh(self) -> None:
        """Work out all that follows from `setup` and `options`, which a scope may change."""
        given, own = self.setup.options, self.options
        if own.deps is not self.info.deps:
            self.info = replace(self.info, deps=own.deps)
        self.providers = [given["llm"], *given["fallbacks"]]
        """Those not yet found to be down in this run."""
        self._prompt = prompt if isinstance(prompt := given["system_prompt"], str) else ""
        self.cache_key = self.info.identity.id if given["enable_prompt_caching"] else None
        if self.cache_key and own.owner is not None:  # a copied transcript has the same identity
            self.cache_key = sha256(f"{self.cache_key}{own.owner}".encode()).hexdigest()[:24]
        self._offer = ToolOffer(self.setup, own.tool_selection)
        self._permissions = combined(given["permissions"], own.permissions)
        self._offer_tools()

    @property
    def inherited(self) -> RunOptions:
        """For a child, whose `Setup` holds the permissions and the selection."""
        return self.options._replace(
            values=self.info.values, tool_selection=None, permissions=None, tool_choice=None
        )

    def tool_context(self, kind: Callable[..., C], **fields: Any) -> C:
        info = self.info
        return kind(
            run_id=self.id,
            working_directory=self.setup.working_directory,
            identity=info.identity,
            values=info.values,
            deps=info.deps,
            owner=info.owner,
            session_id=info.session_id,
            **fields,
        )

    def redacted(self, text: str) -> str:
        return redact(text, [*secrets_of(self.setup.options["executor"]), *self.options.secrets])

    @property
    def name(self) -> str:
        return self.info.identity.name or self.info.identity.id

    @property
    def elapsed(self) -> float:
        return self.setup.clock.monotonic() - self.started

    @property
    def configured_window(self) -> int:
        own = self.setup.limits.context_tokens
        return own or self.providers[0].profile.context_window or DEFAULT_CONTEXT_TOKENS

    def time_left(self) -> float:
        own = self.setup.limits.hard_seconds - self.elapsed
        return own if self.parent is None else min(own, self.parent.time_left())

    def record(self, entry: Entry) -> None:
        at = self.conversation.append(entry)
        self.state.apply(entry)
        above = self.parent
        while above is not None:
            above.state.count(entry)
            above = above.parent
        if self.listeners.subscriptions:
            for event in events_of(entry, self.state, self.id, at or self.setup.clock.now()):
                self.listeners.emit(event)

    async def commit(self) -> None:
        """In a session, wait until what has been recorded is durable."""
        if (sink := self.conversation.root.sink) is not None:
            await sink.commit()

    async def consult(self, hook: Callable[[T, RunInfo], MaybeAwaitable[R]], shown: T) -> R:
        """A hook that refuses because it could not pay for a judgment stops the run for that."""
        self.shortfall = None
        verdict = await resolved(hook(shown, self.info))
        if isinstance(verdict, Refuse) and self.shortfall is not None:
            if getattr(shown, "purpose", "") == "turn":  # what was not passed is never sent
                self.record(Filtered("", self.conversation.view.unanswered))
            raise self.shortfall
        return verdict

    def fit(self) -> Fit:
        """Measure the request that would be sent now."""
        if self._offer.has_changed(self.conversation.view.is_partial):
            self._offer_tools()
        limits, profile = self.setup.limits, self.providers[0].profile
        gauge = self.conversation.gauges.by_model[profile.name]
        output = output_allowance(
            self.state, limits, self.output_ceiling or profile.max_output_tokens
        )
        view, window = self.conversation.view, gauge.window(self.configured_window)
        fit = Fit(view, gauge, window, self._fixed_weight, output)
        while limits.grows_output and output > DEFAULT_OUTPUT_TOKENS and not self.can_afford(fit):
            fit.wanted_output = output = max(output * 3 // 4, DEFAULT_OUTPUT_TOKENS)
        return fit

    def context_size(self) -> tuple[int, int]:
        """The next request's tokens, and the window. Unlike `fit`, it is safe during a round."""
        gauge = self.conversation.gauges.by_model[self.providers[0].profile.name]
        weight = self._fixed_weight + self.conversation.view.weight
        return gauge.tokens(weight), gauge.window(self.configured_window)

    def can_afford(self, fit: Fit) -> bool:
        if not self.ledgers:
            return True
        profile = self.providers[0].profile
        worst = worst_case(profile, fit.gauge.worst_tokens(fit.weight), fit.output_tokens)
        return not any(each.passed_by(worst) for each in self.ledgers)

    def _offer_tools(self) -> None:
        self.toolbox = self._offer.build(self.conversation.view.is_partial)
        self.system_prompt = self._prompt
        if self.setup.options["registry"].toolbox.guidance:  # worked out once for all runs
            self.system_prompt = "\n\n".join(filter(None, (self._prompt, *self.toolbox.guidance)))
        hooks = self.setup.hooks
        self.scope = Scope(
            self.toolbox,
            hooks.before_tool,
            hooks.after_tool,
            self._permissions,
            self.setup.fallback_prompt,
            self.asking,
            self.options.secrets,
        )
        self._fixed_weight = fixed_weight(self.system_prompt, self.toolbox.declared)


@dataclass(slots=True, kw_only=True)
class RunToolContext(ToolContext):
    """Lets the engine's own tools reach the run that called them."""

    _run: Run = field(repr=False)


def run_of(context: ToolContext) -> Run:
    assert isinstance(context, RunToolContext), "this tool works only inside an agent"
    return context._run


CURRENT: ContextVar[Run | None] = ContextVar("andy_run", default=None)


def current_run() -> Run | None:
    """The run whose hook or tool this is. A task that outlives its run has none."""
    run = CURRENT.get()
    return run if run is not None and run.is_live else None
