"""Which tools one run is offered."""

from andy_engine.runtime.options import Selection, Setup, selection
from andy_tools.registry import Toolbox
from andy_tools.selection import ToolSelection, check_names
from andy_tools.tiers import TieredToolbox


class ToolOffer:
    def __init__(self, setup: Setup, narrowing: Selection | None) -> None:
        """Raises ValueError for a misspelt selection, or a name that the engine needs."""
        self._setup = setup
        chosen = map(selection, (setup.options["tool_selection"], narrowing))
        self._selections = [each for each in chosen if each is not None]
        self._core = selection(setup.options["core_tools"])
        self._is_under_pressure = setup.limits.continues or setup.limits.remembers
        self._source = source = setup.options["registry"].toolbox
        for name in (name for feature in setup.features for name in feature.tool_names):
            if name in source.by_name and not source.by_name[name].yields:
                raise ValueError(
                    f"The engine has a tool called {name!r}. Rename yours with @tool(name=...)."
                )
        for each in filter(None, (*self._selections, self._core)):
            check_names(each, {*setup.reserved_names, *source.by_name})

    def has_changed(self, view_is_partial: bool) -> bool:
        is_stale = self._source is not self._setup.options["registry"].toolbox
        return is_stale or view_is_partial > self._is_under_pressure

    def build(self, view_is_partial: bool) -> Toolbox:
        setup, core = self._setup, self._core
        toolbox = self._source = setup.options["registry"].toolbox
        self._is_under_pressure |= view_is_partial
        selections = [*self._selections, *setup.ceiling]
        for each in selections:
            toolbox = toolbox.narrowed(each)
        if setup.only_reads:
            toolbox = toolbox.narrowed(reads_in(toolbox))
        own = [
            tool
            for feature in setup.features
            if self._is_under_pressure or not feature.waits_for_pressure
            for tool in feature.tools()
            if not (feature.is_optional and any(tool.name in s.exclude for s in selections))
        ]
        toolbox = toolbox.fronted(own)
        if core is None:
            return toolbox
        declared = {tool.name for tool in toolbox.tools if tool in own or core.allows(tool.name)}
        return TieredToolbox(toolbox, declared)


def reads_in(toolbox: Toolbox) -> ToolSelection:
    """Another party's word that a tool only reads is not taken."""
    return ToolSelection(
        t.name for t in toolbox.tools if t.effect == "read" and t.true_name is None
    )
