"""A chat's messages as the journal holds them, and as their user saw them."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from fastapi import HTTPException

from andy_engine.journal.entries import Entry
from andy_engine.journal.messages import AssistantMessage, ToolMessage, UserMessage
from andy_tools.attachments import File
from andy_tools.results import ToolResult
from andy_tools.support.text import clean

_CONTEXT_FILE = "page-context.txt"
_CONTEXT = "What the application showed the user when they sent this message:"
_AGAIN = (
    "The user has asked for a new answer to this message. Answer it afresh. What earlier calls "
    "did is still done, so do not do it again."
)
_AGAIN_NOTE = re.compile(rf'\n\n<regenerate ref="(\d{{1,12}})">{re.escape(_AGAIN)}</regenerate>\Z')
_STORED_ID = re.compile(r"andy-user-(\d{1,9})")


def user_id(ref: int) -> str:
    return f"andy-user-{ref}"


def reply_id(ref: int) -> str:
    return f"andy-reply-{ref}"


def ref_in(id: str) -> int | None:
    return int(found[1]) if (found := _STORED_ID.fullmatch(id)) else None


def uploaded(data: str, media_type: str, name: object) -> File:
    try:
        return File(base64.b64decode(data), media_type, name if isinstance(name, str) else "")
    except ValueError:
        raise HTTPException(422, "A file's data is not valid base64.") from None


def with_context(message: UserMessage, context: Sequence[tuple[str, str]]) -> UserMessage:
    """As a file: it comes from the client, so it must weigh no more than the user's words."""
    if not context:
        return message
    text = "\n\n".join([_CONTEXT, *(f"{about}:\n{value}" for about, value in context)])
    file = File(clean(text).encode(), "text/plain", _CONTEXT_FILE)
    return replace(message, files=(*message.files, file))


def asked_again(message: UserMessage, ref: int) -> UserMessage:
    return replace(message, text=f'{message.text}\n\n<regenerate ref="{ref}">{_AGAIN}</regenerate>')


def as_written(entry: Entry) -> UserMessage | None:
    """A user's message, without what was added to it here."""
    if not isinstance(entry, UserMessage):
        return None
    files = tuple(file for file in entry.files if file.name != _CONTEXT_FILE)
    return replace(entry, text=_AGAIN_NOTE.sub("", entry.text), files=files)


@dataclass
class Exchange:
    """A user's message, and all that the agent said and did before the next."""

    ref: int
    first_ref: int
    """Where the message was first sent, if this is a new answer to it."""
    message: UserMessage | None
    replies: dict[int, AssistantMessage] = field(default_factory=dict)
    results: dict[str, ToolResult] = field(default_factory=dict)


def exchanges_in(entries: Iterable[Entry]) -> list[Exchange]:
    """A regenerated answer takes the place of all that followed its message, as on the page."""
    found = [Exchange(0, 0, None)]
    for ref, entry in enumerate(entries):
        if isinstance(entry, UserMessage):
            first_ref = int(again[1]) if (again := _AGAIN_NOTE.search(entry.text)) else ref
            while len(found) > 1 and found[-1].first_ref >= first_ref:
                found.pop()
            found.append(Exchange(ref, first_ref, as_written(entry)))
        elif isinstance(entry, AssistantMessage):
            found[-1].replies[ref] = entry
        elif isinstance(entry, ToolMessage):
            found[-1].results[entry.call_key] = entry.result
    return found
