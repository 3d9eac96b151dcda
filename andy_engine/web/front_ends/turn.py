"""What one request to a chat has started or joined, for its stream to tell."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass

from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import Event
from andy_engine.journal.requests import PendingRequest
from andy_engine.sessions import Session
from andy_engine.sessions.staging import Staged
from andy_engine.web.service import Service
from andy_engine.web.waiting import consequences, result_of

CUT_OFF = "The server stopped following the run. It is stored, and will be carried on."


@dataclass
class Turn:
    service: Service
    session: Session
    staged: Staged
    goes_past: int = 0
    is_over: bool = False

    async def events(self) -> AsyncGenerator[tuple[int, Event], None]:
        """If they run out before it `is_over`, the server is stopping."""
        async with aclosing(consequences(self.session, self.staged, self.goes_past)) as events:
            async for ref, event in events:
                self.is_over = result_of(event) is not None
                yield ref, self.service.shown(event)


def for_a_person(pending: Iterable[PendingRequest]) -> list[PendingRequest]:
    return [request for request in pending if request.type != "result"]


def failure_of(result: SimpleAgentResult) -> str | None:
    if result.success or result.pending or result.stop_reason == "cancelled":
        return None
    return str(result.provider_error or result.response or result.stop_reason)
