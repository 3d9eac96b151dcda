"""One rate limit, shared by every run on an endpoint and key."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

from andy_engine.llm.errors import ProviderError
from andy_tools.support.clock import Clock

T = TypeVar("T")
MAX_HOLD_SECONDS = 300
_REFUSAL_SECONDS = 2  # a refusal comes at once, so a slower answer is taken for none
_SLACK_SECONDS = 1e-3


def is_rate_limit(error: ProviderError) -> bool:
    return error.status == 429 and error.kind == "transient"


class _SharedRefusalError(ProviderError):
    """Another run's request met the limit, and none was sent for this one."""

    def __init__(self, met: ProviderError, retry_after: float | None) -> None:
        super().__init__(met.message, provider=met.provider, status=429, retry_after=retry_after)


class Throttle:
    """After a 429, requests wait. Then one goes first, and its outcome stands for the rest."""

    def __init__(self) -> None:
        self.refusal: ProviderError | None = None
        self._until = 0.0
        self._probe: Future[None] | None = None  # not asyncio's, since threads share providers
        self._refused_probes = 0

    def hold(self, refusal: ProviderError, seconds: float, clock: Clock) -> None:
        if not isinstance(refusal, _SharedRefusalError):
            self.refusal = _SharedRefusalError(refusal, refusal.retry_after)
            self._until = max(self._until, clock.monotonic() + min(seconds, MAX_HOLD_SECONDS))

    async def queue(self, attempt: Callable[[], Awaitable[T]], clock: Clock, patience: float) -> T:
        refused_before = self._refused_probes
        while (refusal := self.refusal) is not None:
            left = self._until - clock.monotonic()
            if self._refused_probes > refused_before:
                raise _SharedRefusalError(refusal, refusal.retry_after)
            if left > max(patience, _SLACK_SECONDS):
                raise _SharedRefusalError(refusal, left)
            if left > _SLACK_SECONDS:
                await clock.sleep(left)
            elif (probe := self._probe) is None:
                return await self._go_first(attempt)
            else:
                await asyncio.wait([asyncio.wrap_future(probe)], timeout=_REFUSAL_SECONDS)
                if not probe.done():
                    self.refusal = None
        return await attempt()

    async def _go_first(self, attempt: Callable[[], Awaitable[T]]) -> T:
        self._probe = probe = Future[None]()
        refusal = self.refusal
        try:
            result = await attempt()
        except ProviderError as error:
            if is_rate_limit(error):
                self._refused_probes += 1
            elif self.refusal is refusal:
                self.refusal = None
            raise
        finally:
            self._probe = None
            probe.set_result(None)
        if self.refusal is refusal:  # else another request has been refused in the meantime
            self.refusal = None
        return result
