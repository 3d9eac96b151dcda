"""An agent's options as JSON. Code is never stored: only the fact that an option was code."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from pydantic_core import to_jsonable_python

from andy_engine.llm.provider_tools import checked
from andy_engine.policies.continuation import AgentContinuationPolicy
from andy_engine.runtime import options
from andy_engine.runtime.budget import Budget
from andy_tools.permissions.rules import Permissions
from andy_tools.selection import ToolSelection
from andy_tools.support.clock import to_seconds
from andy_tools.support.text import clean, map_strings

Json = dict[str, Any]
_MAY_HOLD_A_SECRET = re.compile("authorization|headers|token|key", re.I)


def _policy(policy: AgentContinuationPolicy) -> Json:
    values = {field.name: getattr(policy, field.name) for field in fields(policy)}
    return {
        name: to_seconds(value) for name, value in values.items() if name != "checkpoint_factory"
    }


def _budget(budget: Budget) -> Json:
    kept = {} if budget.key is None else {"key": budget.key, "period": budget.period}
    return {"max_total_tokens": budget.max_total_tokens, "max_cost": budget.max_cost, **kept}


def _selection(given: options.Selection) -> Json:
    return asdict(options.selection(given) or ToolSelection())


_CONVERSIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "approval_timeout": (to_seconds, float),
    "budget": (_budget, lambda j: Budget(**j)),
    "continuation_policy": (_policy, lambda j: AgentContinuationPolicy(**j)),
    "core_tools": (_selection, lambda j: ToolSelection(**j)),
    "extra_body": (dict, dict),
    "handoffs": (list, list),
    "provider_tools": (lambda tools: list(checked(tools)), list),
    "permissions": (lambda p: p.model_dump(exclude_unset=True), lambda j: Permissions(**j)),
    "tool_selection": (_selection, lambda j: ToolSelection(**j)),
    "working_directory": (options.directory, str),
}


def dump(given: Mapping[str, Any]) -> tuple[Json, set[str]]:
    """What can be stored, and the names of the options that hold code."""
    stored, code = {}, set()
    for name, value in given.items():
        if name == "provider_tools" and _MAY_HOLD_A_SECRET.search(str(value)):
            code.add(name)
        elif value is not None and name in _CONVERSIONS:
            stored[name] = _CONVERSIONS[name][0](value)
        elif isinstance(value, str | int | None):
            stored[name] = value
        elif value:
            code.add(name)
        if getattr(value, "checkpoint_factory", None) is not None:
            code.add(name)
    return to_jsonable_python(map_strings(stored, clean)), code


def load(stored: Mapping[str, Any]) -> Json:
    return {
        name: _CONVERSIONS[name][1](value) if value is not None and name in _CONVERSIONS else value
        for name, value in stored.items()
    }


def as_they_stood(present: Mapping[str, Any], stored_limits: Mapping[str, Any]) -> Json:
    """Today's code with the limits that an interrupted run began under."""
    merged = {**present, **load(stored_limits)}
    factory = getattr(present.get("continuation_policy"), "checkpoint_factory", None)
    if factory is not None and merged["continuation_policy"] is not None:
        merged["continuation_policy"] = replace(
            merged["continuation_policy"], checkpoint_factory=factory
        )
    return merged
