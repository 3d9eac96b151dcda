"""One round: the calls of a reply, run side by side where that is safe and otherwise in order."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pydantic_core import to_json

from andy_engine.events.types import ToolProgress
from andy_engine.journal.calls import NEVER_STARTED
from andy_engine.journal.entries import CallParked, CallRevised, CallStarted
from andy_engine.journal.messages import ToolCall, ToolMessage
from andy_engine.runtime.jobs import close_call, start_job
from andy_engine.runtime.run import Run, RunToolContext
from andy_tools.arguments import parse
from andy_tools.calls import CallDeferred, Invocation
from andy_tools.context import CallState, state_of
from andy_tools.results import as_data, failure
from andy_tools.support.text import clean, map_strings

MAX_CONCURRENT_CALLS = 32
_NOT_RUN = {
    "length": (
        "Your reply was cut off by the output limit, so this call may be incomplete and was not "
        "run. Send it again in smaller pieces."
    ),
    "content_filter": "The provider's content filter stopped this reply, so the call was not run.",
}


async def run_tools(run: Run) -> bool:
    """Run the next batch. Returns False if every open call waits for a person or a job."""
    has_worked = await _run_batch(run)
    for work_between in run.between_rounds:
        await work_between(run)
    return has_worked


async def _run_batch(run: Run) -> bool:
    calls = [call for call in run.conversation.calls.open.values() if call.key not in run.deferred]
    if not calls:
        return await _look_for_results(run)
    if (reply := run.state.reply) is not None and reply.finish in _NOT_RUN:
        for call in calls:
            run.record(ToolMessage(call.key, failure(_NOT_RUN[reply.finish])))
        return True
    # Calls behind a waiting one keep their order, but meet the gate now, so all ask together.
    batch = _next_batch(run, calls)
    is_held = bool(run.deferred) and not run.deferred <= run.conversation.calls.awaited.keys()
    if len(batch) == 1:
        await _run_call(run, batch[0], is_held)
        return True
    try:
        async with asyncio.TaskGroup() as group:
            for call in batch:
                group.create_task(_run_call(run, call, is_held))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return True


async def _look_for_results(run: Run) -> bool:
    """A job may end before the run has paused for it."""
    root, awaited = run.conversation.root, run.conversation.calls.awaited
    if root.sink is None or not awaited:
        return False
    await root.sink.look()
    run.deferred -= (ready := {key for key in awaited if root.news.result_for(key)})
    return bool(ready)


def _next_batch(run: Run, calls: list[ToolCall]) -> list[ToolCall]:
    """The leading calls that may run side by side, or else the first call alone."""
    batch: list[ToolCall] = []
    for call in calls[:MAX_CONCURRENT_CALLS]:
        name, arguments = run.toolbox.route(call.name, call.arguments)
        if name is not call.name:
            call = replace(call, name=name, arguments=arguments)
        tool = run.toolbox.by_name.get(call.name)
        if tool is not None and not tool.parallel:
            return batch or [call]
        batch.append(call)
    return batch


async def _run_call(run: Run, call: ToolCall, is_held: bool) -> None:
    async def record_start(invocation: Invocation) -> None:
        if is_held:
            raise CallDeferred
        if setup.hooks.before_tool and invocation.given != parse(call.arguments):
            changed = map_strings(as_data(dict(invocation.given)), run.redacted)
            _revise(run, call, to_json(changed).decode())
        run.record(CallStarted(call.key, invocation.tool.effect, invocation.tool.polling))
        await run.commit()

    calls, root = run.conversation.calls, run.conversation.root
    if call.key in calls.started and (arrived := root.news.result_for(call.key)):
        return await close_call(run, arrived)
    if call.key in calls.awaited or calls.still_waits(call.key, is_held):
        return run.deferred.add(call.key)
    if (edit := calls.edits.get(call.key)) is not None:
        call = replace(call, arguments=to_json(edit[1].arguments).decode(), broken_arguments=None)
    setup, executor = run.setup, run.setup.options["executor"]
    can_wait = root.sink is not None and setup.fallback_prompt is not None
    _revise(run, call, call.arguments)
    context = run.tool_context(
        RunToolContext,
        call_key=call.key,
        on_progress=partial(_report, run, call, asyncio.get_running_loop()),
        _state=CallState(calls.parked.get(call.key), can_wait, setup.watcher),
        _run=run,
    )
    arguments = call.broken_arguments or call.arguments
    try:
        result = await executor.execute(
            call.name, arguments, context, scope=run.scope, on_start=record_start
        )
    except asyncio.CancelledError:
        if state_of(context).is_unstarted and call.key in calls.open:
            run.record(calls.closing(call.key, failure(NEVER_STARTED)))
        raise
    except CallDeferred as deferral:
        run.deferred.add(call.key)
        if deferral.job is not None:
            start_job(run, call.key, deferral.job)
        elif deferral.state is not None:
            run.record(CallParked(call.key, map_strings(deferral.state, clean)))
    else:
        run.record(calls.closing(call.key, result))
    if calls.open or setup.hooks.before_model or run.parent is not None:
        await run.commit()
    elif (sink := run.conversation.sink) is not None:
        sink.commit_soon()  # each later step commits before it acts, so one commit can serve both


def _revise(run: Run, call: ToolCall, arguments: str) -> None:
    known = run.conversation.calls.as_run[call.key]
    if (known.name, known.arguments) != (call.name, arguments):
        run.record(CallRevised(call.key, call.name, arguments))


def _report(
    run: Run, call: ToolCall, loop: asyncio.AbstractEventLoop, message: str, fraction: float | None
) -> None:
    def emit() -> None:
        if call.key in run.conversation.calls.open:  # an abandoned thread may report late
            text = run.redacted(clean(str(message)))
            ran = run.conversation.calls.as_run[call.key]
            run.listeners.emit(ToolProgress(run.id, run.setup.clock.now(), ran, text, fraction))

    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(emit)
