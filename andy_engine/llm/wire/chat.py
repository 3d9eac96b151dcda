"""OpenAI's chat completions, which most other servers speak too."""

import re

from yarl import URL

from andy_engine.llm.catalogue import effort_name
from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.provider import DeltaSink, ModelRequest
from andy_engine.llm.vendors import habits_of, vendor_at
from andy_engine.llm.wire.chat_history import ChatHistory
from andy_engine.llm.wire.chat_reply import ChatDecoder
from andy_engine.llm.wire.format import (
    WireFormat,
    after_comma,
    declarations,
    extra_of,
    json_body,
    merged,
    with_provider_tools,
)
from andy_engine.llm.wire.history import History, Json


class Chat(WireFormat):
    reply_name = "a chat completion"
    untranslated = frozenset()

    def __init__(self, endpoint: Endpoint, base: URL) -> None:
        super().__init__(endpoint, base)
        self._vendor = vendor_at(str(base))
        self._habits = habits_of(self._vendor, self._model)
        self._is_bound = endpoint.binds_thinking
        is_newer_api = self._vendor == "openai" or re.match(r"o\d|gpt-[5-9]", self._model)
        self._limit_field = "max_completion_tokens" if is_newer_api else "max_tokens"

    def url(self, streamed: bool) -> URL:
        return self._at("chat/completions")

    def decoder(self, deltas: DeltaSink | None) -> ChatDecoder:
        return ChatDecoder(deltas)

    def _new_history(self) -> History:
        return ChatHistory(
            self._origin,
            after_comma,
            is_bound=self._is_bound,
            habits=self._habits,
            profile=self._profile,
        )

    def _body(
        self, request: ModelRequest, messages: list[bytes], history: History, streamed: bool
    ) -> bytes:
        if request.system_prompt:
            system = after_comma({"role": "system", "content": request.system_prompt})
            messages = [system, *messages]
        options: Json = {"model": self._model, self._limit_field: request.max_output_tokens}
        if level := self._endpoint.thinking_level:
            options["reasoning_effort"] = effort_name(level)
        if streamed:
            options |= {"stream": True, "stream_options": {"include_usage": True}}
        if request.cache_key is not None:
            if self._vendor == "openai":
                options["prompt_cache_key"] = request.cache_key
            elif self._vendor == "openrouter" and self._model.startswith("anthropic/"):
                options["cache_control"] = {"type": "ephemeral"}
        if request.extra_body or request.tool_choice:
            options = merged(options, extra_of(request))
        tools = with_provider_tools(declarations(request.tools, _tool), request, "chat")
        return json_body(tools, b"messages", messages, options)


def _tool(function: Json) -> Json:
    return {"type": "function", "function": function}
