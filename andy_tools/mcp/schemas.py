"""A server's input schema, in the form that every provider accepts."""

from collections.abc import Mapping
from typing import Any

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_REFUSED_AT_THE_TOP = {*_COMBINATORS, "$schema", "$id", "$ref", "not", "enum", "if", "then", "else"}
_MAX_PARTS = 200


def for_models(schema: Mapping[str, Any]) -> dict[str, Any]:
    """One object with every alternative's fields. Arguments are checked against the original."""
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
        inner.append((_target(part.get("$ref", ""), schema), True))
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


def _alternatives(field: Any) -> list[Any]:
    return field["anyOf"] if isinstance(field, dict) and field.keys() == {"anyOf"} else [field]


def _target(reference: str, root: Mapping[str, Any]) -> object:
    target: Any = root if reference.startswith("#/") else None
    for step in reference.split("/")[1:]:
        target = target.get(step) if isinstance(target, Mapping) else None
    return target
