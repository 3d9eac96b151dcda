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
    """`advance` and `sleep` move the time at once, and fire the timeouts that fall due."""

    def __init__(self) -> None:
        self._elapsed = 0.0
        self._timers: list[_Timer] = []
        self._wake_times: list[float] = []
        self.sleeps: list[float] = []
        """Every wait that was asked for, such as those between retries."""

    def now(self) -> float:
        return _START + self._elapsed

    def monotonic(self) -> float:
        return self._elapsed

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        self._timers.append(timer := _Timer(self._elapsed + seconds, callback, self._timers))
        if seconds <= 0:  # it is due already
            asyncio.get_running_loop().call_soon(self.advance, 0)
        return timer

    def advance(self, seconds: float) -> None:
        until = self._elapsed + seconds
        while self._fire_next(until):
            pass

    async def sleep(self, seconds: float) -> None:
        """Sleepers overlap as in real time: the clock moves on only once other tasks are still."""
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
