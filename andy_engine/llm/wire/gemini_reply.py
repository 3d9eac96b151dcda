"""Gemini's generateContent: replies."""

from itertools import groupby

from pydantic_core import to_json

from andy_engine.journal.messages import ToolCall
from andy_engine.journal.usage import Usage
from andy_engine.llm.provider import DeltaSink, ModelReply
from andy_engine.llm.wire.decoding import Decoder, ReplyBuilder, finish_of, without
from andy_engine.llm.wire.history import Json

_PLAIN_TEXT = {"text", "thought"}


class GeminiDecoder(Decoder):
    def __init__(self, deltas: DeltaSink | None, pays_for_each_query: bool) -> None:
        super().__init__(deltas)
        self._pays_for_each_query = pays_for_each_query
        self._grounding: Json = {}
        self._parts: list[Json] = []
        self._counts: Json = {}
        self._finish_reason: str | None = None

    def feed(self, event: Json) -> bool:
        self._counts = event.get("usageMetadata") or self._counts
        if not (candidates := event.get("candidates")):
            if (event.get("promptFeedback") or {}).get("blockReason"):
                self._finish_reason = "safety"
            return False
        candidate = candidates[0]
        self._finish_reason = candidate.get("finishReason") or self._finish_reason
        parts = (candidate.get("content") or {}).get("parts") or ()
        self._parts += parts
        self._grounding = candidate.get("groundingMetadata") or self._grounding
        if self._deltas is not None:
            for part in parts:
                if text := part.get("text"):
                    (self._deltas.reasoning if part.get("thought") else self._deltas.text)(text)
        return bool(parts)

    @property
    def usage(self) -> Usage | None:
        def count(name: str) -> int:
            return int(self._counts.get(f"{name}TokenCount") or 0)

        if not (prompt := count("prompt") + count("toolUsePrompt")):
            return None
        thoughts = count("thoughts")
        return Usage(prompt, count("candidates") + thoughts, count("cachedContent"), 0, thoughts)

    def reply(self) -> ModelReply:
        builder = ReplyBuilder()
        for kind, parts in groupby(self._parts, _kind):
            if kind is None:
                for part in parts:
                    _add(builder, part)
            elif text := "".join([part["text"] for part in parts]):
                _add(builder, {"text": text, "thought": True} if kind else {"text": text})
        finish = finish_of(self._finish_reason, bool(builder.calls))
        searches = len({*filter(None, self._grounding.get("webSearchQueries") or ())})
        if self._grounding:
            _cite(builder, self._grounding)
        charged = searches if self._pays_for_each_query else min(searches, 1)
        return ModelReply(builder.message(finish), self.usage, None, charged)


def _cite(builder: ReplyBuilder, grounding: Json) -> None:
    supports = grounding.get("groundingSupports") or ()
    for place, chunk in enumerate(grounding.get("groundingChunks") or ()):
        source = chunk.get("web") or chunk.get("retrievedContext") or chunk.get("maps") or {}
        own = (each for each in supports if place in (each.get("groundingChunkIndices") or ()))
        for text in [(each.get("segment") or {}).get("text") for each in own] or [""]:
            builder.cite(source.get("uri"), source.get("title"), text)


def _kind(part: Json) -> bool | None:
    """Whether unsigned text is a thought. None for any other part, which is never joined."""
    is_plain_text = "text" in part and part.keys() <= _PLAIN_TEXT
    return bool(part.get("thought")) if is_plain_text else None


def _add(builder: ReplyBuilder, part: Json) -> None:
    if call := part.get("functionCall"):
        arguments = to_json(call.get("args") or {}).decode()
        # An empty `functionCall` is kept where it had an id, so that one goes back.
        native: Json = without(part, "functionCall") | (
            {"functionCall": {}} if call.get("id") else {}
        )
        builder.add_call(ToolCall(call["name"], arguments, id=call.get("id") or ""), native)
    elif part.get("thought"):
        builder.add_reasoning(part.get("text") or "", part)
    elif "text" in part:
        builder.add_text(part["text"], without(part, "text") or None)
    elif part:
        builder.add_other(part)
