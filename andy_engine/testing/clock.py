"""Time that moves only when told to."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from andy_tools.clock import Clock, Timer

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
        self.sleeps: list[float] = []
        """Every wait that was asked for, such as those between retries."""

    def now(self) -> float:
        return _START + self._elapsed

    def monotonic(self) -> float:
        return self._elapsed

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        self._timers.append(timer := _Timer(self._elapsed + seconds, callback, self._timers))
        return timer

    def advance(self, seconds: float) -> None:
        until = self._elapsed + seconds
        while self._fire_next(until):
            pass

    async def sleep(self, seconds: float) -> None:
        self.sleeps.append(seconds)
        until = self._elapsed + seconds
        while self._fire_next(until):
            for _ in range(10):  # let a timeout reach this sleeper before time moves further
                await asyncio.sleep(0)
        await asyncio.sleep(0)

    def _fire_next(self, until: float) -> bool:
        timer = min(self._timers, key=lambda timer: timer.due, default=None)
        if timer is None or timer.due > until:
            self._elapsed = max(self._elapsed, until)
            return False
        timer.cancel()
        self._elapsed = max(self._elapsed, timer.due)
        timer.callback()
        return True
