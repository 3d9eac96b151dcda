"""One reply from chat-completions JSON, whole or in chunks, however loosely it is written."""

import json
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from andy_engine.journal.messages import AssistantMessage, ToolCall
from andy_engine.journal.usage import Usage
from andy_engine.llm.provider import DeltaSink, ModelReply
from andy_engine.llm.wire.decoding import Decoder, ReplyBuilder, finish_of, without
from andy_engine.llm.wire.history import Json

_REASONING = ("reasoning_content", "reasoning")
_BLOCK_TEXT = ("thinking", "text", "summary")
_NOT_REPLAYED = {"role", "content", "tool_calls", "function_call"}
_NOT_REPLAYED |= {"annotations", "audio", "images", "token_ids"}
_CACHE_READS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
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


class ChatDecoder(Decoder):
    def __init__(self, deltas: DeltaSink | None) -> None:
        super().__init__(deltas)
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._extras: dict[str, Any] = {}
        self._blocks: list[Json] = []
        """Claude's thinking, as litellm and its gateway pass it on."""
        self._order: list[tuple[int, _Call | Json]] = []
        """Each call and block, with the number of pieces of text that came before it."""
        self._counts: list[int] | None = None
        self._cost: Decimal | None = None
        self._refused = False
        self._ends_in_usage = False
        self.finish_reason: str | None = None

    def feed(self, event: Json) -> bool:
        if usage := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            self._add_usage(usage)
        choices = event.get("choices")
        self._ends_in_usage = not choices and bool(usage)
        if not choices:
            return False
        choice = choices[0]
        if reason := choice.get("finish_reason"):
            # litellm turns the reasons it does not know into "stop", and keeps them here.
            native = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
            self.finish_reason = native if native and reason in ("stop", "tool_calls") else reason
        if delta := choice.get("delta"):
            return self._add_delta(delta, is_whole=False)
        # After deltas, a whole message is only a copy of them.
        if (message := choice.get("message")) and not (self._text or self._calls):
            self.finish_reason = self.finish_reason or "stop"
            return self._add_delta(message, is_whole=True)
        return False

    def end(self) -> None:
        if self._ends_in_usage and (self._text or self._calls):  # Snowflake gives no reason
            self.finish_reason = self.finish_reason or "stop"

    @property
    def usage(self) -> Usage | None:
        if self._counts is None:
            return None
        prompt, completion, read, written, reasoning, total = self._counts
        unlisted = max(total - prompt - completion, 0)  # some count thinking only in the total
        return Usage(prompt, completion + unlisted, read, written, reasoning or unlisted)

    def reply(self) -> ModelReply:
        finish = finish_of(self.finish_reason, bool(self._calls))
        reasoning = {key: "".join(pieces) for key, pieces in self._reasoning.items()}
        readable = next(iter(reasoning.values()), "")
        if "content" in reasoning:
            chunk = {"type": "thinking", "thinking": [{"type": "text", "text": readable}]}
            self._extras["content"] = [chunk]
            del reasoning["content"]
        message = AssistantMessage(
            "".join(self._text),
            tuple([call.finished() for call in self._calls]),
            finish="content_filter" if self._refused else finish,
            reasoning=readable,
            extras=self._extras | reasoning or None,
        )
        if self._blocks:
            # litellm would make further blocks of the copies that it keeps in other fields.
            ordered = self._in_order().message(finish)
            message = replace(message, text=ordered.text, parts=ordered.parts, extras=None)
        return ModelReply(message, self.usage, self._cost)

    def _in_order(self) -> ReplyBuilder:
        builder, start = ReplyBuilder(), 0
        for end, item in (*self._order, (len(self._text), None)):
            if end > start:
                builder.add_text("".join(self._text[start:end]), None)
            start = end
            if isinstance(item, _Call):
                builder.add_call(item.finished(), None)
            elif item is not None:
                builder.add_reasoning("", without(item, "index"))
        return builder

    def _add_delta(self, delta: Json, is_whole: bool) -> bool:
        held_something = False
        for key, value in delta.items():
            if not value or key in _NOT_REPLAYED:
                if value == "" and key == "reasoning_content":  # DeepSeek wants even that back
                    self._extras[key] = ""
                continue
            held_something = True
            if key == "thinking_blocks":
                self._add_blocks(value, is_whole)
            elif key == "refusal":
                self._refused = True
                self._add_text(value)
            elif key in _REASONING and isinstance(value, str):
                self._add_reasoning(key, value)
            else:
                _merge(self._extras, key, value, is_whole)
        if content := delta.get("content"):
            self._add_text(content)
            held_something = True
        for fragment in delta.get("tool_calls") or ():
            self._add_call(fragment, is_whole)
            held_something = True
        return held_something

    def _add_text(self, content: Any) -> None:
        if not isinstance(content, str):
            for part in content:
                for thought in part["thinking"] if part.get("type") == "thinking" else ():
                    self._add_reasoning("content", thought.get("text", ""))
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        self._text.append(content)
        if self._deltas is not None and content:
            self._deltas.text(content)

    def _add_reasoning(self, key: str, piece: str) -> None:
        self._reasoning.setdefault(key, []).append(piece)
        # Some servers send the same text under both names.
        if self._deltas is not None and key == next(iter(self._reasoning)):
            self._deltas.reasoning(piece)

    def _add_blocks(self, fragments: list[Json], is_whole: bool) -> None:
        known = len(self._blocks)
        for fragment in fragments:
            if is_whole:
                self._blocks.append(fragment)
            else:
                _add_block(self._blocks, fragment)
        self._order += [(len(self._text), block) for block in self._blocks[known:]]

    def _add_call(self, fragment: Json, is_whole: bool) -> None:
        function = fragment.get("function") or {}
        call_id, name = str(fragment.get("id") or ""), str(function.get("name") or "")
        piece = function.get("arguments") or ""
        piece = piece if isinstance(piece, str) else json.dumps(piece)
        call = None if is_whole else self._continued(fragment.get("index"), call_id, name, piece)
        if call is None:
            self._calls.append(call := _Call())
            self._order.append((len(self._text), call))
        self._by_index[fragment.get("index")] = call
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        if piece:
            call.pieces.append(piece)
            if self._arguments is not None:
                self._arguments(id(call), call.name, piece)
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
            prompt.get("cached_tokens") or next(filter(None, map(usage.get, _CACHE_READS)), 0),
            prompt.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"),
            completion.get("reasoning_tokens"),
            usage.get("total_tokens"),
        )
        counts = [int(count or 0) for count in reported]
        # Reports are running totals, and a later one may leave out what an earlier one gave.
        if self._counts is not None or min(counts) < 0:
            counts = [*map(max, counts, self._counts or [0] * len(counts))]
        self._counts = counts if any(counts[:2]) else None
        if (cost := _dollars(usage.get("cost"))) is not None:
            # With the user's own vendor key, OpenRouter's figure is only its fee.
            upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
            self._cost = cost + (_dollars(upstream) or 0 if usage.get("is_byok") else 0)


def _dollars(amount: object) -> Decimal | None:
    if isinstance(amount, int | float) and 0 <= amount < float("inf"):
        return Decimal(str(float(amount)))
    return None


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
