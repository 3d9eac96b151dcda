"""Export, restore and identity."""

import json
import os

import pytest

from andy_engine import AssistantMessage, ProviderError, TranscriptError
from andy_engine.testing import call
from andy_tools import Image, ToolResult, tool
from tests.support.agents import PNG, assert_round_trips, policy, scripted, user_texts


@pytest.mark.parametrize(
    "script, reason",
    [
        ([""] * 3, "empty_response"),
        (
            [AssistantMessage("", (call("look", key="a"),), finish="content_filter")],
            "content_filtered",
        ),
        ([ProviderError("no", status=401)], "provider_error"),
        ([ProviderError("context length exceeded", status=400)] * 30, "context_overflow"),
        ([RuntimeError("\ud800")], "error"),
    ],
)
async def test_a_transcript_round_trips_after_the_rarer_endings(script, reason):
    agent, _ = scripted(script)
    assert (await agent.process_message("go")).stop_reason == reason
    assert_round_trips(agent)


async def test_a_restored_agent_sends_what_the_original_would():
    odd = ToolResult(
        "a\x00b\ud800",
        images=[Image(PNG + b"\xfb\xff")],
        metadata={"at": {1, 2}, "nan": float("nan")},
    )
    script = [call("odd"), call("odd"), "one\udc00", "two"]
    agent, llm = scripted(
        script, [tool(lambda: odd, name="odd")], max_turns=2, continuation_policy=policy()
    )
    await agent.process_message(["x\ud800", Image(PNG)])
    copy, other = scripted(["two"])
    copy.restore_transcript(
        "\ufeff" + json.dumps(json.loads(agent.export_transcript()), indent=1).replace("\n", "\r\n")
    )
    for each in (agent, copy):
        await each.process_message("next")
    assert other.requests[0].messages == llm.requests[3].messages


def _without_first(kind):
    def damage(document):
        document["entries"].remove(next(e for e in document["entries"] if e["kind"] == kind))

    return damage


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda d: d.update(version=3), "upgrade"),
        (lambda d: d.pop("format"), "not an Andy transcript"),
        (lambda d: d.update(entries=None), "entries"),
        (lambda d: d["entries"].append({"kind": "novel"}), "entries.12"),
        (lambda d: d["entries"][2].update(text=3), "entries.2.user.text"),
        (_without_first("tool"), "has no result"),
        (_without_first("assistant"), "is not open"),
        (lambda d: d["entries"][5]["tool_calls"][0].update(arguments="{"), "arguments"),
        ("{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(10),
)
async def test_a_damaged_transcript_is_refused_and_nothing_changes(damage, message):
    agent, _ = scripted([call("look", key="a"), "ok"])
    await agent.process_message("go")
    before = agent.export_transcript()
    document = json.loads(before)
    if callable(damage):
        damage(document)
    with pytest.raises(TranscriptError, match=message):
        agent.restore_transcript(json.dumps(document) if callable(damage) else damage)
    assert agent.export_transcript() == before


async def test_identity_outlives_clearing_and_moves_with_a_transcript():
    agent, llm = scripted(["one", "two"])
    for name in ("cedar", "cedar", "", "oak"):
        agent.identity.set_name(name)
    await agent.process_message("private")
    agent.clear_history()
    await agent.process_message("fresh")
    assert user_texts(llm.requests[1]) == ["fresh"] and "private" not in agent.export_transcript()

    other, _ = scripted([])
    assert (other.identity.id != agent.identity.id, other.identity.name) == (True, None)
    other.restore_transcript(agent.export_transcript())
    first, *namings, last = other.identity.history
    assert (other.identity.id, other.identity.name) == (agent.identity.id, "oak")
    assert [naming.name for naming in namings] == ["cedar", None, "oak"]
    assert (first.kind, last.kind, last.pid) == ("activation", "activation", os.getpid())
    assert last.runtime and last.os and last.architecture
    other.identity.set_name("elm")
    assert agent.identity.name == "oak"


def test_a_transcript_with_no_identity_starts_a_fresh_one():
    agent, _ = scripted([])
    agent.identity.set_name("cedar")
    old_id = agent.identity.id
    agent.restore_transcript('{"format": "andy.transcript", "version": 1, "entries": []}')
    assert agent.identity.name is None and agent.identity.id != old_id
