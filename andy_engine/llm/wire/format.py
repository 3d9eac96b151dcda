"""What the transport asks of a wire format, and what the encoders share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar

from pydantic_core import from_json, to_json
from yarl import URL

from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.provider import DeltaSink, ModelProfile, ModelRequest
from andy_engine.llm.provider_tools import declared
from andy_engine.llm.wire.decoding import Decoder
from andy_engine.llm.wire.history import History, Json
from andy_tools.tool import Tool

THINKING_BUDGETS = {"minimal": 512, "low": 1024, "medium": 2048, "high": 4096}
"""Tokens for each level, on the models that take a budget in place of a level."""
_MAX_PIECES = 32
_LITELLM_ARGUMENTS = frozenset(
    {"api_base", "api_key", "api_version", "base_url", "organization", "request_timeout"}
    | {"audio", "function_call", "functions", "modalities", "prediction", "web_search_options"}
    | {"default_headers", "extra_headers", "max_retries", "timeout"}
)


class WireFormat(ABC):
    reply_name: ClassVar[str]
    untranslated: ClassVar[frozenset[str]] = _LITELLM_ARGUMENTS
    """Fields of `extra_body` that litellm can honour, and this format cannot."""
    longest_whole_reply: ClassVar[float] = float("inf")
    """In tokens. A longer one is streamed even if nobody watches."""

    def __init__(self, endpoint: Endpoint, base: URL) -> None:
        self._endpoint = endpoint
        self._origin = endpoint.origin
        self._model = endpoint.bare_model
        self._base = base

    @cached_property
    def _profile(self) -> ModelProfile:
        return self._endpoint.profile

    @abstractmethod
    def url(self, streamed: bool) -> URL: ...

    def understands(self, extra_body: Mapping[str, Any]) -> bool:
        """False where litellm, given the same fields, may do more than pass them on."""
        return not self.untranslated & extra_body.keys()

    def headers(self, key: str | None) -> dict[str, str]:
        if key is None:
            return {}
        is_azure = "api-version" in self._base.query or ".azure." in (self._base.host or "")
        return {"Authorization": f"Bearer {key}"} | ({"api-key": key} if is_azure else {})

    def encode(self, request: ModelRequest, streamed: bool) -> tuple[bytes, bytes]:
        """The body, and the digest that its reply is sealed with."""
        if (history := request.memo.get(self._origin)) is None:
            history = request.memo[self._origin] = self._new_history()
        messages = history.convert(request)
        if len(messages) > _MAX_PIECES:  # hundreds of scattered pieces cost more than their bytes
            messages[1:-1] = [b"".join(messages[1:-1])]
        return self._body(request, messages, history, streamed), history.prefix

    @abstractmethod
    def decoder(self, deltas: DeltaSink | None) -> Decoder: ...

    @property
    def models_url(self) -> URL:
        return self._at("models")

    def read_models(self, page: Json) -> tuple[list[str], Mapping[str, str]]:
        """The names on one page, and the query for the next page if there is one."""
        names = [str(model["id"]) for model in page["data"]]
        return names, {"after_id": names[-1]} if page.get("has_more") else {}

    @abstractmethod
    def _new_history(self) -> History: ...

    @abstractmethod
    def _body(
        self, request: ModelRequest, messages: list[bytes], history: History, streamed: bool
    ) -> bytes: ...

    def _at(self, path: str) -> URL:
        return (self._base / path).with_query(self._base.query)


def extra_of(request: ModelRequest) -> Json:
    """`extra_body` with the request's `tool_choice`, as chat completions spell it."""
    extra, choice = dict(request.extra_body or ()), request.tool_choice
    if choice is not None:
        named = {"type": "function", "function": {"name": choice}}
        extra["tool_choice"] = choice if choice == "required" else named
    return extra


def with_provider_tools(own: bytes, request: ModelRequest, format: str) -> bytes:
    if not request.provider_tools:
        return own
    return b",".join(filter(None, (own, declared(request.provider_tools, format))))


def after_comma(value: Json) -> bytes:
    return b"," + to_json(value)


def json_body(tools: bytes, name: bytes, messages: Sequence[bytes], options: Json) -> bytes:
    """Joins bytes that were encoded once. What may change between turns comes last."""
    head = b'{"tools":[%b],"%b":[' % (tools, name) if tools else b'{"%b":[' % name
    first = messages[0][1:] if messages else b""
    # One join: each further copy of a long history would cost as much as the rest of the turn.
    return b"".join([head, first, *messages[1:], b"],", to_json(options)[1:]])


@lru_cache(maxsize=64)
def declarations(tools: tuple[Tool, ...], shape: Callable[[Json], Json]) -> bytes:
    return b",".join([_declaration(tool.declaration, shape) for tool in tools])


@lru_cache(maxsize=4096)
def _declaration(plain: bytes, shape: Callable[[Json], Json]) -> bytes:
    return to_json(shape(from_json(plain)))


def merged(options: Json, more: Mapping[str, Any]) -> Json:
    """Objects are merged, so that a host can add to one of ours. None removes a field."""
    result = dict(options)
    for name, value in more.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(ours := result.get(name, {}), dict):
            result[name] = merged(ours, value) if ours else value
        else:
            result[name] = value
    return result


def thinking_budget(level: str, allowance: int) -> int:
    """The answer always keeps a quarter of the allowance."""
    return min(THINKING_BUDGETS[level], allowance * 3 // 4)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value
