"""What a child is built with. It never gets more permission than its parent."""

from collections.abc import Sequence
from dataclasses import replace

from andy_engine.delegation.types import AgentType
from andy_engine.features.memory import MEMORY
from andy_engine.features.names import DELEGATION
from andy_engine.llm.provider import LlmProvider
from andy_engine.policies.continuation import AgentContinuationPolicy
from andy_engine.runtime.options import Options, Setup, followed_by, selection
from andy_engine.runtime.run import Run
from andy_tools.executor import permissions_of
from andy_tools.permissions.rules import Permissions, restrictions_of
from andy_tools.selection import ToolSelection

_ROLE = (
    "You are a sub-agent. Another agent gave you a task, and will see nothing but your final "
    "answer, so make that a complete report."
)


def has_background(run: Run) -> bool:
    """Its children may outlive it."""
    is_session = run.conversation.sink is not None and run.setup.fallback_prompt is not None
    return is_session and run.setup.options["enable_background"]


def of_type(parent: Run, kind: AgentType, providers: Sequence[LlmProvider] | None) -> Setup:
    setup, given = parent.setup, parent.setup.options
    options = _with_policy(given, kind.max_turns) | {
        "system_prompt": followed_by(given["system_prompt"], _ROLE, kind.briefing),
        "hooks": [replace(hooks, before_finish=None) for hooks in setup.host_hooks],
        "tool_selection": _selection(selection(given["tool_selection"]), kind),
        "core_tools": None if kind.tools is not None else given["core_tools"],
        "permissions": parent.scope.permissions,
        "enable_memory": False,
        "run_scope": None,  # a child shares its parent's scope,
        "budget": None,  # and spends from its budgets
    }
    if providers:
        options["llm"], *options["fallbacks"] = providers
        options["extra_body"] = options["max_context_tokens"] = None
    if outlasts := has_background(parent):  # the parent's scope may close first
        options["run_scope"] = given["run_scope"]
    only_reads = kind.read_only or setup.only_reads
    return replace(
        setup,
        options=options,
        features=[MEMORY],
        ceiling=_ceiling(parent),
        only_reads=only_reads,
        keeps_model=outlasts and bool(providers),
    )


def of_agent(parent: Run, own: Setup) -> Setup:
    """A wrapped agent keeps its tools and its restrictions, and passes its parent's gate."""
    above, permissions = parent.setup, parent.scope.permissions or Permissions()
    for more in filter(None, (permissions_of(own.options["executor"]), own.options["permissions"])):
        permissions = permissions.plus(restrictions_of(more))
    own_scope = own.options["run_scope"]
    guards = [replace(h, before_finish=None) for h in above.host_hooks if h not in own.host_hooks]
    uses_files = any(tool.accesses for tool in own.options["registry"])
    if uses_files and own.working_directory != above.working_directory:
        # The parent's boundary and path rules mean something else in another folder.
        raise ValueError("an agent with built-in tools must share its parent's working directory")
    options = _with_policy(own.options, None) | {
        "executor": above.options["executor"],
        "hooks": [*own.host_hooks, *guards],
        "permissions": permissions,
        "clock": above.clock,
        "run_scope": None if _is_inside(parent, own_scope) else own_scope,
    }
    if shares_model := above.has_scopes_model and own.wiring.has_default_model:
        options["llm"], options["fallbacks"] = above.options["llm"], above.options["fallbacks"]
        options["summarizer"] = above.options["summarizer"]
    return replace(
        own,
        options=options,
        ceiling=_ceiling(parent),
        fallback_prompt=above.fallback_prompt,
        watcher=above.watcher,
        has_scopes_model=shares_model,
    )


def _is_inside(run: Run | None, scope: object) -> bool:
    return run is not None and (
        run.setup.options["run_scope"] == scope or _is_inside(run.parent, scope)
    )


def _ceiling(parent: Run) -> Sequence[ToolSelection]:
    return (*parent.setup.ceiling, *filter(None, [selection(parent.options.tool_selection)]))


def _selection(parents: ToolSelection | None, kind: AgentType) -> ToolSelection | None:
    if kind.tools is not None:
        return ToolSelection(kind.tools)
    if parents is None or parents.include is None:
        return parents
    # A parent that was given no tools is a coordinator, whose children do the work.
    is_coordinator = set(parents.include) <= set(DELEGATION)
    return ToolSelection(None, parents.exclude) if is_coordinator else parents


def _with_policy(options: Options, cap: int | None) -> Options:
    """A child always has a policy, since that is what stops one that loops."""
    if options["continuation_policy"] is not None and cap is None:
        return options
    turns = cap or options["max_turns"]
    policy = options["continuation_policy"] or AgentContinuationPolicy(max_total_turns=turns)
    policy = replace(policy, max_total_turns=turns)
    return options | {"max_turns": turns, "continuation_policy": policy}
