"""What a run tells its listeners."""

from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal

from andy_engine.events.json_data import as_json
from andy_engine.events.result import OutputT, SimpleAgentResult
from andy_engine.journal.messages import AssistantMessage, ToolCall, UserMessage
from andy_engine.journal.plan import Plan
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import Usage
from andy_engine.llm.errors import ProviderError
from andy_tools.results import ToolResult
from andy_tools.support.frozen import frozen

_UnderwayKind = Literal[
    "window_started",
    "window_completed",
    "checkpoint_created",
    "output_limit_reached",
    "output_limit_recovered",
    "soft_deadline_reached",
    "no_progress_detected",
]
ProgressKind = Literal[_UnderwayKind, "completed", "stopped"]


@frozen
class _Stamped:
    run_id: str
    timestamp: float
    """Seconds since the Unix epoch."""
    origin: tuple[str, ...] = field(default=(), kw_only=True)
    """The path to the child that it comes from. Empty for the agent's own events."""

    def to_dict(self) -> dict[str, Any]:
        """As JSON data, without images, tool metadata or a provider's opaque fields."""
        return {"kind": getattr(self, "kind"), **as_json(self)}  # noqa: B009


@frozen
class TextDelta(_Stamped):
    kind: ClassVar[Literal["text_delta"]] = "text_delta"
    text: str


@frozen
class ReasoningDelta(_Stamped):
    kind: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    text: str


@frozen
class OutputDelta(_Stamped):
    """The typed answer as far as it is written. Each one replaces the one before."""

    kind: ClassVar[Literal["output_delta"]] = "output_delta"
    partial: Any
    """Plain data, which nothing has validated."""


@frozen
class AttemptDiscarded(_Stamped):
    """Drop the deltas shown since the last `ModelReplied`: that reply will not be kept."""

    kind: ClassVar[Literal["attempt_discarded"]] = "attempt_discarded"
    error: ProviderError | None
    """None when a hook refused or rewrote the reply."""
    retry_in: float | None
    """Seconds until the next attempt, or None if there will be none."""


@frozen
class MessageAdded(_Stamped):
    """A user's message has joined the run."""

    kind: ClassVar[Literal["message_added"]] = "message_added"
    message: UserMessage


@frozen
class ModelCalled(_Stamped):
    """One request to a provider has ended: a turn's attempt, a summary or a judgment."""

    kind: ClassVar[Literal["model_called"]] = "model_called"
    model: str
    purpose: str
    seconds: float
    usage: Usage | None
    outcome: str
    """The reply's `finish`, the error's `kind`, "cancelled" or "error". Empty in a history."""


@frozen
class ModelReplied(_Stamped):
    kind: ClassVar[Literal["model_replied"]] = "model_replied"
    message: AssistantMessage


@frozen
class ToolStarted(_Stamped):
    kind: ClassVar[Literal["tool_started"]] = "tool_started"
    call: ToolCall


@frozen
class ToolProgress(_Stamped):
    kind: ClassVar[Literal["tool_progress"]] = "tool_progress"
    call: ToolCall
    message: str
    fraction: float | None


@frozen
class ToolCalled(_Stamped):
    """A call has its result, whether it ran or was refused."""

    kind: ClassVar[Literal["tool_called"]] = "tool_called"
    call: ToolCall
    result: ToolResult


@frozen
class PlanChanged(_Stamped):
    kind: ClassVar[Literal["plan_changed"]] = "plan_changed"
    plan: Plan


@frozen
class AgentChanged(_Stamped):
    """The conversation has been handed to another definition."""

    kind: ClassVar[Literal["agent_changed"]] = "agent_changed"
    agent: str
    previous: str | None


@frozen
class TaskOutput(_Stamped):
    """More output from one of a session's commands."""

    kind: ClassVar[Literal["task_output"]] = "task_output"
    task_id: str
    call_key: str
    text: str


@frozen
class TaskEnded(_Stamped):
    """One of a session's commands or children has ended."""

    kind: ClassVar[Literal["task_ended"]] = "task_ended"
    task_id: str
    success: bool


@frozen
class TextQueued(_Stamped):
    """This process has queued a message for a session's run."""

    kind: ClassVar[Literal["text_queued"]] = "text_queued"
    text: str


@frozen
class OptionsChanged(_Stamped):
    """This process has stored other options for a session."""

    kind: ClassVar[Literal["options_changed"]] = "options_changed"
    names: tuple[str, ...]


@frozen
class ContinuationProgress(_Stamped):
    kind: ProgressKind
    window_number: int
    total_turns: int
    checkpoint: str | None = None
    """Set on `checkpoint_created`."""
    result: SimpleAgentResult | None = None
    """Set on a run's last event, which is `completed` or `stopped`."""

    @property
    def stop_reason(self) -> StopReason | None:
        return None if self.result is None else self.result.stop_reason


_OtherEvent = (
    TextDelta
    | ReasoningDelta
    | AttemptDiscarded
    | MessageAdded
    | ModelCalled
    | ModelReplied
    | ToolStarted
    | ToolProgress
    | ToolCalled
    | PlanChanged
    | OutputDelta
    | AgentChanged
    | TaskOutput
    | TaskEnded
    | TextQueued
    | OptionsChanged
)
Event = _OtherEvent | ContinuationProgress

if TYPE_CHECKING:
    # To a type checker, a stream's progress events are of two kinds, so a test of `kind` or
    # `result` narrows the last one.
    class Underway(ContinuationProgress):
        kind: _UnderwayKind
        result: None

    class Ended(ContinuationProgress, Generic[OutputT]):
        kind: Literal["completed", "stopped"]
        result: SimpleAgentResult[OutputT]

    StreamedEvent = _OtherEvent | Underway | Ended[OutputT]
