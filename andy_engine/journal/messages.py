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
    """A message from the user, with any images and files.

    In a `ModelRequest`, a checkpoint has this form too.
    """

    text: str
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()
    kind: Literal["user"] = field(default="user", kw_only=True, repr=False)


@frozen
class ToolCall:
    """The model's request to run one tool."""

    name: str
    """The tool's name."""
    arguments: str = "{}"
    """The arguments, as JSON text. In a call that the engine gives you it is always an object."""
    _: KW_ONLY
    id: str = ""
    """The id that the provider knows the call by. It is unique only within one request."""
    key: str = ""
    """Andy's own id for the call, which is unique everywhere. A provider leaves it empty."""
    broken_arguments: str | None = None
    """What the model wrote, when that was not a JSON object."""
    extras: Mapping[str, Any] | None = None
    """Opaque fields that the provider wants back with the call, such as a signature."""

    @property
    def readable_arguments(self) -> str:
        """The arguments as the model wrote them, with Unicode escapes turned back into letters."""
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
    """A source that a tool of the vendor's, such as its web search, gave the model."""

    url: str
    title: str = ""
    text: str = ""
    """The part of the reply that rests on it."""


@frozen
class AssistantMessage:
    """One reply of the model: its text, and the tools that it wants called.

    To change one in a hook, use `dataclasses.replace`. `extras`, `parts` and `seal` belong to the
    transports: what they hold may change in any release, so pass them on unread.
    """

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    _: KW_ONLY
    finish: Finish = "stop"
    """Why the reply ended.

    - "stop": the model had finished, with an answer or with calls.
    - "length": the output limit cut it off.
    - "content_filter": the provider's filter stopped it.
    - "paused": the vendor paused while its own tools worked, and the turn goes on.
    - "interrupted": the user cancelled the run while it was being written.
    """
    reasoning: str = ""
    """As much of the model's reasoning as the provider shows."""
    extras: Mapping[str, Any] | None = None
    """Opaque provider fields, such as signed thinking blocks. Sent back only to `origin`."""
    origin: str = ""
    """The endpoint that wrote the reply."""
    parts: tuple[ReplyPart, ...] = field(default=(), repr=False)
    """Opaque: the reply's blocks in order, so that it goes back to `origin` as it came."""
    citations: tuple[Citation, ...] = field(default=(), repr=False)
    """The sources that `provider_tools` gave this reply."""
    seal: str = field(default="", repr=False)
    """Opaque: a digest that tells whether the signed blocks in `parts` still hold."""
    kind: Literal["assistant"] = field(default="assistant", repr=False)


@frozen
class ToolMessage:
    """The result of one tool call, as a message for the model."""

    call_key: str
    """The `key` of the `ToolCall` that it answers."""
    result: ToolResult
    kind: Literal["tool"] = field(default="tool", kw_only=True, repr=False)


@frozen
class Notice:
    """Something that the engine or the host tells the model, such as that this is its last turn."""

    topic: str
    """A short name for what it is about, such as "last_turn"."""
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
