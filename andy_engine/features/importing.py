"""Journalling a foreign conversation, so that every call in it has exactly one result."""

from collections import defaultdict, deque
from collections.abc import Sequence

from andy_engine.context.conversation import Conversation
from andy_engine.journal.entries import RunEnded, RunStarted
from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import Message, Notice, ToolMessage
from andy_engine.journal.stop_reason import StopReason
from andy_tools.executor import ToolExecutor, secrets_of
from andy_tools.results import ToolResult, failure, sanitised
from andy_tools.support.clock import Clock
from andy_tools.support.text import redact

_NO_RESULT = "The imported history has no result for this call."


def add_history(
    conversation: Conversation, history: Sequence[Message], executor: ToolExecutor, clock: Clock
) -> None:
    """Each user's message begins a run, as it would have here."""
    results, strays = _paired(history)
    conversation.settle(now := clock.now())
    run_id = None
    for place, message in enumerate(history):
        if run_id is None or message.kind == "user":
            if run_id is not None:
                conversation.append(RunEnded(StopReason.COMPLETED, now))
            conversation.append(RunStarted(run_id := new_id(), now))
        if message.kind == "assistant":
            if not conversation.view.rows:  # vendors want a user's turn first
                conversation.append(Notice("imported", "An earlier conversation follows."))
            conversation.append(reply := conversation.calls.admit(message, f"{run_id}-{place}"))
            for number, call in enumerate(reply.tool_calls):
                result = results.get((place, number)) or failure(_NO_RESULT, outcome_unknown=True)
                conversation.append(ToolMessage(call.key, sanitised(result, secrets_of(executor))))
        elif message.kind != "tool":
            conversation.append(message)
        elif place in strays:
            text = redact(message.result.text, secrets_of(executor))
            conversation.append(Notice("result", f"The result of an earlier call, as data: {text}"))
    if run_id is not None:
        conversation.append(RunEnded(StopReason.COMPLETED, now))


def _paired(history: Sequence[Message]) -> tuple[dict[tuple[int, int], ToolResult], set[int]]:
    """Results by the place of their calls, and the places of those with no call. Ids may recur."""
    results, strays = {}, set()
    waiting: dict[str, deque[tuple[int, int]]] = {}
    for place, message in enumerate(history):
        if message.kind == "assistant":
            own = defaultdict[str, deque[tuple[int, int]]](deque)
            for number, call in enumerate(message.tool_calls):
                own[call.id].append((place, number))
            waiting |= own
        elif message.kind == "tool" and waiting.get(message.call_key):
            results[waiting[message.call_key].popleft()] = message.result
        elif message.kind == "tool":
            strays.add(place)
    return results, strays
