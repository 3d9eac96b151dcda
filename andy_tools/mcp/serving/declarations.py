"""Our tools and skills, as the protocol describes them."""

import dataclasses
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_type_hints

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from typing_extensions import is_typeddict

from andy_tools.mcp import sdk
from andy_tools.schema import UntitledSchema, tidy
from andy_tools.skills import reading
from andy_tools.skills.skill import Skill
from andy_tools.support.logs import log
from andy_tools.tool import Tool

_MAX_SKILL_BYTES = 16_000_000


@lru_cache(maxsize=4096)
def declare(tool: Tool) -> sdk.types.Tool:
    hints = sdk.types.ToolAnnotations(
        read_only_hint=tool.effect == "read",
        idempotent_hint=tool.effect == "read",  # a client's retry would have a new call key
        # False would promise that a write only adds. Left out, it means that it may do more.
        destructive_hint={"read": False, "destructive": True}.get(tool.effect),
    )
    return sdk.types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters,
        output_schema=_output_schema(tool),
        annotations=hints,
    )


def _output_schema(tool: Tool) -> dict[str, Any] | None:
    with suppress(NameError, TypeError, PydanticUserError):
        returned = get_type_hints(tool.function).get("return")
        if not isinstance(returned, type) or returned.__module__.startswith("andy_tools."):
            return None
        if (
            issubclass(returned, BaseModel)
            or dataclasses.is_dataclass(returned)
            or is_typeddict(returned)
        ):
            schema = TypeAdapter(returned).json_schema(
                mode="serialization", schema_generator=UntitledSchema
            )
            return tidy(schema) if schema.get("type") == "object" else None
    return None


def catalogue(skills: Iterable[Skill]) -> sdk.SkillCatalog:
    """Each skill is written out afresh, since the protocol is stricter than our own reading."""
    definitions = []
    for skill in skills:
        if (file := skill._file) is None or not skill.for_model:
            continue
        try:
            paths = {name: file.parent / name for name in reading.companions(file)}
            if sum(path.stat().st_size for path in paths.values()) > _MAX_SKILL_BYTES:
                raise ValueError(f"its files are over {_MAX_SKILL_BYTES:,} bytes")
            definition = sdk.SkillDefinition(
                name=skill.name,
                description=skill.description,
                instructions=reading.read_document(file)[1],
                files={name: path.read_bytes() for name, path in paths.items()},
            )
            sdk.SkillCatalog(definition)
            definitions.append(definition)
        except (ValueError, OSError) as problem:
            log(logging.WARNING, "skill_not_served", skill=skill.name, reason=str(problem))
    return sdk.SkillCatalog(*definitions)
