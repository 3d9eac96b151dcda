"""The helpers for hosts' tests must themselves be strict."""

from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.testing import (
    RecordingProvider,
    ReplayProvider,
    ScriptedProvider,
    ScriptError,
    call,
)
from andy_tools import tool
from tests.support import long_program
from tests.support.agents import look, policy, results, scripted
from tests.support.server import Fail
from tests.support.wire import Say


@pytest.mark.parametrize(
    "steps, message", [([], "one more than"), (["a", "b"], "1 of the script's 2")]
)
async def test_a_script_fails_on_a_request_too_many_or_too_few(steps, message):
    with pytest.raises(ScriptError, match=message), ScriptedProvider(steps) as llm:
        await scripted(llm)[0].process_message("go")


@pytest.fixture
async def recording(server, clock, tmp_path):
    server.script(Fail(503), Say(calls=[("", "look", {"key": "a"})], thinking="Hmm"), "Recorded.")
    settings = Settings(model="gpt-4o", base_url=server.url, api_key="sk-secret-0123456789")
    recorder = RecordingProvider(
        AndyContainer(settings=settings).llm_provider(), tmp_path / "run.json"
    )
    agent, _ = scripted(recorder, clock=clock, max_turns=1, continuation_policy=policy())
    return tmp_path / "run.json", await agent.process_message("go")


async def test_a_recording_replays_offline_from_another_folder(
    recording, server, clock, monkeypatch, tmp_path_factory
):
    path, recorded = recording
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    with ReplayProvider(path) as llm:
        agent, _ = scripted(llm, clock=clock, max_turns=1, continuation_policy=policy())
        result = await agent.process_message("go")
    assert (result.response, result.usage) == ("Recorded.", recorded.usage)
    assert len(server.bodies) == 3 and "sk-secret" not in path.read_text()


@pytest.mark.parametrize(
    "message, tools, place",
    [
        ("stop", [look], "/messages/0/content"),
        ("go", [tool(look, description="New.")], "/tools/0/description"),
    ],
)
async def test_replay_names_the_first_difference(recording, clock, message, tools, place):
    with pytest.raises(ScriptError, match=place), ReplayProvider(recording[0]) as llm:
        await scripted(llm, tools, clock=clock, continuation_policy=policy())[0].process_message(
            message
        )


async def test_a_recording_of_another_version_is_refused(recording):
    path, _ = recording
    path.write_text(path.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(ValueError, match="not a recording of version 1 or 2"):
        ReplayProvider(path)


async def test_varying_text_is_replaced_in_replies_too(tmp_path):
    path = tmp_path / "run.jsonl"
    recorder = RecordingProvider(
        ScriptedProvider([call("look", key="/old/f"), "ok"]), path, varying=["/old"]
    )
    await scripted(recorder)[0].process_message("Read /old/f")
    with ReplayProvider(path, varying=["/new"]) as llm:
        await scripted(llm)[0].process_message("Read /new/f")
    assert results(llm.requests[1])[0].text == "value of /new/f"


async def test_a_recording_by_the_first_release_replays():
    with ReplayProvider(Path(__file__).parents[1] / "sessions/fixtures/recording-v1.jsonl") as llm:
        limits = policy(total=5, recent_tool_call_rounds=1)
        agent, _ = scripted(llm, max_turns=2, continuation_policy=limits)
        assert (await agent.process_message("Look up a, b, c and d.")).response == "Found all four."


async def test_a_recording_by_the_first_release_with_the_built_in_tools_replays():
    container = AndyContainer(settings=Settings(builtin_tools=True))
    path = Path(__file__).parents[1] / "sessions/fixtures/recording-v1-builtins.jsonl"
    with ReplayProvider(path) as llm, container.llm_provider.override(llm):
        async with container.lifespan():
            agent = container.agent(enable_planning=True, enable_delegation=True)
            assert (await agent.process_message("Ask me.")).response == "Done."


async def test_a_long_recording_by_the_first_release_replays_and_still_shows_a_change():
    path = Path(__file__).parents[1] / "sessions/fixtures/recording-v1-long.jsonl"
    with ReplayProvider(path) as llm:
        assert await long_program.run(llm) == ["Fetched.", "It was red.", *["Welcome."] * 7]
    with pytest.raises(ScriptError, match="results"), ReplayProvider(path) as llm:
        await long_program.run(llm, colour="blue")
