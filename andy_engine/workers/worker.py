"""A process that carries on whichever runs Temporal gives it."""

import asyncio
from datetime import timedelta

from temporalio import activity
from temporalio.worker import Worker

from andy_engine.container import AndyContainer
from andy_engine.sessions.manager import get_owned
from andy_engine.sessions.staging import carry_on
from andy_engine.workers.workflow import ACTIVITY, Assignment, RunWorkflow, connect

_HEARTBEAT_SECONDS = 2


async def run_worker(container: AndyContainer, stop: asyncio.Event) -> None:
    """Work until `stop` is set. Runs then get `drain_timeout`, and the rest move elsewhere."""
    settings = container.settings()

    @activity.defn(name=ACTIVITY)
    async def resume(assignment: Assignment) -> None:
        beating = asyncio.create_task(_beat())
        try:
            try:
                session = await get_owned(container.sessions(), assignment.session_id)
            except LookupError:  # it has been deleted
                return
            await carry_on(session, {"user_id": assignment.user_id}, activity.info().attempt)
        finally:
            beating.cancel()

    client = await connect(settings)
    async with (
        container.lifespan(),
        Worker(
            client,
            task_queue=settings.temporal_task_queue,
            workflows=[RunWorkflow],
            activities=[resume],
            max_concurrent_activities=settings.max_concurrent_runs,
            max_cached_workflows=0,  # a dead worker's cache would delay each workflow by 10 s
            max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_SECONDS),
            graceful_shutdown_timeout=timedelta(seconds=settings.drain_timeout),
        ),
    ):
        await stop.wait()


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_HEARTBEAT_SECONDS)
