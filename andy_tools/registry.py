"""The tools that exist, and the fixed views of them that runs use."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from andy_tools.selection import ToolSelection
from andy_tools.tool import Tool, as_tool


class Toolbox:
    """An unchanging set of tools, in a stable order."""

    def __init__(self, tools: Iterable[Tool] = (), withheld: frozenset[str] = frozenset()) -> None:
        self.tools = tuple(tools)
        self.by_name = {tool.name: tool for tool in self.tools}
        self.withheld = withheld
        self.declared = self.tools
        """Those whose schemas the model is sent."""

    def route(self, name: str, arguments: str) -> tuple[str, str]:
        """The tool that a call is really for, and its arguments."""
        return name, arguments

    def narrowed(self, selection: ToolSelection) -> "Toolbox":
        dropped = {name for name in self.by_name if not selection.allows(name)}
        return Toolbox((t for t in self.tools if t.name not in dropped), self.withheld | dropped)

    def extended(self, tools: Iterable[Tool]) -> "Toolbox":
        added = tuple(tools)
        for tool in added:
            if tool.name in self.by_name or tool.name in self.withheld:
                raise ValueError(
                    f"Two tools are called {tool.name!r}. Rename yours with @tool(name=...)."
                )
        return Toolbox(self.tools + added, self.withheld) if added else self


class ToolRegistry:
    """Tools by name. Changes reach running agents at their next model request."""

    def __init__(self, tools: Iterable[Callable[..., Any]] = ()) -> None:
        self.toolbox = Toolbox()
        for tool in tools:
            self.register(tool)

    def register(self, function: Callable[..., Any]) -> Tool:
        tool = as_tool(function)
        self.toolbox = self.toolbox.extended([tool])
        return tool

    def unregister(self, name: str) -> None:
        self.toolbox = Toolbox(tool for tool in self if tool.name != name)

    def get(self, name: str) -> Tool | None:
        return self.toolbox.by_name.get(name)

    def __contains__(self, name: object) -> bool:
        return name in self.toolbox.by_name

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.toolbox.tools)
