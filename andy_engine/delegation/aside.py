"""A side question: a read-only run on a copy of the conversation."""

from collections.abc import Sequence
from functools import partial

from andy_engine.delegation import inheritance
from andy_engine.delegation.team import relayed
from andy_engine.delegation.types import AgentType
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.entries import Spent
from andy_engine.journal.identity import AgentIdentity
from andy_engine.journal.messages import AssistantMessage, Message, Notice, user_message
from andy_engine.runtime.lifecycle import Reader, run_to_end, start
from andy_engine.runtime.options import Values
from andy_engine.runtime.run import Run
from andy_tools.support.text import clean

ASIDE = "aside"
MAX_TURNS = 8
_BRIEFING = Notice(
    ASIDE,
    "What follows is a side question. Answer only that, and do not carry on the work above, which "
    "may still be going on without you. You can only read.",
)


async def ask_aside(
    beside: Run,
    text: str,
    earlier: Sequence[tuple[str, str]],
    values: Values,
    spent: list[Spent],
    *,
    streamed: bool,
) -> SimpleAgentResult:
    """What it spends is added to `spent`, even if it is cancelled."""
    question, thread, clock = user_message(text), _thread(earlier), beside.setup.clock
    for work_between in () if beside.is_live else beside.between_rounds:
        await work_between(beside)
    setup = inheritance.of_type(beside, AgentType(read_only=True, max_turns=MAX_TURNS), None)
    setup.fallback_prompt, given = None, beside.setup.options
    # It enters the scope for itself, since it may outlast the run beside it.
    setup.options |= {"system_prompt": given["system_prompt"], "run_scope": given["run_scope"]}
    copy = await beside.conversation.copy()
    copy.settle(clock.now())
    for message in thread:
        copy.append(message)
    known = len(copy.entries)
    (identity := AgentIdentity(lambda _: None, clock)).set_name(ASIDE)
    options = beside.inherited._replace(values=values or beside.info.values)
    run = Run(setup, copy, relayed(beside.listeners, ASIDE), identity, options, streamed=streamed)
    run.ledgers, run.asking = beside.ledgers, beside.asking

    def finish(_: SimpleAgentResult) -> None:
        new = copy.entries[known:]
        spent.extend(Spent(e.model, e.usage, purpose=ASIDE) for e in new if isinstance(e, Spent))

    return await run_to_end(run, partial(start, run, [_BRIEFING, question]), finish)


def without_asides(listener: Reader) -> Reader:
    """A side question is for whoever asked it, and not for those who follow the session."""
    return lambda event: None if event.origin[:1] == (ASIDE,) else listener(event)


def _thread(earlier: Sequence[tuple[str, str]]) -> list[Message]:
    """Each question as it was first sent, so that the provider's cache holds."""
    messages: list[Message] = []
    for pair in earlier:
        match pair:
            case [str(question), str(answer)]:
                messages += _BRIEFING, user_message(question), AssistantMessage(clean(answer))
            case _:
                raise TypeError("earlier holds pairs of text: (question, answer).")
    return messages
