"""`http_request`, `web_fetch` and `web_search`."""

import asyncio
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import aiohttp
from pydantic import Field
from pydantic_core import to_json
from yarl import URL

from andy_tools.access import Access
from andy_tools.builtin.common import MAX_OUTPUT_CHARS, clearance_of
from andy_tools.builtin.fetching import MAX_BODY_BYTES, Response, fetch
from andy_tools.builtin.readable import readable_text
from andy_tools.builtin.services import Resolver, WebSearch
from andy_tools.calls import resolved
from andy_tools.context import ToolContext
from andy_tools.results import ToolError, ToolResult, failure, from_value
from andy_tools.support.text import shorten
from andy_tools.tool import Tool, tool

TIMEOUT_SECONDS = 60
Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def web_tools(resolver: Resolver | None, search: WebSearch | None) -> list[Tool]:
    async def get(
        context: ToolContext, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        clearance = clearance_of(context)
        return await fetch(
            method,
            URL(url),
            headers,
            body,
            may_reach=lambda target: clearance.allows(Access("network", target)),
            private_hosts=clearance.policy.permissions.private_hosts,
            resolver=resolver,
        )

    @tool(timeout=TIMEOUT_SECONDS, _accesses=_reaches)
    async def http_request(
        context: ToolContext,
        url: str,
        method: Method = "GET",
        headers: dict[str, str] | None = None,
        body: str | dict[str, Any] | list[Any] | None = None,
    ) -> ToolResult:
        """Send an HTTP request. A body that is not a string is sent as JSON."""
        sent = {name.title(): value for name, value in (headers or {}).items()}
        if "Host" in sent:
            raise ToolError("The Host header cannot be set. Put the host in the URL.")
        if body is not None and not isinstance(body, str):
            sent.setdefault("Content-Type", "application/json")
            body = to_json(body).decode()
        try:
            return described(
                await get(context, method, url, sent, None if body is None else body.encode())
            )
        except aiohttp.ClientError as error:
            return failed(error, method)

    @tool(effect="read", timeout=TIMEOUT_SECONDS, _accesses=_reaches)
    async def web_fetch(
        context: ToolContext, url: str, page: Annotated[int, Field(ge=1)] = 1
    ) -> ToolResult:
        """Read a web page as text. A long one comes in pages."""
        try:
            response = await get(
                context, "GET", url, {"Accept": "text/html, text/*;q=0.9, */*;q=0.5"}, None
            )
        except aiohttp.ClientError as error:
            return failed(error, "GET")
        text = response.text
        if "html" in response.content_type:
            text = await asyncio.to_thread(
                readable_text, response.body, response.charset, response.url
            )
        if response.status >= 400:
            return failure(f"HTTP {response.status}", output=shorten(text, 1000))
        pages = max(math.ceil(len(text) / MAX_OUTPUT_CHARS), 1)
        if page > pages:
            raise ToolError(f"There is no page {page}: the last is {pages}.")
        shown = text[(page - 1) * MAX_OUTPUT_CHARS : page * MAX_OUTPUT_CHARS]
        if page < pages:
            shown += f"\n[Cut here: page {page} of {pages}. Go on with page={page + 1}.]"
        elif response.is_cut:
            shown += f"\n[Cut here: only the first {MAX_BODY_BYTES:,} bytes can be fetched.]"
        return ToolResult(shown)

    @tool(
        effect="read",
        timeout=TIMEOUT_SECONDS,
        _accesses=lambda _: [Access("network", "the web search")],
    )
    async def web_search(query: Annotated[str, Field(min_length=1, max_length=1000)]) -> str:
        """Search the web."""
        assert search is not None
        return _bounded(from_value(await resolved(search(query))).text, "Make the query narrower.")

    return [http_request, web_fetch, *([web_search] if search else [])]


def described(response: Response) -> ToolResult:
    body = _bounded(response.text, "Ask for less, or send a Range header.")
    text = f"HTTP {response.status} ({response.content_type})\n{body}"
    return ToolResult(text, is_error=response.status >= 300, metadata={"status": response.status})


def failed(error: aiohttp.ClientError, method: str) -> ToolResult:
    if isinstance(error, aiohttp.ClientConnectorError):
        return failure(f"Could not connect: {error.os_error.strerror or error.os_error}.")
    is_unknown = method not in ("GET", "HEAD", "OPTIONS") and not isinstance(
        error, aiohttp.InvalidURL
    )
    return failure(f"The request failed with {type(error).__name__}.", outcome_unknown=is_unknown)


def _bounded(text: str, advice: str) -> str:
    return (
        text
        if len(text) <= MAX_OUTPUT_CHARS
        else f"{text[:MAX_OUTPUT_CHARS]}\n[Cut here. {advice}]"
    )


def _reaches(arguments: Mapping[str, Any]) -> list[Access]:
    return [Access("network", arguments["url"])]
