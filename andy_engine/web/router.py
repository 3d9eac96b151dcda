"""The routes."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Response
from fastapi.responses import JSONResponse
from pydantic_core import to_json

from andy_engine.container import AndyContainer
from andy_engine.events.json_data import as_json
from andy_engine.events.result import SimpleAgentResult
from andy_engine.policies.continuation import require_count
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.definition import AgentDefinition
from andy_engine.sessions import Session
from andy_engine.sessions.export import ExportFormat
from andy_engine.sessions.staging import Staged
from andy_engine.stores.errors import SessionBusyError
from andy_engine.stores.spaces import DEFAULT_NAMESPACE
from andy_engine.web import schemas
from andy_engine.web.approvals import Caller
from andy_engine.web.event_stream import EVENTS, event_stream
from andy_engine.web.front_ends.routes import add_front_ends
from andy_engine.web.guard import guarded_route
from andy_engine.web.schemas import responses
from andy_engine.web.service import Service
from andy_engine.web.waiting import consequences, result_of
from andy_tools.results import from_value
from andy_tools.support.text import clean

_RUN = responses({200: schemas.RunResult, 202: schemas.Receipt}, 404, 409, 413, 429)


def create_router(
    container: AndyContainer,
    *,
    authenticate: Callable[..., Any],
    agent: AgentDefinition | str | Callable[..., Any] | None = None,
    namespace: str = DEFAULT_NAMESPACE,
    session_budget: Budget | None = None,
    show_errors: bool = False,
    may_approve: Callable[..., Any] | None = None,
    max_runs_per_owner: int | None = None,
    may_complete: Callable[..., Any] | None = None,
) -> APIRouter:
    """Return a FastAPI router that serves a container's sessions, each to its own user.

        def current_user(request: Request) -> str | None:
            return request.session.get("user_id")

        app.include_router(create_router(container, authenticate=current_user), prefix="/agent")

    It has routes for messages, answers and event streams, and for AG-UI, CopilotKit and the Vercel
    AI SDK. While the app runs, it holds the container's lifespan, resumes interrupted runs and
    fires timers.

    Args:
        authenticate: A FastAPI dependency that gives the caller's id: a `str`, an `int` or a
            `UUID`. That is the owner of the caller's sessions. None is answered with 401.
        agent: The definition of new sessions, or its name. It may also be a dependency that gives
            one for each message.
        namespace: Keeps this router's sessions apart from those of another on the same store.
        session_budget: Each new session gets these limits for itself.
        show_errors: Let clients see the text of exceptions and of providers' errors, tools'
            metadata, and the prompts and options in a transcript.
        may_approve: A dependency that gives the caller's rule, a function from a `WaitingRequest`
            to whether the caller may see and answer it. By default each owner answers its own.
        max_runs_per_owner: How many of one owner's sessions may be running, on all replicas.
        may_complete: A dependency that gives True if the caller may deliver the results of
            `Deferred` calls. Without it there is no route for them.
    """
    if max_runs_per_owner is not None:
        require_count("max_runs_per_owner", max_runs_per_owner)
    if may_approve is not None and _takes_a_request(may_approve):
        raise TypeError("may_approve is a FastAPI dependency that returns the rule, not the rule.")
    fixed, choose = (None, agent) if callable(agent) else (agent, _nothing)
    service = Service(container, fixed, namespace, session_budget, show_errors, max_runs_per_owner)
    route = guarded_route(lambda: container.settings().max_request_bytes)
    router = APIRouter(route_class=route, lifespan=service.lifespan)

    async def user_id(found: Annotated[Any, Depends(authenticate)]) -> str:
        if found is None or found is False or found == "":
            raise HTTPException(401, "Not authenticated.")
        if type(found) is not int and not isinstance(found, str | UUID):
            raise TypeError("`authenticate` must give the user's id as a str, an int or a UUID.")
        return clean(str(found))

    User = Annotated[str, Depends(user_id)]

    async def caller_of(
        user: User, rule: Annotated[Any, Depends(may_approve or _nothing)]
    ) -> Caller:
        if rule and not callable(rule):
            raise TypeError("`may_approve` must give a function of a WaitingRequest, or None.")
        return Caller(user, may_approve and (rule or (lambda _: False)))

    async def agent_name(_: User, chosen: Annotated[Any, Depends(choose)]) -> str | None:
        return service.definitions.name_of(chosen)

    Approver = Annotated[Caller, Depends(caller_of)]
    Agent = Annotated[str | None, Depends(agent_name)]

    @router.get("/sessions", responses=responses({200: list[schemas.SessionSummary]}))
    async def list_sessions(user: User) -> Any:
        found = await service.sessions_of(user).list()
        return [{**as_json(info), "status": _status(info.status)} for info in found]

    @router.put("/sessions/{id}", status_code=204, responses=responses({}))
    async def create_session(id: str, user: User, agent: Agent) -> None:
        await service.open(user, id, agent)

    @router.get("/sessions/{id}", responses=responses({200: schemas.SessionState}, 404))
    async def get_state(id: str, user: User) -> Any:
        session = await service.get(user, id)
        state, last = await session.state(), await service.last_result(session)
        return {**as_json(state), "status": _status(state.status), "last_result": as_json(last)}

    @router.delete("/sessions/{id}", status_code=204, responses=responses({}, 404, 409))
    async def delete_session(id: str, user: User) -> None:
        session = await service.get(user, id)
        with suppress(SessionBusyError):
            if (await session.info()).status != "interrupted":
                return await service.sessions_of(user).delete(id)
        raise HTTPException(409, "A run is going. Cancel it first.")

    @router.post("/sessions/{id}/messages", status_code=202, responses=_RUN)
    async def send_message(
        id: str,
        message: schemas.Message,
        user: User,
        agent: Agent,
        wait: bool = False,
        idempotency_key: Annotated[str | None, Header()] = None,
    ) -> Response:
        started = await service.send(user, id, message.content, agent, idempotency_key)
        return await _receipt(service, *started, wait)

    @router.post(
        "/sessions/{id}/answers/{request_id}", status_code=202, responses=responses({}, 403) | _RUN
    )
    async def answer_request(
        id: str, request_id: str, answer: schemas.AnswerBody, caller: Approver, wait: bool = False
    ) -> Response:
        reply = answer.reply_to(request_id)
        return await _receipt(service, *await service.answer(caller, id, [reply]), wait)

    @router.post("/sessions/{id}/retry", status_code=202, responses=_RUN)
    async def retry_run(id: str, user: User, wait: bool = False) -> Response:
        return await _receipt(service, *await service.retry(user, id), wait)

    @router.post("/sessions/{id}/cancel", responses=responses({200: schemas.Cancelled}, 404))
    async def cancel_run(id: str, user: User) -> Any:
        return {"queued": await (await service.get(user, id)).cancel()}

    @router.get(
        "/sessions/{id}/transcript",
        response_class=Response,
        responses=schemas.text_of("application/json", "text/markdown"),
    )
    async def get_transcript(id: str, user: User, format: ExportFormat = "json") -> Response:
        text = await service.transcript(await service.get(user, id), format)
        kind = "application/json" if format == "json" else "text/markdown"
        return Response(text, media_type=kind, headers={"X-Content-Type-Options": "nosniff"})

    @router.get("/sessions/{id}/events", response_class=Response, responses=EVENTS)
    async def follow_events(
        id: str,
        user: User,
        last_event_id: Annotated[int | None, Header()] = None,
        after: int | None = None,
    ) -> Response:
        session = await service.get(user, id)
        return event_stream(
            _frames(service, session, after if last_event_id is None else last_event_id)
        )

    add_front_ends(router, service, user_id, caller_of, agent_name)

    @router.get("/approvals", responses=responses({200: list[schemas.WaitingApproval]}))
    async def list_approvals(
        caller: Approver, limit: Annotated[int, Query(ge=1, le=1000)] = 100
    ) -> Any:
        return [*map(as_json, await service.approvals_for(caller, limit))]

    @router.post(
        "/approvals/{request_id}",
        status_code=202,
        responses=responses(dict.fromkeys((200, 202), schemas.ApprovalOutcome), 404, 409, 429),
    )
    async def answer_approval(
        request_id: str, answer: schemas.AnswerBody, caller: Approver, wait: bool = False
    ) -> Response:
        session, staged = await service.approve(caller, answer.reply_to(request_id))
        result = await _outcome(service, session, staged) if wait else None
        return JSONResponse({"stop_reason": result and result.stop_reason}, 200 if result else 202)

    if may_complete is not None:
        _add_completions(router, service, may_complete)
    return router


def _add_completions(router: APIRouter, service: Service, may_complete: Callable[..., Any]) -> None:
    async def authorise(verdict: Annotated[Any, Depends(may_complete)]) -> None:
        if verdict is not True:
            raise HTTPException(403, "You may not deliver results.")

    @router.post(
        "/completions",
        status_code=202,
        dependencies=[Depends(authorise)],
        responses=responses({202: schemas.Delivery}, 403, 404, 413),
    )
    async def complete_call(body: schemas.Completion) -> Any:
        result = replace(from_value(body.result), is_error=body.is_error)
        is_new = await service.complete(str(body.owner), body.session_id, body.call_key, result)
        return {"is_repeat": not is_new}


def _takes_a_request(function: Callable[..., Any]) -> bool:
    return any("WaitingRequest" in str(p) for p in inspect.signature(function).parameters.values())


async def _nothing() -> None:
    pass


async def _outcome(service: Service, session: Session, staged: Staged) -> SimpleAgentResult | None:
    async with aclosing(consequences(session, staged)) as events:
        async for _, event in events:
            if result := result_of(service.shown(event)):
                return result
    return None


async def _receipt(service: Service, session: Session, staged: Staged, wait: bool) -> Response:
    if wait and (result := await _outcome(service, session, staged)):
        return JSONResponse(result.to_dict())
    return JSONResponse({"status": staged.status, "after": staged.after}, 202)


async def _frames(service: Service, session: Session, after: int | None) -> AsyncIterator[bytes]:
    async with aclosing(session.follow(after)) as events:
        yield b"retry: 1000\n\n"
        async for number, event in events:
            label = b"" if number is None else b"id: %d\n" % number
            yield b"%sdata: %s\n\n" % (label, to_json(service.shown(event).to_dict()))


def _status(stored: str) -> str:
    """An interrupted run is about to be carried on, which a client need not know."""
    return "running" if stored == "interrupted" else stored
