"""Every request fits its window, and what leaves the view can be had back."""

import asyncio
import json
import re

import pytest
from hypothesis import given, settings, strategies as st

from andy_engine import AssistantMessage, ProviderError
from andy_engine.testing import ScriptedProvider, call, cut_off
from andy_tools import Image, tool
from tests.support.agents import (
    PNG,
    assert_paired,
    assert_round_trips,
    collect,
    entries,
    kinds,
    policy,
    results,
    scripted,
    user_texts,
    visible_text,
)
from tests.support.server import Fail
from tests.support.wire import Say

LINE = "The quick brown fox jumps over the lazy dog. "


@tool(effect="read")
async def fetch(n: int, size: int) -> str:
    filler = LINE * (size // len(LINE) // 2)
    return f"{filler}<fact {n} is {n * 7919}>{filler}"


def size_of(body):
    return len(json.dumps(body)) // 4


def with_window(
    server, window, steps, refusal="This model's maximum context length is {window} tokens."
):
    """Make the server check input plus output. Returns the requests it refuses."""
    refused, remaining = [], iter(steps)

    def answer(body):
        if size_of(body) + body["max_tokens"] > window:
            refused.append(body)
            return Fail(400, refusal.format(window=window, size=size_of(body)))
        step = next(remaining)
        say = Say(step) if isinstance(step, str) else Say(calls=[("", "fetch", a) for a in step])
        say.usage = size_of(body), 20
        return say

    server.always = answer
    return refused


def fetches(count, size):
    return [[{"n": n, "size": size}] for n in range(count)]


@pytest.mark.parametrize("route", ["direct", "openai"])
@pytest.mark.parametrize(
    "refusal, most_refusals",
    [
        ("This model's maximum context length is {window} tokens.", 1),
        ("prompt is too long: {size} tokens > {window} maximum", 1),
        (
            "The input token count ({size}) exceeds the maximum tokens allowed ({window}).",
            1,
        ),
        ("Input tokens exceed the configured limit.", 4),
    ],
)
async def test_an_overflow_teaches_the_real_window_and_is_no_turn(
    server, connect, refusal, most_refusals
):
    refused = with_window(server, 8000, [*fetches(12, 6000), "done"], refusal)
    agent = await connect([fetch], max_turns=13)
    result = await agent.process_message("go")
    assert (result.response, result.turn_count) == ("done", 13)
    assert 1 <= len(refused) <= most_refusals
    assert_round_trips(agent)


async def test_a_rate_limit_that_speaks_of_tokens_never_compacts(server, connect):
    server.script(
        Say(calls=[("c", "fetch", {"n": 1, "size": 9000})]),
        Fail(429, "Too many tokens per day"),
        "ok",
    )
    assert (await (await connect([fetch])).process_message("go")).success
    assert server.bodies[2] == server.bodies[1]


async def test_the_host_can_teach_a_server_s_own_wording(server, connect):
    with_window(server, 8000, [*fetches(6, 6000), "done"], "E1234: trop long")
    agent = await connect([fetch], settings={"overflow_patterns": ["trop long"]})
    assert (await agent.process_message("go")).success


async def test_the_output_allowance_is_clamped_to_what_the_input_leaves(server, connect):
    refused = with_window(server, 8000, ["ok"])
    agent = await connect(max_context_tokens=8000, max_output_tokens=8000)
    assert (await agent.process_message(LINE * 45)).success
    assert refused == [] and server.bodies[0]["max_tokens"] > 6000


async def test_a_message_that_can_never_fit_stops_at_once_and_harms_nothing():
    agent, llm = scripted(["one", "two"], max_context_tokens=2000)
    await agent.process_message("My name is Ada.")
    result = await agent.process_message(LINE * 1000)
    assert (result.stop_reason, result.turn_count, entries(agent, "checkpoint")) == (
        "context_overflow",
        0,
        [],
    )
    assert (await agent.process_message("Who am I?")).response == "two"
    assert "My name is Ada." in visible_text(llm.requests[1])


@pytest.mark.parametrize(
    "round", [[{"n": 0, "size": 200_000}], [{"n": n, "size": 12_000} for n in range(10)]]
)
async def test_results_are_capped_singly_and_by_the_batch(server, connect, round):
    refused = with_window(server, 8000, [round, "done"])
    agent = await connect([fetch], max_context_tokens=8000, max_tool_result_chars=10**6)
    assert (await agent.process_message("go")).success
    shown = [m["content"] for m in server.bodies[1]["messages"] if m["role"] == "tool"]
    assert refused == [] and len(shown) == len(round)
    assert all(len(text) > 500 and "recall(ref=" in text for text in shown)


async def test_images_count_towards_the_window():
    photo = tool(lambda n: Image(PNG), name="photo", effect="read")
    agent, llm = scripted(
        [*(call("photo", n=n) for n in range(8)), "ok"], [photo], max_context_tokens=8000
    )
    assert (await agent.process_message("go")).success
    assert max(sum(len(r.images) for r in results(request)) for request in llm.requests) == 3


async def test_old_output_is_masked_in_batches_and_costs_no_window():
    script = [*(call("fetch", n=n, size=2000) for n in range(60)), "done"]
    agent, llm = scripted(
        script, [fetch], max_turns=61, max_context_tokens=16_000, continuation_policy=policy(61, 0)
    )
    assert (await agent.process_message("go")).success
    assert 2 <= len(entries(agent, "masked")) <= 8 and entries(agent, "checkpoint") == []
    assert (
        "recall(ref=" in results(llm.requests[-1])[0].text
        and "<fact 59" in results(llm.requests[-1])[-1].text
    )


@pytest.mark.parametrize(
    "limits, reason",
    [
        (None, "completed"),
        (policy(200, 20), "completed"),
        (policy(200, 0), "continuation_windows_exceeded"),
    ],
)
async def test_when_masking_is_not_enough_one_request_is_checkpointed(limits, reason):
    script = [AssistantMessage(LINE * 10, (call("fetch", n=n, size=500),)) for n in range(60)]
    agent, llm = scripted(
        [*script, "done"],
        [fetch],
        max_turns=100,
        max_context_tokens=4000,
        continuation_policy=limits,
    )
    progress = collect(agent.continuation_progress)
    assert (await agent.process_message("the one request")).stop_reason == reason
    checkpoints = kinds(progress).count("checkpoint_created")
    assert (checkpoints > 0) == (reason == "completed")
    assert progress[-1].window_number == (1 + checkpoints if limits else 1)
    assert all("the one request" in user_texts(request)[0] for request in llm.requests)


@pytest.mark.parametrize("limits", [None, policy(5, 0)])
async def test_a_long_conversation_stays_inside_the_window(server, connect, limits):
    refused = with_window(server, 4000, [f"Answer {n}" for n in range(40)])
    agent = await connect(max_context_tokens=4000, continuation_policy=limits)
    for n in range(40):
        assert (await agent.process_message(message := f"Question {n}: {LINE * 30}")).success
        assert server.bodies[-1]["messages"][-1]["content"] == message
        assert n == 0 or f"Answer {n - 1}" in json.dumps(server.bodies[-1])
    assert refused == []


async def test_the_estimate_is_calibrated_by_reported_usage(server, connect):
    sizes = []

    def dense(body):  # a tokenizer that needs twice as many tokens
        sizes.append(2 * size_of(body) + body["max_tokens"])
        return Say(
            calls=[("", "fetch", {"n": len(sizes), "size": 2000})], usage=(2 * size_of(body), 9)
        )

    server.always = dense
    await (await connect([fetch], max_turns=40, max_context_tokens=12_000)).process_message("go")
    assert len(sizes) == 40 and max(sizes) <= 12_000


async def test_memory_tools_come_with_a_policy_or_once_something_has_left_the_view():
    def offered(llm):
        return [{"recall", "write_note"} <= {t.name for t in r.tools} for r in llm.requests]

    script = [call("fetch", n=1, size=100), call("fetch", n=2, size=20_000), "ok"]
    for limits, expected in [(None, [False, False, True]), (policy(), [True] * 3)]:
        agent, llm = scripted(script, [fetch], continuation_policy=limits)
        await agent.process_message("go")
        assert offered(llm) == expected


async def test_recall_pages_through_an_oversize_result_to_its_last_character():
    pages = []

    def turn_page(request):
        text = results(request)[-1].text
        if found := re.search(r"recall\(ref=(\d+)\)", text):
            return call("recall", ref=int(found[1]))
        header, _, body = text.partition("\n")
        pages.append(body)
        more = re.match(r"\[ref (\d+).*offset=(\d+)", header)
        return call("recall", ref=int(more[1]), offset=int(more[2])) if more else "done"

    agent, _ = scripted([call("fetch", n=1, size=30_000), *[turn_page] * 20], [fetch], max_turns=20)
    assert (await agent.process_message("go")).success
    assert "".join(pages) == await fetch(1, 30_000)


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ({"query": "FACT 3 IS"}, "<fact 3 is 23757>"),
        ({"query": "23757, fact?"}, "<fact 3 is 23757>"),
        ({"query": "fox"}, "Go on with offset="),
        ({"query": "(.*"}, "No hidden message"),
        ({"ref": -1}, "no entry"),
        ({"ref": 10**9}, "no entry"),
        ({}, "Give a `query`"),
    ],
)
async def test_recall_searches_with_bounded_excerpts(arguments, expected):
    script = [
        *(call("fetch", n=n, size=50_000) for n in range(8)),
        call("recall", **arguments),
        "ok",
    ]
    agent, llm = scripted(script, [fetch])
    await agent.process_message("go")
    answer = results(llm.requests[-1])[-1].text
    assert expected in answer and len(answer) <= 6000


@settings(max_examples=60)
@given(
    rounds=st.lists(
        st.lists(st.sampled_from([0, 300, 3000, 60_000]), min_size=1, max_size=4),
        min_size=1,
        max_size=25,
    ),
    window=st.sampled_from([3000, 8000, 30_000]),
    turns=st.sampled_from([None, 1, 4]),
    data=st.data(),
)
def test_nothing_is_forgotten(rounds, window, turns, data):
    numbers = iter(range(1000))
    script = [[call("fetch", n=next(numbers), size=size) for size in sizes] for sizes in rounds]
    wanted = data.draw(st.integers(0, next(numbers) - 1))
    agent, llm = scripted(
        [*script, call("recall", query=f"<fact {wanted} is"), "done"],
        [fetch],
        max_turns=turns or 100,
        max_context_tokens=window,
        continuation_policy=policy(100, 100) if turns else None,
    )
    assert asyncio.run(agent.process_message("the objective")).success
    for request in llm.requests:
        assert_paired(request)
        assert "the objective" in user_texts(request)[0]
        assert len(visible_text(request)) / 4 + request.max_output_tokens <= window
    assert f"<fact {wanted} is {wanted * 7919}>" in "".join(map(visible_text, llm.requests[-2:]))


@pytest.mark.parametrize("words", [10, 3300, 5000])
@pytest.mark.parametrize(
    "refusal", ["Longer than the maximum model length of 4096.", "Context length exceeded."]
)
async def test_a_server_that_always_reports_overflow_cannot_make_a_run_spin(
    server, connect, words, refusal
):
    server.always = Fail(400, refusal)
    result = await (await connect()).process_message("word " * words)
    assert (result.stop_reason, result.provider_error.message) == ("context_overflow", refusal)
    assert len(server.bodies) <= 12


async def test_a_400_that_only_mentions_the_context_is_no_overflow(server, connect):
    server.always = Fail(400, "Unknown parameter: context_length")
    assert (await (await connect()).process_message("hi")).stop_reason == "provider_error"


async def test_a_stray_413_does_not_shrink_later_runs(server, connect):
    server.script(Fail(413), "one", "two")
    agent = await connect()
    assert [(await agent.process_message("hi")).success for _ in range(2)] == [True, True]
    assert server.bodies[2]["max_tokens"] == 4096


async def test_a_request_too_large_for_its_images_loses_the_older_ones(server, connect):
    server.always = lambda body: Fail(413) if json.dumps(body).count("data:image") > 2 else "ok"
    agent = await connect()
    for _ in range(3):
        assert (await agent.process_message(["See", Image(PNG)])).success
    assert json.dumps(server.bodies[-1]).count("data:image") == 1


async def test_recall_pages_dense_text_and_images_whole_on_a_small_window():
    text, pages, images = "".join(map(chr, range(0x4E00, 0x4E00 + 9000))), [], []

    def turn_page(request):
        result = results(request)[-1]
        header, _, body = result.text.partition("\n")
        pages.append(body)
        images.extend(result.images)
        more = re.search(r"offset=(\d+)", header)
        return call("recall", ref=7, offset=int(more[1])) if more else "done"

    big = tool(lambda: [text, *[Image(PNG)] * 6], name="big", effect="read")
    agent, _ = scripted(
        [call("big"), call("recall", ref=7), *[turn_page] * 40],
        [big],
        max_turns=42,
        max_context_tokens=8192,
    )
    assert (await agent.process_message("go")).success
    assert ("".join(pages), len(images)) == (text, 6)


async def test_cut_off_text_too_long_to_keep_leaves_its_end_in_the_checkpoint():
    agent, llm = scripted([cut_off(LINE * 300 + "the very end"), "."], max_context_tokens=4096)
    assert (await agent.process_message("go")).response.endswith("the very end.")
    assert "the very end" in user_texts(llm.requests[1])[0]


async def test_a_result_is_seen_even_if_its_round_is_too_large_to_keep():
    save = tool(lambda text: LINE * 7 + "ERROR: disk full", name="save")
    agent, llm = scripted(
        [call("save", text="Müller " + LINE * 400), call("recall", query="müller"), "ok"],
        [save],
        max_context_tokens=4096,
    )
    await agent.process_message("go")
    assert "ERROR: disk full" in visible_text(llm.requests[1])
    assert "Müller" in results(llm.requests[2])[-1].text


async def test_a_provider_that_always_reports_an_overflow_is_asked_only_twelve_times():
    def refuse(_):
        window = 10**9 // len(llm.requests)  # ever smaller, and ever large enough
        return ProviderError(f"The maximum context length is {window} tokens", status=400)

    llm = ScriptedProvider([refuse] * 50, context_window=10**10)
    agent, _ = scripted(llm, max_output_tokens=10**10)
    result = await agent.process_message("hi")
    assert (result.stop_reason, len(llm.requests)) == ("context_overflow", 12)
