"""Gemini's generateContent: requests."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic.alias_generators import to_camel
from pydantic_core import from_json
from yarl import URL

from andy_engine.journal.messages import AssistantMessage, ToolCall
from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.provider import DeltaSink, ModelRequest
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
from andy_engine.llm.wire.gemini_reply import GeminiDecoder
from andy_engine.llm.wire.history import History, Json, in_base64, pieces, result_text
from andy_tools.attachments import PDF, Attachment
from andy_tools.results import ToolResult, attachments_in

_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
"""The vendor's stand-in for the signature of a call that another model made."""
_SAMPLING = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_TOOL_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}


class Gemini(WireFormat):
    reply_name = "generated content"
    untranslated = WireFormat.untranslated | {
        *("include_server_side_tool_invocations", "logprobs", "top_logprobs", "service_tier")
    }

    def __init__(self, endpoint: Endpoint, base: URL) -> None:
        path = re.sub(r"/models/[^/]*:\w+$", "", base.path)
        super().__init__(
            endpoint, base.with_path(path, keep_query=True).without_query_params("alt")
        )
        self._model = self._model.removeprefix("models/")
        self._is_before_3 = bool(re.match(r"gemini-[12]\b", self._model))

    def url(self, streamed: bool) -> URL:
        if streamed:
            return self._at(f"models/{self._model}:streamGenerateContent").update_query(alt="sse")
        return self._at(f"models/{self._model}:generateContent")

    def headers(self, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def decoder(self, deltas: DeltaSink | None) -> GeminiDecoder:
        return GeminiDecoder(deltas, pays_for_each_query=not self._is_before_3)

    def read_models(self, page: Json) -> tuple[list[str], Mapping[str, str]]:
        names = [model["name"].removeprefix("models/") for model in page["models"]]
        return names, {"pageToken": token} if (token := page.get("nextPageToken")) else {}

    def _new_history(self) -> History:
        history = _History(self._origin, after_comma, profile=self._profile)
        history.results_hold_parts = not self._is_before_3
        return history

    def _body(
        self, request: ModelRequest, messages: list[bytes], history: History, streamed: bool
    ) -> bytes:
        config: Json = {"maxOutputTokens": request.max_output_tokens}
        options: Json = {"generationConfig": config}
        if request.system_prompt:
            options["systemInstruction"] = {"parts": [{"text": request.system_prompt}]}
        extra = extra_of(request)
        level = extra.pop("reasoning_effort", None) or self._endpoint.thinking_level
        if level and (thinking := self._thinking(level, request.max_output_tokens)):
            config["thinkingConfig"] = thinking
        if request.provider_tools and request.tools and not self._is_before_3:
            options["toolConfig"] = {"includeServerSideToolInvocations": True}
        if extra:
            options = _with_extra(options, extra)
        tools = declarations(request.tools, _tool)
        tools = tools and b'{"functionDeclarations":[%b]}' % tools
        return json_body(
            with_provider_tools(tools, request, "gemini"), b"contents", messages, options
        )

    def _thinking(self, level: str, allowance: int) -> Json:
        level = "off" if level in ("none", "disable") else level
        level = level if level == "off" or level in THINKING_BUDGETS else "high"
        match self._endpoint.facts.levels_near(level):
            case []:
                return {}
            case ["off", *_]:
                return {"thinkingBudget": 0}
            case [nearest, *_] if self._is_before_3:
                budget = thinking_budget(nearest, allowance)
                return {"thinkingBudget": budget, "includeThoughts": True}
            case levels:
                return {"thinkingLevel": levels[0].upper(), "includeThoughts": True}


def _tool(function: Json) -> Json:
    schema = function.pop("parameters")  # that field takes only a subset of JSON Schema
    return function | {"parametersJsonSchema": schema}


def _with_extra(options: Json, extra: Mapping[str, Any]) -> Json:
    """Fields of chat completions are translated. Any other goes as it is."""
    for name, value in extra.items():
        config: Json = {}
        more: Json = {}
        match name, value:
            case _ if name in _SAMPLING:
                config = {to_camel(name): value}
            case "stop", _:
                config = {"stopSequences": as_list(value)}
            case "response_format", {"type": "json_schema" | "json_object"}:
                schema = (value.get("json_schema") or {}).get("schema")
                config = {"responseMimeType": "application/json", "responseJsonSchema": schema}
            case "thinking", {"type": "disabled"}:
                config = {"thinkingConfig": {"thinkingBudget": 0, "thinkingLevel": None}}
            case "thinking", dict():
                budget = {"thinkingBudget": value.get("budget_tokens", -1), "thinkingLevel": None}
                config = {"thinkingConfig": budget | {"includeThoughts": True}}
            case "tool_choice", str():
                calling: Json = {"mode": _TOOL_MODES.get(value, value)}
                more = {"toolConfig": {"functionCallingConfig": calling}}
            case "tool_choice", {"function": {"name": tool}}:
                calling = {"mode": "ANY", "allowedFunctionNames": [tool]}
                more = {"toolConfig": {"functionCallingConfig": calling}}
            case "parallel_tool_calls" | "response_format" | "stream_options" | "user", _:
                pass  # Gemini has no such thing, and litellm leaves them out too
            case _:
                more = {name: value}
        options = merged(options, {"generationConfig": config} | more)
    return options


class _History(History):
    results_hold_parts = True

    def _restart(self, preamble: tuple[object, ...] | None) -> None:
        super()._restart(preamble)
        self._own_ids: set[str] = set()
        """Those of the open calls that the vendor gave an id, and so expects one for."""
        self._held: list[Attachment] = []

    def _user(self, text: str, attached: Sequence[Attachment]) -> Iterator[Json]:
        parts = [{"text": text}] if text.strip() else []
        yield {"role": "user", "parts": [*parts, *map(_inline, attached)]}

    def _assistant(self, message: AssistantMessage, is_native: bool) -> Iterator[Json]:
        parts: list[Json] = []
        self._own_ids = set()
        for part, content in pieces(message, is_native):
            native = dict(part.native or {})
            if isinstance(content, ToolCall):
                call_id, name = self._open[content.key]
                call = {"name": name, "args": from_json(content.arguments)}
                if "functionCall" in native:
                    self._own_ids.add(call_id)
                    call["id"] = call_id
                if part.native is None and content is message.tool_calls[0]:
                    native["thoughtSignature"] = _UNSIGNED
                parts.append(native | {"functionCall": call})
            else:
                parts.append({"text": content, **native} if part.kind == "text" else native)
        yield {"role": "model", "parts": parts}

    def _result(self, result: ToolResult, call_id: str, name: str) -> Iterator[Json]:
        outcome = {"error" if result.is_error else "output": result_text(result)}
        response: Json = {"name": name, "response": outcome}
        if call_id in self._own_ids:
            response["id"] = call_id
        for each in attachments_in(result):
            if self.results_hold_parts and each.media_type.startswith(("image/", PDF)):
                response.setdefault("parts", []).append(_inline(each))
            else:
                self._held.append(each)
        yield {"role": "user", "parts": [{"functionResponse": response}]}
        if self._held and not self._open:
            yield from self._user("Returned by the calls above:", self._held)
            self._held = []

    def _joined(self, last: Json, following: Json) -> Json | None:
        """A round's results must be one turn."""
        if "functionResponse" in following["parts"][0] and last["role"] == "user":
            return {"role": "user", "parts": [*last["parts"], *following["parts"]]}
        return None


def _inline(image: Attachment) -> Json:
    return {"inlineData": {"mimeType": image.media_type, "data": in_base64(image)}}
