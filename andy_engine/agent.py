"""`SimpleAgent`: one conversation, and the ways to run it."""

import asyncio
import threading
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from os import PathLike
from typing import Any

from andy_engine.context.conversation import Conversation
from andy_engine.delegation.aside import ask_aside
from andy_engine.delegation.children import Children, Work
from andy_engine.delegation.tools import Delegation, wrapping_tool
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.stream import EventStream
from andy_engine.events.types import ContinuationProgress, Event, PlanChanged, ToolCalled
from andy_engine.features.memory import memory_tools
from andy_engine.features.output import OutputMode, typed_output
from andy_engine.features.planning import planning_tool
from andy_engine.journal import transcript
from andy_engine.journal.entries import RunStarted
from andy_engine.journal.identity import AgentIdentity, new_id
from andy_engine.journal.messages import UserInput, user_message
from andy_engine.journal.plan import Plan
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.retry import RetryPolicy
from andy_engine.policies.continuation import AgentContinuationPolicy, require_count
from andy_engine.policies.steps import Limits
from andy_engine.runtime import options
from andy_engine.runtime.actions.compaction import compact_now
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.hooks import HookChains, Hooks, RunInfo
from andy_engine.runtime.lifecycle import Reader, execute
from andy_engine.runtime.loop import PendingInput
from andy_engine.runtime.options import Selection
from andy_engine.runtime.run import Asked, Run, Setup
from andy_engine.runtime.tool_offer import Equipment
from andy_tools.executor import ToolExecutor
from andy_tools.permissions.rules import Permissions
from andy_tools.registry import ToolRegistry
from andy_tools.support.clock import SYSTEM_CLOCK, Clock
from andy_tools.support.signals import Listeners, Signal
from andy_tools.support.text import clean
from andy_tools.tool import Tool


class AgentBusyError(RuntimeError):
    """An agent does one thing at a time."""


class SimpleAgent:
    def __init__(
        self,
        llm: LlmProvider,
        registry: ToolRegistry,
        executor: ToolExecutor,
        *,
        system_prompt: str = "",
        max_turns: int = 10,
        max_output_tokens: int | None = None,
        max_context_tokens: int | None = None,
        max_tool_result_chars: int = 16_000,
        working_directory: str | PathLike[str] | None = None,
        enable_prompt_caching: bool = True,
        enable_planning: bool = False,
        extra_body: Mapping[str, Any] | None = None,
        continuation_policy: AgentContinuationPolicy | None = None,
        budget: Budget | None = None,
        hooks: Hooks | Iterable[Hooks] = (),
        output_type: Any = None,
        output_mode: OutputMode = "tool",
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
        core_tools: Selection | None = None,
        delegation: Delegation | None = None,
        summarizer: LlmProvider | None = None,
        fallbacks: Sequence[LlmProvider] = (),
        retry: RetryPolicy | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        require_count("max_tool_result_chars", max_tool_result_chars)
        host_hooks = [hooks] if isinstance(hooks, Hooks) else list(hooks or ())
        hooks = [*host_hooks]
        engine_tools = [planning_tool()] if enable_planning else []
        output = None if output_type is None else typed_output(output_type, output_mode)
        if output is not None:
            engine_tools += output.tools
            hooks.insert(0, output.hooks)
        if delegation is not None:
            engine_tools += delegation._tools
            hooks.insert(0, delegation._hooks)
        selections = options.selection(tool_selection), options.selection(core_tools)
        self._setup = Setup(
            providers=(llm, *fallbacks),
            summarizer=summarizer,
            retry=retry or RetryPolicy(),
            executor=executor,
            system_prompt=clean(system_prompt or ""),
            limits=Limits.of(max_turns, max_output_tokens, max_context_tokens, continuation_policy),
            budget=options.budget(budget, [llm, *fallbacks, summarizer]),
            hooks=HookChains(hooks),
            working_directory=options.directory(working_directory),
            prompt_caching=enable_prompt_caching,
            extra_body=options.extra_body(extra_body),
            clock=clock,
            max_result_chars=max_tool_result_chars,
            equipment=Equipment(registry, *selections, engine_tools, memory_tools),
            permissions=options.permissions(permissions, None),
            parse_output=None if output is None else output.parse,
            host_hooks=host_hooks,
            on_start=delegation,
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._conversation = Conversation(self._setup.max_result_chars)
        self._identity = AgentIdentity(self._conversation.append, self._setup.clock)
        self._live: Run | None = None
        self._busy = threading.Lock()
        self._stream_task: asyncio.Task[Any] | None = None
        self._listeners = listeners = Listeners()
        self.events: Signal[Event] = Signal(listeners, object)
        self.continuation_progress: Signal[ContinuationProgress] = Signal(
            listeners, ContinuationProgress
        )
        self.plan_changed: Signal[PlanChanged] = Signal(listeners, PlanChanged)
        self.tool_called: Signal[ToolCalled] = Signal(listeners, ToolCalled)
        self.pending_input_provider: PendingInput | None = None
        """Called after each tool round for user messages that should join the run."""

    @property
    def identity(self) -> AgentIdentity:
        return self._identity

    @property
    def current_plan(self) -> Plan | None:
        return self._conversation.plan

    @property
    def children(self) -> Children:
        return Children(lambda: self._live, self._while_idle, self._present)

    async def process_message(
        self,
        message: UserInput,
        *,
        values: Mapping[str, Any] | None = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
    ) -> SimpleAgentResult:
        """Run until the model answers or a limit is met. `values` reach tools and hooks."""
        return await self._run(message, Asked(values, tool_selection, permissions), None)

    def process_message_sync(
        self,
        message: UserInput,
        *,
        values: Mapping[str, Any] | None = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
    ) -> SimpleAgentResult:
        """`process_message` for code with no event loop."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise RuntimeError("An event loop is running here: await process_message() instead.")
        return asyncio.run(self._run(message, Asked(values, tool_selection, permissions), None))

    def stream(
        self,
        message: UserInput,
        *,
        values: Mapping[str, Any] | None = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
    ) -> EventStream:
        """Run, yielding every event. The last one carries `result`."""
        return EventStream(partial(self._run, message, Asked(values, tool_selection, permissions)))

    async def compact(self) -> None:
        """Write a checkpoint now, between runs. The transcript keeps everything."""
        await self._while_idle(None, compact_now)

    async def side_question(
        self, text: str, *, values: Mapping[str, Any] | None = None
    ) -> SimpleAgentResult:
        """Ask a read-only copy of the agent, even during a run. The conversation is unchanged."""
        beside = self._live or self._new_run(Asked(values), streamed=False)
        return await ask_aside(beside, text, values, [])

    def as_tool(self, *, name: str = "ask_agent", description: str) -> Tool:
        """Each call is a fresh conversation with an agent like this one."""

        async def alone(task: str, values: Mapping[str, Any]) -> SimpleAgentResult:
            twin = copy(self)
            twin._start_afresh()
            return await twin.process_message(task, values=values)

        return wrapping_tool(self._setup, alone, name, description)

    def export_transcript(self) -> str:
        """The whole journal, as versioned JSON."""
        return transcript.export(self._conversation.entries)

    def restore_transcript(self, text: str) -> None:
        """Replace the conversation, plan and identity. A TranscriptError changes nothing."""
        restored = Conversation(self._setup.max_result_chars, transcript.load(text))
        self._claim()
        self._conversation = restored
        self._identity._activate(restored.append, restored.entries)
        self._busy.release()

    def clear_history(self) -> None:
        """Forget the conversation and the plan. The identity stays."""
        self._claim()
        self._conversation = Conversation(self._setup.max_result_chars)
        self._identity._move(self._conversation.append)
        self._busy.release()

    async def _run(
        self, message: UserInput, asked: Asked, reader: Reader | None
    ) -> SimpleAgentResult:
        request = user_message(message)
        await self._claim_after_dropped_stream()
        try:
            run = self._new_run(asked, streamed=reader is not None)
        except BaseException:
            self._busy.release()
            raise
        self._live, self._stream_task = run, asyncio.current_task() if reader else None

        async def begin() -> None:
            self._conversation.settle(self._setup.clock.now())
            run.record(RunStarted(run.id, self._setup.clock.now()))
            run.record(request)

        return await execute(run, begin, self._release, self.pending_input_provider, reader)

    async def _release(self, result: SimpleAgentResult) -> SimpleAgentResult:
        self._live = self._stream_task = None
        self._busy.release()
        return result

    async def _while_idle(self, values: Mapping[str, Any] | None, work: Work) -> None:
        await self._claim_after_dropped_stream()
        try:
            self._live = self._new_run(Asked(values), streamed=False)
            await work(self._live)
        finally:
            self._live = None
            self._busy.release()

    async def _present(self) -> Conversation:
        return self._conversation

    def _new_run(self, asked: Asked, *, streamed: bool) -> Run:
        info = RunInfo(new_id(), self._identity, dict(asked.values or {}))
        return Run(self._setup, self._conversation, self._listeners, info, asked, streamed=streamed)

    async def _claim_after_dropped_stream(self) -> None:
        if self._stream_task is not None and self._stream_task.cancelling():
            await asyncio.wait([self._stream_task])
        self._claim()

    def _claim(self) -> None:
        if not self._busy.acquire(blocking=False):
            raise AgentBusyError(
                "This agent is in the middle of a run. Wait for it, steer it through "
                "pending_input_provider, or build another agent."
            )
