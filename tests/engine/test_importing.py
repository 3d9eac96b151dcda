"""Conversations that other applications stored."""

import gzip
import json

import pytest

from tests.support.agents import (
    assert_paired,
    assert_round_trips,
    results,
    scripted,
    user_texts,
    visible_text,
)
from tests.support.needs import shared


def asks(*ids):
    function = {"name": "look", "arguments": '{"key": "a"}'}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


async def test_open_calls_stray_results_and_system_messages_are_taken_and_nothing_runs():
    agent, llm = scripted(["Next."], system_prompt="Ours.")
    called = []
    agent.tool_called.subscribe(called.append)
    agent.import_history(
        [
            {"role": "system", "content": "Speak French."},
            {"role": "tool", "tool_call_id": "gone", "content": "stray"},
            {"role": "user", "content": "First"},
            asks("x"),
            {"role": "tool", "tool_call_id": "x", "content": "one"},
            asks("x", "y"),
            {"role": "user", "content": "Hurry"},
            {"role": "tool", "tool_call_id": "x", "content": "two"},
        ]
    )
    assert (await agent.process_message("And now?")).turn_count == 1
    (request,) = llm.requests
    assert_paired(request)
    assert [r.outcome_unknown or r.text for r in results(request)] == ["one", "two", True]
    assert user_texts(request) == ["First", "Hurry", "And now?"] and called == []
    assert request.system_prompt == "Ours."
    assert "Speak French." in visible_text(request) and "stray" in visible_text(request)
    assert_round_trips(agent)


@pytest.mark.parametrize(
    "bad",
    [
        {"content": "x"},
        {"role": "robot"},
        "hi",
        3,
        {"type": "human", "content": "x"},
        {"role": "user", "parts": [{"text": "x"}]},
        {"role": "user", "content": {"q": "x"}},
    ],
)
def test_a_bad_message_is_named_and_nothing_is_taken(bad):
    agent, _ = scripted([])
    before = agent.export_transcript()
    with pytest.raises(ValueError, match="Message 1 is not"):
        agent.import_history([{"role": "user", "content": "Hi"}, bad])
    assert agent.export_transcript() == before


@pytest.mark.parametrize("route", ["direct", "responses", "messages", "generate"])
async def test_every_recorded_history_carries_on_at_a_strict_vendor(server, connect):
    with gzip.open(shared("traffic/recordings.jsonl.gz"), "rt") as rows:
        requests = [json.loads(row)["request"] for row in rows]
    histories = [r.get("messages") or r.get("input") for r in requests if isinstance(r, dict)]
    histories = [each for each in histories if isinstance(each, list) and len(each) > 1]
    assert len(histories) > 300
    server.always, agent = "ok", await connect(max_context_tokens=900_000)
    for history in histories:
        agent.clear_history()
        agent.import_history(history)
        assert (await agent.process_message("Go on")).success
