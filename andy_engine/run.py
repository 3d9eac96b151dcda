"""One run: its fixed set-up, its state, and the one way to add to its journal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from andy_engine.context.tokens import fixed_weight
from andy_engine.conversation import Conversation
from andy_engine.events import (
    ContinuationProgress,
    Event,
    ModelReplied,
    PlanChanged,
    ProgressKind,
    ToolCalled,
    ToolStarted,
)
from andy_engine.hooks import HookChains, RunInfo
from andy_engine.journal.entries import (
    CallStarted,
    Checkpoint,
    Entry,
    PlanRevised,
    RunStarted,
    WindowClosed,
    WindowOpened,
)
from andy_engine.journal.messages import AssistantMessage, Notice, ToolCall, ToolMessage
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.retry import RetryPolicy
from andy_engine.policies.budget import Budget
from andy_engine.policies.pressure import Fit
from andy_engine.policies.progress import Progress
from andy_engine.policies.state import RunState
from andy_engine.policies.steps import Limits, output_allowance
from andy_engine.signals import Listeners
from andy_engine.toolkit import Toolkit
from andy_tools.clock import Clock
from andy_tools.context import ToolContext
from andy_tools.executor import ToolExecutor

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


class Run:
    def __init__(
        self,
        setup: Setup,
        conversation: Conversation,
        listeners: Listeners,
        toolkit: Toolkit,
        info: RunInfo,
        *,
        streamed: bool = False,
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
        self._toolkit = toolkit
        self._started = setup.clock.monotonic()
        self._offer_tools()

    @property
    def elapsed(self) -> float:
        return self.setup.clock.monotonic() - self._started

    def time_left(self) -> float:
        return self.setup.limits.policy.hard_seconds - self.elapsed

    def record(self, entry: Entry) -> None:
        self.conversation.append(entry)
        self.state.apply(entry)
        if self.listeners.subscriptions:
            for event in self._events_of(entry):
                self.listeners.emit(event)

    def fit(self) -> Fit:
        """Measure the request that would be sent now."""
        if self._toolkit.has_changed(self.conversation.view.is_partial):
            self._offer_tools()
        limits, profile, gauge = (
            self.setup.limits,
            self.providers[0].profile,
            self.conversation.gauge,
        )
        configured = limits.context_tokens or profile.context_window or DEFAULT_CONTEXT_TOKENS
        return Fit(
            self.conversation.view,
            gauge,
            gauge.window(profile.name, configured),
            self._fixed_weight,
            output_allowance(self.state, limits),
        )

    def routed(self, call: ToolCall) -> ToolCall:
        """The call as the real tool gets it."""
        name, arguments = self.toolbox.route(call.name, call.arguments)
        return call if name is call.name else replace(call, name=name, arguments=arguments)

    def progress(self, kind: ProgressKind, **fields: Any) -> ContinuationProgress:
        state, now = self.state, self.setup.clock.now()
        return ContinuationProgress(self.id, now, kind, state.window, state.turns, **fields)

    def _offer_tools(self) -> None:
        self.toolbox = self._toolkit.build(self.conversation.view.is_partial)
        self._fixed_weight = fixed_weight(self.setup.system_prompt, self.toolbox.declared)

    def _events_of(self, entry: Entry) -> Iterator[Event]:
        now, calls = self.setup.clock.now(), self.conversation.calls.round
        match entry:
            case AssistantMessage():
                yield ModelReplied(self.id, now, entry)
                if entry.finish == "length":
                    yield self.progress("output_limit_reached")
                elif self.state.has_recovered:
                    yield self.progress("output_limit_recovered")
            case CallStarted():
                yield ToolStarted(self.id, now, self.routed(calls[entry.call_key]))
            case ToolMessage():
                yield ToolCalled(self.id, now, self.routed(calls[entry.call_key]), entry.result)
            case RunStarted() | WindowOpened():
                yield self.progress("window_started")
            case WindowClosed():
                yield self.progress("window_completed")
            case Checkpoint():
                yield self.progress("checkpoint_created", checkpoint=entry.text)
            case Notice(topic="soft_deadline"):
                yield self.progress("soft_deadline_reached")
            case PlanRevised():
                yield PlanChanged(self.id, now, entry.plan)


@dataclass(slots=True, kw_only=True)
class RunToolContext(ToolContext):
    """Lets the engine's own tools reach the run that called them."""

    _run: Run = field(repr=False)


def run_of(context: ToolContext) -> Run:
    assert isinstance(context, RunToolContext), "this tool works only inside an agent"
    return context._run
