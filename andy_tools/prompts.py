"""What a host's one prompt callback is asked."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

from andy_tools.calls import MaybeAwaitable, Refuse
from andy_tools.context import ToolContext, state_of
from andy_tools.support.frozen import frozen

ALLOWING_ANSWERS = ("once", "always", "always-prefix", "trust")


@frozen(kw_only=True)
class PermissionRequest:
    """Answer "once", "always", "always-prefix", "trust", "deny", or `Refuse(reason)`."""

    tool: str
    arguments: Mapping[str, Any]
    reasons: tuple[str, ...]
    """Why this call needs a person, one line for each thing that does."""
    always_rules: tuple[str, ...]
    """The rules that "always" would store. Empty if none would be honest: do not offer it."""
    can_trust: bool
    """Whether to offer "trust", which allows this call and trusts the working directory."""
    context: ToolContext
    prefix_rules: tuple[str, ...] = ()
    """What "always-prefix" would store: `always_rules`, with everyday commands widened to any
    arguments, as in `run_shell(git commit *)`. Empty if none can be widened: do not offer it."""

    async def diff(self) -> str:
        """A unified diff of what the call would do to the files as they are now.

        Empty if it edits no file, or would fail.
        """
        if (edits := state_of(self.context).edits) is None:
            return ""
        folder = self.context.working_directory
        planned = await asyncio.to_thread(edits.planned, self.arguments)
        return str(await asyncio.to_thread(edits.preview, planned, folder))


@frozen(kw_only=True)
class Question:
    """From `ask_user` or an MCP server. Answer with text, or `Refuse(reason)`."""

    text: str
    options: tuple[str, ...] = ()
    form: Mapping[str, Any] | None = None
    """A JSON Schema, when the answer should be a JSON object."""
    context: ToolContext
    _serial: str = field(default="", repr=False)
    """Tells apart questions of one call that have the same text."""


Reviewer = Callable[[PermissionRequest], MaybeAwaitable[bool | Refuse]]
"""True allows the one call, `Refuse` refuses it, and False leaves it to a person."""

Prompt = Callable[[PermissionRequest | Question], MaybeAwaitable[str | Refuse]]
