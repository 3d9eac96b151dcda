"""Stored tool selections, which a deploy may have left naming a tool that is gone."""

import logging
from collections.abc import Iterable, Sequence

from andy_engine.runtime.options import Selection, Setup, selection
from andy_engine.runtime.run import Run
from andy_tools.selection import ToolSelection
from andy_tools.support.globs import has_wildcard
from andy_tools.support.logs import log


def allow_stale_names(
    setup: Setup, stored: Iterable[Selection | None], offered: Sequence[str] | None
) -> None:
    """An excluded tool may have been renamed, so then only those `offered` before are kept."""
    known = {*setup.reserved_names, *setup.options["registry"].toolbox.by_name}
    for each in filter(None, map(selection, stored)):
        named = (*(each.include or ()), *each.exclude)
        if stale := {name for name in named if name not in known and not has_wildcard(name)}:
            log(logging.WARNING, "stored_selection_is_stale", names=sorted(stale))
            setup.reserved_names = [*setup.reserved_names, *stale]
            if offered is not None and stale & {*each.exclude}:
                setup.ceiling = (*setup.ceiling, ToolSelection(offered))


def offered_by(run: Run) -> tuple[str, ...] | None:
    chosen = map(selection, (run.setup.options["tool_selection"], run.options.tool_selection))
    excludes = any(each.exclude for each in chosen if each is not None)
    return tuple(run.toolbox.by_name) if excludes else None
