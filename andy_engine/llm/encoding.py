"""Messages in the chat-completions format, each converted once per conversation."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from andy_engine.journal.messages import (
    AssistantMessage,
    Message,
    Notice,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_tools.images import Image
from andy_tools.tool import VALID_NAME, Tool

Json = dict[str, Any]
T = TypeVar("T")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


class History(Generic[T]):
    """Keeps the converted messages, and converts only those that a request has added."""

    def __init__(self, origin: str, finish: Callable[[Json], T]) -> None:
        self._origin = origin
        self._finish = finish
        self._source: tuple[Message, ...] = ()
        self._converted: list[T] = []
        self._open_ids: dict[str, str] = {}
        self._held_images: list[Json] = []

    def convert(self, messages: tuple[Message, ...]) -> list[T]:
        if messages[: len(self._source)] != self._source:
            self._source, self._converted, self._open_ids, self._held_images = (), [], {}, []
        for message in messages[len(self._source) :]:
            self._converted.extend(map(self._finish, self._wire(message)))
        self._source = messages
        return self._converted

    def _wire(self, message: Message) -> Iterator[Json]:
        match message:
            case ToolMessage():
                yield from self._tool(message)
            case AssistantMessage():
                yield self._assistant(message)
            case UserMessage(text=text, images=images) if images:
                parts = [{"type": "text", "text": text}] if text.strip() else []
                yield {"role": "user", "content": [*parts, *map(_image, images)]}
            case UserMessage():
                yield {"role": "user", "content": message.text}
            case Notice():
                yield {"role": "user", "content": f"[System notice] {message.text}"}

    def _assistant(self, message: AssistantMessage) -> Json:
        is_ours = message.origin == self._origin
        wire: Json = {
            "role": "assistant",
            "content": message.text if message.text.strip() else None,
        }
        if message.tool_calls:
            wire["tool_calls"] = [self._call(call, is_ours) for call in message.tool_calls]
        return {**message.extras, **wire} if is_ours and message.extras else wire

    def _call(self, call: ToolCall, is_ours: bool) -> Json:
        wire_id = call.id
        if not is_ours and not _PORTABLE_ID.fullmatch(wire_id):
            wire_id = hashlib.sha256(wire_id.encode()).hexdigest()[:9]
        self._open_ids[call.key] = wire_id
        name = call.name
        if not VALID_NAME.fullmatch(name):  # a name the model made up must not poison the history
            name = re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unnamed"
        function = {"name": name, "arguments": call.arguments}
        wire = {"id": wire_id, "type": "function", "function": function}
        return {**call.extras, **wire} if is_ours and call.extras else wire

    def _tool(self, message: ToolMessage) -> Iterator[Json]:
        result, wire_id = message.result, self._open_ids.pop(message.call_key)
        text = result.text or ("(see the image below)" if result.images else "(no output)")
        if result.is_error and not text.startswith("Error"):
            text = f"Error: {text}"
        yield {"role": "tool", "tool_call_id": wire_id, "content": text}
        # A tool message cannot hold images, and nothing may come between a round's results.
        if result.images:
            self._held_images.append({"type": "text", "text": f"Returned by call {wire_id[:40]}:"})
            self._held_images.extend(map(_image, result.images))
        if self._held_images and not self._open_ids:
            yield {"role": "user", "content": self._held_images}
            self._held_images = []


def declare(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _image(image: Image) -> Json:
    url = f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
