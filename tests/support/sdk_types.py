"""Requests, checked against the request types of each vendor's official SDK."""

import json
import types
import typing
from collections.abc import Iterable, Mapping
from functools import cache

import typing_extensions

# What servers other than OpenAI's put in a chat message, and take back.
_CHAT_EXTENSIONS = {"reasoning", "reasoning_content", "reasoning_details", "extra_content"}
_CHAT_EXTENSIONS |= {"provider_specific_fields"}
_SAMPLING = {"temperature", "top_p", "top_k"}  # in the API version that Andy asks for


@cache
def _fields(kind):
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    required = {name for name, hint in hints.items() if "Required[" in repr(hint)[:28]}
    return typing_extensions.get_type_hints(kind), required


def problem(value, kind, place="body"):
    """The first way in which `value` is not a `kind`. pydantic would check an Iterable lazily."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if kind in (object, typing.Any):
        return None
    if isinstance(kind, typing_extensions.TypeAliasType):
        return problem(value, kind.__value__, place)
    if origin in (typing.Union, types.UnionType):
        found = [problem(value, option, place) for option in inner]
        return all(found) and max(found, key=lambda text: text.partition(" ")[0].count("/"))
    if origin is typing.Literal:
        return value not in inner and f"{place} is {value!r:.80}, not one of {inner}"
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        fields, required = _fields(kind)
        if wrong := (required - value.keys()) or (value.keys() - fields.keys()):
            return f"{place} lacks, or must not have, {sorted(wrong)}"
        parts = [(item, fields[key], f"{place}/{key}") for key, item in value.items()]
    elif origin and issubclass(origin, Mapping) and isinstance(value, dict):
        parts = [(item, inner[1], f"{place}/{key}") for key, item in value.items()]
    elif origin and not issubclass(origin, Mapping) and isinstance(value, list):
        assert issubclass(origin, Iterable) or "Sequence" in origin.__name__, kind
        parts = [(item, inner[0], f"{place}/{number}") for number, item in enumerate(value)]
    else:
        is_plain = kind in (str, int, float, bool, type(None))
        fits = is_plain and (type(value) is kind or (kind, type(value)) == (float, int))
        return not fits and f"{place} is {value!r:.80}, not {kind}"
    return next(filter(None, (problem(*part) for part in parts)), None)


@cache
def _check_field(kind, name, text):
    fields, _ = _fields(kind)
    assert name in fields, f"Unknown parameter: {name!r}"
    assert not (found := problem(json.loads(text), fields[name], name)), found


def _check(body, kind):
    """Lists are checked item by item, so that a long history is checked only once."""
    assert not (missing := _fields(kind)[1] - body.keys()), f"Missing parameters: {missing}"
    for name, value in body.items():
        for part in [[item] for item in value] if isinstance(value, list) else [value]:
            _check_field(kind, name, json.dumps(part))


def _without(value, names):
    return {key: item for key, item in value.items() if key not in names}


def check_chat(body):
    from openai.types.chat import completion_create_params as params

    messages = [_without(message, _CHAT_EXTENSIONS) for message in body["messages"]]
    for message in messages:
        if "tool_calls" in message:
            message["tool_calls"] = [_without(c, _CHAT_EXTENSIONS) for c in message["tool_calls"]]
    _check(_without(body, {"stream"}) | {"messages": messages}, params.CompletionCreateParamsBase)


def check_responses(body):
    from openai.types.responses import response_create_params as params

    _check(_without(body, {"stream"}), params.ResponseCreateParamsBase)


def check_anthropic(body):
    from anthropic.types import message_create_params as params

    # The SDK's type for a schema lists three keys, and says that it allows any other.
    tools = [
        tool | {"input_schema": {"type": tool["input_schema"]["type"]}}
        if "input_schema" in tool
        else tool
        for tool in body.get("tools", ())
    ]
    rest = _without(body, {"stream", *_SAMPLING})
    _check(rest | {"tools": tools}, params.MessageCreateParamsBase)


@cache
def _check_google(name, text):
    from google.genai import types as google

    kinds = {
        "contents": google.Content,
        "systeminstruction": google.Content,
        "tools": google.Tool,
        "toolconfig": google.ToolConfig,
        "generationconfig": google.GenerationConfig,
        "safetysettings": google.SafetySetting,
    }
    assert name in kinds, f"Unknown name {name!r}"
    kinds[name].model_validate_json(text)


def check_gemini(body):
    for name, value in _without(body, {"model"}).items():
        for part in value if isinstance(value, list) else [value]:
            _check_google(name.replace("_", "").lower(), json.dumps(part))
