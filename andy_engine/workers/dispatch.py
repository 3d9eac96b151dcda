"""Sending a stored run to the workers."""

from temporalio.client import Client

from andy_engine.container import AndyContainer
from andy_engine.sessions.session import Session, core_of
from andy_engine.stores.spaces import Space
from andy_engine.workers import workflow
from andy_tools.support.logs import log_failure


class OnWorkers:
    def __init__(self, container: AndyContainer, space: Space) -> None:
        self._container, self._space = container, space
        self._client: Client | None = None

    async def going(self) -> set[str]:
        now = self._container.clock().now()
        found = await self._container.store().read(lambda db: db.unfinished(self._space, now))
        return {info.id for info in found}

    def can_take(self, key: str) -> bool:
        return True

    def is_resting(self, key: str) -> bool:
        return False  # Temporal spaces its own retries

    async def wake(self, session: Session) -> None:
        settings = self._container.settings()
        try:
            self._client = self._client or await workflow.connect(settings, lazy=True)
            assignment = workflow.Assignment(core_of(session).id, session.owner or "")
            await workflow.dispatch(self._client, settings.temporal_task_queue, assignment)
        except Exception as error:  # the run is stored, so a sweep will send it again
            log_failure("dispatch_failed", error)

    async def drain(self, seconds: float) -> None:
        pass
