"""Reading one entry of the journal back, in pages."""

from collections.abc import Iterable, Sequence

from andy_engine.journal.entries import Entry, NoteWritten, PlanRevised
from andy_engine.journal.messages import AssistantMessage, Notice, ToolMessage, UserMessage
from andy_tools.attachments import Image


def readable(entry: Entry) -> tuple[str, str] | None:
    """Whose words an entry holds, and those words."""
    match entry:
        case ToolMessage():
            return "tool result", entry.result.text
        case UserMessage():
            return "user", entry.text
        case AssistantMessage():
            calls = (f"{c.name}({c.readable_arguments})" for c in entry.tool_calls)
            return "you", "\n".join(filter(None, (entry.text, *calls)))
        case Notice():
            return "notice", entry.text
        case NoteWritten():
            return "your note", entry.text
        case PlanRevised():
            return "plan", str(entry.plan)
    return None


def text_of(entries: Iterable[Entry]) -> str:
    return "\n".join(text for _, text in filter(None, map(readable, entries)))


def page(entry: Entry, ref: int, offset: int, limit: int) -> str:
    """An entry's images follow its text, one to a page, as if each were one more character."""
    _, text = readable(entry) or ("", "")
    if offset < len(text):
        end = min(offset + max(limit, 1), len(text))
        shown = f"characters {offset} to {end} of {len(text)}"
    else:
        end = offset + 1
        shown = f"image {end - len(text)}" if image_at(entry, offset) else "nothing more"
    more = f" Go on with offset={end}." if end < len(text) + len(images_of(entry)) else ""
    return f"[ref {ref}, {shown}.{more}]\n{text[offset:end]}"


def image_at(entry: Entry, offset: int) -> Sequence[Image]:
    place = offset - len((readable(entry) or ("", ""))[1])
    return images_of(entry)[place : place + 1] if place >= 0 else ()


def images_of(entry: Entry) -> Sequence[Image]:
    if isinstance(entry, ToolMessage):
        return entry.result.images
    return entry.images if isinstance(entry, UserMessage) else ()
