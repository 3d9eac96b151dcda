"""Which tools one run is offered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from andy_tools.registry import Toolbox, ToolRegistry
from andy_tools.selection import ToolSelection
from andy_tools.tiers import TieredToolbox
from andy_tools.tool import Tool

RECALL = "recall"
WRITE_NOTE = "write_note"
ENGINE_NAMES = (
    *(RECALL, WRITE_NOTE, "update_plan", "final_answer", "find_tools", "call_tool", "skill"),
    *("agent", "agent_send", "task_list", "task_output", "task_stop"),
)


@dataclass(frozen=True, slots=True)
class Equipment:
    """An agent's tools, before any one run narrows them."""

    registry: ToolRegistry
    selection: ToolSelection | None
    core: ToolSelection | None
    engine_tools: Sequence[Tool]
    memory_tools: Callable[[], Sequence[Tool]]


class Toolkit:
    def __init__(
        self, equipment: Equipment, selection: ToolSelection | None, always_remembers: bool
    ) -> None:
        """Raises ValueError for a misspelt selection, or a name that the engine needs."""
        self._equipment = equipment
        self._selections = [s for s in (equipment.selection, selection) if s is not None]
        self._remembers = always_remembers
        self._source = equipment.registry.toolbox
        own = {RECALL, WRITE_NOTE, *(tool.name for tool in equipment.engine_tools)}
        if taken := own & self._source.by_name.keys():
            raise ValueError(
                f"The engine has a tool called {min(taken)!r}. Rename yours with @tool(name=...)."
            )
        for each in filter(None, (*self._selections, equipment.core)):
            each.check_against(own | self._source.by_name.keys())

    def has_changed(self, view_is_partial: bool) -> bool:
        return (
            self._source is not self._equipment.registry.toolbox
            or view_is_partial > self._remembers
        )

    def build(self, view_is_partial: bool) -> Toolbox:
        toolbox = self._source = self._equipment.registry.toolbox
        self._remembers |= view_is_partial
        for selection in self._selections:
            toolbox = toolbox.narrowed(selection)
        own = [
            *self._equipment.engine_tools,
            *(self._equipment.memory_tools() if self._remembers else ()),
        ]
        toolbox = toolbox.extended(own)
        if self._equipment.core is None:
            return toolbox
        core = {
            tool.name
            for tool in toolbox.tools
            if tool in own or self._equipment.core.allows(tool.name)
        }
        return TieredToolbox(toolbox, core)
