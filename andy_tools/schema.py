"""From a function's type hints and docstring to a JSON Schema and a validator."""

import inspect
import re
import sys
import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema, to_json

from andy_tools.arguments import Validator, explain, schema_validator
from andy_tools.context import ToolContext
from andy_tools.support.descriptions import described, notes_in, read_docstring
from andy_tools.support.frozen import frozen


@frozen
class Signature:
    description: str
    parameters: dict[str, Any]
    validate: Validator
    context_parameter: str | None


def read_signature(function: Callable[..., Any], ready: Mapping[str, Any] | None) -> Signature:
    """Describe `function`. `ready` replaces the schema that its hints would give."""
    source, preset = _underlying(function)
    context_parameter = None
    fields = []
    variadic = set()
    parameters = parameters_of(function)
    declared = (ready or {}).get("properties")
    declared = declared if isinstance(declared, Mapping) else {}
    description, notes = read_docstring(source, {*parameters, *declared})
    for name, parameter in parameters.items():
        if name in preset:
            continue
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            variadic.add(name)
        elif _is_service(parameter.default):
            _require_inject(function, name)
        elif _is_context(hint := _resolve(parameter, source)):
            context_parameter = name
        elif any(map(_is_service, getattr(hint, "__metadata__", ()))):
            _require_inject(function, name)
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"parameter {name!r} is positional-only; remove the `/`")
        else:
            fields.append(parameter.replace(annotation=hint))
    if ready is not None:
        schema = {"type": "object", **ready}
        hidden = parameters.keys() - {field.name for field in fields}
        validate = schema_validator(schema, (hidden | preset) - variadic)
        if declared and notes:
            schema["properties"] = {
                name: described(own, notes.get(name)) if isinstance(own, dict) else own
                for name, own in declared.items()
            }
        return Signature(description, schema, validate, context_parameter)
    if variadic and not fields:
        raise TypeError("`**kwargs` tells the model nothing; pass a JSON Schema as `parameters=`")
    return Signature(description, *_from_hints(fields, notes), context_parameter)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    if sys.version_info >= (3, 14):  # hints are lazy there, and may name what is never imported
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    return inspect.signature(function).parameters


def _underlying(function: Any) -> tuple[Any, set[str]]:
    """The function that holds the hints, and the keywords that partials have already set."""
    preset: set[str] = set()
    while isinstance(function, partial):
        preset |= function.keywords.keys()
        function = function.func
    return function, preset


def _resolve(parameter: inspect.Parameter, function: Any) -> Any:
    """One hint at a time, so that an unresolvable return type does no harm."""
    if parameter.annotation is parameter.empty:
        return Any
    if get_origin(parameter.annotation) is ToolContext or re.match(
        r"ToolContext\[[^|]*\]$", str(parameter.annotation)
    ):
        return ToolContext  # the type of its deps may be one that only type checkers import
    function = inspect.unwrap(function)
    scope = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, scope, include_extras=True)["hint"]
    except NameError as error:
        raise TypeError(
            f"the type of {parameter.name!r} cannot be resolved ({error}); "
            "import or define it at module level"
        ) from None


def _is_context(hint: Any) -> bool:
    if (origin := get_origin(hint)) in (Union, types.UnionType):
        return any(map(_is_context, get_args(hint)))
    return ToolContext in (hint, origin)


def _is_service(marker: object) -> bool:
    return type(marker).__module__ == "dependency_injector.wiring"


def _require_inject(function: Callable[..., Any], name: str) -> None:
    if not hasattr(_underlying(function)[0], "__wrapped__"):
        raise TypeError(f"{name!r} uses Provide[...], so put @inject between @tool and the `def`")


def _from_hints(
    parameters: list[inspect.Parameter], notes: Mapping[str, str]
) -> tuple[dict[str, Any], Validator]:
    # Aliases let a parameter be called `schema`, `json` or `_id`, which a model's field cannot.
    names = {f"field_{index}": parameter.name for index, parameter in enumerate(parameters)}
    fields: dict[str, Any] = {
        field: (
            Annotated[parameter.annotation, Field(alias=parameter.name)],
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for field, parameter in zip(names, parameters, strict=True)
    }
    try:
        config = ConfigDict(extra="forbid")
        model: type[BaseModel] = create_model("Arguments", __config__=config, **fields)
        schema = tidy(model.model_json_schema(schema_generator=UntitledSchema))
    except PydanticUserError as error:
        raise TypeError(
            "a parameter has a type that a model cannot write as JSON. Take services through "
            f"@inject, a closure or functools.partial. {error.message.split('. Set ')[0]}"
        ) from None
    for parameter in parameters:
        if (own := schema["properties"].get(name := parameter.name)) is not None:
            beside = notes_in(parameter.annotation)
            schema["properties"][name] = described(own, notes.get(name), *beside)

    def validate(arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            values = model.__pydantic_validator__.validate_python(arguments).__dict__
        except ValidationError:
            try:  # strict models take dates and enums as text only when it comes as JSON
                values = model.model_validate_json(to_json(arguments, fallback=str)).__dict__
            except ValidationError as error:
                raise explain(error) from None
        return {name: values[field] for field, name in names.items()}

    return schema, validate


class UntitledSchema(GenerateJsonSchema):
    """Leaves out the titles that pydantic invents, which cost tokens and say nothing."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        generated = super().generate_inner(schema)
        if schema.get("type") in ("model", "dataclass", "typed-dict") and "cls" in schema:
            with suppress(
                NameError, TypeError, RuntimeError
            ):  # a hint that only pydantic can resolve
                own = self.resolve_ref_schema(generated).get("properties", {})
                for name, hint in get_type_hints(schema["cls"], include_extras=True).items():
                    if name in own:
                        own[name] = described(own[name], *notes_in(hint))
        return generated

    def generate(self, schema: CoreSchema, mode: Any = "validation") -> JsonSchemaValue:
        generated = super().generate(schema, mode)
        for part in (generated, *generated.get("$defs", {}).values()):
            part.pop("title", None)
        return generated


def tidy(schema: dict[str, Any]) -> dict[str, Any]:
    """Inline references, which small models and some providers mishandle, unless they recurse."""
    definitions = schema.pop("$defs", {})
    recursive = False

    def inline(node: Any, path: tuple[str, ...]) -> Any:
        nonlocal recursive
        if isinstance(node, list):
            return [inline(item, path) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            name = reference.rpartition("/")[2]
            if name in path or name not in definitions:
                recursive = True
                return node
            rest = {key: value for key, value in node.items() if key != "$ref"}
            return inline(definitions[name] | rest, (*path, name))
        if "oneOf" in node:  # a discriminator's mapping would point at removed definitions
            node = {key: value for key, value in node.items() if key != "discriminator"}
        return {key: inline(value, path) for key, value in node.items()}

    inlined: dict[str, Any] = inline(schema, ())
    return inlined | {"$defs": definitions} if recursive else inlined
