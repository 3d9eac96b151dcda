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
    """What a hook, a run scope or a `system_prompt` function is told about its run.

    Write `RunInfo[Deps]` to give `deps` its type.
    """

    run_id: str
    """The id that the run's events and its result carry."""
    identity: AgentIdentity
    """The id and name of the agent."""
    values: Mapping[str, Any]
    """What the caller passed as `values`."""
    _: KW_ONLY
    scratch: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    """A place for your hooks' own state. It is not stored, so a resumed run starts it empty."""
    owner: str | None = None
    """The user that the run is for, if it has one."""
    session_id: str | None = None
    """The session's id, as its owner knows it. None outside a session."""
    agent: str | None = None
    """The name of the definition that holds the conversation, if there is one."""
    deps: DepsT = field(default=NO_DEPS, compare=False, repr=False)
    """What the run's scope built. The scope itself sees None."""
    _permissions: Permissions | None = field(default=None, compare=False, repr=False)
    """The run's, besides its executor's. Only a `system_prompt` function is given them."""


BeforeModel = Callable[[ModelRequest, RunInfo], MaybeAwaitable[ModelRequest | Refuse | None]]
AfterModel = Callable[[AssistantMessage, RunInfo], MaybeAwaitable[AssistantMessage | Refuse | None]]
BeforeFinish = Callable[[str, RunInfo], MaybeAwaitable[Refuse | None]]


@frozen(kw_only=True)
class Hooks:
    """Functions that can change or refuse what a run does. Pass them as an agent's `hooks`.

        def cap_refunds(call: Invocation) -> Refuse | None:
            if call.name == "refund" and call.arguments["amount"] > 50:
                return Refuse("That is over the limit.")
            return None

        agent = container.agent(hooks=Hooks(before_tool=cap_refunds))

    Each is sync or async, and returns None to go on, a replacement, or `Refuse(reason)`. Sync ones
    run on the event loop, so keep them quick. Several `Hooks` apply in order. To watch a run
    without changing it, subscribe to its events.
    """

    before_model: BeforeModel | None = None
    """Gets each `ModelRequest` and the run, and may return another request.

    A refusal stops the run with `content_filtered`.
    """
    after_model: AfterModel | None = None
    """Gets each `AssistantMessage` and the run, and may return another message.

    A refusal stops the run with `content_filtered`. A stream has already shown the reply.
    """
    before_tool: BeforeTool | None = None
    """Gets each `Invocation`, and may return other arguments, which are validated again.

    A refusal's reason goes to the model, and the call is not run.
    """
    after_tool: AfterTool | None = None
    """Gets each `Invocation` and its `ToolResult`, and may return another result.

    A refusal withholds the output from the model.
    """
    before_finish: BeforeFinish | None = None
    """Gets the final answer and the run. A refusal's reason goes to the model, which goes on."""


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
