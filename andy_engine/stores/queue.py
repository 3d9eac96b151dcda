"""Group commit: what many sessions ask for at once takes one transaction and one thread hop."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from andy_engine.stores.errors import (
    RETRY_SECONDS,
    NoSessionError,
    RowLockedError,
    SessionBusyError,
    StoreDownError,
)
from andy_engine.stores.records import Append

if TYPE_CHECKING:
    from andy_engine.stores.database import Database
    from andy_engine.stores.tables import Tables

_MAX_JOBS = 256
_REFUSALS = (NoSessionError, SessionBusyError)  # raised before anything is changed


class Job:
    __slots__ = ("asked", "loop", "on_done", "work", "writes")

    def __init__(
        self, work: "Append | Callable[[Tables], Any]", writes: bool, on_done: Callable[[Any], None]
    ) -> None:
        """`on_done` is called on this event loop, with the result or the exception."""
        self.work, self.writes, self.on_done = work, writes, on_done
        self.loop, self.asked = asyncio.get_running_loop(), time.monotonic()


class Queue:
    def __init__(
        self, submit: Callable[[Callable[[], None]], object], database: Callable[[], "Database"]
    ) -> None:
        self._submit, self._database = submit, database
        self._jobs: list[Job] = []
        self._lock = threading.Lock()
        self._is_working = self._is_crowded = False
        self._is_due_on: asyncio.AbstractEventLoop | None = None

    def add(self, job: Job, *, is_alone: bool = False) -> None:
        if is_alone:
            self._submit(partial(self._run, [job], False))
            return
        with self._lock:
            self._jobs.append(job)
            if self._is_working or self._is_due_on is job.loop:
                return
            self._is_due_on = job.loop
        if self._is_crowded:
            job.loop.call_soon(self._start)  # by then, the other ready runs have added theirs
        else:
            self._start()

    async def wait(self) -> None:
        self._start()
        while self._is_working:
            await asyncio.sleep(0.001)

    def _start(self) -> None:
        with self._lock:
            self._is_due_on = None
            if self._is_working or not self._jobs:
                return
            self._is_working = True
        self._submit(self._work)

    def _work(self) -> None:
        with self._lock:
            jobs, self._jobs = self._jobs[:_MAX_JOBS], self._jobs[_MAX_JOBS:]
        self._is_crowded = len(jobs) > 1
        if not self._is_crowded:
            self._run(jobs, True)
        for writes in (False, True) if self._is_crowded else ():  # a lock need not hold up reads
            if chosen := [job for job in jobs if job.writes is writes]:
                self._run(chosen, True)
        with self._lock:
            self._is_working = has_more = bool(self._jobs)
        if has_more:
            self._submit(self._work)

    def _run(self, jobs: Sequence[Job], is_shared: bool) -> None:
        outcomes: Sequence[object]
        try:
            outcomes = self._database().run(
                partial(_carry_out, jobs),
                writes=jobs[0].writes,
                asked=jobs[-1].asked,
                is_impatient=True,
            )
        except Exception as error:
            may_wait = time.monotonic() - jobs[0].asked < RETRY_SECONDS
            goes_again = is_shared or (may_wait and isinstance(error, RowLockedError))
            if goes_again and not isinstance(error, StoreDownError):
                for job in jobs:  # so that only the one at fault fails
                    self._submit(partial(self._run, [job], False))
                return
            outcomes = [error, *(type(error)(*error.args) for _ in jobs[1:])]
        by_loop: dict[asyncio.AbstractEventLoop, list[tuple[Job, object]]] = {}
        for job, outcome in zip(jobs, outcomes, strict=True):
            by_loop.setdefault(job.loop, []).append((job, outcome))
        for loop, finished in by_loop.items():
            try:
                loop.call_soon_threadsafe(_report, finished)
            except RuntimeError:  # it has closed
                continue


def _carry_out(jobs: Sequence[Job], db: "Tables") -> list[object]:
    appends = [job.work for job in jobs if isinstance(job.work, Append)]
    appended, outcomes = iter(db.journals.append(appends) if appends else ()), list[object]()
    for job in jobs:
        try:
            outcomes.append(next(appended) if isinstance(job.work, Append) else job.work(db))
        except _REFUSALS as refusal:
            outcomes.append(refusal)
    return outcomes


def _report(finished: Sequence[tuple[Job, object]]) -> None:
    for job, outcome in finished:
        job.on_done(outcome)
