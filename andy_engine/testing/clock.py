"""Time that moves only when told to."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from andy_tools.support.clock import Clock, Timer

_SETTLING_TICKS = 10
_START = 1_700_000_000.0


@dataclass(eq=False)
class _Timer:
    due: float
    callback: Callable[[], object]
    pending: "list[_Timer]"

    def cancel(self) -> None:
        if self in self.pending:
            self.pending.remove(self)


class FakeClock(Clock):
    """A clock for tests, whose time moves only through `advance` and `sleep`.

    Neither really waits, and both fire the timeouts that fall due.
    """

    def __init__(self) -> None:
        self._elapsed = 0.0
        self._timers: list[_Timer] = []
        self._wake_times: list[float] = []
        self.sleeps: list[float] = []
        """Every wait that was asked for, such as those between retries."""

    def now(self) -> float:
        """Return the fake seconds since the Unix epoch. They start at 1,700,000,000."""
        return _START + self._elapsed

    def monotonic(self) -> float:
        """Return the seconds by which the clock has moved."""
        return self._elapsed

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        """Call `callback` once the clock has moved on by `seconds`."""
        self._timers.append(timer := _Timer(self._elapsed + seconds, callback, self._timers))
        if seconds <= 0:  # it is due already
            asyncio.get_running_loop().call_soon(self.advance, 0)
        return timer

    def advance(self, seconds: float) -> None:
        """Move the clock on by `seconds`, and call the timers that fall due, in order."""
        until = self._elapsed + seconds
        while self._fire_next(until):
            pass

    async def sleep(self, seconds: float) -> None:
        """Move the clock on by `seconds` once other tasks are still, and note it in `sleeps`.

        Several sleepers overlap, as they would in real time.
        """
        self.sleeps.append(seconds)
        until = self._elapsed + seconds
        self._wake_times.append(until)
        try:
            while True:
                before = self._elapsed
                for _ in range(_SETTLING_TICKS):
                    await asyncio.sleep(0)
                if self._elapsed >= until:
                    return
                if self._elapsed == before and until == min(self._wake_times):
                    self._fire_next(until)
        finally:
            self._wake_times.remove(until)

    def _fire_next(self, until: float) -> bool:
        timer = min(self._timers, key=lambda timer: timer.due, default=None)
        if timer is None or timer.due > until:
            self._elapsed = max(self._elapsed, until)
            return False
        timer.cancel()
        self._elapsed = max(self._elapsed, timer.due)
        timer.callback()
        return True
