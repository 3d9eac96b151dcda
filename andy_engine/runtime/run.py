"""One run: its fixed set-up, its state, and the one way to add to its journal."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from andy_engine.context.conversation import Conversation
from andy_engine.context.tokens import fixed_weight
from andy_engine.events.fold import events_of
from andy_engine.events.types import (
    ContinuationProgress,
    ProgressKind,
)
from andy_engine.journal.calls import Calls
from andy_engine.journal.entries import Entry, RunResumed
from andy_engine.journal.messages import ToolCall
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.retry import RetryPolicy
from andy_engine.policies.pressure import Fit
from andy_engine.policies.progress import Progress
from andy_engine.policies.state import RunState
from andy_engine.policies.steps import DEFAULT_OUTPUT_TOKENS, Limits, output_allowance
from andy_engine.runtime import options
from andy_engine.runtime.budget import Budget, worst_case
from andy_engine.runtime.hooks import HookChains, Hooks, RunInfo
from andy_engine.runtime.tool_offer import Equipment, Toolkit
from andy_tools.context import ToolContext
from andy_tools.executor import Scope, ToolExecutor
from andy_tools.permissions.rules import Permissions
from andy_tools.prompts import Prompt
from andy_tools.support.clock import Clock
from andy_tools.support.signals import Listeners

DEFAULT_CONTEXT_TOKENS = 120_000


@dataclass(slots=True, kw_only=True)
class Setup:
    """What an agent was built with."""

    providers: Sequence[LlmProvider]
    """The model, then its fallbacks."""
    summarizer: LlmProvider | None
    retry: RetryPolicy
    executor: ToolExecutor
    system_prompt: str
    limits: Limits
    budget: Budget | None
    hooks: HookChains
    working_directory: Path
    prompt_caching: bool
    extra_body: Mapping[str, Any] | None
    clock: Clock
    max_result_chars: int
    equipment: Equipment
    permissions: Permissions | None
    parse_output: Callable[[str], Any] | None
    fallback_prompt: Prompt | None = None
    """Used if the executor has no prompt of its own."""
    host_hooks: Sequence[Hooks] = ()
    on_start: Callable[["Run"], None] | None = None


class Helpers(Protocol):
    """Tasks that work for a run, and never outlive it."""

    async def wait(self) -> None: ...

    async def aclose(self) -> None: ...


class Asked(NamedTuple):
    """What the host passed for one run."""

    values: Mapping[str, Any] | None = None
    tool_selection: options.Selection | None = None
    permissions: Permissions | None = None


class Run:
    def __init__(
        self,
        setup: Setup,
        conversation: Conversation,
        listeners: Listeners,
        info: RunInfo,
        asked: Asked,
        *,
        streamed: bool = False,
        parent: "Run | None" = None,
    ) -> None:
        self.setup = setup
        self.conversation = conversation
        self.listeners = listeners
        self.info = info
        self.id = info.run_id
        self.streamed = streamed
        self.providers = list(setup.providers)
        """Those not yet found to be down in this run."""
        limits = setup.limits
        progress = Progress(limits.policy.rolling_tool_round_window) if limits.continues else None
        self.state = RunState(conversation.calls, progress)
        self.last_overflow: ProviderError | None = None
        self.output_ceiling: int | None = None
        """Set if the provider has refused a larger allowance."""
        self.asked = asked
        self.budgets: tuple[Budget, ...] = () if setup.budget is None else (setup.budget,)
        self.parent = parent
        self.asking: asyncio.Lock = asyncio.Lock() if parent is None else parent.asking
        if parent is not None:
            self.budgets = tuple(dict.fromkeys((*parent.budgets, *self.budgets)))
        self.is_live = False
        self.helpers: Helpers | None = None
        self.deferred: set[str] = set()
        """Calls of the open round that wait for a person, or for a call that does."""
        self._toolkit = Toolkit(
            setup.equipment, options.selection(asked.tool_selection), limits.continues
        )
        self._permissions = options.permissions(setup.permissions, asked.permissions)
        self._started = setup.clock.monotonic()
        self._offer_tools()

    @property
    def name(self) -> str:
        return self.info.identity.name or self.info.identity.id

    @property
    def elapsed(self) -> float:
        return self.setup.clock.monotonic() - self._started

    @property
    def configured_window(self) -> int:
        own = self.setup.limits.context_tokens
        return own or self.providers[0].profile.context_window or DEFAULT_CONTEXT_TOKENS

    def time_left(self) -> float:
        own = self.setup.limits.policy._hard_seconds - self.elapsed
        return own if self.parent is None else min(own, self.parent.time_left())

    def record(self, entry: Entry) -> None:
        self.conversation.append(entry)
        self.state.apply(entry)
        above = self.parent
        while above is not None:
            above.state.count(entry)
            above = above.parent
        if self.listeners.subscriptions:
            for event in events_of(entry, self.state, self.id, self.setup.clock.now(), self.routed):
                self.listeners.emit(event)

    async def commit(self) -> None:
        """In a session, wait until what has been recorded is durable."""
        if (sink := self.conversation.root.sink) is not None:
            await sink.commit()

    def take_up(self, entries: Sequence[Entry], elapsed: float) -> None:
        """Resuming is folding again."""
        self.state.calls = calls = Calls()
        for entry in entries:
            calls.apply(entry)
            self.state.apply(entry)
        self.state.calls = self.conversation.calls
        self._started -= elapsed

    def record_resumption(self) -> None:
        self.record(RunResumed(self.id, self.setup.clock.now(), self.elapsed))
        for result in self.conversation.calls.unrepeatable():
            self.record(result)

    def fit(self) -> Fit:
        """Measure the request that would be sent now."""
        if self._toolkit.has_changed(self.conversation.view.is_partial):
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

    def can_afford(self, fit: Fit) -> bool:
        if not self.budgets:
            return True
        profile = self.providers[0].profile
        worst = worst_case(profile, fit.gauge.worst_tokens(fit.weight), fit.output_tokens)
        return not any(budget._passed_by(worst.total_tokens, worst.cost) for budget in self.budgets)

    def routed(self, call: ToolCall) -> ToolCall:
        """The call as the real tool gets it."""
        name, arguments = self.toolbox.route(call.name, call.arguments)
        return call if name is call.name else replace(call, name=name, arguments=arguments)

    def progress(self, kind: ProgressKind, **fields: Any) -> ContinuationProgress:
        state, now = self.state, self.setup.clock.now()
        return ContinuationProgress(self.id, now, kind, state.window, state.turns, **fields)

    def _offer_tools(self) -> None:
        self.toolbox = self._toolkit.build(self.conversation.view.is_partial)
        hooks = self.setup.hooks
        self.scope = Scope(
            self.toolbox,
            hooks.before_tool,
            hooks.after_tool,
            self._permissions,
            self.setup.fallback_prompt,
            self.asking,
        )
        self._fixed_weight = fixed_weight(self.setup.system_prompt, self.toolbox.declared)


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
