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
    """What one run has of its own: its dependencies, model, budget, permissions and tools.

        @asynccontextmanager
        async def run_scope(run):
            async with database() as db:
                yield RunScope(deps=Deps(db, run.owner))

        container = AndyContainer(run_scope=run_scope)

    The scope is entered whenever a run starts or resumes, in whichever process runs it, and is left
    when the run ends or pauses. Every field is optional, and none is stored.
    """

    deps: DepsT = field(default=NO_DEPS, repr=False)
    """Your own objects. Tools get them as `context.deps`, and hooks as `run.deps`."""
    model: ModelSettings | str | LlmProvider | None = None
    """Replaces the agent's model. It falls back only to the instances that its `fallback` names."""
    budget: Budget | None = None
    """A limit that holds as well as the agent's own."""
    permissions: Permissions | None = None
    """Rules that are added to the agent's."""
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
