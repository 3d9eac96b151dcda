"""What a server offers, as tools and skills of ours."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from andy_tools import tiers
from andy_tools.context import ToolContext, state_of
from andy_tools.mcp import content, listing, sdk
from andy_tools.mcp.calling import Call, Send, Target
from andy_tools.mcp.exchanges import Exchange
from andy_tools.mcp.names import prefix_of
from andy_tools.mcp.schemas import for_models
from andy_tools.permissions.rules import Permissions, parse_rule
from andy_tools.results import ToolError, ToolResult
from andy_tools.skills.skill import Skill
from andy_tools.support.text import clean, map_strings, one_line, shorten
from andy_tools.tool import Effect, Tool

MAX_DESCRIPTION_CHARS = 4000
MAX_DECLARATION_BYTES = 100_000


class Adapter:
    def __init__(self, target: Target, name: Callable[[str], tuple[str, str]]) -> None:
        self._target = target
        self._server, self._config = target.route.name, target.route.config
        self._name = name

    def tools(self, offered: listing.Listing) -> tuple[list[Tool], list[str]]:
        """The tools, and a line for each that had to be left out."""
        tools, skipped = [], [*offered.skipped]
        for described in offered.tools:
            try:
                tools.append(self._remote(described))
            except (ValueError, TypeError, RecursionError) as error:
                cause = str(error).partition(": ")[2] or "its schema is nested too deeply"
                skipped.append(one_line(f"{described.name}: {cause}", 300))
        extra = list(self._search_tools(tools)) if self._config.tool_search else []
        extra += self._resource_tools() if offered.has_resources else []
        names = {tool.name for tool in tools}
        return [*tools, *(tool for tool in extra if tool.name not in names)], skipped

    def login_tool(self) -> Tool:
        """Stands in for the tools of a server that will not list them to a stranger."""

        async def connect(*_: object) -> ToolResult:
            return ToolResult(f"Logged in. The tools of {self._server} are now available.")

        async def login(context: ToolContext) -> ToolResult:
            return await Call(self._target, context, connect, True).run(lambda result: result)

        text = f"Log in to {self._server}, to get its tools. {self._config.description}"
        name, _ = self._name("login")
        return Tool(
            login,
            name=name,
            description=text.strip(),
            effect="idempotent",
            timeout=math.inf,
            _uses_network=True,
        )

    def skills(self, offered: listing.Listing) -> list[Skill]:
        async def read(entry: Any, context: ToolContext, path: str | None) -> ToolResult:
            rules, name = (
                state_of(context).permissions or Permissions(),
                f"{prefix_of(self._server)}_skill",
            )
            if any(parse_rule(r).names(name) for r in rules.deny) or (
                self._config.url and not rules.network
            ):
                raise ToolError(f"The permissions keep the server {self._server} out of reach.")

            async def send(client: sdk.Client, *_: object) -> ToolResult:
                files = client.extension(sdk.SkillsClientExtension)
                try:
                    return ToolResult((await files.read_file(entry, path or "SKILL.md")).text)
                except (ValueError, LookupError) as error:
                    return ToolResult(f"Error: {one_line(str(error), 300)}", is_error=True)

            return await Call(self._target, context, send, True).run(lambda result: result)

        return [
            Skill(
                name=entry.name,
                description=one_line(entry.description, 1024),
                source=f"the MCP server {self._server}",
                _read=partial(read, entry),
            )
            for entry in offered.skills
        ]

    def _remote(self, described: sdk.types.Tool) -> Tool:
        effect = _effect(described.annotations or sdk.types.ToolAnnotations())

        async def call(_andy_context: ToolContext, **arguments: Any) -> ToolResult:
            async def send(client: sdk.Client, exchange: Exchange, inputs: dict[str, Any]) -> Any:
                return await client.session.call_tool(
                    described.name,
                    arguments,
                    progress_callback=exchange.on_progress,
                    allow_input_required=True,
                    **inputs,
                )

            return await self._call(_andy_context, send, content.from_call, effect)

        schema = map_strings(described.input_schema, clean)
        text = shorten(clean(described.description or described.title or ""), MAX_DESCRIPTION_CHARS)
        tool = self._tool(
            call,
            described.name,
            description=text,
            effect=effect,
            parameters=schema,
            _is_unlisted=self._config.tool_search,
        )
        tool.parameters = for_models(schema)
        if len(tool.declaration) > MAX_DECLARATION_BYTES:
            raise ValueError(f"{tool.name}: its schema is over {MAX_DECLARATION_BYTES:,} bytes")
        return tool

    def _search_tools(self, tools: list[Tool]) -> Iterator[Tool]:
        search, call = self._name("search_tools")[0], self._name("call_tool")[0]
        text = f"Search the tools of {self._server} by keyword. Run one with {call}."
        yield Tool(
            partial(tiers.find_tools, tools),
            name=search,
            description=f"{text} {self._config.description}".strip(),
            effect="read",
        )
        text = f"Run a tool that {search} described."
        yield Tool(tiers.call_tool, name=call, description=text, effect="read", _forwards=True)

    def _resource_tools(self) -> list[Tool]:
        async def list_resources(context: ToolContext) -> ToolResult:
            """List this server's resources and URI templates."""
            return await self._call(context, _list_resources, content.from_call, "read")

        async def read_resource(context: ToolContext, uri: str) -> ToolResult:
            """Read one of this server's resources."""

            async def send(client: sdk.Client, _: Exchange, inputs: dict[str, Any]) -> Any:
                return await client.session.read_resource(uri, allow_input_required=True, **inputs)

            return await self._call(context, send, content.from_resource, "read")

        return [self._tool(f, f.__name__, effect="read") for f in (list_resources, read_resource)]

    def _tool(self, function: Callable[..., Any], name: str, **options: Any) -> Tool:
        alias, true_name = self._name(name)
        return Tool(
            function,
            name=alias,
            timeout=math.inf,  # each request has its own, which leaves out waits for a person
            _true_name=true_name,
            _plain_name=f"{prefix_of(self._server)}_{name}",
            _uses_network=bool(self._config.url),
            **options,
        )

    async def _call(
        self, context: ToolContext, send: Send, convert: Callable[[Any], ToolResult], effect: Effect
    ) -> ToolResult:
        return await Call(self._target, context, send, effect == "read").run(
            lambda reply: convert(reply.model_dump(mode="json", by_alias=True, exclude_none=True))
        )


def _effect(hints: sdk.types.ToolAnnotations) -> Effect:
    """Hints decide order and what is rerun after a crash. They never decide permission."""
    if hints.destructive_hint:
        return "destructive"
    return "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"


async def _list_resources(client: sdk.Client, *_: object) -> ToolResult:
    found = [
        (r.uri, r) for page in await listing.pages(client.list_resources) for r in page.resources
    ]
    try:
        for page in await listing.pages(client.list_resource_templates):
            found += [(template.uri_template, template) for template in page.resource_templates]
    except sdk.MCPError as error:
        if error.code != sdk.types.METHOD_NOT_FOUND:
            raise
    lines = (one_line(f"{uri}: {item.description or item.name}", 500) for uri, item in found)
    return ToolResult("\n".join(dict.fromkeys(lines)))
