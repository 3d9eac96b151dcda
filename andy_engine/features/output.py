"""Typed output: a `final_answer` tool, and a hook that accepts only a valid answer."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from andy_engine.llm.provider import ModelRequest
from andy_engine.runtime.hooks import Feature, Hooks, RunInfo
from andy_engine.runtime.options import OutputMode
from andy_tools.arguments import decode_nested, explain
from andy_tools.calls import Refuse
from andy_tools.results import ToolError, ToolResult
from andy_tools.schema import UntitledSchema, tidy
from andy_tools.tool import Tool

_FENCE = re.compile(r"```\w*\s")


class TypedOutput(Feature):
    def __init__(self, output_type: Any, mode: OutputMode) -> None:
        if mode not in ("tool", "native"):
            raise ValueError("output_mode must be 'tool' or 'native'.")
        try:
            self._adapter = TypeAdapter(output_type)
            schema = tidy(self._adapter.json_schema(schema_generator=UntitledSchema))
        except PydanticUserError as error:
            raise TypeError(
                f"output_type must be a type that JSON can hold: {error.message}"
            ) from None
        # A tool's arguments are an object, so any other type goes in a field called `value`.
        self._is_wrapped = "properties" not in schema
        if self._is_wrapped:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            wrapper = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema = wrapper | shared
        self._schema = schema
        self._mode = mode
        self._tools = [self._final_answer_tool()] if mode == "tool" else []
        self.tool_names = [tool.name for tool in self._tools]
        self.parse_output, self.read_partial = self._parse, self._partial
        self.hooks = Hooks(
            before_model=self._ask_for_json if mode == "native" else None, before_finish=self._check
        )

    def tools(self) -> Sequence[Tool]:
        return self._tools

    def _parse(self, answer: str) -> Any:
        text = _unfenced(answer.strip())
        if self._is_wrapped and self._mode == "native":
            text = to_json(TypeAdapter(dict[str, Any]).validate_json(text).get("value")).decode()
        return self._adapter.validate_json(text)

    def text_of(self, output: Any) -> str | None:
        """The answer's text for a typed value, or None if the value is not of the type."""
        try:
            text = self._adapter.dump_json(output, by_alias=True, round_trip=True, warnings="error")
        except ValueError:
            return None
        is_wrapped = self._is_wrapped and self._mode == "native"
        return (b'{"value":%b}' % text if is_wrapped else text).decode()

    def _partial(self, tool: str | None, written: str) -> Any:
        if tool != ("final_answer" if self._mode == "tool" else None):
            return None
        try:
            data = from_json(written[written.index("{") :], allow_partial="trailing-strings")
        except ValueError:
            return None
        return data.get("value") if self._is_wrapped else data or None

    def _final_answer_tool(self) -> Tool:
        async def final_answer(**arguments: Any) -> ToolResult:
            """Give your final answer. This ends the run, so call it last and alone."""
            try:
                return self._accept(arguments)
            except ValidationError:
                arguments = decode_nested(arguments, self._schema, self._schema)
            try:
                return self._accept(arguments)
            except ValidationError as error:
                raise ToolError(
                    f"The answer is not valid: {explain(error)}. Send it again."
                ) from None

        # pydantic does the checking, with the host's own validators, so any object is let in.
        tool = Tool(final_answer, effect="read", parameters={})
        tool.parameters = self._schema
        return tool

    def _accept(self, arguments: dict[str, Any]) -> ToolResult:
        text = to_json(arguments.get("value") if self._is_wrapped else arguments).decode()
        self._adapter.validate_json(text)
        return ToolResult(text, ends_run=True)

    def _ask_for_json(self, request: ModelRequest, _: RunInfo) -> ModelRequest:
        if request.purpose != "turn":
            return request
        described = {"name": "final_answer", "schema": self._schema}
        fields = {"response_format": {"type": "json_schema", "json_schema": described}}
        return replace(request, extra_body={**fields, **(request.extra_body or {})})

    def _check(self, answer: str, _: RunInfo) -> Refuse | None:
        try:
            self._parse(answer)
        except ValidationError as error:
            if self._mode == "tool":
                return Refuse("Give your final answer by calling the final_answer tool.")
            return Refuse(f"The answer is not valid: {explain(error)}. Reply with the JSON alone.")
        return None


def _unfenced(answer: str) -> str:
    """Models put a sentence around their JSON. With two fenced blocks, the result is no JSON."""
    opening = _FENCE.search(answer)
    if opening is None or answer.startswith(("{", "[", '"')):
        return answer
    return answer[opening.end() :].rpartition("```")[0]


def typed_output(output_type: Any, mode: OutputMode) -> TypedOutput:
    """Schemas take a millisecond to build, and hosts build an agent per request."""
    try:
        hash(output_type)
    except TypeError:
        return TypedOutput(output_type, mode)
    return _cached(output_type, mode)


_cached = lru_cache(maxsize=256)(TypedOutput)
