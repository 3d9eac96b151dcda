"""Declaring one of the host's own HTTP endpoints as a tool."""

from collections.abc import Mapping
from dataclasses import replace
from string import Formatter
from typing import Any, Unpack
from urllib.parse import quote, urlsplit

from pydantic_core import to_json

from andy_tools.results import ToolError, ToolResult
from andy_tools.support.text import redact
from andy_tools.tool import Tool, ToolOptions

_SHORTEST_SECRET = 8
_PUBLIC_HEADERS = {"accept", "accept-language", "content-type", "user-agent"}


def http_tool(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    **options: Unpack[ToolOptions],
) -> Tool:
    """Make a tool that calls one of your own HTTP endpoints.

        http_tool("GET", "https://shop.example.com/orders/{order_id}", name="order")

    Args:
        method: The HTTP method. The effect defaults to `read` for GET and HEAD, `destructive`
            for DELETE, and `write` otherwise.
        url: `{name}` in its path takes that argument. The other arguments go in the query for
            GET, HEAD and DELETE, and otherwise in a JSON body.
        headers: Sent with each request. The model is not shown them.
        options: Those of `@tool`. `name` is required, and `parameters` declares any arguments
            that are not in the path.
    """
    method, parts, sent = method.upper(), urlsplit(url), dict(headers or {})
    if (
        parts.scheme not in ("http", "https")
        or not parts.netloc
        or "{" in parts.netloc
        or "name" not in options
    ):
        raise ValueError("http_tool needs `name`, and an http or https URL with a fixed host.")
    slots = [name for _, name, _, _ in Formatter().parse(url) if name]
    implied = {"properties": {name: {"type": "string"} for name in slots}, "required": slots}
    schema: dict[str, Any] = {"additionalProperties": False, **options.get("parameters", implied)}
    if missing := set(slots) - set(schema.get("required", ())):
        raise ValueError(f"The URL needs {min(missing)!r}, so `parameters` must require it.")
    secrets = [
        word
        for name, value in sent.items()
        if name.lower() not in _PUBLIC_HEADERS
        for word in value.split()
        if len(word) >= _SHORTEST_SECRET
    ]

    async def call_endpoint(**arguments: Any) -> ToolResult:
        import aiohttp
        from yarl import URL

        from andy_tools.builtin.fetching import send
        from andy_tools.builtin.web import described, failed

        filled = {name: quote(_as_text(arguments.pop(name)), safe="") for name in set(slots)}
        if {"", ".", ".."} & set(filled.values()):
            raise ToolError("A value in the path cannot be empty, `.` or `..`.")
        target, body, with_type = URL(url.format(**filled), encoded=True), None, sent
        if method in ("GET", "HEAD", "DELETE"):
            lists = {
                name: v if isinstance(v, list) else [v]
                for name, v in arguments.items()
                if v is not None
            }
            target = target.extend_query(
                [(name, _as_text(v)) for name, vs in lists.items() for v in vs]
            )
        else:
            body, with_type = to_json(arguments), {"Content-Type": "application/json", **sent}
        try:
            result = described(await send(method, target, with_type, body))
        except aiohttp.ClientError as error:
            return failed(error, method)
        return replace(result, text=redact(result.text, secrets))

    defaults: ToolOptions = {"description": "", "_uses_network": True}
    defaults["effect"] = (
        "read" if method in ("GET", "HEAD") else "destructive" if method == "DELETE" else "write"
    )
    return Tool(call_endpoint, **(defaults | options | {"parameters": schema}))


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()
