"""A run's tools, lent to another agent through an MCP server on loopback."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace

import uvicorn
from acp import schema
from starlette.requests import Request

from andy_engine.features.names import ENGINE_NAMES
from andy_engine.runtime.run import Run
from andy_tools.context import ToolContext
from andy_tools.executor import Scope
from andy_tools.mcp.serving import Caller, McpServer
from andy_tools.registry import Toolbox
from andy_tools.results import ToolResult
from andy_tools.selection import ToolSelection


class _Lender(McpServer):
    def __init__(self, run: Run, selection: ToolSelection, token: str) -> None:
        def authenticate(request: Request) -> Caller | None:
            given = request.headers.get("authorization", "").encode()
            return (
                Caller("acp") if secrets.compare_digest(given, f"Bearer {token}".encode()) else None
            )

        super().__init__(run.setup.options["executor"], authenticate=authenticate)
        self._run, self._selection = run, selection

    async def _toolbox(self, caller: Caller | None) -> Toolbox:
        return self._run.toolbox.narrowed(self._selection).narrowed(
            ToolSelection(exclude=ENGINE_NAMES)
        )

    async def _execute(
        self, name: str, arguments: str, context: ToolContext, scope: Scope
    ) -> ToolResult:
        scope = replace(self._run.scope, toolbox=scope.toolbox, prompt=None)
        return await super()._execute(name, arguments, self._run.tool_context(ToolContext), scope)


@asynccontextmanager
async def lent(run: Run, selection: ToolSelection) -> AsyncIterator[schema.HttpMcpServer]:
    app = _Lender(run, selection, token := secrets.token_urlsafe(32))
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=1)
    )
    server.capture_signals = nullcontext  # type: ignore[assignment, method-assign]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            header = schema.HttpHeader(name="Authorization", value=f"Bearer {token}")
            yield schema.HttpMcpServer(
                name="host", url=f"http://127.0.0.1:{listener.getsockname()[1]}/", headers=[header]
            )
        finally:
            server.should_exit = True
            await asyncio.wait([serving, asyncio.create_task(app.aclose())])
