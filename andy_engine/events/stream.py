"""A run's events as an async iterator."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Self

from andy_engine.events.result import OutputT
from andy_engine.events.types import Event

if TYPE_CHECKING:
    from andy_engine.events.types import StreamedEvent

Start = Callable[[Callable[[Event], None]], Coroutine[Any, Any, object]]


class _Buffer:
    """Apart from the stream, so that the running task does not keep a dropped stream alive."""

    def __init__(self) -> None:
        self.events: deque[Any] = deque()
        self.waiter: asyncio.Future[None] | None = None

    def put(self, event: Event) -> None:
        self.events.append(event)
        if self.waiter is not None:
            self.wake()

    def wake(self, _: object = None) -> None:
        waiter, self.waiter = self.waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)


class EventStream(Generic[OutputT]):
    """A run's events, as an async iterator.

    The run starts at the first read, in a task of its own. Closing or dropping the stream cancels
    it.
    """

    def __init__(self, start: Start) -> None:
        self._task: asyncio.Task[object] | None = None
        self._start: Start | None = start
        self._buffer = _Buffer()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> "StreamedEvent[OutputT]":
        buffer = self._buffer
        while not buffer.events:
            if self._start is not None:
                self._task, self._start = asyncio.create_task(self._start(buffer.put)), None
                self._task.add_done_callback(buffer.wake)
            if self._task is None or self._task.done():
                if self._task is not None and not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            buffer.waiter = asyncio.get_running_loop().create_future()
            try:
                await buffer.waiter
            except asyncio.CancelledError:
                await self.aclose()
                raise
        event: StreamedEvent[OutputT] = buffer.events.popleft()
        return event

    async def aclose(self) -> None:
        """Cancel the run if it is still going, and wait until its journal is settled."""
        self._start = None
        if self._task is not None and self._task.cancel():
            await asyncio.wait([self._task])

    def __del__(self) -> None:
        if self._task is not None:
            with suppress(RuntimeError):  # the loop has closed
                self._task.cancel()
