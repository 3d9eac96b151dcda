"""Where a checkpoint may cut the view. A cut never parts a call from its result."""

from collections.abc import Iterator

from andy_engine.context.view import Row, View
from andy_engine.journal.messages import AssistantMessage, ToolMessage, UserMessage


def keep_rounds(view: View, rounds: int, max_weight: float, end: int) -> int:
    """Keep this run's latest `rounds` and whatever follows them, as far as they fit."""
    objective = view.requests[0].ref if view.requests else -1
    cut, weight, seen = end, 0, 0
    for row in _newest_first(view):
        weight += row.weight
        seen += isinstance(row.shown, AssistantMessage) and bool(row.shown.tool_calls)
        if row.ref <= objective or seen > rounds or weight > max_weight:
            break
        if not isinstance(row.shown, ToolMessage):
            cut = row.ref
        if 0 < seen == rounds:
            break
    return cut


def keep_exchanges(view: View, max_weight: float) -> int:
    """Before a run's first request: keep its message, and the latest exchanges that fit."""
    cut, weight = view.requests[0].ref, 0
    for row in _newest_first(view):
        if row.ref < view.requests[0].ref:
            weight += row.weight
            if weight > max_weight or row.ref < 0:
                break
            if isinstance(row.shown, UserMessage):
                cut = row.ref
    return cut


def _newest_first(view: View) -> Iterator[Row]:
    """Without the reminders, which no checkpoint keeps."""
    return (row for row in reversed(view.rows) if not row.quotes)
