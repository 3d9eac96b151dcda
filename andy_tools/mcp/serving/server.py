"""`McpServer`: an executor's tools, for any MCP client."""

import asyncio
import math
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from typing import Any

from pydantic_core import to_json
from starlette.types import Receive, Scope as AsgiScope, Send

from andy_tools.calls import CallDeferred, MaybeAwaitable, resolved
from andy_tools.context import ToolContext
from andy_tools.executor import Scope, ToolExecutor, secrets_of
from andy_tools.mcp import content, sdk
from andy_tools.mcp.serving import declarations
from andy_tools.mcp.serving.asking import Asker
from andy_tools.mcp.serving.callers import Authenticate, Caller, JwtAuth, scopes_of
from andy_tools.mcp.serving.http import CALLER, HttpApp
from andy_tools.registry import Toolbox, ToolRegistry
from andy_tools.results import ToolResult, failure
from andy_tools.selection import ToolSelection, check_names
from andy_tools.skills.library import Skills
from andy_tools.support.text import clean, one_line, redact

types = sdk.types
Request = sdk.ServerRequestContext[Any, Any]
ToolsFor = Callable[[Caller | None], MaybeAwaitable[ToolSelection | Iterable[str]]]
_LEAST_PROGRESS = 0.001


class McpServer:
    """Serves tools to MCP clients. Mount it as an ASGI app, or call `run_stdio`.

    Every call is validated and checked against the executor's permissions.

    Args:
        tools: An executor, a registry, or a list of tools.
        name: The name that clients are shown.
        instructions: Advice for the clients' models on using the tools.
        authenticate: A `JwtAuth`, or a function from a request to a `Caller`, or to None to refuse.
        tools_for: A function from the caller to the names or the `ToolSelection` that they get.
        confirm: Names or patterns of tools whose calls the client's user must confirm.
        caller_approves: Let the client's user approve any call that the permissions ask about.
            Otherwise they can approve only the tools that have `needs_approval`.
        skills: Skills to publish.
        allowed_hosts: The host names that requests may use. With none and no `authenticate`,
            only loopback names are accepted.
    """

    def __init__(
        self,
        tools: ToolExecutor | ToolRegistry | Iterable[Callable[..., Any]],
        *,
        name: str = "andy",
        instructions: str | None = None,
        authenticate: Authenticate | None = None,
        tools_for: ToolsFor | None = None,
        confirm: Iterable[str] = (),
        caller_approves: bool = False,
        skills: Skills | None = None,
        allowed_hosts: Sequence[str] = (),
    ) -> None:
        if not isinstance(tools, ToolExecutor):
            tools = ToolExecutor(tools if isinstance(tools, ToolRegistry) else ToolRegistry(tools))
        self._executor = tools
        self._authenticate = authenticate
        self._tools_for = tools_for
        self._confirm = ToolSelection(confirm)
        check_names(self._confirm, tools.registry.toolbox.by_name)
        self._caller_approves = caller_approves
        self._server: sdk.Server[Any] = sdk.Server(
            name,
            version=version("andy-engine"),
            instructions=instructions,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        if skills is not None:
            sdk.apply_extensions(
                self._server, [sdk.SkillsExtension(declarations.catalogue(skills))]
            )
        self._http = HttpApp(self._server, authenticate, allowed_hosts)

    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        await self._http(scope, receive, send)

    async def run_stdio(self) -> None:
        """Serve on standard input and output until the input closes. Prints go to stderr."""
        async with sdk.stdio_server() as (incoming, outgoing):
            await self._server.run(incoming, outgoing, self._server.create_initialization_options())

    async def aclose(self) -> None:
        """End the HTTP sessions and the calls in them."""
        await self._http.aclose()

    async def _toolbox(self, caller: Caller | None) -> Toolbox:
        toolbox = self._executor.registry.toolbox
        if self._tools_for is None:
            return toolbox
        chosen: Any = await resolved(self._tools_for(caller))
        return toolbox.narrowed(
            chosen if isinstance(chosen, ToolSelection) else ToolSelection(chosen or ())
        )

    async def _list(self, request: Request, _: object) -> types.ListToolsResult:
        toolbox = await self._toolbox(_caller(request))
        return types.ListToolsResult(tools=[declarations.declare(t) for t in toolbox.declared])

    async def _call(
        self, request: Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        toolbox = await self._toolbox(caller := _caller(request))
        name, arguments = toolbox.route(params.name, to_json(params.arguments or {}).decode())
        if (tool := toolbox.by_name.get(name)) is None:
            raise sdk.MCPError(types.INVALID_PARAMS, f"Unknown tool: {one_line(name, 80)}")
        auth = self._authenticate
        needed = scopes_of(auth, [name]) if isinstance(auth, JwtAuth) else set()
        if caller and (lacking := needed - caller.scopes):
            result = failure(f"{name} needs the scope {min(lacking)}.")
            return types.CallToolResult.model_validate(content.to_call(result))

        asker = Asker(
            request,
            params,
            can_repeat=tool.effect in ("read", "idempotent"),
            may_approve_all=self._caller_approves,
        )
        confirmations = [asker.confirm] if self._confirm.allows(name) else []
        async with _Progress(request, secrets_of(self._executor)) as progress:
            context = ToolContext(
                working_directory=self._executor.working_directory,
                values={} if caller is None else {"caller": caller, "user_id": caller.id},
                on_progress=progress.report,
            )
            scope = Scope(toolbox, confirmations, prompt=asker.prompt)
            try:
                result = await self._execute(name, arguments, context, scope)
            except CallDeferred:
                return asker.input_required()
        return types.CallToolResult.model_validate(content.to_call(result))

    async def _execute(
        self, name: str, arguments: str, context: ToolContext, scope: Scope
    ) -> ToolResult:
        return await self._executor.execute(name, arguments, context, scope=scope)


def _caller(request: Request) -> Caller | None:
    return None if request.request is None else request.request.scope.get(CALLER)


class _Progress:
    """Sends a call's reports in order, and before its result."""

    def __init__(self, request: Request, secrets: Sequence[str]) -> None:
        self._session, self._secrets = request.session, secrets
        self._reports: asyncio.Queue[tuple[str, float | None] | None] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()

    def report(self, message: str, fraction: float | None) -> None:
        self._loop.call_soon_threadsafe(self._reports.put_nowait, (message, fraction))

    async def __aenter__(self) -> "_Progress":
        self._task = asyncio.create_task(self._send())
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._loop.call_soon(self._reports.put_nowait, None)
                await asyncio.wait([self._task])
        finally:
            self._task.cancel()

    async def _send(self) -> None:
        """The protocol wants each value above the last, whatever a tool reports."""
        done = furthest = -1.0
        while (report := await self._reports.get()) is not None:
            message, fraction = report
            if fraction is not None and not math.isnan(fraction):
                furthest = max(furthest, min(fraction, 1), 0)
            total: float | None
            if (percent := furthest * 100) > done:
                done, total = percent, 100
            elif furthest > 0:  # the total grows too, so that the share stays true
                done += _LEAST_PROGRESS
                total = done / furthest
            else:
                done, total = max(done, 0) + 1, None
            text = redact(clean(str(message)), self._secrets)
            await self._session.report_progress(done, total, text)
