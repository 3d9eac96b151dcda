"""A side question: a read-only run on a copy of the conversation."""

from functools import partial

from andy_engine.delegation import inheritance
from andy_engine.delegation.team import relayed
from andy_engine.delegation.types import AgentType
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.entries import Spent
from andy_engine.journal.identity import AgentIdentity
from andy_engine.journal.messages import Notice, user_message
from andy_engine.runtime.lifecycle import run_to_end, start
from andy_engine.runtime.options import Values
from andy_engine.runtime.run import Run

MAX_TURNS = 8
_BRIEFING = (
    "What follows is a side question. Answer only that, and do not carry on the work above, which "
    "may still be going on without you. You can only read."
)


async def ask_aside(
    beside: Run, text: str, values: Values, spent: list[Spent]
) -> SimpleAgentResult:
    """What it spends is added to `spent`, even if it is cancelled."""
    question, clock = user_message(text), beside.setup.clock
    for work_between in () if beside.is_live else beside.between_rounds:
        await work_between(beside)
    setup = inheritance.of_type(beside, AgentType(read_only=True, max_turns=MAX_TURNS), None)
    setup.fallback_prompt, given = None, beside.setup.options
    # It enters the scope for itself, since it may outlast the run beside it.
    setup.options |= {"system_prompt": given["system_prompt"], "run_scope": given["run_scope"]}
    copy = await beside.conversation.copy()
    known = len(copy.entries)
    (identity := AgentIdentity(lambda _: None, clock)).set_name("aside")
    options = beside.inherited._replace(values=values or beside.info.values)
    run = Run(setup, copy, relayed(beside.listeners, "aside"), identity, options)
    run.ledgers, run.asking = beside.ledgers, beside.asking

    def finish(_: SimpleAgentResult) -> None:
        new = copy.entries[known:]
        spent.extend(Spent(e.model, e.usage, purpose="aside") for e in new if isinstance(e, Spent))

    return await run_to_end(
        run, partial(start, run, [Notice("aside", _BRIEFING), question]), finish
    )
