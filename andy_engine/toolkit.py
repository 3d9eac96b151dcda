"""Which tools one run is offered."""

from collections.abc import Callable, Sequence

from andy_tools.registry import Toolbox, ToolRegistry
from andy_tools.selection import ToolSelection
from andy_tools.tiers import TieredToolbox
from andy_tools.tool import Tool

RECALL = "recall"
WRITE_NOTE = "write_note"


class Toolkit:
    def __init__(
        self,
        registry: ToolRegistry,
        selections: Sequence[ToolSelection],
        core: ToolSelection | None,
        engine_tools: Sequence[Tool],
        memory_tools: Callable[[], Sequence[Tool]],
        always_remembers: bool,
    ) -> None:
        """Raises ValueError for a misspelt selection, or a name that the engine needs."""
        self._registry = registry
        self._selections = selections
        self._core = core
        self._engine_tools = engine_tools
        self._memory_tools = memory_tools
        self._remembers = always_remembers
        self._source = registry.toolbox
        own = {RECALL, WRITE_NOTE, *(tool.name for tool in engine_tools)}
        if taken := own & self._source.by_name.keys():
            raise ValueError(
                f"The engine has a tool called {min(taken)!r}. Rename yours with @tool(name=...)."
            )
        for selection in filter(None, (*selections, core)):
            selection.check_against(own | self._source.by_name.keys())

    def has_changed(self, view_is_partial: bool) -> bool:
        return self._source is not self._registry.toolbox or view_is_partial > self._remembers

    def build(self, view_is_partial: bool) -> Toolbox:
        toolbox = self._source = self._registry.toolbox
        self._remembers |= view_is_partial
        for selection in self._selections:
            toolbox = toolbox.narrowed(selection)
        own = [*self._engine_tools, *(self._memory_tools() if self._remembers else ())]
        toolbox = toolbox.extended(own)
        if self._core is None:
            return toolbox
        core = {tool.name for tool in toolbox.tools if tool in own or self._core.allows(tool.name)}
        return TieredToolbox(toolbox, core)
