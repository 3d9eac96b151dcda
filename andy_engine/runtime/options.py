"""Checks on what an agent is built with, so that a mistake shows before the first run."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from andy_engine.llm.provider import LlmProvider
from andy_engine.runtime.budget import Budget
from andy_tools.permissions.rules import Permissions
from andy_tools.selection import ToolSelection

Selection = ToolSelection | Iterable[str]
# Fitting and budgets rely on these fields being what the engine set.
_ENGINE_FIELDS = {"max_tokens", "max_completion_tokens", "n", "messages", "tools", "stream"}


def selection(given: Selection | None) -> ToolSelection | None:
    return given if isinstance(given, ToolSelection | None) else ToolSelection(given)


def permissions(first: Permissions | None, second: Permissions | None) -> Permissions | None:
    if not isinstance(first, Permissions | None) or not isinstance(second, Permissions | None):
        raise TypeError(
            "permissions must be a Permissions, such as Permissions(deny=['run_shell'])."
        )
    return second if first is None else first.plus(second)


def directory(path: str | PathLike[str] | None) -> Path:
    if path is None:
        return Path.cwd()
    if not (resolved := Path(path).expanduser().resolve()).is_dir():
        raise ValueError(f"working_directory {str(path)!r} is not a folder.")
    return resolved


def extra_body(fields: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    if not fields:
        return None
    if taken := _ENGINE_FIELDS & fields.keys():
        raise ValueError(
            f"extra_body cannot set {min(taken)!r}, which the engine manages. "
            "To limit a reply, use max_output_tokens."
        )
    try:
        to_json(copied := dict(fields))
    except ValueError as error:
        raise ValueError(f"extra_body must hold only JSON values: {error}") from None
    return copied


def budget(given: Budget | None, providers: Iterable[LlmProvider | None]) -> Budget | None:
    if not isinstance(given, Budget | None):
        raise TypeError("budget must be a Budget, such as Budget(max_total_tokens=100_000).")
    if given is not None and given.max_cost is not None:
        for provider in providers:
            if provider is not None and provider.profile.prices is None:
                raise ValueError(
                    f"max_cost cannot be enforced: the price of {provider.profile.name!r} is "
                    "unknown. Set `prices` in the model's settings, or limit max_total_tokens."
                )
    return given
