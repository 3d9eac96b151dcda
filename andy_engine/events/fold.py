"""The events that a journal entry gives rise to."""

from collections.abc import Callable, Iterator
from functools import partial

from andy_engine.events.types import (
    ContinuationProgress,
    Event,
    MessageAdded,
    ModelReplied,
    PlanChanged,
    ToolCalled,
    ToolStarted,
)
from andy_engine.journal.entries import (
    CallStarted,
    Checkpoint,
    Entry,
    PlanRevised,
    RunResumed,
    RunStarted,
    WindowClosed,
    WindowOpened,
)
from andy_engine.journal.messages import (
    AssistantMessage,
    Notice,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_engine.policies.state import RunState


def events_of(
    entry: Entry, state: RunState, run_id: str, now: float, routed: Callable[[ToolCall], ToolCall]
) -> Iterator[Event]:
    """`state` has already seen `entry`."""
    progress = partial(
        ContinuationProgress, run_id, now, window_number=state.window, total_turns=state.turns
    )
    match entry:
        case UserMessage():
            yield MessageAdded(run_id, now, entry)
        case AssistantMessage():
            yield ModelReplied(run_id, now, entry)
            if entry.finish == "length":
                yield progress("output_limit_reached")
            elif state.has_recovered:
                yield progress("output_limit_recovered")
        case CallStarted():
            yield ToolStarted(run_id, now, routed(state.calls.round[entry.call_key]))
        case ToolMessage():
            yield ToolCalled(run_id, now, routed(state.calls.round[entry.call_key]), entry.result)
        case RunStarted() | RunResumed() | WindowOpened():
            yield progress("window_started")
        case WindowClosed():
            yield progress("window_completed")
        case Checkpoint():
            yield progress("checkpoint_created", checkpoint=entry.text)
        case Notice(topic="soft_deadline"):
            yield progress("soft_deadline_reached")
        case PlanRevised():
            yield PlanChanged(run_id, now, entry.plan)
