"""What a tool knows about the call it is serving."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol
from uuid import uuid4

from typing_extensions import TypeVar

DepsT = TypeVar("DepsT", default=Any, covariant=True)
NO_DEPS: Any = None


class Identity(Protocol):
    """The agent on whose behalf a tool runs."""

    @property
    def id(self) -> str:
        """The agent's lasting id."""

    @property
    def name(self) -> str | None:
        """The agent's name, or None if it has none."""

    def set_name(self, name: str | None) -> None:
        """Name the agent, or remove its name with None."""


@dataclass(slots=True)
class CallState:
    """What the executor tells Andy's own tools. The types live in higher layers."""

    parked: Mapping[str, Any] | None = None
    can_wait: bool = False
    watcher: Any = None
    prompt: Any = None
    permissions: Any = None
    clearance: Any = None
    edits: Any = None
    is_unstarted: bool = False
    """It was given up while it still waited for a thread."""


@dataclass(slots=True, kw_only=True)
class ToolContext(Generic[DepsT]):
    """What a tool knows about the call that it serves.

    Annotate a tool's parameter with this class to receive it. The model never sees that parameter.
    """

    call_key: str = field(default_factory=lambda: uuid4().hex)
    """A key unique to this call, which stays the same on resuming. Use it for idempotency."""
    run_id: str | None = None
    """The id of the run, or None for a call outside any agent."""
    working_directory: Path = field(default_factory=Path.cwd)
    identity: Identity | None = None
    """The agent that made the call, or None for a call outside any agent."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """What the host passed for this run, such as the current user."""
    deps: DepsT = NO_DEPS
    """What the run's scope built. `ToolContext[Deps]` gives it a type."""
    owner: str | None = None
    """The owner for whom the run works, if it has one."""
    session_id: str | None = None
    """The id of the session, if the run is in one."""
    on_progress: Callable[[str, float | None], None] | None = None
    """The callback to which `report_progress` passes its arguments."""
    output: list[str] = field(default_factory=list)
    """The pieces that `keep_output` has saved."""
    _state: CallState = field(default_factory=CallState, repr=False)

    def report_progress(self, message: str, fraction: float | None = None) -> None:
        """Tell the host's listeners how the call is going. It is safe to call from a thread.

        `fraction` is the share that is done, from 0 to 1.
        """
        if self.on_progress is not None:
            self.on_progress(message, fraction)

    def keep_output(self, text: str) -> None:
        """Save partial output, which the model gets if the call then raises or times out."""
        self.output.append(text)


def state_of(context: ToolContext) -> CallState:
    return context._state
