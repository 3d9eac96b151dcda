"""`Delegation`: the tools and the hook that give an agent children."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from andy_engine.delegation import inheritance
from andy_engine.delegation.team import Team, team_of
from andy_engine.delegation.types import AgentType, type_named, with_shipped
from andy_engine.events.result import SimpleAgentResult
from andy_engine.features.names import DELEGATION
from andy_engine.journal.members import Member
from andy_engine.journal.stop_reason import StopReason
from andy_engine.llm.provider import LlmProvider
from andy_engine.policies.continuation import require_count
from andy_engine.runtime.hooks import Feature, Hooks, RunInfo
from andy_engine.runtime.options import Setup
from andy_engine.runtime.run import Run, RunToolContext, current_run, run_of
from andy_tools.calls import CallDeferred, Refuse
from andy_tools.context import ToolContext
from andy_tools.results import ToolError, ToolResult
from andy_tools.support.clock import Timeout
from andy_tools.support.text import one_line
from andy_tools.tool import Tool

_MAX_WRAPPED_DEPTH = 8
# Not a pattern: llama.cpp refuses a whole request over one that is not anchored.
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Delegation:
    """Gives sub-agents to a `SimpleAgent` that has no container. Pass it as `delegation`.

    With a container, pass `enable_delegation=True`, which builds one from the settings.

    Args:
        types: Kinds of sub-agent by name, besides "general", "explorer" and "planner".
        models: A function from a model's name to its provider and then its fallbacks. It is needed
            only if a type names a `model`.
        max_agents: The most tasks and messages that the models of one run may give out.
        max_concurrent: The most sub-agents at work for one parent. Others wait their turn.
        max_depth: How deep they nest: 1 allows children, and 2 allows grandchildren.
    """

    def __init__(
        self,
        types: Mapping[str, AgentType] | None = None,
        *,
        models: Callable[[str], Sequence[LlmProvider]] | None = None,
        max_agents: int = 32,
        max_concurrent: int = 4,
        max_depth: int = 2,
    ) -> None:
        require_count("max_agents", max_agents)
        require_count("max_concurrent", max_concurrent)
        require_count("max_depth", max_depth)
        self.types: Mapping[str, AgentType] = with_shipped(types or {})
        """Every kind of sub-agent by name, with the shipped ones."""
        if models is None and any(kind.model for kind in self.types.values()):
            raise ValueError("An agent type names a model, so Delegation needs `models`.")
        self._feature = Delegator(self.types, models, max_agents, max_concurrent, max_depth)

    def __call__(self) -> Feature:
        return self._feature


@dataclass(eq=False)
class Delegator(Feature):
    """The feature behind a `Delegation`: the model's tools, and a hook that awaits reports."""

    types: Mapping[str, AgentType]
    models: Callable[[str], Sequence[LlmProvider]] | None
    max_agents: int
    max_concurrent: int
    max_depth: int

    tool_names = DELEGATION
    is_optional = True

    def __post_init__(self) -> None:
        self.hooks = Hooks(before_finish=self._hear_out)

    def on_start(self) -> None:
        """Carry on the children that a crash or a pause left at work."""
        run = current_run()
        assert run is not None
        self.team(run)
        for member, _ in run.conversation.children.values():
            if member.type in self.types:
                self.wake(run, member)

    def tools(self) -> Sequence[Tool]:
        return self._tools

    @cached_property
    def _tools(self) -> list[Tool]:
        kinds = "\n".join(f"- {name}: {kind.description}" for name, kind in self.types.items())
        description = (
            "Give a task to a sub-agent, and get its report. It sees nothing of this conversation, "
            "so say all that it needs. Calls in one reply run together. With `background`, go on "
            f"working, and the report comes later. Types:\n{kinds}"
        )
        start = partial(Tool, effect="idempotent", parallel=True, timeout=math.inf)
        agent = start(self._agent, name="agent", description=description)
        agent.parameters["properties"]["type"]["enum"] = list(self.types)
        return [
            agent,
            start(self._agent_send, name="agent_send"),
            Tool(self._task_list, name="task_list", effect="read", polling=True),
            Tool(self._task_output, name="task_output", effect="read", polling=True),
            Tool(self._task_stop, name="task_stop", effect="idempotent"),
        ]

    def team(self, run: Run) -> Team:
        return team_of(run, self.max_concurrent)

    def wake(self, run: Run, member: Member) -> None:
        self.team(run).wake(member, partial(self._setup, run, member.type))

    def _setup(self, parent: Run, type_name: str) -> Setup:
        kind = self.types[type_named(type_name, self.types)]
        providers = self.models(kind.model) if kind.model and self.models else None
        setup = inheritance.of_type(parent, kind, providers)
        may_delegate = kind.tools is None or "agent" in kind.tools
        if _depth(parent) + 1 >= self.max_depth or setup.only_reads or not may_delegate:
            return setup
        return replace(setup, features=[self, *setup.features])

    async def _agent(
        self, context: ToolContext, task: Text, type: str = "general", background: bool = False
    ) -> ToolResult:
        run = run_of(context)
        if (member := self.team(run).addressed_by(context.call_key)) is None:
            self._check_count(run)
            kind = _found(partial(type_named, types=self.types), type)
            member = self.team(run).post(kind, task, context.call_key, background)
        return await self._outcome(run, member, context.call_key)

    async def _agent_send(
        self, context: ToolContext, agent_id: str, text: Text, background: bool = False
    ) -> ToolResult:
        """Send a message to a running sub-agent, or have a finished one go on with its context."""
        run = run_of(context)
        member = _found((team := self.team(run)).member, agent_id)
        if member.type not in self.types:
            raise ToolError(f"{member.id} takes no messages. Call its tool again.")
        if context.call_key not in member.calls:
            if "stopped" in member.marks:
                raise ToolError(f"The user stopped {member.id}, so it takes no messages from you.")
            self._check_count(run)
            team.post(member, text, context.call_key, background or member.is_at_work)
        return await self._outcome(run, member, context.call_key)

    async def _outcome(self, run: Run, member: Member, call_key: str) -> ToolResult:
        self.wake(run, member)
        if member.calls[call_key].is_background:
            return ToolResult(f"{member.id} will get that at its next turn, and report later.")
        await self.team(run).join_unless_moved(member)
        if member.outlives and member.is_at_work:
            return ToolResult(
                f"The user moved {member.id} to the background. It will report later."
            )
        return await _report(self.team(run), member)

    async def _task_list(self, context: ToolContext) -> str:
        """List your sub-agents and background commands."""
        run = run_of(context)
        lines = [
            f"{m.id}: {m.type}: {'running' if m.is_at_work else m.stop_reason}: "
            + one_line(m.task, 200)
            for m, _ in run.conversation.children.values()
            if "deleted" not in m.marks
        ]
        if (commands := run.toolbox.behind.get("task_list")) is not None:
            lines.append(f"Commands:\n{await commands(context)}")
        return "\n".join(lines) or "There are none."

    async def _task_output(
        self,
        context: ToolContext,
        task_id: int | str,
        wait: Annotated[float, Field(ge=0, le=120)] = 0,
    ) -> object:
        """Get a sub-agent's report, or a command's new output. Waits `wait` seconds for its end."""
        run = run_of(context)
        if str(task_id).isdecimal() and (commands := run.toolbox.behind.get("task_output")):
            return await commands(context, int(task_id), wait)
        member = _found((team := self.team(run)).member, str(task_id))
        with suppress(TimeoutError), Timeout(run.setup.clock, wait):
            await team.join(member)
        if team.is_running(member):
            done = run.conversation.children[member.id][1].digest.calls
            return f"[{member.id} is running, and has made {len(done)} calls]"
        if member.outlives and member.is_at_work:
            return f"[{member.id} is waiting for a person or a job]"
        return await _report(team, member)

    async def _task_stop(self, context: ToolContext, task_id: int | str) -> object:
        """End a sub-agent or a background command."""
        run = run_of(context)
        if str(task_id).isdecimal() and (commands := run.toolbox.behind.get("task_stop")):
            return await commands(context, int(task_id))
        member = _found((team := self.team(run)).member, str(task_id))
        await team.stop(member)
        return team.take_report(member)

    async def _hear_out(self, _: str, __: RunInfo) -> Refuse | None:
        """A run does not end with a report unread, or before a child that cannot outlive it."""
        run = current_run()
        assert run is not None
        await (team := self.team(run)).wait()
        await run.commit()  # if the store has failed, that is why a child stopped
        origins = (request.origin[0] for request in run.conversation.calls.pending)
        if not all(team.member(name).outlives for name in origins):
            raise CallDeferred
        if team.announce_reports():
            return Refuse("Take those reports into account, and give your final answer again.")
        return None

    def _check_count(self, run: Run) -> None:
        while run.parent is not None:
            run = run.parent
        if (count := run.state.delegated) >= self.max_agents:
            raise ToolError(
                f"This run has given out {count} tasks, which is its limit. Do the rest yourself."
            )


def delegator_of(run: Run) -> Delegator | None:
    return next((each for each in run.setup.features if isinstance(each, Delegator)), None)


def wrapping_tool(
    setup: Setup,
    alone: Callable[[str, ToolContext], Awaitable[SimpleAgentResult]],
    name: str,
    description: str,
) -> Tool:
    """Called by an agent, the wrapped one is its child. Otherwise it runs `alone`."""

    async def call(context: ToolContext, task: Text) -> ToolResult:
        if not isinstance(context, RunToolContext):
            if (result := await alone(task, context)).success:
                return ToolResult(result.response)
            raise ToolError(f"The agent stopped: {result.stop_reason}.", output=result.response)
        team = team_of(run := run_of(context))
        if _depth(run) >= _MAX_WRAPPED_DEPTH:
            raise ToolError("Agents are nested too deeply.")
        key = context.call_key
        member = team.addressed_by(key) or team.post(f"tool:{name}", task, key, False)
        team.wake(member, partial(inheritance.of_agent, run, setup))
        report = await _report(team, member)
        return report if report.is_error else replace(report, text=member.report)

    return Tool(
        call,
        name=name,
        description=description,
        effect="idempotent",
        parallel=True,
        timeout=math.inf,
    )


async def _report(team: Team, member: Member) -> ToolResult:
    await team.join(member)
    if member.is_at_work:  # it waits for a person, so this call does too
        raise CallDeferred
    is_error = member.stop_reason is not StopReason.COMPLETED
    return ToolResult(team.take_report(member), is_error=is_error, metadata={"agent_id": member.id})


def _found(look_up: Callable[[str], Any], name: str) -> Any:
    try:
        return look_up(name)
    except LookupError as problem:
        raise ToolError(str(problem)) from None


def _depth(run: Run) -> int:
    return 0 if run.parent is None else 1 + _depth(run.parent)
