"""Finding the sessions that need a process: interrupted runs, timers, and what has arrived."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context, copy_context
from typing import Protocol

from andy_engine.sessions.loaded import NeedsHostError
from andy_engine.sessions.services import SessionServices
from andy_engine.sessions.session import Session, core_of
from andy_engine.sessions.staging import carry_on
from andy_engine.stores.spaces import Space
from andy_tools.support.clock import Clock
from andy_tools.support.logs import log_failure

TICK_SECONDS = 1
_BUSY_TICK_SECONDS = 0.02
_DUE_AT_ONCE = 100
_LONGEST_REST_SECONDS = 600


class Dispatcher(Protocol):
    """Where a stored run is carried on."""

    async def going(self) -> set[str]:
        """The sessions that count against the limit on runs."""

    def can_take(self, key: str) -> bool: ...

    def is_resting(self, key: str) -> bool:
        """It has lately been found to need its host, so there is no use in trying yet."""

    async def wake(self, session: Session) -> None: ...

    async def drain(self, seconds: float) -> None: ...


class InThisProcess:
    def __init__(self, max_runs: int, clock: Clock) -> None:
        self._max_runs, self._clock = max_runs, clock
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._woken: dict[str, Context] = {}
        """One task may serve several requests, and each run belongs to the trace of its own."""
        self._failures: Counter[str] = Counter()
        self._rests: dict[str, float] = {}

    async def going(self) -> set[str]:
        return set(self._tasks)

    def can_take(self, key: str) -> bool:
        return key not in self._tasks and len(self._tasks) < self._max_runs

    def is_resting(self, key: str) -> bool:
        return key in self._rests and self._clock.monotonic() < self._rests[key]

    async def wake(self, session: Session) -> None:
        self._woken[key := core_of(session).id] = copy_context()
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._work(session, key))

    async def drain(self, seconds: float) -> None:
        if tasks := set(self._tasks.values()):
            _, unfinished = await asyncio.wait(tasks, timeout=seconds)
            for task in unfinished:
                task.cancel()
            await asyncio.wait(tasks)

    async def _work(self, session: Session, key: str) -> None:
        values = {} if session.owner is None else {"user_id": session.owner}
        try:
            while key in self._woken:
                work = carry_on(session, values, self._failures[key] + 1)
                await asyncio.create_task(work, context=self._woken.pop(key))
                del self._failures[key]
                self._rests.pop(key, None)
        except Exception as error:  # it still needs a process, so a sweep will find it
            self._failures[key] += 1
            log_failure("resume_failed", error)
            if isinstance(error, NeedsHostError):
                rest = min(30 * self._failures[key], _LONGEST_REST_SECONDS)
                self._rests[key] = self._clock.monotonic() + rest
        finally:
            del self._tasks[key]


class Supervisor:
    def __init__(
        self,
        services: SessionServices,
        space: Space,
        get: Callable[[str], Awaitable[Session]],
        dispatcher: Dispatcher,
    ) -> None:
        self._services, self._space, self._get = services, space, get
        self._dispatcher = dispatcher
        self._tried: set[tuple[str, int]] = set()
        """Sessions woken since the last sweep, with their lengths. One that is stuck must wait."""
        self.is_stopping = False

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        self.is_stopping = False
        await self._sweep()
        task = asyncio.create_task(self._watch(), context=Context())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _watch(self) -> None:
        clock, period = self._services.clock, self._services.lease / 2
        swept = clock.monotonic()
        while True:
            timer, is_busy = (
                clock.call_later(min(TICK_SECONDS, period), (tick := asyncio.Event()).set),
                False,
            )
            try:
                if clock.monotonic() - swept >= period:
                    swept = clock.monotonic()
                    await self._sweep()
                is_busy = await self._wake_the_due()
            except Exception as error:
                log_failure("sweep_failed", error)
            try:
                # In real time too, since a test's clock may stand still. Not by `wait_for`, which
                # in Python 3.11 swallows a cancellation that comes with the tick.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_BUSY_TICK_SECONDS if is_busy else TICK_SECONDS):
                        await tick.wait()
            finally:
                timer.cancel()

    async def _sweep(self) -> None:
        """Find the runs that a shutdown, a crash or a lost dispatch left with no process."""
        now, self._tried = self._services.clock.now(), set()
        for info in await self._services.store.read(lambda db: db.unfinished(self._space, now)):
            if info.status == "interrupted":
                await self._wake(info.id)

    async def _wake_the_due(self) -> bool:
        """Returns whether more may be waiting."""
        now, passed = self._services.clock.now(), len(self._tried)
        due = await self._services.store.read(
            lambda db: db.due(self._space, now, _DUE_AT_ONCE + passed)
        )
        self._tried &= {*due}
        new = [each for each in due if each not in self._tried]
        random.shuffle(new)  # so that replicas start on different ones
        for key, length in new[:_DUE_AT_ONCE]:
            if await self._wake(key):
                self._tried.add((key, length))
        return bool(new)

    async def _wake(self, key: str) -> bool:
        if self.is_stopping or not self._dispatcher.can_take(key):
            return False
        with suppress(LookupError):  # it has just been deleted
            if not self._dispatcher.is_resting(key):
                await self._dispatcher.wake(await self._get(key))
        return True
