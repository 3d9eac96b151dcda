"""One reply from chat-completions JSON, whole or in chunks, however loosely it is written."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from andy_engine.journal.messages import AssistantMessage, Finish, ToolCall
from andy_engine.journal.usage import Usage
from andy_engine.llm.provider import DeltaSink, ModelReply

Json = Mapping[str, Any]
_FINISHES: dict[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "content_filter",
    "refusal": "content_filter",
    "safety": "content_filter",
}
_ABORTED = {
    "abort",
    "aborted",
    "error",
    "insufficient_system_resource",
    "malformed_function_call",
    "network_error",
    "none",
}
_REASONING = ("reasoning_content", "reasoning")
_BLOCK_TEXT = ("thinking", "text", "summary")
_NOT_REPLAYED = {"role", "content", "annotations", "audio", "function_call", "images", "token_ids"}
_CALL_FIELDS = {"id", "index", "type", "function"}


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return _is_object("".join(self.pieces))

    def finished(self) -> ToolCall:
        arguments = "".join(self.pieces)
        # Some servers end with a full copy of the arguments, or send them cumulatively.
        if len(self.pieces) > 1 and not _is_object(arguments) and _is_object(self.pieces[-1]):
            last, before = self.pieces[-1], "".join(self.pieces[:-1])
            is_copy = _is_object(before) and json.loads(before) in ({}, json.loads(last))
            if is_copy or last.startswith(self.pieces[-2]):
                arguments = last
        return ToolCall(self.name, arguments, id=self.id, extras=self.extras or None)


class Assembler:
    """Feed it chunks, or one whole response. Malformed ones raise TypeError or AttributeError."""

    def __init__(self, origin: str, deltas: DeltaSink | None) -> None:
        self._origin = origin
        self._deltas = deltas
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._extras: dict[str, Any] = {}
        self._counts: list[int] | None = None
        self._refused = False
        self.finish_reason: str | None = None

    def feed(self, chunk: Json) -> bool:
        """Returns whether the chunk held any part of the reply, as opposed to a keep-alive."""
        if usage := chunk.get("usage"):
            self._add_usage(usage)
        if not (choices := chunk.get("choices")):
            return False
        choice = choices[0]
        if reason := choice.get("finish_reason"):
            # litellm turns the reasons it does not know into "stop", and keeps them here.
            native = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
            is_known = native and native.lower() in _FINISHES.keys() | _ABORTED
            self.finish_reason = native if is_known else reason
        if delta := choice.get("delta"):
            return self._add_delta(delta, is_whole=False)
        # After deltas, a whole message is only a copy of them.
        if (message := choice.get("message")) and not (self._text or self._calls):
            self.finish_reason = self.finish_reason or "stop"
            return self._add_delta(message, is_whole=True)
        return False

    @property
    def is_finished(self) -> bool:
        return str(self.finish_reason).lower() not in _ABORTED

    @property
    def usage(self) -> Usage | None:
        if self._counts is None:
            return None
        prompt, completion, read, written, reasoning = self._counts
        return Usage(prompt, completion, read, written, reasoning)

    def reply(self) -> ModelReply:
        reasoning = {key: "".join(pieces) for key, pieces in self._reasoning.items()}
        finish = _FINISHES.get(str(self.finish_reason).lower(), "stop")
        message = AssistantMessage(
            "".join(self._text),
            tuple([call.finished() for call in self._calls]),
            finish="content_filter" if self._refused else finish,
            reasoning=next(iter(reasoning.values()), ""),
            extras=self._extras | reasoning or None,
            origin=self._origin,
        )
        return ModelReply(message, self.usage)

    def _add_delta(self, delta: Json, is_whole: bool) -> bool:
        held_something = False
        for key, value in delta.items():
            if not value or key in _NOT_REPLAYED:
                continue
            held_something = True
            if key == "tool_calls":
                for fragment in value:
                    self._add_call(fragment, is_whole)
            elif key == "refusal":
                self._refused = True
                self._add_text(value)
            elif key in _REASONING and isinstance(value, str):
                self._add_reasoning(key, value)
            else:
                _merge(self._extras, key, value, is_whole)
        if content := delta.get("content"):
            self._add_text(content)
            return True
        return held_something

    def _add_text(self, content: Any) -> None:
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        self._text.append(content)
        if self._deltas is not None:
            self._deltas.text(content)

    def _add_reasoning(self, key: str, piece: str) -> None:
        self._reasoning.setdefault(key, []).append(piece)
        # Some servers send the same text under both names.
        if self._deltas is not None and key == next(iter(self._reasoning)):
            self._deltas.reasoning(piece)

    def _add_call(self, fragment: Json, is_whole: bool) -> None:
        function = fragment.get("function") or {}
        call_id, name = str(fragment.get("id") or ""), str(function.get("name") or "")
        piece = function.get("arguments") or ""
        piece = piece if isinstance(piece, str) else json.dumps(piece)
        call = None if is_whole else self._continued(fragment.get("index"), call_id, name, piece)
        if call is None:
            self._calls.append(call := _Call())
        self._by_index[fragment.get("index")] = call
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        if piece:
            call.pieces.append(piece)
        for key in fragment.keys() - _CALL_FIELDS:
            if fragment[key]:
                _merge(call.extras, key, fragment[key], is_whole)

    def _continued(self, index: object, call_id: str, name: str, piece: str) -> _Call | None:
        """The call that a fragment belongs to, or None if it opens a new one."""
        call = self._by_index.get(index)
        if call is None and index is None and self._calls:
            call = self._calls[-1]
        if call is None:
            return None
        if call_id and call.id and call_id != call.id:
            earlier = (c for c in reversed(self._calls) if c.id == call_id)
            # A nameless fragment cannot open a call, even under a fresh id.
            return next(earlier, None if name else call)
        if name and call.name and call.is_whole:
            so_far = json.loads("".join(call.pieces))
            is_repeat = name == call.name and (
                not so_far or (_is_object(piece) and json.loads(piece) == so_far)
            )
            if not is_repeat and (piece or name != call.name or not call_id):
                return None
        return call

    def _add_usage(self, usage: Json) -> None:
        prompt = usage.get("prompt_tokens_details") or {}
        completion = usage.get("completion_tokens_details") or {}
        reported = (
            usage.get("prompt_tokens"),
            usage.get("completion_tokens"),
            prompt.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"),
            prompt.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"),
            completion.get("reasoning_tokens"),
        )
        # Reports are running totals, and a later one may leave out what an earlier one gave.
        known = self._counts or [0] * len(reported)
        counts = [max(int(new or 0), old) for new, old in zip(reported, known, strict=True)]
        self._counts = counts if any(counts) else None


def _is_object(text: str) -> bool:
    try:
        return text.rstrip().endswith("}") and isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _merge(extras: dict[str, Any], key: str, value: Any, is_whole: bool) -> None:
    if isinstance(value, list) and not is_whole:
        blocks = extras.setdefault(key, [])
        for block in value:
            _add_block(blocks, block)
    elif isinstance(value, dict):
        if present := {name: item for name, item in value.items() if item is not None}:
            extras[key] = extras.get(key, {}) | present
    else:
        extras[key] = value


def _add_block(blocks: list[Any], block: Any) -> None:
    """Join the fragments of one reasoning block. A signed or opaque block is never extended."""
    last = blocks[-1] if blocks else None
    continues = (
        isinstance(block, dict)
        and isinstance(last, dict)
        and (last.get("type"), last.get("index")) == (block.get("type"), block.get("index"))
        and any(key in last for key in _BLOCK_TEXT)
        and not last.get("signature")
    )
    if not continues:
        blocks.append(dict(block) if isinstance(block, dict) else block)
        return
    for key, value in block.items():
        if value:
            blocks[-1][key] = (blocks[-1].get(key) or "") + value if key in _BLOCK_TEXT else value
