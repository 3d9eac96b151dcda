"""One round: the calls of a reply, run side by side where that is safe and otherwise in order."""

import asyncio
from contextlib import suppress
from functools import partial

from andy_engine.events import ToolProgress
from andy_engine.journal.entries import CallStarted
from andy_engine.journal.messages import ToolCall, ToolMessage
from andy_engine.run import Run, RunToolContext
from andy_tools.calls import Invocation
from andy_tools.results import failure
from andy_tools.text import clean

MAX_CONCURRENT_CALLS = 32
_NOT_RUN = {
    "length": (
        "Your reply was cut off by the output limit, so this call may be incomplete and was not "
        "run. Send it again in smaller pieces."
    ),
    "content_filter": "The provider's content filter stopped this reply, so the call was not run.",
}


async def run_tools(run: Run) -> None:
    """Run the next batch. The loop checks the time between batches."""
    calls, reply = list(run.conversation.calls.open.values()), run.state.reply
    if reply is not None and reply.finish in _NOT_RUN:
        for call in calls:
            run.record(ToolMessage(call.key, failure(_NOT_RUN[reply.finish])))
        return
    batch = _next_batch(run, calls)
    if len(batch) == 1:
        return await _run_call(run, batch[0])
    async with asyncio.TaskGroup() as group:
        for call in batch:
            group.create_task(_run_call(run, call))


def _next_batch(run: Run, calls: list[ToolCall]) -> list[ToolCall]:
    """The leading calls that may run side by side, or else the first call alone."""
    batch: list[ToolCall] = []
    for call in map(run.routed, calls[:MAX_CONCURRENT_CALLS]):
        tool = run.toolbox.by_name.get(call.name)
        if tool is not None and not tool.parallel:
            return batch or [call]
        batch.append(call)
    return batch


async def _run_call(run: Run, call: ToolCall) -> None:
    def record_start(invocation: Invocation) -> None:
        run.record(CallStarted(call.key, invocation.tool.effect, invocation.tool.polling))

    setup = run.setup
    context = RunToolContext(
        call_key=call.key,
        run_id=run.id,
        working_directory=setup.working_directory,
        identity=run.info.identity,
        values=run.info.values,
        on_progress=partial(_report, run, call, asyncio.get_running_loop()),
        _run=run,
    )
    result = await setup.executor.execute(
        call.name,
        call.broken_arguments or call.arguments,
        context,
        scope=run.scope,
        on_start=record_start,
    )
    run.record(ToolMessage(call.key, result))


def _report(
    run: Run, call: ToolCall, loop: asyncio.AbstractEventLoop, message: str, fraction: float | None
) -> None:
    def emit() -> None:
        if call.key in run.conversation.calls.open:  # an abandoned thread may report late
            text = run.setup.executor.redacted(clean(str(message)))
            run.listeners.emit(ToolProgress(run.id, run.setup.clock.now(), call, text, fraction))

    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(emit)
