"""A server's request for input, put to the person as a question."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from andy_tools.arguments import schema_validator
from andy_tools.calls import Refuse, resolved
from andy_tools.context import ToolContext, state_of
from andy_tools.prompts import Question
from andy_tools.support.text import one_line, shorten

_TRIES = 3
_MAX_MESSAGE_CHARS = 5000
_YES = ("yes", "y", "true", "ok", "done")
_NO = ("no", "n", "false")


async def ask(
    context: ToolContext, server: str, request: Mapping[str, Any], serial: str
) -> dict[str, Any]:
    """Returns an elicitation result. `serial` names the request within its call."""
    form = request.get("requestedSchema") or {}
    fields = {k: v for k, v in form.get("properties", {}).items() if isinstance(v, Mapping)}
    text = f"The MCP server {server} asks: {shorten(request['message'], _MAX_MESSAGE_CHARS)}"
    if url := request.get("url"):
        text += f"\nIt wants you to open {one_line(url, 2000)}"
    if len(fields) > 1:
        text += f"\nAnswer with a JSON object. Its fields: {one_line(', '.join(fields), 1000)}."
    options = (
        ("yes", "no") if not fields else _options(*fields.values()) if len(fields) == 1 else ()
    )

    problem = ""
    for attempt in range(_TRIES if state_of(context).prompt is not None else 0):
        question = Question(
            text=text + problem,
            options=options,
            form=form if fields else None,
            context=context,
            _serial=f"{serial}.{attempt}",
        )
        if isinstance(answer := await resolved(state_of(context).prompt(question)), Refuse):
            return {"action": "decline"}
        if not fields and str(answer).strip().lower() not in _YES:
            return {"action": "decline"}
        try:
            content = _content(str(answer).strip(), form, fields) if fields else {}
            return {"action": "accept"} if url else {"action": "accept", "content": content}
        except ValueError as error:
            problem = f"\nThat answer does not fit: {error}."
    return {"action": "cancel"}


def _options(field: Mapping[str, Any]) -> tuple[str, ...]:
    if field.get("type") == "boolean":
        return ("yes", "no")
    return tuple(map(str, field.get("enum") or [o.get("const") for o in field.get("oneOf") or ()]))


def _content(answer: str, form: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON object, or the bare value of the only field that is needed."""
    needed = list(fields if len(fields) == 1 else form.get("required") or ())
    given = _json(answer)
    if not isinstance(given, dict) or (len(fields) == 1 and given.keys() != fields.keys()):
        if len(needed) != 1 or needed[0] not in fields:
            raise ValueError("it must be a JSON object")
        given = {needed[0]: _value(answer, fields[needed[0]])}
    if unknown := given.keys() - fields.keys():
        raise ValueError(f"there is no field {min(unknown)!r}")
    defaults = {name: f["default"] for name, f in fields.items() if f.get("default") is not None}
    return schema_validator(form, frozenset())(defaults | given)


def _value(answer: str, field: Mapping[str, Any]) -> object:
    match field.get("type", "string"):
        case "boolean" if answer.lower() in (*_YES, *_NO):
            return answer.lower() in _YES
        case "array" if not answer.startswith("["):
            return [item.strip() for item in answer.split(",")]
        case "string":
            return next((o for o in _options(field) if o.lower() == answer.lower()), answer)
    return _json(answer)


def _json(text: str) -> object:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return text
