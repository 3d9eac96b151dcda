"""An agent's options. This is the one place that declares them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json

from andy_engine.context.conversation import MAX_RESULT_CHARS
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.retry import RetryPolicy
from andy_engine.policies.continuation import AgentContinuationPolicy, require_count
from andy_engine.policies.steps import Limits
from andy_engine.runtime.budget import Budget, enforceable
from andy_engine.runtime.hooks import Feature, HookChains, Hooks
from andy_tools.calls import MaybeAwaitable
from andy_tools.executor import ToolExecutor
from andy_tools.permissions.rules import Permissions
from andy_tools.prompts import Prompt
from andy_tools.registry import ToolRegistry
from andy_tools.selection import ToolSelection
from andy_tools.support.clock import SYSTEM_CLOCK, Clock
from andy_tools.support.text import clean

Selection = ToolSelection | Iterable[str]
OutputMode = Literal["tool", "native"]
Embedder = Callable[[list[str]], MaybeAwaitable[Iterable[Sequence[float]]]]
Values = Mapping[str, Any] | None
# Fitting and budgets rely on these fields being what the engine set.
_ENGINE_FIELDS = {"max_tokens", "max_completion_tokens", "n", "messages", "tools", "stream"}


@dataclass(slots=True, eq=False, repr=False)
class Options:
    llm: LlmProvider
    registry: ToolRegistry
    executor: ToolExecutor
    _: KW_ONLY
    system_prompt: str = ""
    max_turns: int = 10
    max_output_tokens: int | None = None
    max_context_tokens: int | None = None
    max_tool_result_chars: int = MAX_RESULT_CHARS
    working_directory: str | PathLike[str] | None = None
    enable_prompt_caching: bool = True
    enable_planning: bool = False
    extra_body: Mapping[str, Any] | None = None
    continuation_policy: AgentContinuationPolicy | None = None
    budget: Budget | None = None
    hooks: Hooks | Iterable[Hooks] = ()
    output_type: Any = None
    output_mode: OutputMode = "tool"
    tool_selection: Selection | None = None
    permissions: Permissions | None = None
    core_tools: Selection | None = None
    delegation: Callable[[], Feature] | None = None
    summarizer: LlmProvider | None = None
    fallbacks: Sequence[LlmProvider] = ()
    retry: RetryPolicy | None = None
    clock: Clock = SYSTEM_CLOCK
    enable_reminders: bool = True
    embedder: Embedder | None = None


class RunOptions(NamedTuple):
    """What the host passed for one run."""

    values: Values = None
    tool_selection: Selection | None = None
    permissions: Permissions | None = None


@dataclass(slots=True, eq=False, repr=False)
class Setup:
    """Options, checked so that a mistake shows before the first run, and ready for use."""

    options: Options
    features: Sequence[Feature]
    reserved_names: Sequence[str]
    """Tools that a selection may name although this agent lacks them."""
    fallback_prompt: Prompt | None = None
    """Used if the executor has no prompt of its own."""
    ceiling: Sequence[ToolSelection] = ()
    """What the runs above this one were narrowed to."""
    only_reads: bool = False

    clock: Clock = field(init=False)
    limits: Limits = field(init=False)
    working_directory: Path = field(init=False)
    host_hooks: Sequence[Hooks] = field(init=False)
    hooks: HookChains = field(init=False)
    parse_output: Callable[[str], Any] | None = field(init=False)

    def __post_init__(self) -> None:
        given, features = self.options, self.features
        require_count("max_tool_result_chars", given.max_tool_result_chars)
        enforceable(given.budget, [given.llm, *given.fallbacks, given.summarizer])
        if given.embedder is not None and not callable(given.embedder):
            raise TypeError("embedder must be a function from a list of texts to their vectors.")
        self.clock = given.clock
        self.limits = Limits.of(
            given.max_turns,
            given.max_output_tokens,
            given.max_context_tokens,
            given.continuation_policy,
            given.enable_reminders,
        )
        hooks = given.hooks
        self.host_hooks = given.hooks = [hooks] if isinstance(hooks, Hooks) else list(hooks or ())
        # A later feature's hooks wrap an earlier one's, and the host's come last.
        self.hooks = HookChains([*(f.hooks for f in reversed(features)), *self.host_hooks])
        self.parse_output = next((f.parse_output for f in features if f.parse_output), None)
        folder = given.working_directory
        self.working_directory = folder if isinstance(folder, Path) else Path(folder or "")
        given.system_prompt = clean(given.system_prompt or "")
        given.extra_body = _extra_body(given.extra_body)
        given.tool_selection = selection(given.tool_selection)
        given.core_tools = selection(given.core_tools)
        given.permissions = combined(given.permissions, None)


def selection(given: Selection | None) -> ToolSelection | None:
    return given if isinstance(given, ToolSelection | None) else ToolSelection(given)


def combined(first: Permissions | None, second: Permissions | None) -> Permissions | None:
    if not isinstance(first, Permissions | None) or not isinstance(second, Permissions | None):
        raise TypeError(
            "permissions must be a Permissions, such as Permissions(deny=['run_shell'])."
        )
    return second if first is None else first.plus(second)


def directory(path: str | PathLike[str] | None) -> Path:
    if path is None:
        return Path.cwd()
    if not (resolved := Path(path).expanduser().resolve()).is_dir():
        raise ValueError(f"working_directory {str(path)!r} is not a folder.")
    return resolved


def _extra_body(fields: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    if not fields:
        return None
    if taken := _ENGINE_FIELDS & fields.keys():
        raise ValueError(
            f"extra_body cannot set {min(taken)!r}, which the engine manages. "
            "To limit a reply, use max_output_tokens."
        )
    try:
        to_json(copied := dict(fields))
    except ValueError as error:
        raise ValueError(f"extra_body must hold only JSON values: {error}") from None
    return copied
