"""What a host builds for one run, because it cannot be stored."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from typing import Generic

from andy_engine.llm.config import ModelSettings
from andy_engine.llm.provider import LlmProvider
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.hooks import RunInfo
from andy_tools.context import NO_DEPS, DepsT
from andy_tools.permissions.rules import Permissions
from andy_tools.selection import ToolSelection


@dataclass(frozen=True, kw_only=True)  # with slots, `RunScope[Deps](...)` would fail
class RunScope(Generic[DepsT]):
    """Yield one from the container's `run_scope`. It lasts until the run ends or pauses."""

    deps: DepsT = field(default=NO_DEPS, repr=False)
    """Reaches tools as `context.deps`, and hooks as `run.deps`."""
    model: ModelSettings | str | LlmProvider | None = None
    """Replaces the agent's. It falls back only to the instances that its `fallback` names."""
    budget: Budget | None = None
    """Holds as well as the agent's."""
    permissions: Permissions | None = None
    """Added to the agent's."""
    tool_selection: ToolSelection | Iterable[str] | None = None
    """Narrows the agent's tools."""


ScopeFunction = Callable[
    [RunInfo],
    AbstractAsyncContextManager[RunScope | None]
    | AbstractContextManager[RunScope | None]
    | AsyncIterator[RunScope | None]
    | Iterator[RunScope | None]
    | Awaitable[RunScope | None]
    | RunScope
    | None,
]
