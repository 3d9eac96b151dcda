"""A side question: a read-only run on a copy of the conversation."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from andy_engine.context.conversation import Conversation
from andy_engine.delegation import inheritance
from andy_engine.delegation.team import relayed
from andy_engine.delegation.types import AgentType
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.entries import RunStarted, Spent
from andy_engine.journal.identity import AgentIdentity, new_id
from andy_engine.journal.messages import Notice, user_message
from andy_engine.runtime.hooks import RunInfo
from andy_engine.runtime.lifecycle import execute
from andy_engine.runtime.run import Asked, Run

MAX_TURNS = 8
_BRIEFING = (
    "What follows is a side question. Answer only that, and do not carry on the work above, which "
    "may still be going on without you. You can only read."
)


async def ask_aside(
    beside: Run, text: str, values: Mapping[str, Any] | None, spent: list[Spent]
) -> SimpleAgentResult:
    """What it spends is added to `spent`, even if it is cancelled."""
    question, clock = user_message(text), beside.setup.clock
    setup = inheritance.of_type(beside, AgentType(read_only=True, max_turns=MAX_TURNS), None)
    setup = replace(setup, system_prompt=beside.setup.system_prompt, fallback_prompt=None)
    known = beside.conversation.entries.copy()
    copy = await asyncio.to_thread(Conversation, setup.max_result_chars, known)
    (identity := AgentIdentity(lambda _: None, clock)).set_name("aside")
    info = RunInfo(new_id(), identity, dict(values or beside.info.values))
    run = Run(setup, copy, relayed(beside.listeners, "aside"), info, Asked())
    run.budgets, run.asking = beside.budgets, beside.asking

    async def begin() -> None:
        copy.settle(clock.now())
        for entry in (RunStarted(run.id, clock.now()), Notice("aside", _BRIEFING), question):
            run.record(entry)

    async def finish(result: SimpleAgentResult) -> SimpleAgentResult:
        new = copy.entries[len(known) :]
        spent.extend(Spent(entry.model, entry.usage) for entry in new if isinstance(entry, Spent))
        return result

    return await execute(run, begin, finish, None, None)
