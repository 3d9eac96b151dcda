"""JSON Schemas, put in the forms that particular vendors take."""

from collections.abc import Callable

from pydantic_core import to_json

from andy_engine.llm.wire.history import Json

_ENFORCED = {"type", "enum", "const", "required", "description", "title", "default"}
_ENFORCED |= {"properties", "items", "anyOf", "allOf", "additionalProperties"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "uri", "uuid"}
_TYPED = {"type", "enum", "const", "anyOf", "allOf"}


class _OpenError(Exception):
    pass


def with_any_of(schema: Json) -> Json:
    """litellm drops a `oneOf` on its way to Gemini. Arguments are still checked against it."""
    return _changed(schema, _any_of)


def closed_schema(schema: Json) -> Json | None:
    """For Claude's structured output. None if it has a map, a tuple, a cycle or a free value."""
    try:
        return _changed(schema, _closed)
    except _OpenError:
        return None


def _changed(schema: Json, change: Callable[[Json], Json]) -> Json:
    if isinstance(schema, bool | list):  # as in `"additionalProperties": false`
        return schema
    node = change(schema)
    for key in node.keys() & {"properties", "$defs"}:
        node[key] = {name: _changed(inner, change) for name, inner in node[key].items()}
    for key in node.keys() & {"anyOf", "allOf", "prefixItems"}:
        node[key] = [_changed(inner, change) for inner in node[key]]
    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = _changed(node[key], change)
    return node


def _any_of(node: Json) -> Json:
    return {"anyOf" if key == "oneOf" else key: value for key, value in node.items()}


def _closed(node: Json) -> Json:
    node = _any_of(node)
    is_object = node.get("type") == "object"
    if (
        not node.keys() & _TYPED
        or "prefixItems" in node
        or (is_object and "properties" not in node)
    ):
        raise _OpenError
    kept = _ENFORCED | ({"format"} if node.get("format") in _FORMATS else set())
    # The vendor refuses bounds and patterns, so the model is told of them in words.
    if told := {key: node.pop(key) for key in list(node) if key not in kept}:
        node["description"] = f"{node.get('description', '')} {to_json(told).decode()}".strip()
    return node | {"additionalProperties": False} if is_object else node
