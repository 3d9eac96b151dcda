"""The journal entries that a model sees."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Any, Literal

from pydantic_core import to_json

from andy_tools.arguments import parse
from andy_tools.attachments import Attachment, File, Image, apart, checked_attachment
from andy_tools.results import ToolResult
from andy_tools.support.frozen import frozen
from andy_tools.support.text import clean

Finish = Literal["stop", "length", "content_filter", "paused", "interrupted"]
UserInput = str | Image | File | Sequence[str | Image | File]


@frozen
class UserMessage:
    text: str
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()
    kind: Literal["user"] = field(default="user", kw_only=True, repr=False)


@frozen
class ToolCall:
    name: str
    arguments: str = "{}"
    """JSON text. In the journal it is always a valid object."""
    _: KW_ONLY
    id: str = ""
    """The id used on the wire. In the journal it is unique within any request."""
    key: str = ""
    """Andy's own name for the call, unique everywhere. Set when the reply is journalled."""
    broken_arguments: str | None = None
    """What the model wrote, when that was not a JSON object."""
    extras: Mapping[str, Any] | None = None

    @property
    def readable_arguments(self) -> str:
        """What the model wrote, with `\\u` escapes turned back into letters."""
        if self.broken_arguments is not None:
            return self.broken_arguments
        return (
            to_json(parse(self.arguments)).decode() if "\\u" in self.arguments else self.arguments
        )


@frozen
class ReplyPart:
    """One block of a reply. Its text and its calls are held by the message, and not here again."""

    kind: Literal["text", "call", "reasoning", "other"]
    chars: int = 0
    """How much of the message's text is this part's."""
    native: Mapping[str, Any] | None = None
    """The rest of the vendor's block, such as a signature or citations."""


@frozen
class Citation:
    """A source that a vendor's own tool gave the model."""

    url: str
    title: str = ""
    text: str = ""
    """The part of the reply that rests on it."""


@frozen
class AssistantMessage:
    """One reply of the model."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    _: KW_ONLY
    finish: Finish = "stop"
    reasoning: str = ""
    extras: Mapping[str, Any] | None = None
    """Opaque provider fields, such as signed thinking blocks. Sent back only to `origin`."""
    origin: str = ""
    parts: tuple[ReplyPart, ...] = field(default=(), repr=False)
    """The reply's blocks in their order, so that it goes back to `origin` as it came."""
    citations: tuple[Citation, ...] = field(default=(), repr=False)
    seal: str = field(default="", repr=False)
    """A digest of the text and, if the model's signatures cover that, of the request."""
    kind: Literal["assistant"] = field(default="assistant", repr=False)


@frozen
class ToolMessage:
    call_key: str
    result: ToolResult
    kind: Literal["tool"] = field(default="tool", kw_only=True, repr=False)


@frozen
class Notice:
    """Something the engine tells the model."""

    topic: str
    text: str
    kind: Literal["notice"] = field(default="notice", kw_only=True, repr=False)


Message = UserMessage | AssistantMessage | ToolMessage | Notice


def user_message(content: UserInput) -> UserMessage:
    """Check and clean what the host passed as one message."""
    parts = content if isinstance(content, list | tuple) else [content]
    for part in parts:
        if not isinstance(part, str | Image | File):
            raise TypeError(
                f"A message holds text, Image and File parts, not {type(part).__name__}."
            )
    text = clean("\n".join(part for part in parts if isinstance(part, str)))
    try:
        images, files = apart([checked_attachment(p) for p in parts if isinstance(p, Attachment)])
    except ValueError as problem:
        raise ValueError(f"Cannot send the message: {problem}.") from None
    if not (images or files) and (not text or text.isspace()):
        raise ValueError("The message is empty. Pass some text or an Image.")
    return UserMessage(text, images, files)
