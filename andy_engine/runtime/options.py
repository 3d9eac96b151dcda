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
    """The model's instructions: text, or a function of the run that is called once for each run."""
    max_turns: Annotated[int, 10]
    """The most model requests in one window, 10 by default. With no policy a run has one window."""
    max_output_tokens: int | None
    """The longest reply. If unset it starts at 4,096 tokens, and grows after a cut-off."""
    max_context_tokens: int | None
    """The size that requests must fit in. By default the model's window, or 120,000 if unknown."""
    max_tool_result_chars: Annotated[int, MAX_RESULT_CHARS]
    """A longer result is shown to the model as its head and tail. The default is 16,000."""
    working_directory: str | PathLike[str] | None
    """The folder that tools work in. By default the setting, or else the current folder."""
    enable_prompt_caching: Annotated[bool, True]
    """Whether requests ask for the vendor's prompt cache. It is on by default."""
    enable_planning: Annotated[bool, False]
    """Offers the model `update_plan`, a tool for keeping a list of steps."""
    extra_body: Mapping[str, Any] | None
    """More fields for each request, such as `{"temperature": 0}`."""
    continuation_policy: AgentContinuationPolicy | None
    """Lets a run go on past `max_turns` in further windows, under the policy's limits."""
    budget: Budget | None
    """A limit on tokens or money, which several agents may share."""
    hooks: Annotated[Hooks | Iterable[Hooks], ()]
    """Functions that can change or refuse requests, replies, calls and the final answer."""
    output_type: "TypeForm[OutputT]"
    """The type of `result.output`, such as a pydantic model. An invalid answer is sent back."""
    output_mode: Annotated[OutputMode, "tool"]
    """How the typed answer is asked for: with a `final_answer` tool, or with `response_format`."""
    validate_output: Callable[[OutputT, RunInfo], MaybeAwaitable[OutputT | Refuse | None]] | None
    """Gets the answer and the run. Returns None to accept it, a replacement, or `Refuse`."""
    provider_tools: Annotated[Sequence[str | Mapping[str, Any]], ()]
    """Tools that the vendor runs: "web_search", or declarations in the vendor's own format."""
    tool_selection: Selection | None
    """The tools that the agent may use, by name or pattern. By default it has them all."""
    permissions: Permissions | None
    """Rules that are added to those of the settings."""
    core_tools: Selection | None
    """If set, only these tools are declared. The model looks up the others with `find_tools`."""
    delegation: Callable[[], Feature] | None
    """A `Delegation`, which gives the agent sub-agents. A container has `enable_delegation`."""
    fallbacks: Annotated[Sequence[LlmProvider], ()]
    """Providers to try, in order, when the model stays down."""
    retry: RetryPolicy | None
    """How a failed request is sent again. A container takes it from the settings."""
    clock: Annotated[Clock, SYSTEM_CLOCK]
    """The source of time. Tests give a `FakeClock`."""
    enable_reminders: Annotated[bool, True]
    """Shows the model hidden passages that bear on a new message or window. It is on by default."""
    enable_memory: Annotated[bool, False]
    """Lets `recall` and reminders also reach the owner's other sessions."""
    enable_wait: Annotated[bool, False]
    """In a session, offers a `wait` tool, with which the model sleeps on a stored timer."""
    enable_background: Annotated[bool, False]
    """In a session, lets background commands and sub-agents outlive the run that started them."""
    approval_timeout: Duration | None
    """In a session, how long an approval or a question stays open. By default it never expires."""
    max_wakes: Annotated[int, 25]
    """In a session, the most runs that notices may start between user messages: 25 by default."""
    embedder: Embedder | None
    """A function from texts to their vectors, with which `recall` also searches by meaning."""
    run_scope: ScopeFunction | None
    """A function of the run that yields its `RunScope`. By default the container's."""


class AgentOptions(_Common[OutputT], total=False):
    """What `container.agent`, a definition and a session take."""

    model: str | None
    """The name of an instance in the settings' `models`. By default the default model."""
    thinking: Level | None
    """The reasoning effort, in place of the instance's own."""
    enable_delegation: bool
    """Lets the model give tasks to sub-agents."""
    handoffs: Sequence[str]
    """The names of the definitions that may take the conversation over."""
    description: str
    """What this agent is for. Agents that can hand off to it are told this."""
    summarizer: LlmProvider | str | bool | None
    """The model that adds a summary to checkpoints.

    It is a provider, an instance's name, True for the agent's own model, or False for none. By
    default it is the `summary_model` setting.
    """


class PlainOptions(_Common[OutputT], total=False):
    """What `SimpleAgent` takes."""

    summarizer: LlmProvider | None
    """The model that adds a summary to checkpoints. By default there is none."""
    _wiring: Annotated[Wiring, Wiring()]


class Options(PlainOptions[Any]):
    """An agent's parts and options, after `completed` has filled in the defaults."""

    llm: LlmProvider
    registry: ToolRegistry
    executor: ToolExecutor


DEFAULTS: Mapping[str, Any] = {
    name: getattr(hint, "__metadata__", [None])[0]
    for name, hint in PlainOptions.__annotations__.items()
}


def type_of_option(name: str) -> object:
    """The option's annotation, without the default that `Annotated` adds to it."""
    hint = PlainOptions.__annotations__[name]
    if hasattr(hint, "__metadata__"):
        return hint.__origin__
    return getattr(hint, "__forward_arg__", hint)


def models_of(options: Options) -> list[LlmProvider | None]:
    """Every model that the agent may send a request to."""
    return [options["llm"], *options["fallbacks"], options["summarizer"]]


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
        enforceable(given["budget"], models_of(given))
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
