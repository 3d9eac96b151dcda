"""The one way to start, resume and end a run: for agents, sessions, children and side questions."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from andy_engine.events.fold import last_events, result_of
from andy_engine.events.json_data import as_json
from andy_engine.events.logs import log_event
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import Event
from andy_engine.journal.calls import Calls
from andy_engine.journal.entries import Entry, RunEnded, RunResumed, RunStarted, RunSuspended
from andy_engine.journal.news import key_of
from andy_engine.journal.stop_reason import StopReason
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.provider import load_profiles
from andy_engine.policies.state import RunState
from andy_engine.runtime.admission import admit_late
from andy_engine.runtime.behind import RUN
from andy_engine.runtime.loop import PendingInput, take_steps
from andy_engine.runtime.run import CURRENT, Run
from andy_engine.runtime.scoping import in_scope
from andy_tools.calls import CallDeferred, MaybeAwaitable, resolved
from andy_tools.results import as_data
from andy_tools.support.logs import bound_run_id, is_enabled, log_failure

Reader = Callable[[Event], None]
Finish = Callable[[SimpleAgentResult], MaybeAwaitable[SimpleAgentResult | None]]
_LISTENER_GRACE = (0.1, 5.0)  # least and most real seconds that a run waits for async listeners
MAX_STALLS = 10
_GIVING_UP = (StopReason.CANCELLED, StopReason.ERROR)


def start(run: Run, opening: Iterable[Entry]) -> None:
    """Close what an earlier run left open, and journal this one's first entries."""
    run.conversation.settle(now := run.setup.clock.now())
    for entry in (RunStarted(run.id, now, run.conversation.holder(run.options.agent)), *opening):
        run.record(entry)


class StalledError(RuntimeError):
    """A run keeps dying at the same place."""


def refolded(earlier: Sequence[Entry], state: RunState) -> RunState:
    """A new `state`, after a run's `earlier` entries."""
    state.calls = calls = Calls()
    for entry in earlier:
        calls.apply(entry)
        state.apply(entry)
    return state


def resume(run: Run, state: RunState, elapsed: float) -> None:
    run.state, state.calls = state, run.conversation.calls
    run.started -= elapsed
    run.record(RunResumed(run.id, run.setup.clock.now(), run.elapsed))
    for result in state.calls.unrepeatable(
        {*map(key_of, run.conversation.root.news.unheard.values())}
    ):
        run.record(result)
    if state.stalls >= MAX_STALLS:
        raise StalledError(f"Its process died {MAX_STALLS} times with no progress in between.")


async def run_to_end(
    run: Run,
    begin: Callable[[], MaybeAwaitable[None]],
    finish: Finish,
    pending_input: PendingInput | None = None,
    reader: Reader | None = None,
) -> SimpleAgentResult:
    """`finish` is always called, and before the last event, so a listener may start a new run."""
    least, most = _LISTENER_GRACE
    grace = least
    outcome: StopReason | Exception = StopReason.CANCELLED
    output = None
    own = (reader, log_event if is_enabled(logging.INFO) else None)
    subscriptions = [run.listeners.add(listener, object) for listener in own if listener]
    token = RUN.set(run)
    try:
        with bound_run_id(run.id):
            try:
                await resolved(begin())
                outcome = await while_live(run, partial(take_steps, run, pending_input))
                if outcome is StopReason.COMPLETED:
                    output = _output(run)
            except Exception as error:
                outcome = error
            finally:
                result = _end(run, outcome, output, now := run.setup.clock.now())
                try:
                    revised: SimpleAgentResult | None = await resolved(finish(result))
                    result = revised or result
                finally:
                    for event in last_events(result, run.state, now):
                        run.listeners.emit(event)
        grace = max(least, min(run.time_left(), most))
    finally:
        RUN.reset(token)
        for unsubscribe in subscriptions:
            unsubscribe()
        await run.listeners.catch_up(grace)
    return result


def while_live(run: Run, work: Callable[[], Awaitable[StopReason]]) -> Awaitable[StopReason]:
    return in_scope(run, partial(_live, run, work))


async def _live(run: Run, work: Callable[[], Awaitable[StopReason]]) -> StopReason:
    """A run that pauses or completes waits for its helpers. Any other ends them."""
    run.is_live, token, is_given_up = True, CURRENT.set(run), True
    try:
        await load_profiles((*run.providers, run.setup.options["summarizer"]))
        for work_between in run.between_rounds:
            await work_between(run)
        admit_late(run)
        for feature in run.setup.features:
            feature.on_start()
        try:
            reason = await work()
        except CallDeferred:
            reason = StopReason.AWAITING_INPUT
        if run.helpers is not None and reason in (StopReason.AWAITING_INPUT, StopReason.COMPLETED):
            await run.helpers.wait()
        is_given_up = False
        return reason
    except ProviderError:
        is_given_up = False
        raise
    finally:
        run.is_live, run.has_ended = False, True
        CURRENT.reset(token)
        if run.helpers is not None:
            await run.helpers.aclose(spares_background=not is_given_up)
        for ledger in run.ledgers:
            await ledger.flush()


def _end(run: Run, outcome: StopReason | Exception, output: Any, now: float) -> SimpleAgentResult:
    """Give every open call its result. Nothing here waits, so nothing can interrupt it."""
    failure, error = None, None
    if isinstance(outcome, StopReason):
        reason = outcome
        failure = run.last_overflow if reason is StopReason.CONTEXT_OVERFLOW else None
    elif isinstance(outcome, ProviderError) and outcome is not run.scope_error:
        failure, is_filtered = outcome, outcome.kind == "filtered"
        reason = StopReason.CONTENT_FILTERED if is_filtered else StopReason.PROVIDER_ERROR
    else:
        log_failure("run_failed", outcome)
        reason, error = StopReason.ERROR, outcome
    conversation, sink = run.conversation, run.conversation.root.sink
    scope_raised = type(outcome).__name__ if outcome is run.scope_error else ""
    ending: RunEnded | RunSuspended = RunEnded(
        reason,
        now,
        type(error).__name__ if error is not None else "",
        elapsed=run.elapsed,
        output=None if output is None or sink is None else _storable(run),
        scope_raised=scope_raised,
    )
    if failure is not None:  # its frames hold the request and headers; a result must not
        failure.__traceback__ = failure.__context__ = None
        cause = str(failure), failure.kind, failure.status
        ending = RunEnded(reason, now, *cause, retry_after=failure.retry_after, elapsed=run.elapsed)
    is_left = sink and sink.is_leaving and reason in _GIVING_UP
    may_be_resumed = scope_raised and sink and run.parent is None
    if reason is StopReason.AWAITING_INPUT or is_left or may_be_resumed:
        ending = RunSuspended(reason, now, run.elapsed, scope_raised)
    else:
        conversation.end_children(now, spares_background=True)
        for interrupted in conversation.calls.interrupted():
            run.record(interrupted)
    run.record(ending)
    result = result_of(ending, run.state, lambda: conversation.digest, run.id)
    if output is None and failure is None and error is None:
        return result
    return replace(result, output=output, provider_error=failure, error=error)


def _output(run: Run) -> Any:
    if (parse := run.setup.parse_output) is None:
        return None
    is_at_hand = run.state.is_answer_replaced and run.replaced_output is not None
    return run.replaced_output if is_at_hand else parse(run.state.answer or "")


def _storable(run: Run) -> Any:
    """A copy, since serialising uses up an iterator. The host's code must not stop the ending."""
    try:
        return as_data(as_json(_output(run)))
    except Exception as error:
        log_failure("output_not_stored", error)
        return None
