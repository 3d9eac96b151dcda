"""A process that carries on whichever runs Temporal gives it."""

import asyncio
from datetime import timedelta

from temporalio import activity
from temporalio.worker import Worker

from andy_engine.container import AndyContainer
from andy_engine.runtime.trace_context import in_trace
from andy_engine.sessions.loaded import NeedsHostError
from andy_engine.sessions.manager import get_owned, supervisor_of
from andy_engine.sessions.staging import carry_on
from andy_engine.stores.spaces import EVERYTHING
from andy_engine.workers.dispatch import OnWorkers
from andy_engine.workers.workflow import ACTIVITY, Assignment, RunWorkflow, connect
from andy_tools.support.logs import log_failure

_HEARTBEAT_SECONDS = 2
_DEPLOY_SECONDS = 1800


async def run_worker(container: AndyContainer, stop: asyncio.Event) -> None:
    """Carry on the stored runs that Temporal hands to this process, until `stop` is set.

    The container needs `temporal_address` in its settings, and the same store and agent definitions
    as the router that sends the work. This enters its lifespan. Once `stop` is set, runs get
    `drain_timeout` to end, and those that do not are left to another worker.
    """
    settings = container.settings()

    runs: set[asyncio.Task[None]] = set()

    async def work(assignment: Assignment, attempt: int) -> None:
        try:
            session = await get_owned(container.sessions(), assignment.session_id)
        except LookupError:  # it has been deleted
            return
        values = {"user_id": assignment.user_id} if assignment.user_id else {}
        try:
            with in_trace(assignment.trace):
                await carry_on(session, values, attempt, _DEPLOY_SECONDS)
        except NeedsHostError as error:
            log_failure("resume_failed", error)

    @activity.defn(name=ACTIVITY)
    async def resume(assignment: Assignment) -> None:
        beating = asyncio.create_task(_beat())
        runs.add(run := asyncio.create_task(work(assignment, activity.info().attempt)))
        run.add_done_callback(runs.discard)
        try:
            # Temporal cancels an activity that it has lost touch with, but only the session's
            # lease decides who runs it.
            await asyncio.shield(run)
        except asyncio.CancelledError:
            if stop.is_set():
                run.cancel()
                await asyncio.wait([run])
            raise
        finally:
            beating.cancel()

    client = await connect(settings)
    worker = Worker(
        client,
        task_queue=settings.temporal_task_queue,
        workflows=[RunWorkflow],
        activities=[resume],
        max_concurrent_activities=settings.max_concurrent_runs,
        max_cached_workflows=0,  # a dead worker's cache would delay each workflow by 10 s
        max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_SECONDS),
        graceful_shutdown_timeout=timedelta(seconds=settings.drain_timeout),
    )
    async with container.lifespan():
        try:
            supervisor = supervisor_of(
                container.sessions(), EVERYTHING, OnWorkers(container, EVERYTHING)
            )
            async with worker, supervisor.watching():
                await stop.wait()
        finally:
            for run in (left := [*runs]):
                run.cancel()
            await asyncio.gather(*left, return_exceptions=True)


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_HEARTBEAT_SECONDS)
