"""Tool calling for a model that only reads and writes text."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from andy_engine.journal.messages import ToolCall
from andy_engine.llm.wire.history import Json

CALL_TAG = "<tool_call>"
_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_INSTRUCTIONS = """These functions are available:
<tools>{tools}</tools>

If you need one, write nothing but the call, in this form:
<tool_call>[{{"name": "function_name", "arguments": {{"argument": "value"}}}}]</tool_call>
Once a result has come back, give the user a plain answer."""


def for_tool_template(messages: Sequence[Json]) -> list[Json]:
    """Chat templates want text content, and arguments as objects."""
    converted = []
    for message in messages:
        calls = [
            {"type": "function", "function": _as_object(call)}
            for call in message.get("tool_calls", ())
        ]
        converted.append(
            message | {"content": _text(message)} | ({"tool_calls": calls} if calls else {})
        )
    return converted


def for_plain_template(messages: Sequence[Json], tools: Sequence[Json]) -> list[Json]:
    """Spell tools, calls and results out, for a template that knows nothing of them."""
    turns = [_spelt_out(message) for message in messages]
    if tools:
        declared = json.dumps([tool["function"] for tool in tools])
        system = turns.pop(0)["content"] + "\n\n" if turns[0]["role"] == "system" else ""
        turns.insert(
            0, {"role": "system", "content": system + _INSTRUCTIONS.format(tools=declared)}
        )
    return turns


def parse_reply(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    calls = tuple(call for body in _CALL.findall(text) for call in _calls_in(body))
    return (_CALL.sub("", text).strip() if CALL_TAG in text else text), calls


def visible_part(text: str) -> str:
    """The start of a growing reply that cannot turn out to be a tool call."""
    if CALL_TAG in text:
        return text.partition(CALL_TAG)[0]
    start = text.rfind("<")
    return text[:start] if start >= 0 and CALL_TAG.startswith(text[start:]) else text


def _spelt_out(message: Json) -> Json:
    text = _text(message)
    if message["role"] == "tool":
        return {
            "role": "user",
            "content": f"The function's result:\n{text}\nUse it to answer me in plain words.",
        }
    if calls := message.get("tool_calls"):
        text += f"{CALL_TAG}{json.dumps([_as_object(call) for call in calls])}</tool_call>"
    return {"role": message["role"], "content": text}


def _text(message: Json) -> str:
    content = message["content"] or ""
    if isinstance(content, str):
        return content
    return "\n".join(
        part.get("text", "[An image, which this model cannot see.]") for part in content
    )


def _as_object(call: Json) -> Json:
    return {
        "name": call["function"]["name"],
        "arguments": json.loads(call["function"]["arguments"]),
    }


def _calls_in(body: str) -> Iterator[ToolCall]:
    try:
        parsed: Any = json.loads(body)
    except (ValueError, RecursionError):
        name = re.search(r'"name"\s*:\s*"([^"]*)"', body)
        yield ToolCall(name[1] if name else "", body)  # the executor reports it to the model
        return
    for call in parsed if isinstance(parsed, list) else [parsed]:
        if isinstance(call, dict):
            arguments = call.get("arguments", call.get("parameters", {}))
            yield ToolCall(str(call.get("name", "")), json.dumps(arguments))
