"""What both terminals say about a chat, around its transcript."""

from importlib.metadata import version

from rich.text import Text

from andy_engine.cli.chat import Chat
from andy_engine.cli.showing import brief, short_path, visible

_MAX_QUEUED = 3


def banner(chat: Chat) -> Text:
    model = chat.workspace.model_of(chat.instance)
    where = f" at {model.host}" * bool(model.host)
    facts = [
        f"{model.name}{where}",
        short_path(chat.folder) + " (not trusted)" * (not chat.is_trusted),
    ]
    return Text.assemble(
        (f"Andy {version('andy-engine')}", "bold cyan"),
        (visible(f"  {'  ·  '.join(facts)}"), "dim"),
    )


def waiting_lines(chat: Chat) -> list[str]:
    """What has been typed and not yet taken."""
    typed = [chat.transcript.typed_as.get(text, text) for text in chat.queued]
    lines = [f"Queued: {brief(text, 200)}" for text in typed[:_MAX_QUEUED]]
    if len(typed) > _MAX_QUEUED:
        lines.append(f"Queued: {len(typed) - _MAX_QUEUED} more")
    return [*lines, *[f"Held until this run ends: {brief(chat.held, 200)}"] * bool(chat.held)]
