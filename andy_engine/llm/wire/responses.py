"""OpenAI's Responses: requests."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from yarl import URL

from andy_engine.journal.messages import AssistantMessage, ToolCall
from andy_engine.llm.catalogue import effort_name
from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.provider import DeltaSink, ModelRequest
from andy_engine.llm.wire.format import (
    WireFormat,
    after_comma,
    declarations,
    extra_of,
    json_body,
    merged,
    with_provider_tools,
)
from andy_engine.llm.wire.history import History, Json, data_url, filename, pieces, result_text
from andy_engine.llm.wire.responses_reply import ResponsesDecoder
from andy_tools.attachments import Attachment, File
from andy_tools.results import ToolResult, attachments_in

_LEAST_OUTPUT_TOKENS = 16


class Responses(WireFormat):
    reply_name = "a response"
    untranslated = WireFormat.untranslated | {
        *("frequency_penalty", "logit_bias", "logprobs", "presence_penalty", "seed", "stop")
    }

    def __init__(self, endpoint: Endpoint, base: URL) -> None:
        path = base.path.removesuffix("/responses")
        super().__init__(endpoint, base.with_path(path, keep_query=True))

    def url(self, streamed: bool) -> URL:
        return self._at("responses")

    def decoder(self, deltas: DeltaSink | None) -> ResponsesDecoder:
        return ResponsesDecoder(deltas)

    def _new_history(self) -> History:
        return _History(self._origin, after_comma, profile=self._profile)

    def _body(
        self, request: ModelRequest, messages: list[bytes], history: History, streamed: bool
    ) -> bytes:
        limit = max(request.max_output_tokens, _LEAST_OUTPUT_TOKENS)
        options: Json = {"model": self._model, "max_output_tokens": limit, "store": False}
        if request.system_prompt:
            options["instructions"] = request.system_prompt
        if level := self._endpoint.thinking_level:
            summary = {} if level == "off" else {"summary": "auto"}
            options["reasoning"] = {"effort": effort_name(level), **summary}
        if level or self._endpoint.facts.can_think:  # other models refuse the field
            options["include"] = ["reasoning.encrypted_content"]
        if streamed:
            options["stream"] = True
        if request.cache_key is not None:
            options["prompt_cache_key"] = request.cache_key
        if request.extra_body or request.tool_choice:
            options = _with_extra(options, extra_of(request))
        tools = with_provider_tools(declarations(request.tools, _tool), request, "openai")
        return json_body(tools, b"input", messages, options)


def _tool(function: Json) -> Json:
    # Without `strict`, the server makes every optional parameter required.
    return {"type": "function", **function, "strict": False}


def _with_extra(options: Json, extra: Mapping[str, Any]) -> Json:
    """Fields of chat completions are translated. Any other goes as it is."""
    for name, value in extra.items():
        match name, value:
            case "response_format", {"json_schema": described}:
                more: Json = {"text": {"format": {"type": "json_schema", "strict": False}}}
                more["text"]["format"] |= described
            case "response_format", dict():
                more = {"text": {"format": value}}
            case "reasoning_effort", str():
                more = {"reasoning": {"effort": value}}
            case "verbosity", str():
                more = {"text": {"verbosity": value}}
            case "tool_choice", {"function": {"name": tool}}:
                more = {name: {"type": "function", "name": tool}}
            case "stream_options", _:
                more = {}
            case _:
                more = {name: value}
        options = merged(options, more)
    return options


class _History(History):
    def _user(self, text: str, attached: Sequence[Attachment]) -> Iterator[Json]:
        yield {"role": "user", "content": _content(text, attached)}

    def _assistant(self, message: AssistantMessage, is_native: bool) -> Iterator[Json]:
        found = pieces(message, is_native)
        thoughts = [part.native or {} for part, _ in found if part.kind == "reasoning"]
        # Nothing is stored at the vendor, so reasoning that has only an id cannot go back.
        # Neither can the id of any item that followed it.
        has_ids = all(item.get("encrypted_content") or item.get("content") for item in thoughts)
        for part, content in found:
            native = dict(part.native or {})
            if isinstance(content, ToolCall):
                call_id, name = self._open[content.key]
                call = {"call_id": call_id, "name": name, "arguments": content.arguments}
                yield (native if has_ids else {}) | {"type": "function_call", **call}
            elif part.kind != "text":
                yield from [native] if has_ids else []
            elif has_ids and "id" in native:
                (piece,) = native["content"]
                field = "refusal" if piece["type"] == "refusal" else "text"
                yield native | {"content": [piece | {field: content}]}
            else:
                phase = {"phase": native["phase"]} if "phase" in native else {}
                yield {"type": "message", "role": "assistant", "content": content, **phase}

    def _result(self, result: ToolResult, call_id: str, name: str) -> Iterator[Json]:
        output = _content(result_text(result), attachments_in(result))
        yield {"type": "function_call_output", "call_id": call_id, "output": output}

    def _joined(self, last: Json, following: Json) -> Json | None:
        if following.get("type") == "message" and following.get("id", 0) == last.get("id"):
            return last | {"content": [*last["content"], *following["content"]]}
        return None


def _content(text: str, attached: Sequence[Attachment]) -> str | list[Json]:
    if not attached:
        return text
    shown = [*map(_attachment, attached)]
    return [{"type": "input_text", "text": text}, *shown] if text.strip() else shown


def _attachment(each: Attachment) -> Json:
    if isinstance(each, File):
        return {"type": "input_file", "filename": filename(each), "file_data": data_url(each)}
    return {"type": "input_image", "image_url": data_url(each), "detail": "auto"}
