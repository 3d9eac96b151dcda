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
    """What every event has."""

    run_id: str
    """The run that the event belongs to. It is empty for an event that belongs to none."""
    timestamp: float
    """When it happened, in seconds since the Unix epoch."""
    origin: tuple[str, ...] = field(default=(), kw_only=True)
    """The path of ids to the sub-agent that it comes from. Empty for the agent's own events."""

    def to_dict(self) -> dict[str, Any]:
        """Return the event as JSON data, with its `kind`.

        The bytes of images and files, tools' metadata and providers' opaque fields are left out.
        """
        return {"kind": getattr(self, "kind"), **as_json(self)}  # noqa: B009


@frozen
class TextDelta(_Stamped):
    """The model has written another piece of its reply. Only a streamed run has these.

    If `AttemptDiscarded` follows, the pieces since the last `ModelReplied` are void.
    """

    kind: ClassVar[Literal["text_delta"]] = "text_delta"
    text: str
    """The new piece, to add to those before it."""


@frozen
class ReasoningDelta(_Stamped):
    """The model has shown another piece of its reasoning. Only a streamed run has these."""

    kind: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    text: str
    """The new piece, to add to those before it."""


@frozen
class OutputDelta(_Stamped):
    """More of the typed answer has been written. Only a streamed run has these."""

    kind: ClassVar[Literal["output_delta"]] = "output_delta"
    partial: Any
    """The whole answer so far, as plain data that nothing has validated. It replaces the last."""


@frozen
class AttemptDiscarded(_Stamped):
    """An attempt failed or its reply was not kept, so drop the deltas since `ModelReplied`."""

    kind: ClassVar[Literal["attempt_discarded"]] = "attempt_discarded"
    error: ProviderError | None
    """Why the attempt failed, or None if a hook refused or rewrote the reply."""
    retry_in: float | None
    """Seconds until the next attempt, or None if there will be none."""


@frozen
class MessageAdded(_Stamped):
    """A user's message has joined the run."""

    kind: ClassVar[Literal["message_added"]] = "message_added"
    message: UserMessage


@frozen
class ModelCalled(_Stamped):
    """One request to a provider has ended, whatever came of it.

    Each retry has one, and so does each summary and judgment.
    """

    kind: ClassVar[Literal["model_called"]] = "model_called"
    model: str
    """The model's name."""
    purpose: str
    """What the request was for, such as "turn", "summary" or "judgment"."""
    seconds: float
    """How long the request took."""
    usage: Usage | None
    """What it was charged, or None if it failed at no cost."""
    outcome: str
    """The reply's `finish`, the error's `kind`, "cancelled" or "error".

    It is empty in an event from `session.history()`.
    """


@frozen
class ModelReplied(_Stamped):
    """The model's whole reply has joined the conversation. Its tool calls have yet to run."""

    kind: ClassVar[Literal["model_replied"]] = "model_replied"
    message: AssistantMessage


@frozen
class ToolStarted(_Stamped):
    """A call has been validated and permitted, and its tool is about to run."""

    kind: ClassVar[Literal["tool_started"]] = "tool_started"
    call: ToolCall
    """The call as it runs, after any change by a hook or an approver."""


@frozen
class ToolProgress(_Stamped):
    """A running tool has called `context.report_progress`."""

    kind: ClassVar[Literal["tool_progress"]] = "tool_progress"
    call: ToolCall
    message: str
    """What the tool said."""
    fraction: float | None
    """How much is done, from 0 to 1, if the tool said."""


@frozen
class ToolCalled(_Stamped):
    """A call has its result. Every call gets one of these, even if it was refused or failed."""

    kind: ClassVar[Literal["tool_called"]] = "tool_called"
    call: ToolCall
    """The call as it ran. Its `key` is that of the matching `ToolStarted`."""
    result: ToolResult
    """What the model is told. Check `result.is_error`."""


@frozen
class PlanChanged(_Stamped):
    """The model has revised its plan. See `enable_planning`."""

    kind: ClassVar[Literal["plan_changed"]] = "plan_changed"
    plan: Plan
    """The whole plan, as it now stands."""


@frozen
class AgentChanged(_Stamped):
    """The conversation has been handed to another definition. See `handoffs`."""

    kind: ClassVar[Literal["agent_changed"]] = "agent_changed"
    agent: str
    """The name of the definition that takes over."""
    previous: str | None
    """The name of the one that handed over, or None if that agent has no definition."""


@frozen
class TaskOutput(_Stamped):
    """One of a session's shell commands has written more output."""

    kind: ClassVar[Literal["task_output"]] = "task_output"
    task_id: str
    """The command's id in `session.tasks`."""
    call_key: str
    """The `key` of the call that started the command."""
    text: str
    """The new output."""


@frozen
class TaskEnded(_Stamped):
    """One of a session's background commands or sub-agents has ended."""

    kind: ClassVar[Literal["task_ended"]] = "task_ended"
    task_id: str
    """Its id in `session.tasks`."""
    success: bool
    """Whether the command exited with 0, or the sub-agent completed."""


@frozen
class TextQueued(_Stamped):
    """This process has queued a message for a busy session. Its `run_id` is empty."""

    kind: ClassVar[Literal["text_queued"]] = "text_queued"
    text: str


@frozen
class OptionsChanged(_Stamped):
    """This process has changed a session's stored options. Its `run_id` is empty."""

    kind: ClassVar[Literal["options_changed"]] = "options_changed"
    names: tuple[str, ...]
    """The names of the options."""


@frozen
class ContinuationProgress(_Stamped):
    """A run has reached a milestone, which `kind` names.

    Every run emits `window_started` first, and exactly one of `completed` or `stopped` last. These
    may come between:

    - `window_completed`: a window is full.
    - `checkpoint_created`: a checkpoint has replaced the older messages.
    - `window_started`: another window has begun.
    - `output_limit_reached`: a reply was cut off.
    - `output_limit_recovered`: a whole reply has followed a cut-off one.
    - `soft_deadline_reached`: the model has been told to finish.
    - `no_progress_detected`: the run is repeating itself, and is about to stop.
    """

    kind: ProgressKind
    window_number: int
    """The window that the run is in, counted from 1."""
    total_turns: int
    """The run's model requests so far, over all its windows."""
    checkpoint: str | None = None
    """The checkpoint's text, on `checkpoint_created`."""
    result: SimpleAgentResult | None = None
    """How the run ended, on `completed` and `stopped`."""

    @property
    def stop_reason(self) -> StopReason | None:
        """Why the run ended, on `completed` and `stopped`. On any other kind it is None."""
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
"""Any event of a run or a session. Tell them apart with `isinstance`, or by `kind`."""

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
