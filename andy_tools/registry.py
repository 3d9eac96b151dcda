"""The tools that exist, and the fixed views of them that runs use."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from andy_tools.arguments import ArgumentError, parse
from andy_tools.selection import ToolSelection
from andy_tools.tool import Tool, as_tool


class Toolbox:
    """An unchanging set of tools, in a stable order."""

    def __init__(self, tools: Iterable[Tool] = (), withheld: frozenset[str] = frozenset()) -> None:
        self.tools = tuple(tools)
        self.by_name = {tool.name: tool for tool in self.tools}
        self.withheld = withheld
        self.behind: Mapping[str, Tool] = {}
        self.declared = tuple(tool for tool in self.tools if not tool.is_unlisted)
        """Those whose schemas the model is sent."""

    @cached_property
    def guidance(self) -> tuple[str, ...]:
        """Sorted, so that a prompt does not depend on which server was ready first."""
        return tuple(sorted({tool._guidance for tool in self.tools if tool._guidance}))

    def route(self, name: str, arguments: str) -> tuple[str, str]:
        """The tool that a call is really for, and its arguments."""
        # Unwrapped here, so that scheduling, hooks and the gate all see the real tool.
        if (tool := self.by_name.get(name)) is not None and tool.forwards:
            with suppress(ArgumentError):  # the executor reports it
                wrapped = tool.validate(parse(arguments))
                return wrapped["name"], to_json(wrapped["arguments"]).decode()
        return name, arguments

    def narrowed(self, selection: ToolSelection) -> "Toolbox":
        by_plain_name = ToolSelection(exclude=selection.exclude)
        dropped = {
            t.name
            for t in self.tools
            if not (
                selection.allows(t.name)
                and (t.plain_name is t.name or by_plain_name.allows(t.plain_name))
            )
        }
        return Toolbox((t for t in self.tools if t.name not in dropped), self.withheld | dropped)

    def extended(self, tools: Iterable[Tool]) -> "Toolbox":
        added = tuple(tools)
        for tool in added:
            if tool.name in self.by_name or tool.name in self.withheld:
                raise ValueError(
                    f"Two tools are called {tool.name!r}. Rename yours with @tool(name=...)."
                )
        return Toolbox(self.tools + added, self.withheld) if added else self

    def fronted(self, tools: Sequence[Tool]) -> "Toolbox":
        """Add tools that stand in front of those of the same name, and may pass calls on."""
        names = {tool.name for tool in tools}
        if not names:
            return self
        kept = (tool for tool in self.tools if tool.name not in names)
        fronted = Toolbox((*kept, *tools), self.withheld - names)
        fronted.behind = {name: self.by_name[name] for name in names & self.by_name.keys()}
        return fronted


class ToolRegistry:
    """Holds tools by name. A change reaches running agents at their next model request.

    It can be iterated over for its tools, and `name in registry` works.

    Args:
        tools: Tools, or plain functions to make tools of.
        reserved: Names in lower case that MCP servers and plugins may not take.
    """

    def __init__(
        self, tools: Iterable[Callable[..., Any]] = (), *, reserved: Iterable[str] = ()
    ) -> None:
        self._reserved = frozenset(reserved)
        self.toolbox = Toolbox()
        for tool in tools:
            self.register(tool)

    def register(self, function: Callable[..., Any]) -> Tool:
        """Add a tool or a plain function, and return it as a `Tool`.

        Raises ValueError if its name is in use.
        """
        tool = as_tool(function)
        self.toolbox = self.toolbox.extended([tool])
        return tool

    def unregister(self, name: str) -> None:
        """Remove the tool of that name, if there is one."""
        self.toolbox = Toolbox(tool for tool in self if tool.name != name)

    def replace(self, old: Iterable[Tool], new: Iterable[Tool]) -> None:
        """Remove the `old` tools and add the `new` in one step, so that no run sees half of it."""
        leaving = set(old)
        self.toolbox = Toolbox(tool for tool in self if tool not in leaving).extended(new)

    def get(self, name: str) -> Tool | None:
        """Return the tool of that name, or None."""
        return self.toolbox.by_name.get(name)

    def __contains__(self, name: object) -> bool:
        return name in self.toolbox.by_name

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.toolbox.tools)


def names_in_use(registry: ToolRegistry, excepting: Iterable[Tool] = ()) -> frozenset[str]:
    """In lower case, which is how permission rules match them."""
    own = set(excepting)
    return registry._reserved | {tool.name.lower() for tool in registry if tool not in own}
