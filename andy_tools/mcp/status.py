"""How a configured server stands."""

from dataclasses import field
from typing import Literal

from andy_tools.support.frozen import frozen

State = Literal["connecting", "ready", "failed", "needs_login", "disabled"]


@frozen
class McpStatus:
    """The state of one configured MCP server, and the tools that it offers."""

    name: str
    state: State
    reason: str = ""
    """Why it has failed or needs a login. Otherwise it is empty."""
    protocol_version: str | None = None
    tools: dict[str, str] = field(default_factory=dict)
    """The true name of each tool, by the name that models see."""
    skipped: tuple[str, ...] = ()
    """A line for each tool that was left out."""
