"""The one loop. Policies choose each step; this module only carries the steps out."""

import math
from collections.abc import Callable, Iterable

from andy_engine.journal.messages import Notice, UserInput, user_message
from andy_engine.journal.stop_reason import StopReason
from andy_engine.policies.pressure import Fit, relief
from andy_engine.policies.state import ANSWER_REFUSED
from andy_engine.policies.steps import Action, next_step
from andy_engine.runtime.actions.compaction import write_checkpoint
from andy_engine.runtime.actions.model_turn import ask_model
from andy_engine.runtime.actions.tool_round import run_tools
from andy_engine.runtime.ledger import BudgetExceededError
from andy_engine.runtime.run import Run
from andy_tools.attachments import Attachment
from andy_tools.calls import MaybeAwaitable, Refuse, resolved
from andy_tools.support.clock import Timeout
from andy_tools.support.text import clean

PendingInput = Callable[[], MaybeAwaitable[Iterable[UserInput] | None]]


async def take_steps(run: Run, pending_input: PendingInput | None) -> StopReason:
    """Take steps until one is a reason to stop, or the time is up."""
    seconds = run.time_left()
    deadline = Timeout(run.setup.clock, None if seconds == math.inf else seconds)
    try:
        with deadline:
            return await _loop(run, pending_input)
    except BudgetExceededError as exceeded:
        return exceeded.reason
    except TimeoutError:
        if not deadline.expired:
            raise
        return StopReason.CONTINUATION_TIME_EXCEEDED


async def _loop(run: Run, pending_input: PendingInput | None) -> StopReason:
    state, limits, conversation = run.state, run.setup.limits, run.conversation
    while True:
        step = next_step(state, limits, run.elapsed)
        if step is Action.ASK_MODEL:
            fit = run.fit()
            step = relief(fit, state, limits, conversation.length) or step
        match step:
            case Action.ASK_MODEL:
                if not (pending_input and await _take_input(run, fit, pending_input)):
                    await ask_model(run, fit)
            case Action.RUN_TOOLS:
                if not await run_tools(run):
                    return StopReason.AWAITING_INPUT
            case Action.WRITE_CHECKPOINT:
                await write_checkpoint(run)
            case Action.CHECK_ANSWER:
                if await _is_accepted(run):
                    return StopReason.COMPLETED
            case StopReason():
                return step
            case _:
                run.record(step)


async def _take_input(run: Run, fit: Fit, pending_input: PendingInput) -> bool:
    """Journal the messages that the host has queued. Returns whether there were any."""
    if not run.state.accepts_input or not run.can_afford(fit):
        return False
    before, queued = fit.view.messages, await resolved(pending_input()) or ()
    contents = [queued] if isinstance(queued, str | Attachment) else list(queued)
    problem = None
    for content in contents:
        if isinstance(content, str) and not content.strip():
            continue
        try:
            run.record(user_message(content))
        except (TypeError, ValueError) as error:  # the host has let go of the others: keep them
            problem = error
    if problem is not None:
        raise problem
    return fit.view.messages is not before


async def _is_accepted(run: Run) -> bool:
    for hook in run.setup.hooks.before_finish:
        await run.commit()
        verdict = await resolved(hook(run.state.answer or "", run.info))
        if isinstance(verdict, Refuse):
            run.record(Notice(ANSWER_REFUSED, clean(verdict.reason)))
            return False
        if verdict is not None:
            raise TypeError("before_finish must return Refuse or None.")
    return True
