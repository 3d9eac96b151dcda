"""What a child is built with. It never gets more permission than its parent."""

from collections.abc import Sequence
from dataclasses import replace

from andy_engine.delegation.types import AgentType
from andy_engine.llm.provider import LlmProvider
from andy_engine.policies.continuation import AgentContinuationPolicy
from andy_engine.policies.steps import Limits
from andy_engine.runtime import options
from andy_engine.runtime.hooks import HookChains
from andy_engine.runtime.run import Run, Setup
from andy_engine.runtime.tool_offer import DELEGATION, Equipment
from andy_tools.permissions.rules import Permissions
from andy_tools.selection import ToolSelection
from andy_tools.support.text import clean

_ROLE = (
    "You are a sub-agent. Another agent gave you a task, and will see nothing but your final "
    "answer, so make that a complete report."
)


def of_type(parent: Run, kind: AgentType, providers: Sequence[LlmProvider] | None) -> Setup:
    setup, equipment = parent.setup, parent.setup.equipment
    limits = _limits(setup.limits, kind.max_turns)
    return replace(
        setup,
        providers=providers or setup.providers,
        extra_body=None if providers else setup.extra_body,
        limits=replace(limits, context_tokens=None) if providers else limits,
        system_prompt=clean("\n\n".join(filter(None, (setup.system_prompt, _ROLE, kind.briefing)))),
        hooks=HookChains(replace(hooks, before_finish=None) for hooks in setup.host_hooks),
        equipment=replace(
            _under(parent, equipment),
            selection=_selection(equipment.selection, kind),
            core=None if kind.tools is not None else equipment.core,
            engine_tools=(),
            only_reads=kind.read_only or equipment.only_reads,
        ),
        permissions=parent.scope.permissions,
        parse_output=None,
        on_start=None,
    )


def of_agent(parent: Run, own: Setup) -> Setup:
    """A wrapped agent keeps its tools and its restrictions, and passes its parent's gate."""
    permissions = parent.scope.permissions or Permissions()
    for more in filter(None, (own.executor._permissions, own.permissions)):
        permissions = permissions.plus(more._restrictions())
    guards = [
        replace(h, before_finish=None) for h in parent.setup.host_hooks if h not in own.host_hooks
    ]
    uses_files = any(tool.accesses for tool in own.equipment.registry)
    if uses_files and own.working_directory != parent.setup.working_directory:
        # The parent's boundary and path rules mean something else in another folder.
        raise ValueError("an agent with built-in tools must share its parent's working directory")
    return replace(
        own,
        executor=parent.setup.executor,
        limits=_limits(own.limits, None),
        hooks=HookChains([*own.hooks.given, *guards]),
        host_hooks=[*own.host_hooks, *guards],
        equipment=_under(parent, own.equipment),
        permissions=permissions,
        fallback_prompt=parent.setup.fallback_prompt,
        clock=parent.setup.clock,
    )


def _under(parent: Run, equipment: Equipment) -> Equipment:
    asked = options.selection(parent.asked.tool_selection)
    return replace(equipment, ceiling=(*parent.setup.equipment.ceiling, *filter(None, [asked])))


def _selection(parents: ToolSelection | None, kind: AgentType) -> ToolSelection | None:
    if kind.tools is not None:
        return ToolSelection(kind.tools)
    if parents is None or parents.include is None:
        return parents
    # A parent that was given no tools is a coordinator, whose children do the work.
    is_coordinator = set(parents.include) <= set(DELEGATION)
    return ToolSelection(None, parents.exclude) if is_coordinator else parents


def _limits(limits: Limits, cap: int | None) -> Limits:
    """A child always has a policy, since that is what stops one that loops."""
    if limits.continues and cap is None:
        return limits
    turns = cap or limits.turns_per_window
    policy = limits.policy if limits.continues else AgentContinuationPolicy(max_total_turns=turns)
    return replace(
        limits,
        turns_per_window=turns,
        policy=replace(policy, max_total_turns=turns),
        continues=True,
    )
