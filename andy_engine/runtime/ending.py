"""Settling a run, however it ended. Nothing here waits, so nothing can interrupt it."""

from datetime import timedelta
from typing import Any

from andy_engine.context.checkpoint import work_so_far
from andy_engine.context.conversation import Conversation
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.entries import RunEnded, RunSuspended
from andy_engine.journal.stop_reason import StopReason
from andy_engine.llm.errors import ProviderError
from andy_engine.policies.state import RunState
from andy_engine.runtime.run import Run
from andy_tools.support.logs import log_failure

_GIVING_UP = (StopReason.CANCELLED, StopReason.ERROR)
NO_PROGRESS = (StopReason.NO_PROGRESS, StopReason.CONTINUATION_NO_PROGRESS)


def settle(run: Run, outcome: StopReason | Exception, output: Any = None) -> SimpleAgentResult:
    """Give every open call its result, and close the run, unless it is to be resumed."""
    provider_error, error, detail = None, None, ""
    if isinstance(outcome, StopReason):
        reason = outcome
        provider_error = run.last_overflow if reason is StopReason.CONTEXT_OVERFLOW else None
    elif isinstance(outcome, ProviderError):
        provider_error = outcome
        is_filtered = outcome.kind == "filtered"
        reason = StopReason.CONTENT_FILTERED if is_filtered else StopReason.PROVIDER_ERROR
    else:
        log_failure("run_failed", outcome)
        reason, error, detail = StopReason.ERROR, outcome, type(outcome).__name__
    if provider_error is not None:  # its frames hold the request and headers; a result must not
        provider_error.__traceback__ = provider_error.__context__ = None
        detail = str(provider_error)
    sink, calls, now = run.conversation.root.sink, run.conversation.calls, run.setup.clock.now()
    is_given_up = sink is not None and sink.is_leaving and reason in _GIVING_UP
    if reason is StopReason.AWAITING_INPUT or is_given_up:
        run.record(RunSuspended(reason, now))
    else:
        for name in run.conversation.children:
            run.conversation.end_child(name, now)
        for result in calls.interrupted():
            run.record(result)
        cause = (provider_error.kind, provider_error.status) if provider_error else ()
        run.record(RunEnded(reason, now, detail, *cause))
    return SimpleAgentResult(
        response=response_of(run.state, run.conversation, reason),
        stop_reason=reason,
        turn_count=run.state.turns,
        duration=timedelta(seconds=run.elapsed),
        usage=run.state.usage,
        run_id=run.id,
        output=output,
        provider_error=provider_error,
        error=error,
        pending=calls.pending,
        files=tuple(run.state.files),
    )


def announce(run: Run, result: SimpleAgentResult) -> None:
    if run.listeners.subscriptions:
        if result.stop_reason in NO_PROGRESS:
            run.listeners.emit(run.progress("no_progress_detected"))
        run.listeners.emit(
            run.progress("completed" if result.success else "stopped", result=result)
        )


def response_of(state: RunState, conversation: Conversation, reason: StopReason) -> str:
    if reason is StopReason.COMPLETED:
        return state.answer or ""
    return state.refusal or "".join(state.pieces) or work_so_far(conversation.digest)
