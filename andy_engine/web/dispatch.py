"""Where a stored run is carried on: in this process, or on a worker."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Protocol

from andy_engine.sessions.session import Session, core_of
from andy_engine.sessions.staging import carry_on
from andy_engine.settings import Settings
from andy_tools.support.logs import log_failure

if TYPE_CHECKING:
    from temporalio.client import Client


class Dispatcher(Protocol):
    async def going(self) -> set[str]:
        """The sessions that count against the limit on runs."""

    async def wake(self, session: Session) -> None: ...

    async def drain(self, seconds: float) -> None: ...


class InProcess:
    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._woken: set[str] = set()
        self._failures: Counter[str] = Counter()

    async def going(self) -> set[str]:
        return set(self._tasks)

    async def wake(self, session: Session) -> None:
        self._woken.add(key := core_of(session).id)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._work(session, key))

    async def drain(self, seconds: float) -> None:
        if tasks := set(self._tasks.values()):
            _, unfinished = await asyncio.wait(tasks, timeout=seconds)
            for task in unfinished:
                task.cancel()
            await asyncio.wait(tasks)

    async def _work(self, session: Session, key: str) -> None:
        try:
            while key in self._woken:
                self._woken.discard(key)
                await carry_on(session, {"user_id": session.owner}, self._failures[key] + 1)
                del self._failures[key]
        except Exception as error:  # it is still interrupted, so a sweep will find it
            self._failures[key] += 1
            log_failure("resume_failed", error)
        finally:
            del self._tasks[key]


class OnWorkers:
    def __init__(self, settings: Settings, unfinished: Callable[[], Awaitable[set[str]]]) -> None:
        from andy_engine.workers import workflow

        self._workflow, self._settings = workflow, settings
        self._unfinished = unfinished
        self._client: Client | None = None

    async def going(self) -> set[str]:
        return await self._unfinished()

    async def wake(self, session: Session) -> None:
        try:
            self._client = self._client or await self._workflow.connect(self._settings, lazy=True)
            assignment = self._workflow.Assignment(core_of(session).id, session.owner or "")
            await self._workflow.dispatch(
                self._client, self._settings.temporal_task_queue, assignment
            )
        except Exception as error:  # the run is stored, so a sweep will send it again
            log_failure("dispatch_failed", error)

    async def drain(self, seconds: float) -> None:
        pass
