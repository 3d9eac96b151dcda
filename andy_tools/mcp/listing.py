"""Fetching what a server offers, whatever the state of its lists."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from andy_tools.mcp import sdk
from andy_tools.mcp.config import ServerConfig
from andy_tools.mcp.schemas import with_dialect
from andy_tools.support.text import one_line

MAX_PAGES = 100
MAX_TOOLS = 2000
_SKIPPED = "andy/skipped"


@dataclass(slots=True)
class Listing:
    tools: list[sdk.types.Tool] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    has_resources: bool = False
    skills: list[Any] = field(default_factory=list)
    instructions: str = ""


async def fetch(client: sdk.Client, config: ServerConfig) -> Listing:
    listing, offers = Listing(instructions=client.instructions or ""), client.server_capabilities
    if offers.tools is not None:
        found: dict[str, sdk.types.Tool] = {}
        for page in (fetched := await pages(client.list_tools)):
            listing.skipped += (page.meta or {}).get(_SKIPPED, ())
            for tool in page.tools:
                found.setdefault(tool.name, tool)
        listing.tools = list(found.values())[:MAX_TOOLS]
        if len(found) > MAX_TOOLS:
            listing.skipped.append(f"every tool after the first {MAX_TOOLS:,}")
        elif len(fetched) == MAX_PAGES and fetched[-1].next_cursor is not None:
            listing.skipped.append(f"every tool after the first {MAX_PAGES} pages")
    if config.resources and offers.resources is not None:
        with suppress(sdk.MCPError, ValueError):
            uris = [str(resource.uri) for resource in (await client.list_resources()).resources]
            listing.has_resources = any(not uri.startswith("skill://") for uri in uris) or bool(
                (await client.list_resource_templates()).resource_templates
            )
    if config.skills:
        with suppress(sdk.MCPError, ValueError):  # ValueError: it publishes none
            listing.skills = (
                await client.extension(sdk.SkillsClientExtension).list_skills()
            ).skills
    return listing


async def pages(list_from: Callable[..., Awaitable[Any]]) -> list[Any]:
    """A cursor is opaque, and may be empty or come twice. Only a page that repeats is a loop."""
    found = [await list_from(cursor=None)]
    while (cursor := found[-1].next_cursor) is not None and len(found) < MAX_PAGES:
        try:
            page = await list_from(cursor=cursor)
        except sdk.MCPError as error:
            if cursor or isinstance(error, sdk.ConnectionClosedError):
                raise
            break  # older servers send an empty cursor for "no more"
        if page in found:
            break
        found.append(page)
    return found


async def drop_bad_tools(message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """Client middleware. The SDK would refuse a whole list for one bad tool."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    good, skipped = [], []
    for tool in result["tools"]:
        try:
            schema = {"type": "object", **(tool.get("inputSchema") or {})}
            tool = {**tool, "inputSchema": with_dialect(schema)}
            if tool["inputSchema"]["type"] != "object":
                raise TypeError
            sdk.types.Tool.model_validate(tool)
            given = {key: value for key, value in tool.items() if value is not None}
            good.append({key: value for key, value in given.items() if key != "outputSchema"})
        except (TypeError, AttributeError, ValueError) as error:
            name = tool.get("name") if isinstance(tool, dict) else tool
            cause = "is not valid" if isinstance(error, ValueError) else "takes no object"
            skipped.append(f"{one_line(str(name), 80)}: its definition {cause}")
    return {**result, "tools": good, "_meta": {_SKIPPED: skipped}}
