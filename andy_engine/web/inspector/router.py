"""The inspector's routes. Only `fork` writes."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from importlib.resources import files
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Header, HTTPException, Query, Response
from pydantic import AfterValidator, Field
from pydantic_core import to_json

from andy_engine.container import AndyContainer
from andy_engine.journal.identity import checked_owner
from andy_engine.journal.stop_reason import StopReason
from andy_engine.sessions.manager import services_of
from andy_engine.sessions.rebuilding import Rebuilder
from andy_engine.stores.errors import DamagedError
from andy_engine.stores.inspection import Inspection, Search
from andy_engine.stores.spaces import DEFAULT_NAMESPACE, EVERYTHING, Space, space_of
from andy_engine.stores.store import Store
from andy_engine.stores.tables import SessionRow
from andy_engine.web.guard import guarded_route
from andy_engine.web.inspector import details, listing, outline, timeline
from andy_tools.support.text import clean

_MAX_BODY_BYTES = 8192
_REBUILDERS = 4  # each holds bookmarks into one session
_STOP_REASONS = [reason for reason in StopReason if reason is not StopReason.AWAITING_INPUT]
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
        " img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
Text = Annotated[str, Field(max_length=2500), AfterValidator(clean)]
Ref = Annotated[int, Field(ge=0, lt=2**31 - 1)]
Dollars = Annotated[float | None, Query(ge=0, allow_inf_nan=False)]


def create_inspector(
    container: AndyContainer,
    *,
    authorize: Callable[..., Any],
    namespace: str = DEFAULT_NAMESPACE,
    allow_forks: bool = True,
) -> APIRouter:
    """Return a FastAPI router with the inspector, a page that shows what stored sessions did.

        app.include_router(create_inspector(container, authorize=is_staff), prefix="/inspector")

    It shows each request as the model got it, with system prompts and errors whole. Give it only
    to people who may read those.

    Args:
        authorize: A FastAPI dependency that guards every route. It gives True to show every
            session, or an owner's id to show only that owner's. None and False are answered with
            403. A browser must be able to pass it, so base it on a cookie or a proxy's header.
        namespace: The one that `create_router` was given. It matters only for an owner's id.
        allow_forks: False switches off forking, which is the only write that the page can make.
    """

    async def visible(given: Annotated[Any, Depends(authorize)]) -> Space:
        if given is None or given is False or given == "":
            raise HTTPException(403, "You may not inspect sessions.")
        return EVERYTHING if given is True else space_of(checked_owner(given), namespace)

    Visible = Annotated[Space, Depends(visible)]
    route = guarded_route(lambda: _MAX_BODY_BYTES)
    router = APIRouter(route_class=route, dependencies=[Depends(visible)], include_in_schema=False)

    def store() -> Store:
        return services_of(container.sessions()).store

    def now() -> float:
        return services_of(container.sessions()).clock.now()

    async def row_of(id: Text, space: Visible) -> SessionRow:
        return await store().read(lambda db: Inspection(db.sql).session(space, id))

    Row = Annotated[SessionRow, Depends(row_of)]
    rebuilder = lru_cache(_REBUILDERS)(Rebuilder)

    @router.get("/")
    async def page() -> Response:
        return await static("index.html")

    @router.get("/static/{name}")
    async def static(name: str) -> Response:
        if (content := (await asyncio.to_thread(_static_files)).get(name)) is None:
            raise HTTPException(404, "There is no such file.")
        return Response(content, headers=_HEADERS, media_type=_TYPES[name.rpartition(".")[2]])

    @router.get("/api/sessions")
    async def find_sessions(
        space: Visible,
        text: Text = "",
        in_messages: bool = False,
        owner: Text = "",
        agent: Text = "",
        status: Text = "",
        stop_reason: Text = "",
        min_cost: Dollars = None,
        max_cost: Dollars = None,
        order: Literal["updated", "cost", "tokens"] = "updated",
        offset: Ref = 0,
    ) -> Response:
        search = Search(text, owner, agent, status, stop_reason, min_cost, max_cost, order)
        found = await listing.find(store(), space, search, in_messages, now(), offset)
        return _json(found | {"stop_reasons": _STOP_REASONS})

    @router.get("/api/timeline")
    async def read_timeline(row: Row, start: Ref | None = None, end: Ref | None = None) -> Response:
        about = listing.described(row, now()) | {"may_fork": allow_forks}
        return _json({"session": about, **await timeline.page(store(), row, start, end)})

    @router.get("/api/outline")
    async def read_outline(row: Row, start: Ref = 0) -> Response:
        return _json(await outline.read(store(), row, start))

    @router.get("/api/entry")
    async def read_entry(row: Row, ref: Ref) -> Response:
        if ref >= row.length:
            raise HTTPException(404, "The session has no such entry.")
        try:
            return _json(await details.of(store(), rebuilder(store(), row.id), row.id, ref))
        except DamagedError as damage:
            raise HTTPException(409, str(damage)) from None

    @router.post("/api/fork")
    async def fork(
        row: Row,
        at: Annotated[Ref, Body(embed=True)],
        x_andy_inspector: Annotated[str, Header()],  # which another site's page cannot send
    ) -> Response:
        if not allow_forks:
            raise HTTPException(403, "Forking is switched off here.")
        try:
            return _json({"id": (await container.sessions().fork(row.id, at=at)).id})
        except ValueError as problem:
            raise HTTPException(422, str(problem)) from None

    return router


def _json(data: object) -> Response:
    body = to_json(data, bytes_mode="base64", inf_nan_mode="strings")
    return Response(body, headers=_HEADERS, media_type="application/json")


@lru_cache
def _static_files() -> dict[str, bytes]:
    folder = files("andy_engine.web.inspector") / "static"
    return {file.name: file.read_bytes() for file in folder.iterdir()}
