"""The routes for AG-UI, CopilotKit and the Vercel AI SDK."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response

from andy_engine.web import schemas
from andy_engine.web.approvals import Caller
from andy_engine.web.event_stream import EVENTS, event_stream
from andy_engine.web.front_ends import agui, ai_sdk, ai_sdk_chunks
from andy_engine.web.front_ends.chats import Chats
from andy_engine.web.front_ends.turn import Turn
from andy_engine.web.schemas import responses
from andy_engine.web.service import Service

OnDisconnect = Literal["stop", "continue"]
_RUN = responses({}, 403, 409, 413, 429) | EVENTS
_COPILOTKIT = "/copilotkit/agent/default"


def add_front_ends(
    router: APIRouter,
    service: Service,
    user_id: Callable[..., Any],
    caller_of: Callable[..., Any],
    agent_name: Callable[..., Any],
) -> None:
    User = Annotated[str, Depends(user_id)]
    Approver = Annotated[Caller, Depends(caller_of)]
    Agent = Annotated[str | None, Depends(agent_name)]
    chats = Chats(service)

    def stream(frames: AsyncIterator[bytes], user: str, stops: Turn | None = None) -> Response:
        # These clients do not reconnect by themselves, so their streams must drain.
        grace = service.container.settings().drain_timeout + 1
        return event_stream(frames, grace, partial(chats.abandon, user, stops) if stops else None)

    @router.post("/ag-ui", response_class=Response, responses=_RUN)
    async def run_ag_ui(
        run: agui.RunRequest,
        caller: Approver,
        agent: Agent,
        on_disconnect: OnDisconnect | None = None,
    ) -> Response:
        turn = await agui.start(chats, caller, agent, run)
        stops = on_disconnect == "stop" if on_disconnect else agui.is_copilotkit(run)
        frames = agui.frames(chats, caller.owner, run, turn)
        return stream(frames, caller.owner, turn if stops else None)

    @router.get("/copilotkit/info", responses=responses({200: dict[str, Any]}))
    async def describe_to_copilotkit(_: User) -> Any:
        agents = {"default": {"name": "default", "className": "Andy", "description": ""}}
        return {"version": "andy", "mode": "sse", "agents": agents, "telemetryDisabled": True}

    @router.post(f"{_COPILOTKIT}/run", response_class=Response, responses=_RUN)
    async def run_copilotkit(run: agui.RunRequest, caller: Approver, agent: Agent) -> Response:
        if await chats.is_forbidden(caller.owner, run.thread_id, run.run_id):
            return stream(agui.never_begun(run), caller.owner)
        return await run_ag_ui(run, caller, agent, "continue")

    @router.post(f"{_COPILOTKIT}/connect", response_class=Response, responses=EVENTS)
    async def connect_copilotkit(run: agui.RunRequest, user: User) -> Response:
        return stream(agui.frames(chats, user, run, await chats.past(user, run.thread_id)), user)

    @router.post(_COPILOTKIT + "/stop/{id}", responses=responses({200: schemas.Stopped}))
    async def stop_copilotkit(id: str, user: User, stop: agui.StopRequest | None = None) -> Any:
        if stop and stop.run_id:
            await chats.forbid(user, id, stop.run_id)
        return {"stopped": await chats.stop(user, id)}

    @router.post("/ai-sdk", response_class=Response, responses=_RUN)
    async def run_ai_sdk(
        chat: ai_sdk.ChatRequest,
        caller: Approver,
        agent: Agent,
        on_disconnect: OnDisconnect = "stop",
    ) -> Response:
        turn, translator = await ai_sdk.start(chats, caller, agent, chat)
        stops = turn if on_disconnect == "stop" else None
        response = stream(ai_sdk.frames(turn, translator), caller.owner, stops)
        response.headers.update(ai_sdk.HEADERS)
        return response

    @router.get("/ai-sdk/{id}/stream", response_class=Response, responses=EVENTS | {204: {}})
    async def resume_ai_sdk(id: str, user: User) -> Response:
        if (turn := await chats.rejoin(user, id)) is None:
            return Response(status_code=204)
        response = stream(ai_sdk.frames(turn, ai_sdk_chunks.Translator()), user)
        response.headers.update(ai_sdk.HEADERS)
        return response

    @router.get("/ai-sdk/{id}/messages", responses=responses({200: list[ai_sdk.UIMessage]}))
    async def list_ai_sdk_messages(id: str, user: User) -> Any:
        return ai_sdk_chunks.stored_messages(await chats.past(user, id))
