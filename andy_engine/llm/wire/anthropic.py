"""Anthropic's Messages: requests."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import from_json, to_json
from yarl import URL

from andy_engine.journal.messages import AssistantMessage, ToolCall
from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.provider import DeltaSink, ModelRequest
from andy_engine.llm.wire.anthropic_reply import AnthropicDecoder
from andy_engine.llm.wire.format import (
    THINKING_BUDGETS,
    WireFormat,
    after_comma,
    as_list,
    declarations,
    extra_of,
    json_body,
    merged,
    thinking_budget,
    with_provider_tools,
)
from andy_engine.llm.wire.history import History, Json, in_base64, pieces, result_text
from andy_engine.llm.wire.schemas import closed_schema
from andy_tools.attachments import Attachment, File
from andy_tools.results import ToolResult, attachments_in

# The version that litellm sends. The later one has no `temperature`.
API_VERSION = "2023-06-01"
_LEAST_BUDGET = 1024
_CACHED = {"cache_control": {"type": "ephemeral"}}
_KNOWN_FIELDS = {"response_format", "stop", "user", "tool_choice", "parallel_tool_calls"}
_KNOWN_FIELDS |= {"reasoning_effort", "temperature", "top_p", "top_k", "stop_sequences"}
_KNOWN_FIELDS |= {"thinking", "output_config", "metadata", "service_tier", "inference_geo"}
_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}


class Anthropic(WireFormat):
    reply_name = "a message"
    longest_whole_reply = 16_384  # the vendor may cut a request off that is silent for longer

    def __init__(self, endpoint: Endpoint, base: URL) -> None:
        path = base.path.rstrip("/").removesuffix("/messages").removesuffix("/v1")
        super().__init__(endpoint, base.with_path(f"{path}/v1", keep_query=True))
        self._is_bound = endpoint.binds_thinking

    def url(self, streamed: bool) -> URL:
        return self._at("messages")

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": API_VERSION} | ({"x-api-key": key} if key else {})

    def understands(self, extra_body: Mapping[str, Any]) -> bool:
        is_plain_metadata = set(extra_body.get("metadata") or ()) <= {"user_id"}
        return is_plain_metadata and extra_body.keys() <= _KNOWN_FIELDS

    def decoder(self, deltas: DeltaSink | None) -> AnthropicDecoder:
        return AnthropicDecoder(deltas)

    def _new_history(self) -> History:
        return _History(self._origin, after_comma, is_bound=self._is_bound, profile=self._profile)

    def _body(
        self, request: ModelRequest, messages: list[bytes], history: History, streamed: bool
    ) -> bytes:
        options: Json = {"model": self._model, "max_tokens": request.max_output_tokens}
        cached = _CACHED if request.cache_key is not None else {}
        if request.system_prompt.strip():
            options["system"] = [{"type": "text", "text": request.system_prompt, **cached}]
        options |= cached
        if streamed:
            options["stream"] = True
        extra = extra_of(request)
        level = extra.pop("reasoning_effort", None) or self._endpoint.thinking_level
        if level and "thinking" not in extra:
            options |= self._thinking(level, request.max_output_tokens)
        if extra:
            options = _with_extra(options, extra)
        if not history.turn_has_thinking and "budget_tokens" in options.get("thinking", ()):
            del options["thinking"]  # it cannot be turned on in the middle of a tool loop
        tools = with_provider_tools(declarations(request.tools, _tool), request, "anthropic")
        return json_body(tools, b"messages", messages, options)

    def _thinking(self, level: str, allowance: int) -> Json:
        facts = self._endpoint.facts
        if level in ("none", "off", "minimal"):
            level = next(iter(facts.levels_near(level.replace("none", "off"))), "off")
        if level == "off":
            least = "between_tools" if facts.thinks_between_tools else "disabled"
            return {"thinking": {"type": least}}
        if facts.thinks_adaptively:
            adaptive = {"type": "adaptive", "display": "summarized"}
            return {"thinking": adaptive, "output_config": {"effort": level}}
        return manual_thinking(level, allowance)


def manual_thinking(level: str, allowance: int) -> Json:
    """Nothing, if the allowance has no room for the least budget."""
    level = "low" if level == "minimal" else level if level in THINKING_BUDGETS else "high"
    budget = thinking_budget(level, allowance)
    fits = budget >= _LEAST_BUDGET
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if fits else {}


def _tool(function: Json) -> Json:
    schema = function.pop("parameters")
    return function | {"input_schema": schema}


def _with_extra(options: Json, extra: Mapping[str, Any]) -> Json:
    """Fields of chat completions are translated. Any other goes as it is."""
    for name, value in extra.items():
        match name, value:
            case "response_format", dict():
                more = _output_format(value, options.get("system", []))
            case "stop", _:
                more = {"stop_sequences": as_list(value)}
            case "user", str():
                more = {"metadata": {"user_id": value}}
            case "tool_choice", str():
                more = {name: {"type": _TOOL_CHOICES.get(value, value)}}
            case "tool_choice", {"function": {"name": tool}}:
                more = {name: {"type": "tool", "name": tool}}
            case "parallel_tool_calls", bool():
                choice = {"type": "auto", **options.get("tool_choice", {})}
                more = {"tool_choice": choice | {"disable_parallel_tool_use": not value}}
            case "stream_options", _:
                more = {}
            case _:
                more = {name: value}
        options = merged(options, more)
    if options.get("tool_choice", {}).get("type") == "none":  # which takes no other key
        options["tool_choice"] = {"type": "none"}
    return options


def _output_format(wanted: Json, system: list[Json]) -> Json:
    if wanted.get("type") == "text":
        return {}
    schema = (wanted.get("json_schema") or {}).get("schema") or {"type": "object"}
    if (closed := closed_schema(schema)) is not None:
        return {"output_config": {"format": {"type": "json_schema", "schema": closed}}}
    text = f"Give your final answer as JSON alone, in this schema: {to_json(schema).decode()}"
    return {"system": [*system, {"type": "text", "text": text}]}


class _History(History):
    def _user(self, text: str, attached: Sequence[Attachment]) -> Iterator[Json]:
        yield {"role": "user", "content": _blocks(text, attached)}

    def _assistant(self, message: AssistantMessage, is_native: bool) -> Iterator[Json]:
        blocks: list[Json] = []
        for part, content in pieces(message, is_native):
            native = dict(part.native or {})
            if isinstance(content, ToolCall):
                call_id, name = self._open[content.key]
                call = {"id": call_id, "name": name, "input": from_json(content.arguments)}
                blocks.append({"type": "tool_use", **call, **native})
            elif part.kind != "text":
                blocks.append(native)
            elif content.strip():
                blocks.append({"type": "text", "text": content, **native})
        yield {"role": "assistant", "content": blocks}

    def _result(self, result: ToolResult, call_id: str, name: str) -> Iterator[Json]:
        text = result_text(result)
        content = _blocks(text, attachments_in(result)) if result.images or result.files else text
        block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": content}
        yield {
            "role": "user",
            "content": [block | {"is_error": True} if result.is_error else block],
        }

    def _joined(self, last: Json, following: Json) -> Json | None:
        if last["role"] == following["role"]:
            return {"role": last["role"], "content": [*last["content"], *following["content"]]}
        return None

    def _followed(self, last: Json) -> Json:
        """The vendor refuses a paused call of its own, unless the turn simply goes on."""
        blocks = last["content"]
        if last["role"] == "user" or any(block["type"] == "tool_use" for block in blocks):
            return last
        answered = {block.get("tool_use_id") for block in blocks}
        kept = [b for b in blocks if b["type"] != "server_tool_use" or b["id"] in answered]
        if len(kept) == len(blocks):
            return last
        return last | {"content": [*kept, {"type": "text", "text": "(I was interrupted.)"}]}


def _blocks(text: str, attached: Sequence[Attachment]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    for each in attached:
        source = {"type": "base64", "media_type": each.media_type, "data": in_base64(each)}
        block = {"type": "document" if isinstance(each, File) else "image", "source": source}
        blocks.append(
            block | {"title": each.name} if isinstance(each, File) and each.name else block
        )
    return blocks
