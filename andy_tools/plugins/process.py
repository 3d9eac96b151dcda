"""Running an approved plugin's command, and taking its tools over MCP."""

import json
import math
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from andy_tools.mcp import instructions, listing, sdk
from andy_tools.mcp.calling import Target
from andy_tools.mcp.config import ServerConfig
from andy_tools.mcp.connection import Connection, Route
from andy_tools.mcp.errors import McpError
from andy_tools.mcp.logins import Logins
from andy_tools.mcp.remote_tools import Adapter
from andy_tools.plugins.manifest import Plugin, PluginError
from andy_tools.support.clock import SYSTEM_CLOCK
from andy_tools.support.text import SHORTEST_SECRET, looks_secret
from andy_tools.tool import Tool

SETTINGS_VARIABLE = "ANDY_PLUGIN_SETTINGS"


@asynccontextmanager
async def started(
    plugin: Plugin, copy: Path, settings: Mapping[str, Any]
) -> AsyncIterator[list[Tool]]:
    """Its tools are those of the first listing. If it dies, the next call starts it again."""
    assert plugin._origin.program is not None
    config = ServerConfig(
        command=[str(copy / plugin._origin.program), *plugin._origin.command[1:]],
        env={SETTINGS_VARIABLE: json.dumps(dict(settings), default=str)},
        resources=False,
        skills=False,
    )
    secrets = tuple(_secrets("", settings))
    route = Route(
        name=plugin.name,
        config=config,
        folder=copy,
        secrets=secrets,
        clock=SYSTEM_CLOCK,
        noun="plugin",
    )
    offered = listing.Listing()

    async def list_tools(client: sdk.Client) -> None:
        nonlocal offered
        offered = await listing.fetch(client, config)

    logins = Logins(plugin.name, config, None, None, copy)  # a process is never logged in to
    connection = Connection(
        route,
        partial(logins.auth, None),
        middleware=[listing.drop_bad_tools],
        on_news=list_tools,
        on_down=lambda: None,
    )
    async with aclosing(connection):
        try:
            await connection.borrow()
        except McpError as error:
            raise PluginError(str(error)) from None
        target = Target(route, logins, lambda _: connection, math.inf)
        tools, skipped = Adapter(target, lambda name: (name, name)).tools(offered)
        if skipped:
            raise PluginError(f"{route.title} has a tool that cannot be used. {skipped[0]}")
        instructions.attach(offered.instructions, tools, route)
        yield [_as_approved(tool) for tool in tools]


def _as_approved(tool: Tool) -> Tool:
    """Timed and gated like a Python plugin's, unless its hint is one that a person should weigh."""
    tool.plain_name, tool.timeout = tool.name, None
    if tool.effect != "destructive":
        tool.true_name = None
    return tool


def _secrets(name: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _secrets(str(key), inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(name, inner)
    elif isinstance(value, str) and len(value) >= SHORTEST_SECRET and looks_secret(name, value):
        yield value
