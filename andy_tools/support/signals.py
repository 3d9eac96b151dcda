"""Delivering events to listeners, none of which can harm or hold up a run."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from andy_tools.support.logs import log_failure

E = TypeVar("E")
_LISTENING: ContextVar[object] = ContextVar("andy_listening", default=None)


class _Subscription:
    """An async listener gets its events one at a time and in order, in a task of its own."""

    __slots__ = ("_backlog", "_listener", "kinds", "task")

    def __init__(self, listener: Callable[[Any], object], kinds: type) -> None:
        self._listener = listener
        self.kinds = kinds
        self._backlog: deque[object] | None = None
        self.task: asyncio.Task[None] | None = None

    def deliver(self, event: object) -> None:
        if self._backlog is not None and self.task is not None and not self.task.done():
            self._backlog.append(event)
        elif (pending := self._call(event)) is not None:
            self._backlog = deque()
            self.task = asyncio.create_task(self._drain(pending, self._backlog))

    def _call(self, event: object) -> Awaitable[object] | None:
        try:
            returned = self._listener(event)
        except (Exception, asyncio.CancelledError) as error:
            log_failure("listener_raised", error)
            return None
        return returned if returned is not None and inspect.isawaitable(returned) else None

    async def _drain(self, pending: Awaitable[object] | None, backlog: deque[object]) -> None:
        _LISTENING.set(self)
        while True:
            try:
                if pending is not None:
                    await pending
            except (Exception, asyncio.CancelledError) as error:
                if self.task is not None and self.task.cancelling():
                    raise
                log_failure("listener_raised", error)
            if not backlog:
                return
            pending = self._call(backlog.popleft())


class Listeners:
    """Everyone who listens to one agent."""

    __slots__ = ("subscriptions",)

    def __init__(self) -> None:
        self.subscriptions: tuple[_Subscription, ...] = ()

    def add(self, listener: Callable[[Any], object], kinds: type) -> Callable[[], None]:
        subscription = _Subscription(listener, kinds)
        self.subscriptions += (subscription,)

        def unsubscribe() -> None:
            self.subscriptions = tuple(s for s in self.subscriptions if s is not subscription)

        return unsubscribe

    def emit(self, event: object) -> None:
        for subscription in self.subscriptions:
            if isinstance(event, subscription.kinds):
                subscription.deliver(event)

    async def catch_up(self, seconds: float) -> None:
        """Give async listeners time to finish. Slower ones carry on in the background."""
        own = _LISTENING.get()  # a listener that started this run is waiting for it
        if busy := [
            s.task for s in self.subscriptions if s.task and not s.task.done() and s is not own
        ]:
            await asyncio.wait(busy, timeout=seconds)


class Signal(Generic[E]):
    """A source of events of one kind, to which listeners can subscribe."""

    __slots__ = ("_kinds", "_listeners")

    def __init__(self, listeners: Listeners, kinds: type) -> None:
        self._listeners = listeners
        self._kinds = kinds

    def subscribe(self, listener: Callable[[E], object]) -> Callable[[], None]:
        """Add a sync or async listener. Call the returned function to remove it."""
        if not callable(listener):
            raise TypeError("A listener is a function that takes the event.")
        return self._listeners.add(listener, self._kinds)
