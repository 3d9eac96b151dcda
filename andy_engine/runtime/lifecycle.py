"""Taking a run from its first entry to its last event. Agents and sessions both come this way."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from andy_engine.events.logs import log_event
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import Event
from andy_engine.journal.stop_reason import StopReason
from andy_engine.llm.provider import load_profiles
from andy_engine.runtime import ending
from andy_engine.runtime.loop import PendingInput, drive
from andy_engine.runtime.run import CURRENT, Run
from andy_tools.calls import CallDeferred
from andy_tools.support.logs import bound_run_id, is_enabled

Reader = Callable[[Event], None]
_LISTENER_GRACE = (0.1, 5.0)  # least and most real seconds that a run waits for async listeners


async def execute(
    run: Run,
    begin: Callable[[], Awaitable[None]],
    finish: Callable[[SimpleAgentResult], Awaitable[SimpleAgentResult]],
    pending_input: PendingInput | None,
    reader: Reader | None,
) -> SimpleAgentResult:
    """`finish` is always called, and before the last event, so a listener may start a new run."""
    least, most = _LISTENER_GRACE
    grace = least
    outcome: StopReason | Exception = StopReason.CANCELLED
    output = None
    own = (reader, log_event if is_enabled(logging.INFO) else None)
    subscriptions = [run.listeners.add(listener, object) for listener in own if listener]
    try:
        with bound_run_id(run.id):
            try:
                await begin()
                outcome = await attend(run, partial(drive, run, pending_input))
                if outcome is StopReason.COMPLETED and run.setup.parse_output is not None:
                    output = run.setup.parse_output(run.state.answer or "")
            except Exception as error:
                outcome = error
            finally:
                result = ending.settle(run, outcome, output)
                try:
                    result = await finish(result)
                finally:
                    ending.announce(run, result)
        grace = max(least, min(run.time_left(), most))
    finally:
        for unsubscribe in subscriptions:
            unsubscribe()
        await run.listeners.catch_up(grace)
    return result


async def attend(run: Run, work: Callable[[], Awaitable[StopReason]]) -> StopReason:
    """A run that pauses or completes waits for its helpers. Any other ends them."""
    run.is_live, token = True, CURRENT.set(run)
    try:
        await load_profiles((*run.providers, run.setup.summarizer))
        if run.setup.on_start is not None:
            run.setup.on_start(run)
        try:
            reason = await work()
        except CallDeferred:
            reason = StopReason.AWAITING_INPUT
        if run.helpers is not None and reason in (StopReason.AWAITING_INPUT, StopReason.COMPLETED):
            await run.helpers.wait()
        return reason
    finally:
        run.is_live = False
        CURRENT.reset(token)
        if run.helpers is not None:
            await run.helpers.aclose()
