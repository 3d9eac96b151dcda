"""The points at which a host can change or refuse what a run does."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Any, Generic

from andy_engine.journal.identity import AgentIdentity
from andy_engine.journal.messages import AssistantMessage
from andy_engine.llm.provider import ModelRequest
from andy_tools.calls import AfterTool, BeforeTool, MaybeAwaitable, Refuse
from andy_tools.context import NO_DEPS, DepsT
from andy_tools.permissions.rules import Permissions
from andy_tools.support.frozen import frozen
from andy_tools.tool import Tool


@frozen
class RunInfo(Generic[DepsT]):
    """What a hook, a scope or a `system_prompt` function knows of its run."""

    run_id: str
    identity: AgentIdentity
    values: Mapping[str, Any]
    _: KW_ONLY
    scratch: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    """For hooks to keep things in. It is not stored, so a resumed run starts with an empty one."""
    owner: str | None = None
    session_id: str | None = None
    """As its owner knows it."""
    agent: str | None = None
    """The name of the agent's definition."""
    deps: DepsT = field(default=NO_DEPS, compare=False, repr=False)
    """What the run's scope built. The scope itself sees None."""
    _permissions: Permissions | None = field(default=None, compare=False, repr=False)
    """The run's, besides its executor's. Only a `system_prompt` function is given them."""


BeforeModel = Callable[[ModelRequest, RunInfo], MaybeAwaitable[ModelRequest | Refuse | None]]
AfterModel = Callable[[AssistantMessage, RunInfo], MaybeAwaitable[AssistantMessage | Refuse | None]]
BeforeFinish = Callable[[str, RunInfo], MaybeAwaitable[Refuse | None]]


@frozen(kw_only=True)
class Hooks:
    """Sync or async functions. Each returns None to go on, a replacement, or `Refuse`."""

    before_model: BeforeModel | None = None
    after_model: AfterModel | None = None
    before_tool: BeforeTool | None = None
    after_tool: AfterTool | None = None
    before_finish: BeforeFinish | None = None
    """Sees the final answer. A refusal's reason goes to the model, which tries again."""


class HookChains:
    """The hooks of each point, in the order given."""

    def __init__(self, hooks: Sequence[Hooks]) -> None:
        if not all(isinstance(item, Hooks) for item in hooks):
            raise TypeError("`hooks` takes Hooks objects, such as Hooks(before_tool=check).")
        self.before_model = tuple(h.before_model for h in hooks if h.before_model)
        self.after_model = tuple(h.after_model for h in hooks if h.after_model)
        self.before_tool = tuple(h.before_tool for h in hooks if h.before_tool)
        self.after_tool = tuple(h.after_tool for h in hooks if h.after_tool)
        self.before_finish = tuple(h.before_finish for h in hooks if h.before_finish)


class Feature:
    """Something that the engine adds to an agent. The runtime knows no particular one."""

    hooks = Hooks()
    parse_output: Callable[[str], Any] | None = None
    read_partial: Callable[[str | None, str], Any] | None = None
    """From a tool's name, or None for text, and what is written of it, to the output so far."""
    between_rounds: Callable[[Any], Awaitable[None]] | None = None
    """Called with a run as it goes live and after each round, whichever agent then holds it."""
    tool_names: Sequence[str] = ()
    is_optional = False
    """A selection's `exclude` can take its tools away."""
    waits_for_pressure = False
    """With no policy, its tools are offered only once something has left the view."""

    def tools(self) -> Sequence[Tool]:
        return ()

    def on_start(self) -> None:
        """Called as a run goes live, in its context."""

    def before_turn(self) -> Callable[[], Awaitable[None]] | None:
        """Called once a request fits. Work that it returns may add to the journal first."""
        return None
