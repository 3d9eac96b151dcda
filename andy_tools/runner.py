"""Running a permitted call so that nothing the function does can hang or crash its caller."""

import asyncio
import contextvars
import inspect
import logging
import math
import os
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from andy_tools.calls import CallDeferred, Invocation, resolved
from andy_tools.context import state_of
from andy_tools.results import (
    DID_RUN,
    Deferred,
    ToolError,
    ToolResult,
    failure,
    from_exception,
    from_value,
    not_shown,
)
from andy_tools.support.clock import Clock
from andy_tools.support.logs import log, log_failure
from andy_tools.support.plain_data import MAX_ITEMS

CLEANUP_SECONDS = 0.5  # real time that a cancelled tool gets before it is left behind


class Runner:
    def __init__(self, clock: Clock, default_timeout: float | None, max_threads: int) -> None:
        self._clock = clock
        self._default_timeout = default_timeout or math.inf
        self._max_threads = max_threads
        self._pool: ThreadPoolExecutor | None = None
        self._pid = 0
        self._left_behind: set[asyncio.Task[None]] = set()

    async def run(self, call: Invocation) -> ToolResult:
        # A task of its own, because a function that swallows cancellation must be abandoned.
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[ToolResult | None] = loop.create_future()
        task = loop.create_task(self._call(call, outcome))
        timeout = call.tool.timeout or self._default_timeout
        timer = None
        try:
            await asyncio.sleep(0)  # the task has its first step, and may need no more
            if not outcome.done() and timeout != math.inf:
                timer = self._clock.call_later(timeout, partial(_settle, outcome, None))
            result = await outcome
        finally:
            if timer is not None:
                timer.cancel()
            if not task.done():
                outcome.cancel()
                await self._stop(task)
        if result is None and state_of(call.context).is_unstarted:
            return failure(f"{call.name} was not run: no thread came free in {timeout:g} s.")
        return result or failure(
            f"{call.name} timed out after {timeout:g} s.",
            output="".join(map(str, call.context.output)),
            outcome_unknown=call.tool.effect != "read",
        )

    def close(self) -> None:
        """Let the threads go. The next sync call starts new ones."""
        if self._pool is not None:
            self._pool.shutdown(wait=False)
            self._pool = None

    async def _call(self, call: Invocation, outcome: asyncio.Future[ToolResult | None]) -> None:
        tool, arguments = call.tool, call.arguments
        if tool.context_parameter is not None:
            arguments = {**arguments, tool.context_parameter: call.context}
        try:
            if tool.is_async:
                value = await tool.function(**arguments)
            else:
                value = await resolved(await self._in_thread(call, arguments))
            result = ToolResult(value) if type(value) is str else await _result_of(call, value)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except CallDeferred as deferral:
            if not outcome.done():
                outcome.set_exception(deferral)
            return
        except BaseException as error:  # sys.exit() or a stray cancellation is the tool's failure
            if not isinstance(error, ToolError | asyncio.CancelledError):
                log_failure("tool_raised", error, tool=tool.name)
            result = from_exception(error, "".join(map(str, call.context.output)))
        _settle(outcome, result)

    async def _in_thread(self, call: Invocation, arguments: Mapping[str, Any]) -> Any:
        if self._pool is None or self._pid != os.getpid():  # threads do not survive a fork
            self._pool = ThreadPoolExecutor(self._max_threads, thread_name_prefix="andy-tool")
            self._pid = os.getpid()
        function = partial(call.tool.function, **arguments)
        queued = self._pool.submit(contextvars.copy_context().run, _call_and_read, function)
        try:
            return await asyncio.wrap_future(queued)
        except asyncio.CancelledError:
            state_of(call.context).is_unstarted = queued.cancel()
            raise

    async def _stop(self, task: asyncio.Task[None]) -> None:
        task.cancel()
        self._left_behind.add(task)
        task.add_done_callback(self._left_behind.discard)
        await asyncio.wait([task], timeout=CLEANUP_SECONDS)


async def _result_of(call: Invocation, value: Any) -> ToolResult:
    if isinstance(value, Deferred):
        return _put_off(call, value)
    try:
        result = from_value(await _gathered(value) if isinstance(value, AsyncIterable) else value)
    except Exception as error:
        result = not_shown(error)
    if result.raised and call.tool.effect != "read" and result.text.startswith(f"Error: {DID_RUN}"):
        return replace(result, text=result.text.removeprefix("Error: "), is_error=False)
    return result


async def _gathered(source: AsyncIterable[object]) -> Iterator[object]:
    items = []
    async for item in source:
        items.append(item)
        if len(items) > MAX_ITEMS:
            break
    return iter(items)


def _put_off(call: Invocation, job: Deferred) -> ToolResult:
    if state_of(call.context).can_wait:
        (deferral := CallDeferred()).job = job
        raise deferral
    log(logging.WARNING, "deferred_needs_session", tool=call.name)
    return failure(
        f"{call.name} ran and returned Deferred, but only a session can wait for a result. The "
        "host must run this agent with container.sessions().open(...).",
        outcome_unknown=job.until is None,
    )


def _settle(outcome: asyncio.Future[ToolResult | None], result: ToolResult | None) -> None:
    if not outcome.done():
        outcome.set_result(result)


def _call_and_read(function: Callable[[], Any]) -> Any:
    """A lazy query can be read only in the thread that made it."""
    try:
        value = function()
    except StopIteration as error:  # an asyncio future cannot hold it, and would never finish
        raise RuntimeError("the function raised StopIteration") from error
    is_async_only = isinstance(value, AsyncIterable) and not isinstance(value, Iterable)
    is_for_the_loop = is_async_only or inspect.isawaitable(value) or isinstance(value, Deferred)
    return value if is_for_the_loop else from_value(value)
