"""The one source of time, so that tests can replace it."""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Protocol, Self

Duration = timedelta | float
Moment = datetime | timedelta | float
_TIMER_SLACK = 1e-3  # event loops may fire a timer slightly early


def to_seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def to_timestamp(moment: Moment, now: float) -> float:
    if isinstance(moment, timedelta):
        return now + moment.total_seconds()
    return moment.timestamp() if isinstance(moment, datetime) else float(moment)


class Timer(Protocol):
    """A callback that `Clock.call_later` has scheduled."""

    def cancel(self) -> None:
        """Keep the callback from being called, if it has not been yet."""


class Clock:
    """The source of time for deadlines, timeouts and retries. This one tells the real time.

    In tests, pass `andy_engine.testing.FakeClock` in its place.
    """

    def now(self) -> float:
        """Return the seconds since the Unix epoch."""
        return time.time()

    def monotonic(self) -> float:
        """Return a count of seconds that never goes back, for measuring durations."""
        return time.monotonic()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        """Call `callback` on the running event loop after `seconds`."""
        return asyncio.get_running_loop().call_later(seconds, callback)

    async def sleep(self, seconds: float) -> None:
        """Wait for `seconds`."""
        await asyncio.sleep(seconds)


SYSTEM_CLOCK = Clock()


class Timeout:
    """`asyncio.timeout` on an injected clock, cheap enough to restart for every stream chunk."""

    __slots__ = ("_cancelling", "_clock", "_due", "_seconds", "_task", "_timer", "expired")

    def __init__(self, clock: Clock, seconds: float | None) -> None:
        self._clock = clock
        self._seconds = seconds
        self._timer: Timer | None = None
        self.expired = False

    def __enter__(self) -> Self:
        if self._seconds is not None:
            task = asyncio.current_task()
            assert task is not None
            self._task, self._cancelling = task, task.cancelling()
            self.restart()
            self._timer = self._clock.call_later(self._seconds, self._expire)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
        only_we_cancelled = self.expired and self._task.uncancel() <= self._cancelling
        if only_we_cancelled and kind is asyncio.CancelledError:
            raise TimeoutError from None

    def restart(self) -> None:
        if self._seconds is not None:
            self._due = self._clock.monotonic() + self._seconds

    def _expire(self) -> None:
        left = self._due - self._clock.monotonic()
        if left > _TIMER_SLACK:
            self._timer = self._clock.call_later(left, self._expire)
        else:
            self.expired = True
            self._task.cancel()
