"""OpenAI's Responses: replies."""

from andy_engine.journal.messages import ToolCall
from andy_engine.journal.usage import Usage
from andy_engine.llm.provider import DeltaSink, ModelReply
from andy_engine.llm.wire.decoding import Decoder, ReplyBuilder, ReportedError, finish_of, without
from andy_engine.llm.wire.history import Json

_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesDecoder(Decoder):
    def __init__(self, deltas: DeltaSink | None) -> None:
        super().__init__(deltas)
        self._response: Json = {}
        self._finished_items: list[Json] = []
        self._name = ""
        """The tool's name in the call that is being written."""

    def feed(self, event: Json) -> bool:
        kind = event.get("type")
        if kind in _TEXT_DELTAS:
            if self._deltas is not None and event["delta"]:
                self._deltas.text(event["delta"])
        elif kind in _REASONING_DELTAS:
            if self._deltas is not None and event["delta"]:
                self._deltas.reasoning(event["delta"])
        elif kind == "response.output_item.added":
            self._name = event["item"].get("name") or ""
        elif kind == "response.function_call_arguments.delta":
            if self._arguments is not None:
                self._arguments(event.get("item_id"), self._name, event["delta"])
        elif kind == "response.output_item.done":
            self._finished_items.append(event["item"])
        elif kind is None or kind in _LAST_EVENTS:
            self.is_over = True
            self._response = event if kind is None else event["response"]
            if error := self._response.get("error"):
                raise ReportedError(error)
            if kind is None and "output" not in event:
                raise ValueError
            self._response.setdefault("status", (kind or "completed").rpartition(".")[2])
        return kind != "keepalive"

    @property
    def usage(self) -> Usage | None:
        if not (usage := self._response.get("usage")):
            return None
        cache = usage.get("input_tokens_details") or {}
        return Usage(
            int(usage["input_tokens"]),
            int(usage["output_tokens"]),
            int(cache.get("cached_tokens") or 0),
            int(cache.get("cache_write_tokens") or 0),
            int((usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0),
        )

    def reply(self) -> ModelReply:
        builder, is_refused, searches = ReplyBuilder(), False, 0
        for item in self._response.get("output") or self._finished_items:
            match item["type"]:
                case "message":
                    for piece in item["content"]:
                        is_refused |= piece["type"] == "refusal"
                        rest = without(item) | {"content": [without(piece, "text", "refusal")]}
                        builder.add_text(piece.get("text") or piece.get("refusal") or "", rest)
                        for note in piece.get("annotations") or ():
                            span = piece["text"][note.get("start_index") : note.get("end_index")]
                            builder.cite(note.get("url"), note.get("title"), span)
                case "function_call":
                    call = ToolCall(item["name"], item["arguments"], id=item["call_id"])
                    builder.add_call(call, without(item, "type", "name", "arguments", "call_id"))
                case "reasoning":
                    texts = item.get("summary") or item.get("content") or ()
                    builder.add_reasoning("\n\n".join(t["text"] for t in texts), without(item))
                case _:
                    builder.add_other(without(item))
                    if item["type"] == "web_search_call":  # opening a page is free
                        searches += (item.get("action") or {}).get("type", "search") == "search"
        status = self._response.get("status")
        if status == "incomplete":
            status = (self._response.get("incomplete_details") or {}).get("reason") or "length"
        finish = finish_of("error" if status == "failed" else status, bool(builder.calls))
        message = builder.message("content_filter" if is_refused else finish)
        return ModelReply(message, self.usage, None, searches)
