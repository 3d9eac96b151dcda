"""What the hooks tell a judge about the run that they are in."""

from collections.abc import Sequence
from itertools import islice

from andy_engine.journal.entries import Entry
from andy_engine.journal.messages import AssistantMessage, UserMessage
from andy_engine.runtime.run import current_run
from andy_tools.support.text import shorten

_MAX_REQUEST_CHARS = 20_000
_EARLIER_MESSAGES = 4
_MAX_EARLIER_CHARS = 1000


def user_request() -> str:
    """The user's words for this run, after the last few that give a bare "yes" its meaning."""
    run, texts = current_run(), list[str]()
    while run is not None:
        view, above = run.conversation.view, run.parent
        said = [getattr(row.original, "text", "") for row in view.requests]
        if above is not None and above.conversation.children[run.conversation.name][0].is_for_model:
            texts[:0] = [f"Task given to a sub-agent, not by the user: {text}" for text in said]
            run = above
        else:
            start = view.requests[0].ref if view.requests else 0
            return shorten(
                "\n".join(
                    [
                        *_earlier(run.conversation.entries[run.conversation.cleared_at : start]),
                        *said,
                        *texts,
                    ]
                ),
                _MAX_REQUEST_CHARS,
            )
    return ""


def _earlier(entries: Sequence[Entry]) -> list[str]:
    spoken = (
        e for e in reversed(entries) if isinstance(e, UserMessage | AssistantMessage) and e.text
    )
    latest = reversed(list(islice(spoken, _EARLIER_MESSAGES)))
    return [f"Earlier, the {e.kind} said: {shorten(e.text, _MAX_EARLIER_CHARS)}" for e in latest]
