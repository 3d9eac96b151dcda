"""What every HTTP provider must do, on every wire format, streamed and not."""

import asyncio
import base64
import json

import pytest

from andy_engine import AttemptDiscarded, ReasoningDelta, TextDelta
from andy_tools import Image, tool
from tests.conftest import ROUTES
from tests.support.agents import PNG, collect, entries, look, policy, until
from tests.support.server import Broken, Drop, Fail, Raw
from tests.support.wire import Say

pytestmark = pytest.mark.parametrize("route", ROUTES)


async def test_tools_run_and_their_results_go_back(server, connect, ask):
    calls = [("c1", "look", {"key": "a"}), ("c2", "look", {"key": "é\n"})]
    server.script(Say("Looking.", calls), Say("Found both.", usage=(30, 5), cached=20))
    result = await ask(await connect(system_prompt="Be brief."))
    assert (result.response, result.stop_reason, result.turn_count) == (
        "Found both.",
        "completed",
        2,
    )
    usage = result.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (41, 12, 20)
    sent = json.dumps(server.bodies[1], ensure_ascii=False)
    for expected in ("Be brief.", "Look something up.", "Looking.", "value of a", "value of é"):
        assert expected in sent


async def test_text_and_reasoning_stream_in_pieces(server, connect):
    server.script(Say("Hello there", thinking="Let me see", signature="sig"))
    events = [event async for event in (await connect()).stream("hi")]
    texts = [e.text for e in events if isinstance(e, TextDelta)]
    assert texts == ["Hel", "lo ", "the", "re"]
    assert "".join(e.text for e in events if isinstance(e, ReasoningDelta)) == "Let me see"


async def test_cut_off_text_is_continued(server, connect, ask):
    server.script(Say("One, ", finish="length"), "two.")
    assert (await ask(await connect())).response == "One, two."


async def test_a_cut_off_call_is_not_run_even_if_it_parses(server, connect, ask):
    server.script(Say(calls=[("c1", "look", {"key": "a"})], finish="length"), "ok")
    agent = await connect()
    assert (await ask(agent)).success
    assert entries(agent, "call_started") == []
    assert "smaller pieces" in json.dumps(server.bodies[1])


async def test_a_content_filter_stops_the_run(server, connect, ask):
    server.script(Say("I", finish="filter"))
    assert (await ask(await connect())).stop_reason == "content_filtered"


async def test_an_empty_reply_is_nudged_and_never_replayed(server, connect, ask):
    server.script(Say(calls=[("c1", "look", {"key": "a"})]), Say(), Say(), Say(), "back")
    agent = await connect()
    result = await ask(agent)
    assert (result.stop_reason, result.turn_count) == ("empty_response", 4)
    assert (await ask(agent)).response == "back"


async def test_images_go_in_messages_and_in_results(server, connect, ask):
    other = PNG + b"other"

    @tool(effect="read")
    def photo() -> Image:
        return Image(other)

    server.script(Say(calls=[("c1", "photo", {}), ("c2", "look", {"key": "a"})]), "Nice.")
    assert (await ask(await connect([photo, look]), ["What is this?", Image(PNG)])).success
    for data in (PNG, other):
        assert base64.b64encode(data).decode() in json.dumps(server.bodies[1])


async def test_extra_body_reaches_the_request(server, connect, ask):
    server.script("ok")
    await ask(await connect(extra_body={"temperature": 0.25, "vendor_flag": "on"}))
    assert '"temperature": 0.25' in json.dumps(server.bodies[0])
    assert server.bodies[0]["vendor_flag"] == "on"


async def test_the_thinking_level_is_sent(server, connect, route):
    server.script("ok")
    model = {"model": "openai/o3"} if route == "openai" else {}
    assert (
        await (await connect(settings={"thinking": "high", **model})).process_message("hi")
    ).success
    body = server.bodies[0]
    assert (
        body.get("reasoning_effort")
        or body.get("reasoning")
        or body.get("thinking")
        or body["generationConfig"]["thinkingConfig"]
    )


async def test_reasoning_survives_saving_and_a_checkpoint(server, connect, ask, route):
    signature = base64.b64encode(b"signed" * 20).decode()
    server.script(
        Say(calls=[("c1", "look", {"key": "a"})], thinking="First I look.", signature=signature),
        "one",
        "two",
    )
    first = await connect(max_turns=1, continuation_policy=policy())
    await ask(first)
    second = await connect()
    second.restore_transcript(first.export_transcript())
    assert (await ask(second)).response == "two"
    for body in server.bodies[1:]:
        assert "[Checkpoint]" in json.dumps(body)
        if route == "anthropic":
            assert body["messages"][1]["content"][:2] == [
                {"type": "thinking", "thinking": "First I look.", "signature": signature},
                {"type": "redacted_thinking", "data": f"redacted-{signature}"},
            ]
        elif route == "messages":  # its signature was for the history before the checkpoint
            assert [block["type"] for block in body["messages"][1]["content"]] == ["tool_use"]
        elif route == "responses":
            assert body["input"][1]["summary"][0]["text"] == "First I look."
        elif route == "generate":
            assert body["contents"][1]["parts"][0] == {"text": "First I look.", "thought": True}
        elif route == "gemini":
            (call,) = [p for p in body["contents"][1]["parts"] if "text" not in p]
            assert call["thoughtSignature"] == signature
        else:
            assert body["messages"][1]["reasoning_content"] == "First I look."


async def test_two_retries_make_exactly_three_requests(server, connect, ask, clock, route):
    server.always = Fail(429, "slow down " * 500)
    provider = ROUTES[route](server).get("provider", "openai-compatible")
    result = await ask(await connect(settings={"max_retries": 2}))
    error = result.provider_error
    assert (result.stop_reason, result.turn_count, len(server.bodies)) == ("provider_error", 1, 3)
    assert error.status == 429 and error.provider == provider
    assert "slow down" in error.message and len(error.message) <= 500
    assert 0.75 <= clock.sleeps[0] <= 1 and 1.5 <= clock.sleeps[1] <= 2


@pytest.mark.parametrize("failure", [408, 409, 425, 500, 502, 503, 529, Drop()])
async def test_passing_failures_are_retried_within_the_turn(server, connect, failure):
    server.script(Fail(failure) if isinstance(failure, int) else failure, "ok")
    result = await (await connect()).process_message("hi")
    assert (result.response, result.turn_count) == ("ok", 1)


@pytest.mark.parametrize("status", [400, 401, 403, 404])
async def test_a_refusal_is_not_retried(server, connect, ask, status):
    server.always = Fail(status)
    result = await ask(await connect())
    assert (result.provider_error.status, len(server.bodies)) == (status, 1)


async def test_retry_after_is_waited_for(server, connect, ask, clock):
    server.script(Fail(429, headers={"Retry-After": "2"}), "ok")
    assert (await ask(await connect())).success
    assert clock.sleeps == [2]


@pytest.mark.parametrize("wait, limit", [(3600, 10), (20, 10), (3600, None)])
async def test_too_long_a_wait_fails_at_once(server, connect, clock, wait, limit):
    server.always = Fail(429, headers={"Retry-After": str(wait)})
    result = await (
        await connect(continuation_policy=policy(max_elapsed_time=limit))
    ).process_message("hi")
    assert (result.provider_error.retry_after, len(server.bodies), clock.sleeps) == (wait, 1, [])


async def test_an_exhausted_quota_fails_at_once(server, connect, ask):
    server.always = Fail(429, "You exceeded your current quota", "insufficient_quota")
    assert (await ask(await connect())).stop_reason == "provider_error"
    assert len(server.bodies) == 1


@pytest.mark.parametrize("ending", ["end", "overloaded", "abort"])
async def test_a_broken_stream_is_discarded_and_retried(server, connect, ending):
    server.script(Broken("Hello", ending), "Goodbye")
    agent = await connect()
    shown = []
    async for event in agent.stream("hi"):
        if isinstance(event, TextDelta):
            shown.append(event.text)
        elif isinstance(event, AttemptDiscarded):
            shown.append("|")
    assert "".join(shown) in ("Hello|Goodbye", "|Goodbye" if ending == "abort" else None)
    assert [entry["text"] for entry in entries(agent, "assistant")] == ["Goodbye"]


async def test_an_empty_stream_is_a_failure(server, connect):
    server.script(Raw([]), "ok")
    result = [event async for event in (await connect()).stream("hi")][-1].result
    assert (result.response, result.turn_count) == ("ok", 1)


@pytest.mark.parametrize("stall", [Broken("Hel", "hang"), Broken("Hel", "ping"), Raw([], "ping")])
async def test_a_stalled_stream_times_out(server, connect, clock, stall):
    server.script(stall, "ok")
    agent = await connect(settings={"stream_idle_timeout": 30})
    events = collect(agent.events)
    reading = asyncio.ensure_future(_drain(agent.stream("hi")))
    await server.holding.wait()
    await until(lambda: isinstance(stall, Raw) or any(isinstance(e, TextDelta) for e in events))
    for _ in range(4):  # keep-alives arrive in between, and must not count
        clock.advance(8)
        await asyncio.sleep(0.01)
    assert (await reading).response == "ok"


async def test_the_deadline_interrupts_a_request_and_closes_it(server, connect, clock):
    server.script(Broken("Hel", "hang"))
    agent = await connect(continuation_policy=policy(max_elapsed_time=5))
    reading = asyncio.ensure_future(_drain(agent.stream("hi")))
    await server.holding.wait()
    clock.advance(5)
    assert (await reading).stop_reason == "continuation_time_exceeded"
    await until(lambda: server.connections == 0)


async def test_a_key_from_the_environment_never_goes_to_a_custom_host(server, connect, monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"{vendor}_API_KEY", "sk-from-the-environment")
    server.script("ok")
    assert (await (await connect()).process_message("hi")).success
    assert "sk-from" not in json.dumps(server.headers)


async def test_the_configured_key_is_sent_and_never_shown(server, connect, ask, capfd, caplog):
    key = "sk-configured-0123456789"
    server.script(Fail(401, f"Incorrect API key provided: {key}"))
    caplog.set_level("DEBUG", "andy")
    agent = await connect(settings={"api_key": key})
    result = await ask(agent)
    assert key in json.dumps(server.headers)
    assert (
        key
        not in f"{result!r} {vars(result.provider_error)} {agent.export_transcript()} {caplog.text}"
    )
    assert capfd.readouterr().out == ""


async def _drain(stream):
    return [event async for event in stream][-1].result
