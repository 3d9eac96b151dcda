"""Which tools one run is offered."""

from collections.abc import Callable, Sequence

from andy_tools.registry import Toolbox, ToolRegistry
from andy_tools.selection import ToolSelection
from andy_tools.support.frozen import frozen
from andy_tools.tiers import TieredToolbox
from andy_tools.tool import Tool

RECALL = "recall"
WRITE_NOTE = "write_note"
DELEGATION = ("agent", "agent_send", "task_list", "task_output", "task_stop")
ENGINE_NAMES = (
    *(RECALL, WRITE_NOTE, "update_plan", "final_answer", "find_tools", "call_tool", "skill"),
    *DELEGATION,
)


@frozen
class Equipment:
    """An agent's tools, before any one run narrows them."""

    registry: ToolRegistry
    selection: ToolSelection | None
    core: ToolSelection | None
    engine_tools: Sequence[Tool]
    memory_tools: Callable[[], Sequence[Tool]]
    ceiling: Sequence[ToolSelection] = ()
    """What the runs above a child were narrowed to."""
    only_reads: bool = False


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
        if taken := {
            n for n in own & self._source.by_name.keys() if not self._source.by_name[n].yields
        }:
            raise ValueError(
                f"The engine has a tool called {min(taken)!r}. Rename yours with @tool(name=...)."
            )
        for each in filter(None, (*self._selections, equipment.core)):
            each._check_against({*ENGINE_NAMES, *self._source.by_name})

    def has_changed(self, view_is_partial: bool) -> bool:
        return (
            self._source is not self._equipment.registry.toolbox
            or view_is_partial > self._remembers
        )

    def build(self, view_is_partial: bool) -> Toolbox:
        toolbox = self._source = self._equipment.registry.toolbox
        self._remembers |= view_is_partial
        selections = [*self._selections, *self._equipment.ceiling]
        for selection in selections:
            toolbox = toolbox.narrowed(selection)
        if self._equipment.only_reads:  # another party's word that a tool only reads is not taken
            reads = (t.name for t in toolbox.tools if t.effect == "read" and t.true_name is None)
            toolbox = toolbox.narrowed(ToolSelection(reads))
        excluded = {name for s in selections for name in s.exclude if name in DELEGATION}
        own = [
            *(tool for tool in self._equipment.engine_tools if tool.name not in excluded),
            *(self._equipment.memory_tools() if self._remembers else ()),
        ]
        toolbox = toolbox.fronted(own)
        if self._equipment.core is None:
            return toolbox
        core = {
            tool.name
            for tool in toolbox.tools
            if tool in own or self._equipment.core.allows(tool.name)
        }
        return TieredToolbox(toolbox, core)
