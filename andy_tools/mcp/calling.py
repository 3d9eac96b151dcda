"""One call to a server, through its logins and its rounds of input, and never sent twice."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import httpx2
from pydantic import TypeAdapter

from andy_tools.calls import CallDeferred
from andy_tools.context import ToolContext, state_of
from andy_tools.mcp import forms, sdk
from andy_tools.mcp.connection import Connection, Link, Route
from andy_tools.mcp.errors import LoginRequiredError, McpError
from andy_tools.mcp.exchanges import Exchange
from andy_tools.mcp.logins import Logins
from andy_tools.results import ToolResult, failure, sanitised
from andy_tools.support.clock import Timeout
from andy_tools.support.frozen import frozen
from andy_tools.support.text import one_line

MAX_ROUNDS = 10
_NOT_CARRIED_OUT = (sdk.types.METHOD_NOT_FOUND, sdk.types.INVALID_PARAMS, sdk.types.INVALID_REQUEST)

Send = Callable[[sdk.Client, Exchange, dict[str, Any]], Awaitable[Any]]
"""Makes the request. The dict holds the keyword arguments that answer a request for input."""


@frozen
class Target:
    route: Route
    logins: Logins
    connection: Callable[[str | None], Connection]
    timeout: float


class _NotSentError(Exception):
    """The server never took the request up, so it may go again on a new connection."""


class Call:
    def __init__(self, target: Target, context: ToolContext, send: Send, is_safe: bool) -> None:
        self._target = target
        self._server = target.route.name
        self._context = context
        self._send = send
        self._is_safe = is_safe
        self._secrets = [*target.route.secrets]
        self._state: dict[str, Any] = deepcopy(dict(state_of(context).parked or {}))
        """All that another process needs to carry on after a pause."""

    async def run(self, convert: Callable[[Any], ToolResult]) -> ToolResult:
        try:
            reply = await self._rounds()
            result = reply if isinstance(reply, ToolResult) else convert(reply)
        except CallDeferred as deferral:
            deferral.state = self._state
            raise
        except McpError as error:
            result = self._failure(str(error), is_unknown="round" in self._state)
        return sanitised(result, self._secrets)

    async def _rounds(self) -> Any:
        state = self._state
        while state.get("round", 0) < MAX_ROUNDS:
            reply = await self._deliver(await self._inputs())
            if not isinstance(reply, sdk.types.InputRequiredResult):
                return reply
            raw = reply.model_dump(mode="json", by_alias=True, exclude_none=True)
            state["round"] = state.get("round", 0) + 1
            state["asked"], state["token"] = raw.get("inputRequests", {}), reply.request_state
            if not state["asked"]:  # it only wants to be polled
                await self._target.route.clock.sleep(0.1 * state["round"])
        raise McpError(f"{self._target.route.title} asked for input {MAX_ROUNDS} times.")

    async def _inputs(self) -> dict[str, Any]:
        answers = {}
        for key, request in self._state.get("asked", {}).items():
            if request["method"] != "elicitation/create":
                raise McpError(f"The server wants {request['method']}, which is not supported.")
            serial = f"{self._state['round']}.{key}"
            answer = await forms.ask(self._context, self._server, request["params"], serial)
            answers[key] = TypeAdapter(sdk.types.ElicitResult).validate_python(answer)
        return {"input_responses": answers or None, "request_state": self._state.get("token")}

    async def _deliver(self, inputs: dict[str, Any]) -> Any:
        user, logins = self._user(), self._target.logins
        connection = self._target.connection(user)
        may_log_in, may_reconnect = "login" not in self._state, True
        if not may_log_in:
            await logins.during_call(self._context, user, None, self._state)
        while True:
            try:
                return await self._exchange(connection, await connection.borrow(), inputs)
            except LoginRequiredError as error:
                if not may_log_in:
                    raise
                may_log_in = False
                await logins.during_call(self._context, user, error.challenge, self._state)
            except _NotSentError as error:
                if not may_reconnect:
                    raise McpError(str(error)) from None
                may_reconnect = False

    async def _exchange(self, connection: Connection, link: Link, inputs: dict[str, Any]) -> Any:
        async def send(exchange: Exchange) -> Any:
            return await self._send(link.client, exchange, inputs)

        exchange = link.exchanges.take_up(self._context)
        if self._state.pop("is_held", False) and exchange is None and not self._is_safe:
            return self._failure("The server stopped waiting before the answer came.", True)
        exchange = exchange or link.exchanges.begin(self._context, send)
        try:
            return await self._follow(exchange)
        except CallDeferred:
            self._state["is_held"] = True
            link.exchanges.hold(exchange)
            raise
        except TimeoutError:
            link.wake.set()  # listing again shows whether the server is stuck
            return self._failure(f"The call timed out after {self._target.timeout:g} s.", True)
        except Exception as error:
            return await self._interpret(error, connection, link, exchange.is_accepted)
        finally:
            self._secrets += link.tokens
            if not self._state.get("is_held"):
                link.exchanges.end(exchange)

    async def _follow(self, exchange: Exchange) -> Any:
        """Time spent waiting for a person does not count against the call."""
        while not exchange.task.done():
            if not exchange.questions:
                exchange.has_news.clear()
                with Timeout(self._target.route.clock, self._target.timeout):
                    await exchange.has_news.wait()
                continue
            request, reply = exchange.questions[0]
            answer = await forms.ask(self._context, self._server, request, str(exchange.answered))
            exchange.questions.popleft()
            exchange.answered += 1
            if not reply.done():
                reply.set_result(answer)
        if exchange.task.cancelled():
            raise ConnectionError("the connection was closed")
        return exchange.task.result()

    async def _interpret(
        self, error: Exception, connection: Connection, link: Link, is_accepted: bool
    ) -> ToolResult:
        is_unreached = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        is_gone = is_unreached or isinstance(error, sdk.SessionNotFoundError)
        if is_gone:
            link.end()
        if is_accepted and (is_gone or isinstance(error, sdk.oauth.OAuthError)):
            return self._failure(str(connection.explain(error, link)), True)  # while resuming
        if isinstance(error, sdk.oauth.OAuthError):
            raise connection.explain(error, link)
        if is_gone:
            raise _NotSentError(connection.explain(error, link))
        if isinstance(error, sdk.ConnectionClosedError | ConnectionError):
            if link.process is not None:
                await link.process.wait()
            elif self._target.route.config.type == "sse":
                link.end()
            return self._failure(str(connection.explain(error, link)), True)
        if not isinstance(error, sdk.MCPError):
            return self._failure(f"The server's reply is not valid ({type(error).__name__}).", True)
        if link.status == 400 and "session" in error.message.lower():  # some send no 404
            link.end()
        status = f" (HTTP {link.status})" if (link.status or 0) >= 400 else ""
        result = self._failure(
            f"{one_line(error.message, 2000).removesuffix('.')}{status}.",
            error.code not in _NOT_CARRIED_OUT,
        )
        return replace(result, metadata={"mcp": error.error.model_dump(mode="json")})

    def _failure(self, message: str, is_unknown: bool) -> ToolResult:
        return failure(message, outcome_unknown=is_unknown and not self._is_safe)

    def _user(self) -> str | None:
        route, context = self._target.route, self._context
        if not route.config.per_user:
            return None
        # The owner comes first, since two owners may each have a user of the same name.
        if (user := context.owner or context.values.get("user_id")) in (None, ""):
            raise McpError(
                f"{route.name!r} is per user, so the run needs an owner, or "
                "values={'user_id': ...}."
            )
        return str(user)
