"""The latest request of a session, as a fold over its `Requested` entries."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from andy_engine.journal.messages import Message
from andy_engine.journal.sent import Requested, Span


class Sent(NamedTuple):
    prompt: str = ""
    declarations: Mapping[str, Mapping[str, Any]] = {}
    """The latest of each tool that was ever offered, by name."""
    fields: Mapping[str, Any] = {}
    """Empty until a request has been recorded."""
    rewritten: tuple[Message, ...] = ()
    """The messages of the latest request that was not the view."""

    def after(self, entry: Requested, view: tuple[Message, ...]) -> "Sent":
        prompt, declarations, fields, rewritten = self
        if entry.prompt_kept is not None:
            head, tail = entry.prompt_kept
            prompt = prompt[:head] + entry.prompt + prompt[len(prompt) - tail :]
        if entry.declarations:
            declarations = {**declarations, **{d["name"]: d for d in from_json(entry.declarations)}}
        if entry.messages is not None:
            sources = {"view": view, "earlier": rewritten}
            parts = (
                sources[piece.source][piece.start : piece.end]
                if isinstance(piece, Span)
                else [piece]
                for piece in entry.messages
            )
            rewritten = tuple(message for part in parts for message in part)
        return Sent(prompt, declarations, {**fields, **entry.fields}, rewritten)


def likeness(message: Message) -> Hashable:
    """The same for equal messages, and for a result before and after it is masked."""
    if message.kind == "assistant" and message.tool_calls:
        return message.tool_calls[0].key
    return (message.kind, message.call_key) if message.kind == "tool" else message.text
