"""An agent's options. This is the one place that declares them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, NamedTuple, TypedDict, cast

from pydantic_core import to_json

from andy_engine.context.conversation import MAX_RESULT_CHARS
from andy_engine.events.result import OutputT
from andy_engine.llm.catalogue import Level
from andy_engine.llm.pool import ProviderPool
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.retry import RetryPolicy
from andy_engine.policies.continuation import AgentContinuationPolicy, require_count
from andy_engine.policies.steps import Limits
from andy_engine.runtime.budget import Books, Budget, enforceable
from andy_engine.runtime.hooks import Feature, HookChains, Hooks, RunInfo
from andy_engine.runtime.run_scope import ScopeFunction
from andy_tools.calls import MaybeAwaitable, Refuse, resolved
from andy_tools.executor import ToolExecutor
from andy_tools.permissions.rules import Permissions
from andy_tools.prompts import Prompt
from andy_tools.registry import ToolRegistry
from andy_tools.selection import ToolSelection
from andy_tools.support.clock import SYSTEM_CLOCK, Clock, Duration, to_seconds
from andy_tools.support.text import clean, did_you_mean

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Selection = ToolSelection | Iterable[str]
OutputMode = Literal["tool", "native"]
Embedder = Callable[[list[str]], MaybeAwaitable[Iterable[Sequence[float]]]]
Values = Mapping[str, Any] | None
SystemPrompt = str | Callable[[RunInfo], MaybeAwaitable[str]]
# Fitting and budgets rely on these fields being what the engine set.
_ENGINE_FIELDS = {"max_tokens", "max_completion_tokens", "n", "messages", "tools", "stream"}


class Wiring(NamedTuple):
    """What a container lends to its agents, and what it was told about this one."""

    pool: ProviderPool | None = None
    books: Books | None = None
    definition: str | None = None
    summarizer: LlmProvider | str | bool | None = None
    has_default_model: bool = False
    handoffs: Feature | None = None


class _Common(TypedDict, Generic[OutputT], total=False):
    """`Annotated` holds an option's default, where that is not None."""

    system_prompt: Annotated[SystemPrompt, ""]
    max_turns: Annotated[int, 10]
    max_output_tokens: int | None
    max_context_tokens: int | None
    max_tool_result_chars: Annotated[int, MAX_RESULT_CHARS]
    working_directory: str | PathLike[str] | None
    enable_prompt_caching: Annotated[bool, True]
    enable_planning: Annotated[bool, False]
    extra_body: Mapping[str, Any] | None
    continuation_policy: AgentContinuationPolicy | None
    budget: Budget | None
    hooks: Annotated[Hooks | Iterable[Hooks], ()]
    output_type: "TypeForm[OutputT]"
    output_mode: Annotated[OutputMode, "tool"]
    validate_output: Callable[[OutputT, RunInfo], MaybeAwaitable[OutputT | Refuse | None]] | None
    provider_tools: Annotated[Sequence[str | Mapping[str, Any]], ()]
    tool_selection: Selection | None
    permissions: Permissions | None
    core_tools: Selection | None
    delegation: Callable[[], Feature] | None
    fallbacks: Annotated[Sequence[LlmProvider], ()]
    retry: RetryPolicy | None
    clock: Annotated[Clock, SYSTEM_CLOCK]
    enable_reminders: Annotated[bool, True]
    enable_memory: Annotated[bool, False]
    enable_wait: Annotated[bool, False]
    enable_background: Annotated[bool, False]
    approval_timeout: Duration | None
    max_wakes: Annotated[int, 25]
    embedder: Embedder | None
    run_scope: ScopeFunction | None


class AgentOptions(_Common[OutputT], total=False):
    """What `container.agent`, a definition and a session take."""

    model: str | None
    thinking: Level | None
    enable_delegation: bool
    handoffs: Sequence[str]
    description: str
    summarizer: LlmProvider | str | bool | None


class PlainOptions(_Common[OutputT], total=False):
    """What `SimpleAgent` takes."""

    summarizer: LlmProvider | None
    _wiring: Annotated[Wiring, Wiring()]


class Options(PlainOptions[Any]):
    """Every option has a value."""

    llm: LlmProvider
    registry: ToolRegistry
    executor: ToolExecutor


DEFAULTS: Mapping[str, Any] = {
    name: getattr(hint, "__metadata__", [None])[0]
    for name, hint in PlainOptions.__annotations__.items()
}


def check_option_names(given: Mapping[str, object], known: Mapping[str, object]) -> None:
    if not given.keys() <= known.keys():
        name = min(given.keys() - known.keys())
        raise TypeError(f"{name!r} is not an option of an agent.{did_you_mean(name, known)}")


def completed(
    llm: LlmProvider, registry: ToolRegistry, executor: ToolExecutor, **given: Any
) -> Options:
    check_option_names(given, DEFAULTS)
    parts = {"llm": llm, "registry": registry, "executor": executor}
    return cast(Options, {**DEFAULTS, **given, **parts})


class RunOptions(NamedTuple):
    """What one run has besides its agent's options."""

    values: Values = None
    tool_selection: Selection | None = None
    permissions: Permissions | None = None
    owner: str | None = None
    session_id: str | None = None
    agent: str | None = None
    deps: Any = None
    secrets: Sequence[str] = ()
    tool_choice: str | None = None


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
    has_scopes_model: bool = False
    keeps_model: bool = False
    """Its model was named for it, so no scope replaces that."""
    watcher: object = None
    """Its session's, for the commands that it starts."""
    wiring: Wiring = field(init=False)

    clock: Clock = field(init=False)
    limits: Limits = field(init=False)
    working_directory: Path = field(init=False)
    host_hooks: Sequence[Hooks] = field(init=False)
    hooks: HookChains = field(init=False)
    parse_output: Callable[[str], Any] | None = field(init=False)

    def __post_init__(self) -> None:
        given, features = self.options, self.features
        require_count("max_tool_result_chars", given["max_tool_result_chars"])
        require_count("max_wakes", given["max_wakes"], 0)
        if (timeout := given["approval_timeout"]) is not None and not to_seconds(timeout) > 0:
            raise ValueError(
                "approval_timeout must be a positive number of seconds or a timedelta."
            )
        enforceable(given["budget"], [given["llm"], *given["fallbacks"], given["summarizer"]])
        if given["embedder"] is not None and not callable(given["embedder"]):
            raise TypeError("embedder must be a function from a list of texts to their vectors.")
        if given["run_scope"] is not None and not callable(given["run_scope"]):
            raise TypeError("run_scope must be a function of the run, not what one returned.")
        self.clock, self.wiring = given["clock"], given["_wiring"]
        self.limits = Limits.of(
            given["max_turns"],
            given["max_output_tokens"],
            given["max_context_tokens"],
            given["continuation_policy"],
            given["enable_reminders"],
            given["enable_memory"],
        )
        hooks = given["hooks"]
        self.host_hooks = given["hooks"] = (
            [hooks] if isinstance(hooks, Hooks) else list(hooks or ())
        )
        # A later feature's hooks wrap an earlier one's, and the host's come last.
        self.hooks = HookChains([*(f.hooks for f in reversed(features)), *self.host_hooks])
        self.parse_output = next((f.parse_output for f in features if f.parse_output), None)
        folder = given["working_directory"]
        self.working_directory = folder if isinstance(folder, Path) else Path(folder or "")
        if not callable(prompt := given["system_prompt"]):
            given["system_prompt"] = clean(prompt or "")
        given["extra_body"] = _extra_body(given["extra_body"])
        given["tool_selection"] = selection(given["tool_selection"])
        given["core_tools"] = selection(given["core_tools"])
        given["permissions"] = combined(given["permissions"], None)


def selection(given: Selection | None) -> ToolSelection | None:
    return given if isinstance(given, ToolSelection | None) else ToolSelection(given)


def followed_by(prompt: SystemPrompt, *paragraphs: str) -> SystemPrompt:
    if not callable(prompt):
        return "\n\n".join(filter(None, (prompt, *paragraphs)))

    async def extended(run: RunInfo) -> Any:
        text = await resolved(prompt(run))
        return followed_by(text, *paragraphs) if isinstance(text, str) else text

    return extended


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
