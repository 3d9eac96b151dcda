"""Anthropic's Messages: replies."""

from collections import defaultdict
from collections.abc import Iterable

from pydantic_core import to_json

from andy_engine.journal.messages import ToolCall
from andy_engine.journal.usage import Usage
from andy_engine.llm.provider import DeltaSink, ModelReply
from andy_engine.llm.wire.decoding import Decoder, ReplyBuilder, finish_of, without
from andy_engine.llm.wire.history import Json
from andy_tools.arguments import ArgumentError, parse

_GROWING_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class AnthropicDecoder(Decoder):
    def __init__(self, deltas: DeltaSink | None) -> None:
        super().__init__(deltas)
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._counts: Json = {}
        self._stop_reason: str | None = None

    def feed(self, event: Json) -> bool:
        match event.get("type", "message"):
            case "content_block_delta":
                self._grow(event["index"], event["delta"])
            case "content_block_start":
                self._blocks[event["index"]] = block = event["content_block"]
                if self._deltas is not None and block.get("text"):
                    self._deltas.text(block["text"])
            case "message":
                self._blocks = dict(enumerate(event["content"]))
                self._counts = event.get("usage") or {}
                self._stop_reason = event["stop_reason"]
            case "message_start":
                self._counts = event["message"].get("usage") or {}
            case "message_delta":
                self._counts |= without(event.get("usage") or {})
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
            case "message_stop":
                self.is_over = True
            case "ping":
                return False
        return True

    @property
    def usage(self) -> Usage | None:
        if not self._counts:
            return None
        steps = self._counts.get("iterations") or [self._counts]  # the top level omits some steps

        def total(name: str) -> int:
            return sum([int(step.get(name) or 0) for step in steps])

        read, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
        thinking = (self._counts.get("output_tokens_details") or {}).get("thinking_tokens") or 0
        input_tokens = total("input_tokens") + read + written
        return Usage(input_tokens, total("output_tokens"), read, written, int(thinking))

    def reply(self) -> ModelReply:
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            block[field] = (block.get(field) or "") + "".join(pieces)
        builder = read_blocks(self._blocks.values())
        finish = finish_of(self._stop_reason, bool(builder.calls))
        searches = (self._counts.get("server_tool_use") or {}).get("web_search_requests") or 0
        return ModelReply(builder.message(finish), self.usage, None, int(searches))

    def _grow(self, index: int, delta: Json) -> None:
        if (field := _GROWING_FIELDS.get(delta["type"])) is None:
            if "citation" in delta:
                block = self._blocks[index]
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            return
        self._pieces[index, field].append(piece := delta[field])
        if self._deltas is not None and piece:
            if field == "text":
                self._deltas.text(piece)
            elif field == "thinking":
                self._deltas.reasoning(piece)
            elif field == "partial_json" and self._arguments is not None:
                self._arguments(index, self._blocks[index].get("name", ""), piece)


def read_blocks(blocks: Iterable[Json]) -> ReplyBuilder:
    builder = ReplyBuilder()
    for block in blocks:
        streamed_input = block.pop("partial_json", "")
        match block["type"]:
            case "text":
                builder.add_text(block["text"], without(block, "type", "text") or None)
                for cited in block.get("citations") or ():
                    builder.cite(cited.get("url"), cited.get("title"), block["text"])
            case "tool_use":
                arguments = streamed_input or to_json(block["input"]).decode()
                call = ToolCall(block["name"], arguments, id=block["id"])
                builder.add_call(call, without(block, "type", "id", "name", "input") or None)
            case "thinking" | "redacted_thinking":
                builder.add_reasoning(block.get("thinking") or "", without(block))
            case _:
                try:
                    block |= {"input": parse(streamed_input)} if streamed_input else {}
                except ArgumentError:  # it was cut off
                    continue
                builder.add_other(without(block))
    return builder
