"""A server's input schema, in the form that every provider accepts."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from andy_tools.arguments import target_of

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_REFUSED_AT_THE_TOP = {*_COMBINATORS, "$schema", "$id", "$ref", "not", "enum", "if", "then", "else"}
_MAX_PARTS = 200
_MAX_REPEATED_BYTES = 2000
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
_INNER = {*_COMBINATORS, "items", "prefixItems", "additionalItems", "additionalProperties"}
_INNER |= {"not", "if", "then", "else", "contains", "unevaluatedItems", "unevaluatedProperties"}


def with_dialect(schema: dict[str, Any]) -> dict[str, Any]:
    """A list of `items` is an error in the default dialect, and shows that draft-07 was meant."""
    is_older = re.search(r"draft-0|2019-09", str(schema.get("$schema")))
    if is_older or b'"items":[' not in to_json(schema):
        return schema
    return schema | {"$schema": "http://json-schema.org/draft-07/schema#"}


def for_models(schema: Mapping[str, Any]) -> dict[str, Any]:
    """One object with every alternative's fields. Arguments are checked against the original."""
    schema = _with_plain_tuples(schema)
    properties: dict[str, Any] = {}
    required: list[str] = []
    parts, choices = [(schema, True)], []
    for part, always_applies in parts:
        for name, field in part.get("properties", {}).items():
            known = properties.setdefault(name, field)
            if known != field and not always_applies:
                properties[name] = {"anyOf": [*_alternatives(known), field]}
        if always_applies:
            required += part.get("required", ())
        elif part.get("required"):
            choices.append(" and ".join(part["required"]))
        inner = [(p, key == "allOf") for key in _COMBINATORS for p in part.get(key, ())]
        if (reference := part.get("$ref", "")).startswith("#/"):
            inner.append((target_of(reference, schema), True))
        if len(parts) < _MAX_PARTS:
            parts += [(p, always_applies and a) for p, a in inner if isinstance(p, Mapping)]

    adapted = {key: value for key, value in schema.items() if key not in _REFUSED_AT_THE_TOP}
    adapted |= {"type": "object", "properties": properties}
    if required:
        adapted["required"] = list(dict.fromkeys(required))
    if choices:
        note = f"Give {', or '.join(choices)}."
        adapted["description"] = f"{schema.get('description', '')} {note}".strip()
    return adapted


def _with_plain_tuples(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_plain_tuples(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    node = dict(schema)
    for key in node.keys() & _INNER:
        node[key] = _with_plain_tuples(node[key])
    for key in node.keys() & _BY_NAME:
        if isinstance(node[key], Mapping):
            node[key] = {name: _with_plain_tuples(inner) for name, inner in node[key].items()}
    if isinstance(reference := node.get("$ref"), str):
        reference = re.sub(r"/items/(?=\d+(/|$))", "/prefixItems/", reference)
        node["$ref"] = re.sub(r"(?<!/properties)/additionalItems\b", "/items", reference)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)
    if isinstance(members := node.get("prefixItems"), list):
        node |= _as_list(members, node.get("items", True), node.get("maxItems"))
    return node


def _as_list(members: list[Any], rest: Any, most: int | None) -> dict[str, Any]:
    """Some vendors need one schema in `items` and read no `prefixItems`, so it fits each member."""
    kinds = {to_json(kind): kind for kind in (*members, rest) if isinstance(kind, Mapping)}
    items = {"anyOf": [*kinds.values()]} if len(kinds) > 1 else next(iter(kinds.values()), {})
    if sum(map(len, kinds)) > _MAX_REPEATED_BYTES:  # or nested tuples would double at each level
        items = rest if isinstance(rest, Mapping) else {}
    if rest is False and (most is None or most > len(members)):
        return {"items": items, "maxItems": len(members)}
    return {"items": items}


def _alternatives(field: Any) -> list[Any]:
    return field["anyOf"] if isinstance(field, dict) and field.keys() == {"anyOf"} else [field]
