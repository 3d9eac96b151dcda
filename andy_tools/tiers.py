"""Tool tiers: only core schemas are sent, and the rest are reached through two fixed tools."""

import re
from collections.abc import Container, Sequence
from copy import copy
from functools import cache, partial
from typing import Any

from andy_tools.registry import Toolbox
from andy_tools.results import ToolError
from andy_tools.support.text import one_line
from andy_tools.tool import Tool

_MAX_FOUND = 5


class TieredToolbox(Toolbox):
    def __init__(self, toolbox: Toolbox, core: Container[str]) -> None:
        declared = [tool for tool in toolbox.declared if tool.name in core]
        template, call = _fixed_tools()
        find = copy(template)  # the schema is costly to build, and the same for everyone
        find.function = partial(find_tools, [t for t in toolbox.tools if t not in declared])
        super().__init__(toolbox.extended([find, call]).tools, toolbox.withheld)
        self.behind = toolbox.behind
        self.declared = (*declared, find, call)


async def find_tools(others: Sequence[Tool], query: str) -> str:
    """Search the tools that are not listed here by keyword. Run one with call_tool."""
    words = set(re.findall(r"[^\W_]{2,}", query[:500].lower()))

    def score(tool: Tool) -> int:
        name, description = tool.name.lower(), tool.description.lower()
        exact = 100 * (name == query.strip().lower())
        return exact + sum(3 * (word in name) + (word in description) for word in words)

    if found := sorted(filter(score, others), key=score, reverse=True)[:_MAX_FOUND]:
        return "\n".join(tool.declaration.decode() for tool in found)
    return f"Nothing matches. The tools are: {one_line(', '.join(t.name for t in others), 2000)}"


async def call_tool(name: str, arguments: dict[str, Any] = {}) -> str:  # noqa: B006
    """Run a tool that find_tools described."""
    raise ToolError("This tool cannot call itself. Name a tool that the search described.")


@cache
def _fixed_tools() -> tuple[Tool, Tool]:
    return Tool(partial(find_tools, ()), effect="read"), Tool(
        call_tool, effect="read", _forwards=True
    )
