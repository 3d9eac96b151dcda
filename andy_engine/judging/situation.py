"""What the hooks tell a judge about the run that they are in."""

from andy_engine.run import current_run
from andy_tools.text import shorten

_MAX_REQUEST_CHARS = 20_000


def user_request() -> str:
    """The user's words for this run. In a child, its task follows them."""
    run, texts = current_run(), list[str]()
    while run is not None:
        label = "" if run.parent is None else "Task given to a sub-agent, not by the user: "
        texts[:0] = [
            label + getattr(row.original, "text", "") for row in run.conversation.view.requests
        ]
        run = run.parent
    return shorten("\n".join(texts), _MAX_REQUEST_CHARS)
