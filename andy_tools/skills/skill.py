"""One skill, wherever it comes from."""

from collections.abc import Awaitable, Callable
from dataclasses import field
from pathlib import Path

from andy_tools.context import ToolContext
from andy_tools.results import ToolResult
from andy_tools.support.frozen import frozen


@frozen(kw_only=True)
class Skill:
    """Describes one skill: instructions that a model loads when a task calls for them."""

    name: str
    description: str
    """When to use it. The model sees this before it loads the skill."""
    source: str
    """Its file, or the server that publishes it."""
    for_model: bool = True
    """False with `disable-model-invocation`, which leaves it to the user."""
    _read: Callable[[ToolContext, str | None], Awaitable[ToolResult]] = field(
        repr=False, compare=False
    )
    _file: Path | None = field(default=None, repr=False)
    _for_user: bool = field(default=True, repr=False)
    _usage: str = field(default="", repr=False)
    _names: tuple[str, ...] = field(default=(), repr=False)
    _takes_arguments: bool = field(default=False, repr=False)
