"""Forty real GPT-4o conversations from Sierra's tau-bench (MIT), replayed through the engine."""

import json
import os
from pathlib import Path

import pytest

from andy_tools import ToolResult, tool
from tests.support.agents import assert_round_trips, policy
from tests.support.wire import Say

RECORDINGS = Path(__file__).parents[3] / "shared" / "transcripts" / "airline.jsonl"


async def replay(server, connect, messages):
    """Return the stop reason of each run, up to the first that is stopped."""
    system, *messages = messages
    outcomes = (message["content"] for message in messages if message["role"] == "tool")

    async def recorded(**_):
        text = next(outcomes)
        return ToolResult(text, is_error=text.startswith("Error:"))

    replies = [message for message in messages if message["role"] == "assistant"]
    calls = [
        [
            (c["id"], c["function"]["name"], c["function"]["arguments"])
            for c in reply.get("tool_calls") or ()
        ]
        for reply in replies
    ]
    server.steps = [
        Say(r["content"] or "", c, usage=None) for r, c in zip(replies, calls, strict=True)
    ]
    if messages[-1]["role"] == "tool":
        server.script("Is there anything else?")
    names = sorted({name for round in calls for _, name, _ in round})
    agent = await connect(
        [tool(recorded, name=name, effect="read", parameters={}) for name in names],
        system_prompt=system["content"],
        max_turns=3,
        continuation_policy=policy(60, 30),
    )
    reasons = []
    for message in messages[:-1]:
        if message["role"] == "user" and set(reasons) <= {"completed"}:
            reasons.append((await agent.process_message(message["content"])).stop_reason)
    if reasons[-1] == "completed":
        assert server.steps == [] and next(outcomes, None) is None
    assert_round_trips(agent)
    return reasons


@pytest.mark.skipif(
    not RECORDINGS.exists() and not os.environ.get("CI"), reason=f"{RECORDINGS} is not here"
)
async def test_only_the_two_looping_conversations_are_stopped(server, connect):
    conversations = [json.loads(line) for line in RECORDINGS.read_text().splitlines()]
    stopped = {}
    for conversation in conversations:
        reason = (await replay(server, connect, conversation["messages"]))[-1]
        if reason != "completed":
            stopped[conversation["task"], conversation["trial"]] = reason
    assert len(conversations) == 40
    assert stopped == {(8, 1): "no_progress", (9, 2): "no_progress"}
