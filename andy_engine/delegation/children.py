"""What a host can do with an agent's or a session's children."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from andy_engine.conversation import Conversation
from andy_engine.delegation.tools import Delegation
from andy_engine.driver import attend
from andy_engine.journal import transcript
from andy_engine.journal.members import Member
from andy_engine.journal.messages import user_message
from andy_engine.journal.stop_reason import StopReason
from andy_engine.run import Run
from andy_tools.text import did_you_mean

Values = Mapping[str, Any] | None
Work = Callable[[Run], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class ChildInfo:
    id: str
    type: str
    task: str
    status: Literal["working", "awaiting_input", "finished"]
    stop_reason: StopReason | None
    report: str


class Children:
    """During a run in this process these join it. Otherwise they occupy their owner until done."""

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
        return [_info(*pair) for pair in (await self._present()).children.values()]

    async def transcript(self, child_id: str) -> str:
        """Its own journal, which any agent can restore."""
        children = (await self._present()).children
        if child_id not in children:
            raise LookupError(f"There is no agent {child_id!r}.{did_you_mean(child_id, children)}")
        return transcript.export(children[child_id][1].entries)

    async def fan_out(
        self, tasks: Iterable[str], *, type: str = "general", values: Values = None
    ) -> Sequence[ChildInfo]:
        """A new child for each task. Their reports come to you, in order, and not to the model."""
        texts = [user_message(task).text for task in ([tasks] if isinstance(tasks, str) else tasks)]

        async def act(run: Run, delegation: Delegation) -> Sequence[Member]:
            kind, team = delegation._type(type), delegation._team(run)
            return await _see_through(
                run, delegation, [team.post(kind, t, None, False) for t in texts]
            )

        return await self._do(act, values)

    async def send(self, child_id: str, text: str, *, values: Values = None) -> ChildInfo:
        """A working child gets it at its next turn. A finished one goes on, and is waited for."""

        async def act(run: Run, delegation: Delegation) -> Sequence[Member]:
            member = (team := delegation._team(run)).member(child_id)
            was_at_work = member.is_at_work
            team.post(member, text, None, was_at_work)
            return [member] if was_at_work else await _see_through(run, delegation, [member])

        return (await self._do(act, values))[0]

    async def stop(self, child_id: str) -> ChildInfo:
        async def act(run: Run, delegation: Delegation) -> Sequence[Member]:
            await (team := delegation._team(run)).stop(member := team.member(child_id))
            return [member]

        return (await self._do(act, None))[0]

    async def _do(
        self, act: Callable[[Run, Delegation], Awaitable[Sequence[Member]]], values: Values
    ) -> Sequence[ChildInfo]:
        found = list[ChildInfo]()

        async def on(run: Run) -> None:
            if not isinstance(delegation := run.setup.on_start, Delegation):
                raise ValueError(
                    "This agent has no children: build it with enable_delegation=True."
                )
            members = await act(run, delegation)
            found.extend(_info(*run.conversation.children[member.id]) for member in members)

        async def alone(run: Run) -> None:
            async def work() -> StopReason:
                await on(run)
                if run.helpers is not None:
                    await run.helpers.wait()  # for others who have joined
                return StopReason.COMPLETED

            run.conversation.settle(run.setup.clock.now())
            try:
                await attend(run, work)
            finally:
                run.conversation.settle(run.setup.clock.now())

        run = self._live()
        await (on(run) if run is not None and run.is_live else self._while_idle(values, alone))
        return found


async def _see_through(
    run: Run, delegation: Delegation, members: Sequence[Member]
) -> Sequence[Member]:
    team = delegation._team(run)
    for member in members:
        delegation._wake(run, member)
    try:
        for member in members:
            await team.join(member)
    except asyncio.CancelledError:
        await asyncio.gather(*map(team.stop, members))
        raise
    return members


def _info(member: Member, conversation: Conversation) -> ChildInfo:
    if member.is_at_work:
        is_paused = bool(conversation.calls.pending)
        status: Literal["working", "awaiting_input"] = "awaiting_input" if is_paused else "working"
        return ChildInfo(member.id, member.type, member.task, status, None, "")
    return ChildInfo(
        member.id, member.type, member.task, "finished", member.stop_reason, member.report
    )
