"""`SimpleAgent`: one conversation, and the ways to run it."""

import asyncio
import inspect
import threading
import warnings
from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import Any, Generic, TypeVar, Unpack

from andy_engine.context.conversation import Conversation
from andy_engine.delegation.aside import ask_aside
from andy_engine.delegation.children import Children, Work
from andy_engine.delegation.tools import wrapping_tool
from andy_engine.events.result import OutputT, SimpleAgentResult
from andy_engine.events.stream import EventStream
from andy_engine.events.types import ContinuationProgress, Event, PlanChanged, ToolCalled
from andy_engine.features.standard import set_up
from andy_engine.journal import transcript
from andy_engine.journal.identity import AgentIdentity, Owner, checked_owner
from andy_engine.journal.messages import UserInput, user_message
from andy_engine.journal.plan import Plan
from andy_engine.llm.provider import LlmProvider
from andy_engine.runtime.actions.compaction import compact_now
from andy_engine.runtime.admission import admit
from andy_engine.runtime.lifecycle import Reader, run_to_end, start
from andy_engine.runtime.loop import PendingInput
from andy_engine.runtime.options import (
    DEFAULTS,
    PlainOptions,
    RunOptions,
    Selection,
    Setup,
    Values,
    completed,
    type_of_option,
)
from andy_engine.runtime.run import Run
from andy_tools.context import ToolContext
from andy_tools.executor import ToolExecutor
from andy_tools.permissions.rules import Permissions
from andy_tools.registry import ToolRegistry
from andy_tools.support.signals import Listeners, Signal
from andy_tools.tool import Tool

_ANOTHER_OWNER = (
    "This agent holds another owner's conversation, which the model will be shown. Build an agent "
    "for each owner."
)
F = TypeVar("F", bound=Callable[..., None])


def _spelt_out(constructor: F) -> F:
    """Shows `help` and `inspect` each option, with type and default, in place of `**options`."""
    signature, keyword = inspect.signature(constructor), inspect.Parameter.KEYWORD_ONLY
    *parts, _ = signature.parameters.values()
    options = (
        inspect.Parameter(name, keyword, default=default, annotation=type_of_option(name))
        for name, default in DEFAULTS.items()
        if not name.startswith("_")
    )
    vars(constructor)["__signature__"] = signature.replace(parameters=[*parts, *options])
    return constructor


class AgentBusyError(RuntimeError):
    """The agent was asked to run, or to change its conversation, in the middle of a run."""


class SimpleAgent(Generic[OutputT]):
    """An agent: one conversation, held in memory, with a model that can call tools.

    Build one with `container.agent(...)`, which supplies the model and the tools. That is cheap
    enough to do for each request.

        agent = container.agent(system_prompt="Be brief.", max_turns=10)
        result = await agent.process_message("Where is order A-1042?")
        print(result.stop_reason, result.response)

    Each message starts a run, which goes on until the model answers or a limit is met. The agent
    remembers its earlier runs, and does one at a time. For a conversation that must outlast the
    process, or pause for an approval, open a session with `container.sessions()`.

    Args:
        llm: The model.
        registry: The tools that the model is offered.
        executor: What validates, permits and runs each call.
        **options: Such as `system_prompt`, `max_turns`, `continuation_policy`, `budget`,
            `output_type`, `hooks`, `permissions` and `tool_selection`. docs/agents.md lists them
            all.

    Raises:
        TypeError: An option is misspelt, or has the wrong type.
        ValueError: An option has a value that cannot work, such as `max_turns=0`.
    """

    @_spelt_out
    def __init__(
        self,
        llm: LlmProvider,
        registry: ToolRegistry,
        executor: ToolExecutor,
        **options: Unpack[PlainOptions[OutputT]],
    ) -> None:
        self._setup = set_up(completed(llm, registry, executor, **options))
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._conversation = Conversation((), self._setup.options["max_tool_result_chars"])
        self._identity = AgentIdentity(self._conversation.append, self._setup.clock)
        self._live: Run | None = None
        self._owner: str | None = None
        """The latest run's, for work between runs."""
        self._busy = threading.Lock()
        self._stream_task: asyncio.Task[Any] | None = None
        self._listeners = Listeners()
        self.pending_input_provider: PendingInput | None = None
        """A sync or async function that hands over the messages that should join the run.

        It is called after each tool round, if another request will follow. It must forget the
        messages that it returns.
        """

    @property
    def events(self) -> Signal[Event]:
        """The signal for every event of this agent and its children.

        `agent.events.subscribe(listener)` takes a sync or async function, and returns a function
        that unsubscribes it. A listener that raises is logged, and changes nothing.
        """
        return Signal(self._listeners, object)

    @property
    def continuation_progress(self) -> Signal[ContinuationProgress]:
        """The signal for a run's milestones: its windows, its checkpoints and its end."""
        return Signal(self._listeners, ContinuationProgress)

    @property
    def plan_changed(self) -> Signal[PlanChanged]:
        """The signal for each revision of the model's plan."""
        return Signal(self._listeners, PlanChanged)

    @property
    def tool_called(self) -> Signal[ToolCalled]:
        """The signal for each tool call's result, whether the call ran or was refused."""
        return Signal(self._listeners, ToolCalled)

    @property
    def identity(self) -> AgentIdentity:
        """The agent's lasting id and its optional name, which travel with its transcript."""
        return self._identity

    @property
    def current_plan(self) -> Plan | None:
        """The model's latest plan, or None if it has made none. See `enable_planning`."""
        return self._conversation.plan

    @property
    def children(self) -> Children:
        """The agent's sub-agents, to list, start, message or stop. See `enable_delegation`."""
        return Children(lambda: self._live, self._while_idle, self._present)

    async def process_message(
        self,
        message: UserInput,
        *,
        values: Values = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
        owner: Owner | None = None,
        tool_choice: str | None = None,
    ) -> SimpleAgentResult[OutputT]:
        """Send a message, and run until the model answers or a limit is met.

        To cancel the run, cancel its task. The agent can be used again afterwards.

        Args:
            message: Text, an `Image`, a `File`, or a list of them.
            values: Your own data for this run. Tools read it as `context.values`, and hooks as
                `run.values`. The model does not see it.
            tool_selection: Narrows the agent's tools for this run.
            permissions: Rules that are added to the agent's for this run.
            owner: The user that the run is for. The run scope, hooks and tools are told it.
            tool_choice: "required" makes the first reply a tool call, and a tool's name makes it a
                call to that tool.

        Returns:
            How the run ended. A limit or a provider's failure is a result and not an exception, so
            check `result.success`.

        Raises:
            ValueError: The message is empty or has a file that the model cannot take, or the run
                names a tool that the agent lacks.
            AgentBusyError: Another run is going.
        """
        return await self._run(
            message, self._given(values, owner, tool_selection, permissions, tool_choice), None
        )

    def process_message_sync(
        self,
        message: UserInput,
        *,
        values: Values = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
        owner: Owner | None = None,
        tool_choice: str | None = None,
    ) -> SimpleAgentResult[OutputT]:
        """Do what `process_message` does, from code that has no event loop.

        It blocks until the run ends. Inside a running event loop it raises RuntimeError.
        """
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise RuntimeError("An event loop is running here: await process_message() instead.")
        return asyncio.run(
            self._run(
                message, self._given(values, owner, tool_selection, permissions, tool_choice), None
            )
        )

    def stream(
        self,
        message: UserInput,
        *,
        values: Values = None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
        owner: Owner | None = None,
        tool_choice: str | None = None,
    ) -> EventStream[OutputT]:
        """Send a message, and yield the run's events as they happen.

            async for event in agent.stream("Hello"):
                if event.kind == "text_delta":
                    print(event.text, end="")
                elif event.kind in ("completed", "stopped"):
                    print(event.result.stop_reason)

        It takes the arguments of `process_message`. The run starts at the first read, and the last
        event carries its `result`. Closing or dropping the stream cancels the run. The events of
        sub-agents come too, with their path in `origin`.
        """
        return EventStream(
            partial(
                self._run,
                message,
                self._given(values, owner, tool_selection, permissions, tool_choice),
            )
        )

    async def compact(self) -> None:
        """Replace the older messages with a checkpoint now, so that the next request is smaller.

        The transcript keeps everything. During a run it raises AgentBusyError.
        """
        await self._while_idle(None, compact_now)

    async def side_question(self, text: str, *, values: Values = None) -> SimpleAgentResult:
        """Ask a question of a copy of the agent, which has only the tools that read.

        It works during a run too. Neither the question nor the answer joins the conversation.
        """
        beside = self._live or self._new_run(self._given(values, self._owner), streamed=False)
        return await ask_aside(beside, text, (), values, [], streamed=False)

    def as_tool(self, *, name: str = "ask_agent", description: str) -> Tool:
        """Wrap this agent as a tool that takes a `task` and returns the agent's answer.

        Each call is a fresh conversation. Called by another agent, it runs as that agent's child,
        under its permissions and its budget. `description` tells the calling model when to use it.
        """

        async def alone(task: str, context: ToolContext) -> SimpleAgentResult:
            twin = copy(self)
            twin._start_afresh()
            return await twin.process_message(task, values=context.values, owner=context.owner)

        return wrapping_tool(self._setup, alone, name, description)

    def export_transcript(self) -> str:
        """Return the whole conversation as JSON text, for `restore_transcript`.

        It holds every message, even those that a checkpoint replaced, with the plan and the
        identity. Tools, hooks and options are not in it.
        """
        return transcript.export(self._conversation.entries)

    def restore_transcript(self, text: str) -> None:
        """Replace the conversation, plan and identity with those of an exported transcript.

        If the text is damaged, or comes from a newer release, it raises TranscriptError and changes
        nothing.
        """
        restored = Conversation(transcript.load(text), self._setup.options["max_tool_result_chars"])
        self._claim()
        self._conversation = restored
        self._identity._activate(restored.append, restored.entries)
        self._busy.release()

    def import_history(self, messages: Iterable[Any]) -> None:
        """Add a list of messages in OpenAI's or Anthropic's format to the conversation.

        No tool call in it is run. A message in neither format raises ValueError, and nothing is
        added.
        """
        from andy_engine.features.importing import add_history
        from andy_engine.journal.foreign import read_history

        history, setup = read_history(messages), self._setup
        self._claim()
        try:
            add_history(self._conversation, history, setup.options["executor"], setup.clock)
        finally:
            self._busy.release()

    def clear_history(self) -> None:
        """Forget the conversation and the plan. The identity stays."""
        self._claim()
        self._conversation = Conversation((), self._setup.options["max_tool_result_chars"])
        self._identity._move(self._conversation.append)
        self._busy.release()

    async def _run(
        self, message: UserInput, options: RunOptions, reader: Reader | None
    ) -> SimpleAgentResult:
        request = user_message(message)
        if self._owner not in (None, options.owner) and self._conversation.view.rows:
            warnings.warn(_ANOTHER_OWNER, stacklevel=3)
        await self._claim_after_dropped_stream()
        try:
            run = self._new_run(options, streamed=reader is not None)
            await admit(run, request)
        except BaseException:
            self._busy.release()
            raise
        self._live, self._stream_task = run, asyncio.current_task() if reader else None
        self._owner = options.owner
        begin = partial(start, run, [request])
        return await run_to_end(run, begin, self._release, self.pending_input_provider, reader)

    def _release(self, _: object = None) -> None:
        self._live = self._stream_task = None
        self._busy.release()

    async def _while_idle(self, values: Values, work: Work) -> None:
        await self._claim_after_dropped_stream()
        try:
            self._live = self._new_run(self._given(values, self._owner), streamed=False)
            await work(self._live)
        finally:
            self._release()

    async def _present(self) -> Conversation:
        return self._conversation

    def _given(
        self,
        values: Values,
        owner: Owner | None,
        tool_selection: Selection | None = None,
        permissions: Permissions | None = None,
        tool_choice: str | None = None,
    ) -> RunOptions:
        name, agent = None if owner is None else checked_owner(owner), self._setup.wiring.definition
        return RunOptions(
            values, tool_selection, permissions, owner=name, agent=agent, tool_choice=tool_choice
        )

    def _new_run(self, options: RunOptions, *, streamed: bool) -> Run:
        parts = self._setup, self._conversation, self._listeners, self._identity
        return Run(*parts, options, streamed=streamed)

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


def setup_of(agent: SimpleAgent) -> Setup:
    return copy(agent._setup)
