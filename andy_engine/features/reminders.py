"""Showing the model hidden passages that bear on a new message or window, before it asks."""

import re

from andy_engine.context.reading import text_of
from andy_engine.context.tokens import message_weight
from andy_engine.features.names import UPDATE_PLAN
from andy_engine.features.searching import search_hidden
from andy_engine.journal.entries import Reminded
from andy_engine.journal.messages import Notice, ToolMessage
from andy_engine.recall import excerpts
from andy_engine.recall.passages import Passage
from andy_engine.runtime.run import Run
from andy_tools.support.logs import log_failure

_QUOTED_KINDS = ("user", "assistant", "tool")  # a note, a plan or a notice may no longer hold
_PLAN_CALL = re.compile(rf'{UPDATE_PLAN}\(|"status": ?"(pending|in_progress|completed|cancelled)"')
_QUERY_CHARS = 1000  # from each end of each message


async def remind(run: Run) -> None:
    fit, view = run.fit(), run.conversation.view
    spare = fit.gauge.weight_within(fit.input_limit - fit.gauge.tokens(fit.weight))
    weight = min(fit.reminder_weight(run.setup.limits), spare) - message_weight(Notice("", ""))
    try:
        ranked = await search_hidden(run, _query(run)) if weight > 0 else []
    except Exception as error:  # a run can do without
        return log_failure("reminder_failed", error)
    quoted = {place for row in view.rows for place in row.quotes}
    shown = text_of(view.messages) if ranked else ""
    useful = (
        passage
        for passage in ranked
        if passage.kind in _QUOTED_KINDS
        and passage[:2] not in quoted
        and passage.text not in shown
        and not (run.conversation.digest.plan_ids and _shows_a_plan(passage))
    )
    text, chosen = excerpts.reminder(useful, weight)
    if chosen:
        run.record(Reminded(text, tuple(passage[:2] for passage in chosen)))


def _shows_a_plan(passage: Passage) -> bool:
    if passage.kind == "assistant":
        return _PLAN_CALL.search(passage.text) is not None
    return passage.speaker.endswith(f" {UPDATE_PLAN}")


def _query(run: Run) -> str:
    """The new messages or, as a window starts, the request and what the model did last."""
    view, reply = run.conversation.view, run.state.reply
    unanswered = view.unanswered
    rows = [row for row in view.requests if row.ref in unanswered] or view.requests
    texts = [row.original.text for row in rows if not isinstance(row.original, ToolMessage)]
    if not unanswered and reply is not None:
        texts += [reply.text, *(call.readable_arguments for call in reply.tool_calls)]
    long = 2 * _QUERY_CHARS
    return "\n".join(
        t if len(t) < long else f"{t[:_QUERY_CHARS]} {t[-_QUERY_CHARS:]}" for t in texts
    )
