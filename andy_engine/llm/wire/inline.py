"""Reasoning and tool calls that an open model wrote as text, and its server did not take out."""

import json
import re
from collections.abc import Container
from dataclasses import replace
from typing import Any

from andy_engine.journal.messages import AssistantMessage, ToolCall
from andy_engine.llm.provider import DeltaSink, ModelRequest

_OPEN, _CLOSE = "<think>", "</think>"
_TAGS = ("<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>")
_BARE = tuple(f'{fence}{bracket}{{"name"' for fence in ("", "```", "```json") for bracket in "[ ")
_OPENINGS = tuple(opening.replace(" ", "") for opening in (*_TAGS, *_BARE))
_LONGEST_OPENING = 200  # with its white space
_WRAPPING = re.compile(
    r"(\s|</?tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|```(json)?|;(?=\s*\{))*",
)
_XML_CALL = re.compile(r"<function=([\w.-]+)>(.*?)</function>", re.DOTALL)
_XML_ARGUMENT = re.compile(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_NAMED_CALL = re.compile(r"([\w.-]+)\[ARGS\]")
_BROKEN_CALL = re.compile(r'<tool_call>\s*\[?\s*\{\s*"name"\s*:\s*"([^"]+)"')


def recovered(message: AssistantMessage, request: ModelRequest) -> AssistantMessage:
    """Take out a leading `<think>`, and run a reply that is nothing but calls to declared tools."""
    text = message.text.lstrip()
    if not text.startswith(("<", "[", "{", "`")):
        return message
    if text.startswith(_OPEN):
        thought, _, text = text.removeprefix(_OPEN).partition(_CLOSE)
        text, reasoning = text.lstrip(), message.reasoning + thought.strip()
        message = replace(message, text=text, reasoning=reasoning, parts=())
    wants_json = "response_format" in (request.extra_body or ())
    if message.tool_calls or (wants_json and not text.startswith(_TAGS)):
        return message
    calls = _calls_in(text, {tool.name for tool in request.tools})
    return replace(message, text="", tool_calls=calls, parts=()) if calls else message


def _calls_in(text: str, declared: Container[str]) -> tuple[ToolCall, ...]:
    calls: list[ToolCall] = []
    place = 0
    try:
        while (place := _past_wrapping(text, place)) < len(text):
            found, place = _read_calls(text, place)
            calls += found
    except (ValueError, TypeError, RecursionError):
        broken = _BROKEN_CALL.match(text)
        is_all = broken and not text.rpartition("</tool_call>")[2].strip()
        is_unclosed = "</tool_call>" not in text
        if calls or not broken or not (is_all or is_unclosed):
            return ()
        calls = [ToolCall(broken[1], text)]  # the executor tells the model what is wrong
    return tuple(calls) if all(call.name in declared for call in calls) else ()


def _past_wrapping(text: str, place: int) -> int:
    wrapping = _WRAPPING.match(text, place)
    return wrapping.end() if wrapping else place


def _read_calls(text: str, place: int) -> tuple[list[ToolCall], int]:
    """The calls that start at `place`, and where they end."""
    if xml := _XML_CALL.match(text, place):
        arguments = dict(_XML_ARGUMENT.findall(xml[2]))
        return [ToolCall(xml[1], json.dumps(arguments) if arguments else xml[2])], xml.end()
    if named := _NAMED_CALL.match(text, place):
        value, end = json.JSONDecoder().raw_decode(text, named.end())
        return [ToolCall(named[1], json.dumps(value))], end
    value, end = json.JSONDecoder().raw_decode(text, place)
    is_tagged = text.startswith(_TAGS)
    return [_call(each, is_tagged) for each in (value if isinstance(value, list) else [value])], end


def _call(value: Any, is_tagged: bool) -> ToolCall:
    match value:
        case {"name": str(name), "arguments": arguments} | {
            "name": str(name),
            "parameters": arguments,
        } if value.keys() <= {"name", "arguments", "parameters", "id", "type"}:
            return ToolCall(
                name, arguments if isinstance(arguments, str) else json.dumps(arguments)
            )
        case {"name": str(name)} if is_tagged and len(value) == 1:
            return ToolCall(name)
    raise ValueError


class InlineFilter:
    """Streams a leading `<think>` as reasoning, and holds back text that may be a call."""

    def __init__(self, deltas: DeltaSink, request: ModelRequest) -> None:
        self.reasoning = deltas.reasoning
        self._deltas = deltas
        has_calls = request.tools and "response_format" not in (request.extra_body or ())
        self._openings = _OPENINGS if has_calls else _TAGS if request.tools else ()
        self._held = ""
        self._is_thinking = self._has_thought = self._is_plain = False

    def text(self, piece: str) -> None:
        if self._is_plain:
            return self._deltas.text(piece)
        self._held += piece
        start = self._held[:_LONGEST_OPENING].lstrip()
        if not (self._is_thinking or self._has_thought) and start.startswith(_OPEN):
            self._held, self._is_thinking = self._held.partition(_OPEN)[2], True
        if self._is_thinking:
            self._think()
        if self._has_thought:
            self._held = self._held.lstrip()
        if not self._is_thinking and not self._may_be_more_than_text():
            self._is_plain = True
            self._deltas.text(self._held)

    def finish(self, message: AssistantMessage) -> None:
        """Show what was held back, if it has turned out to be text after all."""
        if not self._is_plain and message.text:
            self._deltas.text(message.text)

    def _think(self) -> None:
        thought, closed, rest = self._held.partition(_CLOSE)
        if closed:
            self._is_thinking, self._has_thought = False, True
        elif (cut := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[cut:]):
            thought, rest = thought[:cut], thought[cut:]
        self._held = rest
        if thought:
            self._deltas.reasoning(thought)

    def _may_be_more_than_text(self) -> bool:
        start = "".join(self._held[:_LONGEST_OPENING].split())
        openings = self._openings if self._has_thought else (_OPEN, *self._openings)
        return not start or any(start.startswith(o) or o.startswith(start) for o in openings)
