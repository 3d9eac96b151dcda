"""A validated call, as hooks and the gate see it."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from andy_tools.context import ToolContext
from andy_tools.results import Deferred, ToolResult
from andy_tools.support.frozen import frozen
from andy_tools.tool import Tool

T = TypeVar("T")
MaybeAwaitable: TypeAlias = T | Awaitable[T]


@frozen
class Invocation:
    """A tool call whose arguments are valid, as `before_tool` and `after_tool` hooks see it."""

    tool: Tool
    arguments: Mapping[str, Any]
    """The keyword arguments that the function will get: validated, with defaults filled in."""
    context: ToolContext
    given: Mapping[str, Any]
    """The arguments as the model wrote them, with any hook's changes."""

    @property
    def name(self) -> str:
        """The name of the tool that is called."""
        return self.tool.name


@frozen
class Refuse:
    """Return one from a hook or a prompt callback to say no."""

    reason: str
    """Why it is refused, in words for the model or the user to read."""


class CallDeferred(BaseException):
    """The call gets no result yet. Like cancellation, it passes a tool's `except Exception`."""

    state: Mapping[str, Any] | None = None
    """JSON from a tool that stopped half way, and can carry on from it without repeating work."""
    job: Deferred | None = None
    """What its tool returned, if that has started something that ends later."""


BeforeTool = Callable[[Invocation], MaybeAwaitable[Mapping[str, Any] | Refuse | None]]
AfterTool = Callable[[Invocation, ToolResult], MaybeAwaitable[ToolResult | Refuse | None]]


async def resolved(value: MaybeAwaitable[T]) -> T:
    """The value of a callback that may be sync or async."""
    return await value if inspect.isawaitable(value) else value
