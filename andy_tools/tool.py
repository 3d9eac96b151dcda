"""`@tool`: a typed function, and what the executor must know to run it safely."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial, update_wrapper
from pathlib import Path
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    Self,
    TypedDict,
    Unpack,
    get_args,
    overload,
)

from pydantic_core import to_json
from typing_extensions import ParamSpec, TypeVar

from andy_tools.access import Accesses
from andy_tools.arguments import ArgumentError, decode_nested
from andy_tools.schema import parameters_of, read_signature
from andy_tools.support.clock import Duration, to_seconds
from andy_tools.support.text import did_you_mean

Effect = Literal["read", "idempotent", "write", "destructive"]
VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
P = ParamSpec("P", default=...)
Rest = ParamSpec("Rest", default=...)
R = TypeVar("R", default=Any, covariant=True)


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    effect: Effect
    polling: bool
    needs_approval: bool
    parallel: bool
    timeout: Duration | None
    parameters: Mapping[str, Any]
    _accesses: Accesses
    _plan: Callable[[Any, Path, Mapping[str, Any]], Sequence[Any]]
    _uses_network: bool
    _true_name: str
    _plain_name: str
    _is_unlisted: bool
    _forwards: bool
    _yields: bool


class Tool(Generic[P, R]):
    """A function that a model may call, with its name, description, schema and effect.

    Make one with `@tool`, which lists the options. Calling it from Python calls the function
    directly, with no validation and no permission check.
    """

    _guidance = ""
    """Its source's words for the system prompt of an agent that is offered it."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        source = function.func if isinstance(function, partial) else function
        self.name: str = options.get("name") or getattr(source, "__name__", "")
        try:
            _check(function, self.name, options)
            self._signature = read_signature(function, options.get("parameters"))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Cannot make a tool of {self.name or function!r}: {error}") from None
        update_wrapper(self, function, updated=())
        self.function = function
        self._options = options
        self.description = options.get("description", self._signature.description)
        self.parameters = self._signature.parameters
        """The JSON Schema of its arguments, as the model gets it."""
        self.context_parameter = self._signature.context_parameter
        self.effect: Effect = options.get("effect", "write")
        self.polling = options.get("polling", False)
        self.needs_approval = options.get("needs_approval", False)
        self.accesses = options.get("_accesses")
        self._plan = options.get("_plan")
        """From a clearance, its last access's real path and the arguments, to the call's edits."""
        self.uses_network = options.get("_uses_network", False)
        self.true_name = options.get("_true_name")
        """Set on another party's tool, which therefore asks unless a rule allows it."""
        self.plain_name = options.get("_plain_name", self.name)
        """What it would be called but for a clash. Whatever restricts that name restricts it."""
        self.is_unlisted = options.get("_is_unlisted", False)
        self.forwards = options.get("_forwards", False)
        """Its arguments name the tool that is really called."""
        self.yields = options.get("_yields", False)
        """A tool of the engine's may take its name, and pass calls on to it."""
        self.parallel = self.effect == "read" or options.get("parallel", False)
        timeout = options.get("timeout")
        self.timeout = None if timeout is None else to_seconds(timeout)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    if TYPE_CHECKING:  # what `__set_name__` does to a method

        @overload
        def __get__(self, instance: None, owner: type) -> Self: ...
        @overload
        def __get__(
            self: "Tool[Concatenate[Any, Rest], R]", instance: object, owner: type
        ) -> "Tool[Rest, R]": ...
        def __get__(self, instance: object, owner: type) -> Any: ...

    def __set_name__(self, owner: type, attribute: str) -> None:
        if list(parameters_of(self.function))[:1] == ["self"]:
            # A decorated method becomes a tool of each instance, made on first use.
            bind = cached_property(
                lambda instance: tool(MethodType(self.function, instance), **self._options)
            )
            bind.__set_name__(owner, attribute)
            setattr(owner, attribute, bind)

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.effect})>"

    @cached_property
    def declaration(self) -> bytes:
        """The name, description and parameters as JSON, encoded once and reused by each request."""
        return to_json(
            {"name": self.name, "description": self.description, "parameters": self.parameters}
        )

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Check a model's arguments, and return the keyword arguments for the function.

        Raises a ValueError that says what is wrong with them.
        """
        try:
            return self._signature.validate(arguments)
        except ArgumentError:
            schema, is_ready = self.parameters, "parameters" in self._options
            decoded = decode_nested(dict(arguments), schema, schema, reads_scalars=is_ready)
            return self._signature.validate(decoded)


def _check(function: object, name: str, options: ToolOptions) -> None:
    if not callable(function):
        raise TypeError("it is not a function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("it is a generator; return a value, and use ToolContext.report_progress")
    if unknown := options.keys() - ToolOptions.__annotations__.keys():
        hint = did_you_mean(min(unknown), ToolOptions.__annotations__)
        raise TypeError(f"{min(unknown)!r} is not an option.{hint}")
    if not VALID_NAME.fullmatch(name):
        raise ValueError("a name is 1 to 64 letters, digits, `_` or `-`; set one with `name=`")
    if options.get("effect", "write") not in get_args(Effect):
        raise ValueError(f"`effect` must be one of {', '.join(get_args(Effect))}")
    if (timeout := options.get("timeout")) is not None and not to_seconds(timeout) > 0:
        raise ValueError("`timeout` must be positive")


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a typed sync or async function.

    The type hints give the schema, and the docstring describes the tool to the model.

        @tool(effect="read")
        async def order_status(order_id: str) -> str:
            '''Look up an order.'''

    Args:
        name: Defaults to the function's name.
        description: Defaults to the docstring.
        effect: `read`, `idempotent`, `write` (the default) or `destructive`. Reads run side by
            side. Only reads and idempotent calls run again after a crash. A destructive call
            needs a permission rule or an approval.
        polling: Repeating the call with the same outcome is expected, not a lack of progress.
        needs_approval: A person must approve each call.
        parallel: It may run beside other calls although it is not a read.
        timeout: Seconds or a timedelta, or `math.inf` for none. Defaults to the executor's.
        parameters: A ready JSON Schema, for a `**kwargs` function.

    Raises:
        TypeError, ValueError: The function or an option cannot be used. The message says why.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if isinstance(function, Tool):
        return _like(function, function.function, options)
    return Tool(function, **options)


def _like(model: Tool, function: Callable[..., Any], changes: ToolOptions) -> Tool:
    return Tool(function, **(model._options | changes))


def as_tool(function: Callable[..., Any]) -> Tool:
    if isinstance(function, Tool):
        return function
    if isinstance(function, partial) and isinstance(inner := function.func, Tool):
        return _like(inner, partial(inner.function, *function.args, **function.keywords), {})
    if isinstance(inspect.unwrap(function, stop=lambda f: isinstance(f, Tool)), Tool):
        # Treating the wrapper as a bare function would drop the effect, and so the gate's refusal.
        raise TypeError(f"@tool must be the outermost decorator of {function.__name__}")
    return Tool(function)
