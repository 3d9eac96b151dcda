"""The HTTP side: who gets in, and the life of the SDK's session manager."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from andy_tools.calls import resolved
from andy_tools.mcp import sdk
from andy_tools.mcp.serving.callers import Authenticate, Caller, JwtAuth, scopes_of
from andy_tools.support.logs import log_failure

CALLER = "andy.caller"
MAX_BODY_BYTES = 4_000_000
_METADATA = "/.well-known/oauth-protected-resource"
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class HttpApp:
    def __init__(
        self, server: sdk.Server[Any], authenticate: Authenticate | None, hosts: Sequence[str]
    ) -> None:
        self._server = server
        self._authenticate = authenticate
        self._jwt = authenticate if isinstance(authenticate, JwtAuth) else None
        self._security = None
        if hosts or authenticate is None:  # else a web page could reach an open local server
            names = [host + port for host in hosts or _LOOPBACK for port in ("", ":*")]
            origins = [f"{scheme}://{name}" for name in names for scheme in ("http", "https")]
            self._security = sdk.TransportSecuritySettings(
                allowed_hosts=names, allowed_origins=origins
            )
        self._owner: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await self.aclose()
            return await send({"type": "lifespan.shutdown.complete"})
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        if self._jwt is not None and _METADATA in scope["path"]:
            return await _metadata(self._jwt)(scope, receive, send)

        request = Request(scope, receive)
        refusal = await self._admit(request)
        body = b"" if refusal else await _body(request)
        if refusal is None and len(body) > MAX_BODY_BYTES:
            refusal = JSONResponse({"error": f"The body is over {MAX_BODY_BYTES:,} bytes."}, 413)
        if refusal := refusal or self._check_scopes(scope.get(CALLER), body):
            return await refusal(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await (await self._manager()).handle_request(scope, replay, send)

    async def aclose(self) -> None:
        if self._owner is not None:
            owner, self._owner = self._owner, None
            self._closing.set()
            await asyncio.wait([owner])

    async def _admit(self, request: Request) -> Response | None:
        if self._authenticate is None:
            return None
        try:
            caller = await resolved(self._authenticate(request))
        except Exception as error:
            log_failure("authenticate_raised", error)
            status = getattr(error, "status_code", 503)  # an HTTPException says which
            return (
                self._challenge(401)
                if status == 401
                else JSONResponse({"error": "refused"}, status)
            )
        if not isinstance(caller, Caller):
            return self._challenge(
                401, "invalid_token" if "authorization" in request.headers else ""
            )
        # The SDK binds a 2025-era session to this user, so that nobody else can join it.
        token = sdk.AccessToken(token="", client_id=caller.id, scopes=[*caller.scopes])
        request.scope.update({CALLER: caller, "user": sdk.AuthenticatedUser(token)})
        return None

    def _check_scopes(self, caller: Caller | None, body: bytes) -> Response | None:
        if self._jwt is None or caller is None:
            return None
        tools = []
        with suppress(ValueError, TypeError, KeyError):
            message = from_json(body)
            tools = [str(message["params"]["name"])] if message["method"] == "tools/call" else []
        is_enough = scopes_of(self._jwt, tools) <= caller.scopes
        return None if is_enough else self._challenge(403, "insufficient_scope", tools)

    def _challenge(self, status: int, error: str = "", tools: Sequence[str] = ()) -> Response:
        fields = {"realm": "mcp", "error": error}
        if self._jwt is not None:
            # Under the mount, so that the host needs no route at its root.
            fields["resource_metadata"] = self._jwt.resource.rstrip("/") + _METADATA
            fields["scope"] = " ".join(sorted(scopes_of(self._jwt, tools)))
        header = ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
        return JSONResponse(
            {"error": error or "unauthorized"}, status, {"WWW-Authenticate": f"Bearer {header}"}
        )

    async def _manager(self) -> sdk.StreamableHTTPSessionManager:
        """Started by the first request, since a mounted app is told nothing of the lifespan."""
        if self._owner is None or self._owner.done():
            self._started, self._closing = asyncio.Event(), asyncio.Event()
            self._sessions = sdk.StreamableHTTPSessionManager(
                self._server, security_settings=self._security
            )
            self._owner = asyncio.create_task(self._own(), context=Context())
        await self._started.wait()
        return self._sessions

    async def _own(self) -> None:
        async with self._sessions.run():
            self._started.set()
            await self._closing.wait()


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for block in request.stream():
        body += block
        if len(body) > MAX_BODY_BYTES:
            break
    return bytes(body)


def _metadata(auth: JwtAuth) -> Response:
    described = {
        "resource": auth.resource,
        "authorization_servers": [auth.issuer],
        "scopes_supported": sorted(scopes_of(auth)),
        "bearer_methods_supported": ["header"],
    }
    return JSONResponse(described, headers={"Access-Control-Allow-Origin": "*"})
