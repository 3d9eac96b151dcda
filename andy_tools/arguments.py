"""Reading and checking the arguments that a model wrote."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import islice
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from andy_tools.support.text import clean, one_line

Schema = Mapping[str, Any]
Validator = Callable[[Mapping[str, Any]], dict[str, Any]]
_MAX_PROBLEMS_SHOWN = 10
_BOOLEANS = {"True": "true", "False": "false"}


class ArgumentError(ValueError):
    """Says what is wrong with a call's arguments, in words meant for the model."""


def parse(text: str) -> dict[str, Any]:
    """Read a JSON object. Blank and `null` mean no arguments."""
    try:
        value = from_json(text, allow_inf_nan=False) if text.strip() else None
        if isinstance(value, str):  # some models encode the object twice
            value = from_json(value, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"they are not valid JSON ({error})") from None
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ArgumentError("they must be a JSON object")
    return value


def decode_nested(value: Any, schema: Any, root: Schema, *, reads_scalars: bool = False) -> Any:
    """Mend what the schema would refuse, where only one thing can have been meant.

    JSON that came as a string is decoded, and a null that stands for "not given" is left out.
    """
    options = list(_options(schema, root, frozenset()))
    types = {kind for option in options for kind in _types(option)}
    wanted = {"array", "object", *(("integer", "number", "boolean") if reads_scalars else ())}
    if isinstance(value, str) and types & wanted and not types & {"string", "any"}:
        try:
            value = from_json(_BOOLEANS.get(value, value), allow_inf_nan=False)
        except ValueError:
            return value
    mend = partial(decode_nested, root=root, reads_scalars=reads_scalars)
    if isinstance(value, list):
        items = {"anyOf": [o.get("items", {}) for o in options if "array" in _types(o)]}
        return [mend(item, items) for item in value]
    if isinstance(value, dict):
        objects = [option for option in options if "object" in _types(option)]
        return {
            key: mend(member, _member(objects, key))
            for key, member in value.items()
            if member is not None or not _is_left_to_default(key, objects, root)
        }
    return value


def _is_left_to_default(key: str, objects: Sequence[Schema], root: Schema) -> bool:
    declaring = [o for o in objects if key in o.get("properties", {})]
    if not declaring or any(key in o.get("required", ()) for o in declaring):
        return False
    return not any(map(_allows_null, _options(_member(declaring, key), root, frozenset())))


def _allows_null(schema: Schema) -> bool:
    return bool({"null", "any"} & {*_types(schema)}) and None in schema.get("enum", [None])


def _member(objects: Sequence[Schema], key: str) -> Schema:
    found = (o.get("properties", {}).get(key, o.get("additionalProperties")) for o in objects)
    return {"anyOf": list(found)}


def _options(schema: Any, root: Schema, seen: frozenset[str]) -> Iterable[Schema]:
    """The alternatives a schema allows, with local references followed."""
    if not isinstance(schema, Mapping):
        return
    if isinstance(reference := schema.get("$ref"), str):
        if reference.startswith("#") and reference not in seen:
            yield from _options(target_of(reference, root), root, seen | {reference})
    elif "type" not in schema and ("anyOf" in schema or "oneOf" in schema):
        for option in schema.get("anyOf") or schema.get("oneOf") or ():
            yield from _options(option, root, seen)
    else:
        yield schema


def target_of(reference: str, root: Schema) -> object:
    """What a local `$ref` such as `#/$defs/Order` points at, or None."""
    target: object = root
    for step in reference.split("/")[1:]:
        target = target.get(step) if isinstance(target, Mapping) else None
    return target


def _types(schema: Schema) -> Sequence[str]:
    declared = schema.get("type", "any")
    return [declared] if isinstance(declared, str) else list(declared)


def explain(error: ValidationError) -> ArgumentError:
    problems = error.errors(include_url=False, include_input=False)
    return _problems((problem["loc"], problem["msg"]) for problem in problems)


def _problems(problems: Iterable[tuple[Iterable[str | int], str]]) -> ArgumentError:
    lines = (
        one_line(f"{'.'.join(map(str, place))}: {message}".removeprefix(": "), 300)
        for place, message in islice(problems, _MAX_PROBLEMS_SHOWN)
    )
    return ArgumentError("; ".join(lines))


def schema_validator(schema: Schema, reserved: Set[str]) -> Validator:
    """A validator for a ready JSON Schema. `reserved` names are the host's to set.

    Raises ValueError if the schema itself is wrong.
    """
    checker = None if schema == {"type": "object"} else _compile(schema)  # spares a slow import

    def validate(arguments: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(arguments)
        if taken := reserved & values.keys():
            raise _problems([([min(taken)], "this argument cannot be set")])
        if checker is not None and not checker.is_valid(values):
            raise _problems((e.absolute_path, e.message) for e in checker.iter_errors(values))
        return values

    return validate


def _compile(schema: Schema) -> Any:
    import jsonschema
    import referencing

    dialect: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(dict(schema), format_checker=None)
    except jsonschema.SchemaError as error:
        raise ValueError(f"`parameters` is not a valid JSON Schema: {error.message}") from None
    if schema.get("type", "object") != "object":
        raise ValueError('`parameters` must describe an object: set "type": "object"')
    dialect = jsonschema.validators.extend(dialect, {"pattern": _check_pattern})  # type: ignore[no-untyped-call]
    # An empty registry keeps a remote $ref from being fetched.
    return dialect(schema, registry=referencing.Registry())


def _check_pattern(_: object, pattern: str, value: object, __: object) -> Iterator[Exception]:
    """RE2 where it can, since it takes linear time. A pattern that neither engine reads passes."""
    import jsonschema
    import re2

    if not isinstance(value, str):
        return
    quiet = re2.Options()
    quiet.log_errors = False
    try:
        is_match = re2.search(pattern, clean(value), quiet)
    except re2.error:
        try:
            is_match = re.search(pattern, value)
        except re.error:
            return
    if not is_match:
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")
