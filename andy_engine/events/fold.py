"""From entries to events and results. A live run and a replay both come this way."""

import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import cast

from andy_engine.context.work import Work
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import (
    AgentChanged,
    ContinuationProgress,
    Event,
    MessageAdded,
    ModelReplied,
    PlanChanged,
    ProgressKind,
    ToolCalled,
    ToolStarted,
)
from andy_engine.journal.entries import (
    CallStarted,
    Checkpoint,
    Entry,
    HandedOff,
    PlanRevised,
    RunEnded,
    RunResumed,
    RunStarted,
    RunSuspended,
    WindowClosed,
    WindowOpened,
)
from andy_engine.journal.messages import AssistantMessage, Notice, ToolMessage, UserMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.llm.errors import ErrorKind, ProviderError
from andy_engine.policies.state import RunState


def events_of(entry: Entry, state: RunState, run_id: str, now: float) -> Iterator[Event]:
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
            yield ToolStarted(run_id, now, state.calls.as_run[entry.call_key])
        case ToolMessage():
            yield ToolCalled(run_id, now, state.calls.as_run[entry.call_key], entry.result)
        case RunStarted() | RunResumed() | WindowOpened():
            yield progress("window_started")
        case WindowClosed():
            yield progress("window_completed")
        case Checkpoint():
            yield progress("checkpoint_created", checkpoint=entry.text)
        case Notice(topic="soft_deadline"):
            yield progress("soft_deadline_reached")
        case HandedOff():
            yield AgentChanged(run_id, now, entry.to, entry.by)
        case PlanRevised():
            yield PlanChanged(run_id, now, entry.plan)


def result_of(
    ending: RunEnded | RunSuspended, state: RunState, work: Callable[[], Work], run_id: str
) -> SimpleAgentResult:
    """A live run then puts its own objects in place of the stored output and errors."""
    response = state.answer or ""
    if ending.stop_reason is not StopReason.COMPLETED:
        response = state.refusal or "".join(state.pieces) or work().report()
    if ending.scope_raised:
        response = (
            f"The run's prompt or scope raised {ending.scope_raised}, so the run has stopped."
        )
    ended = ending if isinstance(ending, RunEnded) else None
    return SimpleAgentResult(
        response=response,
        stop_reason=ending.stop_reason,
        turn_count=state.turns,
        duration=timedelta(seconds=ending.elapsed or 0),
        usage=state.usage,
        run_id=run_id,
        output=ended and ended.output,
        provider_error=_provider_error(ended) if ended and ended.error_kind else None,
        error=_stand_in(ending) if ending.stop_reason is StopReason.ERROR else None,
        pending=state.calls.pending,
        files=tuple(state.files),
        citations=tuple(state.citations),
        agent=state.agent,
    )


def last_events(result: SimpleAgentResult, state: RunState, now: float) -> Iterator[Event]:
    if result.stop_reason in (StopReason.NO_PROGRESS, StopReason.CONTINUATION_NO_PROGRESS):
        yield ContinuationProgress(
            result.run_id, now, "no_progress_detected", state.window, state.turns
        )
    kind: ProgressKind = "completed" if result.success else "stopped"
    yield ContinuationProgress(result.run_id, now, kind, state.window, state.turns, result=result)


def _provider_error(ended: RunEnded) -> ProviderError:
    provider, *message = re.split(r" (?:answered \d+|failed): ", ended.detail, maxsplit=1)
    return ProviderError(
        "".join(message),
        provider=provider,
        status=ended.status,
        retry_after=ended.retry_after,
        kind=cast(ErrorKind, ended.error_kind),
    )


def _stand_in(ending: RunEnded | RunSuspended) -> Exception | None:
    """Only the type's name is stored, since an exception's text may hold a secret."""
    name = ending.detail if isinstance(ending, RunEnded) else ending.scope_raised
    return type(name, (Exception,), {})() if name else None
