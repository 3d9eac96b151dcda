"""Reading one entry of the journal back, in pages."""

from collections import Counter
from collections.abc import Iterable, Sequence

from andy_engine.journal.entries import Entry, NoteWritten, PlanRevised
from andy_engine.journal.messages import AssistantMessage, Message, Notice, ToolMessage, UserMessage
from andy_tools.attachments import Attachment
from andy_tools.results import attachments_in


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
    """Images and files follow the text, one to a page, as if each were one more character."""
    _, text = readable(entry) or ("", "")
    if offset < len(text):
        end = min(offset + max(limit, 1), len(text))
        shown = f"characters {offset} to {end} of {len(text)}"
    else:
        end = offset + 1
        kinds = (type(each).__name__.lower() for each in attachment_at(entry, offset))
        shown = next((f"{kind} {end - len(text)}" for kind in kinds), "nothing more")
    more = f" Go on with offset={end}." if end < len(text) + len(attachments_of(entry)) else ""
    return f"[ref {ref}, {shown}.{more}]\n{text[offset:end]}"


def attachment_at(entry: Entry, offset: int) -> Sequence[Attachment]:
    place = offset - len((readable(entry) or ("", ""))[1])
    return attachments_of(entry)[place : place + 1] if place >= 0 else ()


def attachments_of(entry: Entry) -> Sequence[Attachment]:
    if isinstance(entry, ToolMessage):
        result = entry.result
        return attachments_in(result) if result.images or result.files else ()
    return (*entry.images, *entry.files) if isinstance(entry, UserMessage) else ()


def attached(message: Message) -> str:
    """Such as "2 images and 1 files", or nothing."""
    kinds = Counter(type(each).__name__.lower() for each in attachments_of(message))
    return " and ".join(f"{count} {kind}s" for kind, count in kinds.items())
