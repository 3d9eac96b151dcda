"""What a host can do with an agent's or a session's children."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Literal

from andy_engine.context.conversation import Conversation
from andy_engine.delegation.tools import Delegator, delegator_of
from andy_engine.delegation.types import type_named
from andy_engine.journal import transcript
from andy_engine.journal.entries import Marked
from andy_engine.journal.members import Member
from andy_engine.journal.messages import user_message
from andy_engine.journal.stop_reason import StopReason
from andy_engine.runtime.lifecycle import while_live
from andy_engine.runtime.options import Values
from andy_engine.runtime.run import Run
from andy_tools.support.frozen import frozen
from andy_tools.support.text import did_you_mean

Work = Callable[[Run], Awaitable[None]]


@frozen
class ChildInfo:
    """Where one sub-agent stands, as `children.list()` gives it."""

    id: str
    """Its id, such as "agent-1", which its events have in `origin`."""
    type: str
    """The name of its `AgentType`, or "tool:" and a name for an agent that is used as a tool."""
    task: str
    """The first message that it was given."""
    status: Literal["working", "awaiting_input", "finished"]
    stop_reason: StopReason | None
    """Why its latest run ended, or None until it has finished."""
    report: str
    """Its final answer, or its work so far if it was stopped. Empty until it has finished."""


class Children:
    """The sub-agents of an agent or a session. Get it from their `children`.

    During a run in this process, `fan_out`, `send` and `stop` join that run. Between runs they keep
    the agent or session busy until they are done.
    """

    def __init__(
        self,
        live: Callable[[], Run | None],
        while_idle: Callable[[Values, Work], Awaitable[None]],
        present: Callable[[], Awaitable[Conversation]],
    ) -> None:
        self._live = live
        self._while_idle = while_idle
        self._present = present

    async def list(self) -> Sequence[ChildInfo]:
        """Return where each sub-agent stands, the oldest first."""
        return [_info(*pair) for pair in (await self._present()).children.values()]

    async def transcript(self, child_id: str) -> str:
        """Return a sub-agent's conversation, as text that `restore_transcript` takes.

        An unknown id raises LookupError.
        """
        children = (await self._present()).children
        if child_id not in children:
            raise LookupError(f"There is no agent {child_id!r}.{did_you_mean(child_id, children)}")
        return transcript.export(children[child_id][1].entries)

    async def fan_out(
        self, tasks: Iterable[str], *, type: str = "general", values: Values = None
    ) -> Sequence[ChildInfo]:
        """Start a sub-agent of this `type` for each task, and wait for them all.

        Their reports come to you, in the order of the tasks, and not to the model.
        """
        texts = [user_message(task).text for task in ([tasks] if isinstance(tasks, str) else tasks)]

        def post(run: Run, delegation: Delegator) -> Sequence[Member]:
            kind, team = type_named(type, delegation.types), delegation.team(run)
            return [team.post(kind, text, None, False) for text in texts]

        return await self._do(post, _see_through, values)

    async def send(self, child_id: str, text: str, *, values: Values = None) -> ChildInfo:
        """Send a message to a sub-agent, and return where it then stands.

        One that is working gets it at its next turn, and is not waited for. One that has finished
        goes on with its context, and is waited for.
        """

        def post(run: Run, delegation: Delegator) -> Sequence[Member]:
            member = (team := delegation.team(run)).member(child_id)
            return [team.post(member, text, None, member.is_at_work)]

        return (await self._do(post, _see_through, values))[0]

    async def stop(self, child_id: str) -> ChildInfo:
        """Stop a sub-agent that is at work. The model cannot restart it, but `send` can."""

        def mark(run: Run, delegation: Delegator) -> Sequence[Member]:
            if (member := delegation.team(run).member(child_id)).is_at_work:
                run.record(Marked(member.id, "stopped"))
            return [member]

        return (await self._do(mark, _stop, None))[0]

    async def _do(
        self,
        choose: Callable[[Run, Delegator], Sequence[Member]],
        act: Callable[[Run, Delegator, Sequence[Member]], Awaitable[None]],
        values: Values,
    ) -> Sequence[ChildInfo]:
        chosen: list[tuple[Member, Conversation]] | None = None

        async def on(run: Run) -> StopReason:
            nonlocal chosen
            if (delegation := delegator_of(run)) is None:
                raise ValueError(
                    "This agent has no children: build it with enable_delegation=True."
                )
            members = choose(run, delegation)
            chosen = [run.conversation.children[member.id] for member in members]
            await act(run, delegation, members)
            return StopReason.COMPLETED

        async def alone(run: Run) -> None:
            run.conversation.settle(run.setup.clock.now())
            try:
                await while_live(run, partial(on, run))
            finally:
                run.conversation.settle(run.setup.clock.now())

        run = self._live()
        await (on(run) if run is not None and run.is_live else self._while_idle(values, alone))
        if chosen is None:
            raise RuntimeError("The session was cancelled before this could begin.")
        return [_info(*pair) for pair in chosen]


async def _see_through(run: Run, delegation: Delegator, members: Sequence[Member]) -> None:
    team, awaited = delegation.team(run), [m for m in members if not m.calls[None].is_background]
    for member in members:
        delegation.wake(run, member)
    try:
        for member in awaited:
            await team.join(member)
    except asyncio.CancelledError:
        await _stop(run, delegation, awaited)
        raise
    for member in awaited:
        if (
            not team.is_running(member)
            and not run.conversation.children[member.id][1].calls.pending
        ):
            await team.stop(member)  # if its run ended before its turn came


async def _stop(run: Run, delegation: Delegator, members: Sequence[Member]) -> None:
    await asyncio.gather(*map(delegation.team(run).stop, members))


def _info(member: Member, conversation: Conversation) -> ChildInfo:
    if member.is_at_work:
        is_paused = bool(conversation.calls.pending)
        status: Literal["working", "awaiting_input"] = "awaiting_input" if is_paused else "working"
        return ChildInfo(member.id, member.type, member.task, status, None, "")
    return ChildInfo(
        member.id, member.type, member.task, "finished", member.stop_reason, member.report
    )
