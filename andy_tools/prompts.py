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
    """Asks the host's prompt callback whether a tool call may run.

    Answer "once", "always", "always-prefix" or "trust" to allow the call. Answer "deny" or
    `Refuse(reason)` to refuse it.
    """

    tool: str
    """The tool's name."""
    arguments: Mapping[str, Any]
    """The arguments as the model wrote them, with any hook's changes."""
    reasons: tuple[str, ...]
    """Why this call needs a person, one line for each thing that does."""
    always_rules: tuple[str, ...]
    """The rules that "always" would store. Do not offer that answer if there are none."""
    can_trust: bool
    """Whether to offer "trust", which allows this call and trusts the working directory."""
    context: ToolContext
    prefix_rules: tuple[str, ...] = ()
    """The rules that "always-prefix" would store. Do not offer that answer if there are none.

    They are `always_rules` with everyday commands widened, as in `run_shell(git commit *)`.
    """

    async def diff(self) -> str:
        """Return a unified diff of what the call would do to the files as they are now.

        It is empty if the call edits no file, or would fail.
        """
        if (edits := state_of(self.context).edits) is None:
            return ""
        folder = self.context.working_directory
        planned = await asyncio.to_thread(edits.planned, self.arguments)
        return str(await asyncio.to_thread(edits.preview, planned, folder))


@frozen(kw_only=True)
class Question:
    """A question for the host's prompt callback, as from `ask_user` or an MCP server.

    Answer with text, or decline with `Refuse(reason)`.
    """

    text: str
    options: tuple[str, ...] = ()
    """Answers to offer the person. It is empty for an open question."""
    form: Mapping[str, Any] | None = None
    """A JSON Schema, when the answer should be a JSON object."""
    context: ToolContext
    _serial: str = field(default="", repr=False)
    """Tells apart questions of one call that have the same text."""


Reviewer = Callable[[PermissionRequest], MaybeAwaitable[bool | Refuse]]
"""True allows the one call, `Refuse` refuses it, and False leaves it to a person."""

Prompt = Callable[[PermissionRequest | Question], MaybeAwaitable[str | Refuse]]
