"""Messages in the chat-completions format."""

from collections.abc import Iterator, Sequence

from andy_engine.journal.messages import AssistantMessage, ToolCall
from andy_engine.llm.wire.history import (
    History,
    Json,
    data_url,
    filename,
    in_base64,
    pieces,
    result_text,
)
from andy_tools.attachments import Attachment, File
from andy_tools.results import ToolResult, attachments_in
from andy_tools.tool import Tool

_FILLERS = {
    "result": "(I have the results, and will read the next message before I go on.)",
    "user": "(I will read the next message too before I answer.)",
}
"""What the assistant is made to say, where a user turn may not follow such a message."""
_NEVER_ACCEPTED = ("channel", "executed_tools")


class ChatHistory(History):
    def _restart(self, preamble: tuple[object, ...] | None) -> None:
        super()._restart(preamble)
        self._held: list[Json] = []
        self._latest = ""

    def _user(self, text: str, attached: Sequence[Attachment]) -> Iterator[Json]:
        return self._from_user(
            [*_as_parts(text), *map(_attachment, attached)] if attached else text
        )

    def _notice(self, text: str, topic: str) -> Iterator[Json]:
        if self._latest == "user":
            self._latest = "notice"  # so it joins the user's message
        # What a reminder quotes must not run on into the user's own words.
        return self._from_user(text, "user" if topic == "reminder" else "notice")

    def _from_user(self, content: str | list[Json], kind: str = "user") -> Iterator[Json]:
        if self._habits.needs_alternation and self._latest in _FILLERS:
            yield self._fitted({"role": "assistant", "content": _FILLERS[self._latest]})
        self._latest = kind
        yield {"role": "user", "content": content}

    def _joined(self, last: Json, following: Json) -> Json | None:
        if not (self._habits.needs_alternation and last["role"] == following["role"] == "user"):
            return None
        first, second = last["content"], following["content"]
        if isinstance(first, str) and isinstance(second, str):
            return {"role": "user", "content": f"{first}\n\n{second}"}
        return {"role": "user", "content": [*_as_parts(first), *_as_parts(second)]}

    def _assistant(self, message: AssistantMessage, is_native: bool) -> Iterator[Json]:
        self._latest = "assistant"
        wire: Json = {"role": "assistant", "content": None}
        for part, content in pieces(message, is_native):
            # litellm writes thinking, text and calls in that order, and joins assistant messages.
            # So a reply in any other order goes as several.
            is_call = isinstance(content, ToolCall)
            if not is_call and ("tool_calls" in wire or wire["content"]):
                yield wire
                wire = {"role": "assistant", "content": None}
            if isinstance(content, ToolCall):
                wire.setdefault("tool_calls", []).append(self._call(content, is_native))
            elif part.kind == "text":
                wire["content"] = content if content.strip() else None
            else:
                wire.setdefault("thinking_blocks", []).append(part.native)
        if is_native and message.extras:
            if chunks := message.extras.get("content"):  # Mistral's thinking
                wire["content"] = [*chunks, *_as_parts(message.text)]
            wire = {**message.extras, **wire}
        yield self._fitted(wire)

    def _fitted(self, wire: Json) -> Json:
        for name in (*_NEVER_ACCEPTED, *self._habits.refused_fields):
            wire.pop(name, None)
        for name in self._habits.required_fields:
            wire.setdefault(name, "")
        return wire

    def _call(self, call: ToolCall, is_native: bool) -> Json:
        wire_id, name = self._open[call.key]
        function = {"name": name, "arguments": call.arguments}
        wire = {"id": wire_id, "type": "function", "function": function}
        return {**call.extras, **wire} if is_native and call.extras else wire

    def _result(self, result: ToolResult, call_id: str, name: str) -> Iterator[Json]:
        self._latest = "result"
        yield {"role": "tool", "tool_call_id": call_id, "content": result_text(result)}
        # A tool message cannot hold images, and nothing may come between a round's results.
        if result.images or result.files:
            self._held.append({"type": "text", "text": f"Returned by call {call_id[:40]}:"})
            self._held.extend(map(_attachment, attachments_in(result)))
        if self._held and not self._open:
            yield from self._from_user(self._held)
            self._held = []


def declare(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _as_parts(content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content.strip() else []
    return content


def _attachment(each: Attachment) -> Json:
    if not isinstance(each, File):
        return {"type": "image_url", "image_url": {"url": data_url(each)}}
    if each.media_type.startswith("audio/"):
        form = each.media_type.removeprefix("audio/").replace("mpeg", "mp3")
        return {"type": "input_audio", "input_audio": {"data": in_base64(each), "format": form}}
    return {"type": "file", "file": {"filename": filename(each), "file_data": data_url(each)}}
