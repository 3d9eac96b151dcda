"""The routes."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Annotated, Any
from uuid import UUID

from ag_ui.core import RunAgentInput
from fastapi import APIRouter, Depends, Header, HTTPException, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, StrictBool
from pydantic_core import to_json
from sse_starlette import EventSourceResponse

from andy_engine.container import AndyContainer
from andy_engine.events.json_data import as_json
from andy_engine.runtime.budget import Budget
from andy_engine.sessions import Session
from andy_engine.sessions.answers import Reply
from andy_engine.sessions.export import ExportFormat
from andy_engine.sessions.staging import Staged
from andy_engine.stores.errors import SessionBusyError
from andy_engine.web import agui
from andy_engine.web.guard import guarded_route
from andy_engine.web.service import Service
from andy_engine.web.waiting import consequences, result_of

HEARTBEAT_SECONDS = 15
_SEND_TIMEOUT_SECONDS = 60


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid")
    text: str


class AnswerBody(BaseModel):
    model_config = ConfigDict(extra="forbid", title="Answer")
    approve: StrictBool | None = None
    text: str = ""


def create_router(
    container: AndyContainer,
    *,
    authenticate: Callable[..., Any],
    agent: str | None = None,
    namespace: str = "web",
    session_budget: Budget | None = None,
    show_errors: bool = False,
) -> APIRouter:
    """`authenticate` is a FastAPI dependency for the user's id. `agent` names a definition."""
    service = Service(container, agent, namespace, session_budget, show_errors)
    route = guarded_route(lambda: container.settings().max_request_bytes)
    router = APIRouter(route_class=route, lifespan=service.lifespan)

    async def user_id(found: Annotated[Any, Depends(authenticate)]) -> str:
        if found is None or found is False or found == "":
            raise HTTPException(401, "Not authenticated.")
        if type(found) is not int and not isinstance(found, str | UUID):
            raise TypeError("`authenticate` must give the user's id as a str, an int or a UUID.")
        return str(found)

    User = Annotated[str, Depends(user_id)]

    @router.get("/sessions")
    async def list_sessions(user: User) -> Any:
        prefix = service.stored_id(user)
        return [
            {**as_json(info), "id": info.id.removeprefix(prefix), "status": _status(info.status)}
            for info in await container.sessions().list(prefix=prefix)
        ]

    @router.put("/sessions/{id}", status_code=204)
    async def create_session(id: str, user: User) -> None:
        await service.open(user, id)

    @router.get("/sessions/{id}")
    async def get_state(id: str, user: User) -> Any:
        state = await (await service.get(user, id)).state()
        return {**as_json(state), "status": _status(state.status)}

    @router.delete("/sessions/{id}", status_code=204)
    async def delete_session(id: str, user: User) -> None:
        session = await service.get(user, id)
        with suppress(SessionBusyError):
            if (await session.info()).status != "interrupted":
                return await container.sessions().delete(session.id)
        raise HTTPException(409, "A run is going. Cancel it first.")

    @router.post("/sessions/{id}/messages", status_code=202)
    async def send_message(id: str, message: Message, user: User, wait: bool = False) -> Response:
        return await _receipt(service, *await service.send(user, id, message.text), wait)

    @router.post("/sessions/{id}/answers/{request_id}", status_code=202)
    async def answer_request(
        id: str, request_id: str, answer: AnswerBody, user: User, wait: bool = False
    ) -> Response:
        reply = Reply(request_id, answer.approve, answer.text)
        return await _receipt(service, *await service.answer(user, id, [reply]), wait)

    @router.post("/sessions/{id}/cancel")
    async def cancel_run(id: str, user: User) -> Any:
        return {"queued": await (await service.get(user, id)).cancel()}

    @router.get("/sessions/{id}/transcript")
    async def get_transcript(id: str, user: User, format: ExportFormat = "json") -> Response:
        text = await service.transcript(await service.get(user, id), format)
        kind = "application/json" if format == "json" else "text/markdown"
        return Response(text, media_type=kind, headers={"X-Content-Type-Options": "nosniff"})

    @router.get("/sessions/{id}/events")
    async def follow_events(
        id: str,
        user: User,
        last_event_id: Annotated[int | None, Header()] = None,
        after: int | None = None,
    ) -> Response:
        session = await service.get(user, id)
        return _event_stream(
            _frames(service, session, after if last_event_id is None else last_event_id)
        )

    @router.post("/ag-ui")
    async def run_ag_ui(run: RunAgentInput, user: User) -> Response:
        grace = container.settings().drain_timeout + 1  # it has no reconnect, so it must drain
        return _event_stream(await agui.run(service, user, run), grace)

    return router


async def _receipt(service: Service, session: Session, staged: Staged, wait: bool) -> Response:
    if wait:
        async with aclosing(consequences(session, staged)) as events:
            async for event in events:
                if result := result_of(service.shown(event)):
                    return JSONResponse(result.to_dict())
    return JSONResponse({"status": staged.status, "after": staged.after}, 202)


async def _frames(service: Service, session: Session, after: int | None) -> AsyncIterator[bytes]:
    async with aclosing(session.follow(after)) as events:
        yield b"retry: 1000\n\n"
        async for number, event in events:
            label = b"" if number is None else b"id: %d\n" % number
            yield b"%sdata: %s\n\n" % (label, to_json(service.shown(event).to_dict()))


def _event_stream(frames: AsyncIterator[bytes], grace: float = 0) -> Response:
    return EventSourceResponse(
        frames,
        ping=HEARTBEAT_SECONDS,
        sep="\n",
        send_timeout=_SEND_TIMEOUT_SECONDS,
        shutdown_grace_period=grace,
    )


def _status(stored: str) -> str:
    """An interrupted run is about to be carried on, which a client need not know."""
    return "running" if stored == "interrupted" else stored
