"""Reasoning and tool calls that an open model wrote as text, and its server did not take out."""

import json
import re
from collections.abc import Container
from dataclasses import replace
from typing import Any

from andy_engine.journal.messages import AssistantMessage, ToolCall
from andy_engine.llm.provider import DeltaSink, ModelRequest, call_sink

_OPEN, _CLOSE = "<think>", "</think>"
_TAGS = ("<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>")
_BARE = tuple(
    f'{fence}{bracket}{{"{key}"'
    for fence in ("", "```", "```json")
    for bracket in ("", "[")
    for key in ("name", "type")
)
_LONGEST_OPENING = 200  # with its white space
_WRAPPING = re.compile(r"(\s|</?tool_call>|\[TOOL_CALLS\]|<\|\w+\|>|```(json)?|;(?=\s*\{))*")
_XML_CALL = re.compile(r"<function=([\w.-]+)>(.*?)</function>", re.DOTALL)
_XML_ARGUMENT = re.compile(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_NAMED_CALL = re.compile(r"([\w.-]+)(?:\[ARGS\])?(?=\{)")
_PYTHON_CALL = re.compile(r"\[\w+\(.*\)\]\s*", re.DOTALL)


def recovered(message: AssistantMessage, request: ModelRequest, is_open: bool) -> AssistantMessage:
    """Take out a leading `<think>`, and run a reply that is nothing but calls to declared tools.

    Untagged forms count only if the model `is_open`. From any other, they were asked for.
    """
    if not (text := message.text.lstrip()):
        return message
    before, closing, _ = text.partition(f"\n{_CLOSE}\n")
    is_opened_by_template = is_open and closing and not (_OPEN in before or "```" in before)
    if text.startswith(_OPEN) or (is_opened_by_template and not message.reasoning):
        thought, _, text = text.removeprefix(_OPEN).partition(_CLOSE)
        text, reasoning = text.lstrip(), message.reasoning + thought.strip()
        message = replace(message, text=text, reasoning=reasoning, parts=())
    openings = _openings(request, is_open)
    if message.tool_calls or not "".join(text[:_LONGEST_OPENING].split()).startswith(openings):
        return message
    calls = _calls_in(text, {tool.name for tool in request.tools})
    return replace(message, text="", tool_calls=calls, parts=()) if calls else message


def _openings(request: ModelRequest, is_open: bool) -> tuple[str, ...]:
    """How a reply to this request would start, without white space, if it were a call."""
    continues_text = any(getattr(m, "topic", "") == "cut_off" for m in request.messages[-2:])
    if not request.tools or continues_text:
        return ()
    if not is_open or "response_format" in (request.extra_body or ()):
        return _TAGS
    return (*_TAGS, *_BARE, *(f"[{tool.name}(" for tool in request.tools))


def _calls_in(text: str, declared: Container[str]) -> tuple[ToolCall, ...]:
    calls: list[ToolCall] = []
    place = 0
    try:
        while (place := _past_wrapping(text, place)) < len(text):
            found, place = _read_calls(text, place)
            calls += found
    except (ValueError, TypeError, RecursionError):
        # Markup that cannot be read goes to the executor, which tells the model so.
        _, closing, rest = text.rpartition("</tool_call>")
        has_prose = _past_wrapping(rest, 0) < len(rest) if closing else bool(calls)
        is_markup = _PYTHON_CALL.fullmatch(text) or (text.startswith(_TAGS) and not has_prose)
        named = (
            word for word in re.findall(r"[\w-]+", text[:_LONGEST_OPENING]) if word in declared
        )
        calls = [ToolCall(name, text)] if is_markup and (name := next(named, None)) else []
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
        case {"type": "function", "function": inner}:
            return _call(inner, is_tagged)
        case {"name": str(name), **rest} if rest.keys() <= {
            "arguments",
            "parameters",
            "id",
            "type",
        }:
            arguments = rest.get("arguments", rest.get("parameters", {} if is_tagged else None))
            if isinstance(arguments, str):
                return ToolCall(name, arguments)
            if arguments is not None:
                return ToolCall(name, json.dumps(arguments))
    raise ValueError


class InlineFilter:
    """Streams a leading `<think>` as reasoning, and holds back text that may be a call."""

    def __init__(self, deltas: DeltaSink, request: ModelRequest, is_open: bool) -> None:
        self.reasoning = deltas.reasoning
        self._deltas, self.arguments = deltas, call_sink(deltas)
        self._openings = _openings(request, is_open)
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
