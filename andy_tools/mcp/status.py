"""How a configured server stands."""

from dataclasses import field
from typing import Literal

from andy_tools.support.frozen import frozen

State = Literal["connecting", "ready", "failed", "needs_login", "disabled"]


@frozen
class McpStatus:
    name: str
    state: State
    reason: str = ""
    protocol_version: str | None = None
    tools: dict[str, str] = field(default_factory=dict)
    """The true name of each tool, by the name that models see."""
    skipped: tuple[str, ...] = ()
    """A line for each tool that was left out."""
