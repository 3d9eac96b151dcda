"""Calls in flight on one connection, and the questions that 2025-era servers send during them."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import ContextVar, copy_context
from typing import Any

from andy_tools.context import ToolContext
from andy_tools.mcp import sdk
from andy_tools.support.clock import Clock, Timer

HOLD_SECONDS = 3600
_ECHO_SECONDS = 600
CURRENT: ContextVar["Exchange | None"] = ContextVar("andy_mcp_exchange", default=None)


class Exchange:
    """One request. It is a task, so that it can stay open while its run is paused."""

    def __init__(
        self, context: ToolContext, send: Callable[["Exchange"], Coroutine[Any, Any, Any]]
    ) -> None:
        self.context = context
        self.questions: deque[tuple[dict[str, Any], asyncio.Future[dict[str, Any]]]] = deque()
        self.answered = 0
        self.is_accepted = False
        """An HTTP server has begun its reply, so whatever fails now, the request was sent."""
        self.has_news = asyncio.Event()
        self.expiry: Timer | None = None
        variables = copy_context()
        variables.run(CURRENT.set, self)
        self.task = asyncio.create_task(send(self), context=variables)
        self.task.add_done_callback(self._finish)

    @property
    def owner(self) -> str:
        return self.context.run_id or self.context.call_key

    async def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        fraction = min(max(progress / total, 0), 1) if total else None
        self.context.report_progress(message or f"{progress:g}", fraction)

    def _finish(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # a held call's failure may never be read
        self.has_news.set()


class Exchanges:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.open: dict[str, Exchange] = {}
        self._abandoned: deque[tuple[float, str]] = deque(maxlen=100)

    def begin(
        self, context: ToolContext, send: Callable[[Exchange], Coroutine[Any, Any, Any]]
    ) -> Exchange:
        self.open[context.call_key] = exchange = Exchange(context, send)
        return exchange

    def hold(self, exchange: Exchange) -> None:
        exchange.expiry = self._clock.call_later(HOLD_SECONDS, lambda: self.end(exchange))

    def take_up(self, context: ToolContext) -> Exchange | None:
        if (exchange := self.open.get(context.call_key)) is not None and exchange.expiry:
            exchange.expiry.cancel()
            exchange.context = context
        return exchange

    def end(self, exchange: Exchange) -> None:
        self.open.pop(exchange.context.call_key, None)
        if exchange.task.cancel():  # the server may carry on, and still ask something
            self._abandoned.append((self._clock.monotonic() + _ECHO_SECONDS, exchange.owner))
        if exchange.expiry is not None:
            exchange.expiry.cancel()
        for _, reply in exchange.questions:
            if not reply.done():
                reply.set_result({"action": "cancel"})

    def close(self) -> None:
        for exchange in list(self.open.values()):
            self.end(exchange)

    async def on_question(self, context: object, params: Any) -> sdk.types.ElicitResult:
        if (exchange := self._asker()) is None:
            return sdk.types.ElicitResult(action="cancel")
        reply: asyncio.Future[dict[str, Any]] = asyncio.get_running_loop().create_future()
        exchange.questions.append((params.model_dump(mode="json", by_alias=True), reply))
        exchange.has_news.set()
        return sdk.types.ElicitResult.model_validate(await reply)

    def _asker(self) -> Exchange | None:
        """Over a pipe a question does not name its call. It must never reach another run's user."""
        if (known := CURRENT.get()) in self.open.values():
            return known
        waiting = [exchange for exchange in self.open.values() if not exchange.task.done()]
        owners = {owner for until, owner in self._abandoned if until > self._clock.monotonic()}
        owners |= {exchange.owner for exchange in waiting}
        return (
            min(waiting, key=lambda e: len(e.questions)) if waiting and len(owners) == 1 else None
        )
