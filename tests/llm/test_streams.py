"""Replies as loose servers really write them."""

import json

import pytest

from andy_engine import TextDelta
from andy_tools import tool
from tests.support.agents import collect, entries
from tests.support.server import Drop, Fail, Raw
from tests.support.wire import OpenAI, Say, chunk, sse

both_routes = pytest.mark.parametrize("route", ["direct", "openai"])


@pytest.fixture
def seen():
    return []


@pytest.fixture
async def agent(connect, seen):
    @tool(effect="read")
    async def f(x: int = 0) -> str:
        seen.append(x)
        return "ok"

    return await connect([f])


async def streamed(agent):
    return [event async for event in agent.stream("hi")][-1].result


def fragment(arguments, name=None, **fields):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk({"tool_calls": [{"function": function, "type": "function", **fields}]})


def calling(*fragments, finish="tool_calls"):
    return Raw([*fragments, chunk(finish=finish), sse("[DONE]")])


FRAGMENTS = {
    "a new id at the same index": (
        [fragment('{"x":1}', "f", index=0, id="a"), fragment('{"x":2}', "f", index=0, id="b")],
        [1, 2],
    ),
    "no id": ([fragment('{"x"', "f", index=0), fragment(":1}", index=0)], [1]),
    "no index": ([fragment('{"x"', "f", id="a"), fragment(":1}")], [1]),
    "from index 1": ([fragment('{"x"', "f", index=1, id="a"), fragment(":1}", index=1)], [1]),
    "thirds and then a full copy": (
        [fragment(part, "f", index=0, id="c1") for part in ('{"x', '":1', "2}", '{"x":12}')],
        [12],
    ),
    "cumulative arguments": (
        [fragment(part, "f", index=0, id="c1") for part in ('{"x', '{"x":1', '{"x":12}')],
        [12],
    ),
    "an empty object first": (
        [fragment("{}", "f", index=0, id="a"), fragment('{"x":3}', index=0)],
        [3],
    ),
    "interleaved calls": (
        [
            fragment('{"x"', "f", index=0, id="a"),
            fragment('{"x"', "f", index=1, id="b"),
            fragment(":1}", index=0),
            fragment(":2}", index=1),
        ],
        [1, 2],
    ),
    "two calls with neither id nor index": (
        [fragment('{"x":1}', "f"), fragment('{"x":2}', "f")],
        [1, 2],
    ),
    "two calls sharing an id": (
        [fragment('{"x":1}', "f", index=0, id="a"), fragment('{"x":2}', "f", index=1, id="a")],
        [1, 2],
    ),
}


@both_routes
@pytest.mark.parametrize("case", FRAGMENTS)
async def test_call_fragments_are_assembled(server, agent, seen, case):
    fragments, expected = FRAGMENTS[case]
    server.script(calling(*fragments), "done")
    assert (await streamed(agent)).success
    assert seen == expected
    assert len(server.bodies[1]["messages"][1]["tool_calls"]) == len(expected)


@both_routes
async def test_content_decides_and_not_the_finish_reason(server, agent, seen):
    server.script(
        calling(fragment('{"x":1}', "f", index=0, id="a"), finish="stop"), calling(), "done"
    )
    result = await streamed(agent)
    assert (seen, result.response, result.turn_count) == ([1], "done", 3)


@both_routes
async def test_done_without_a_finish_reason_commits_nothing(server, agent):
    server.script(Raw([chunk({"content": "The total is"}), sse("[DONE]")]), "The total is 4.")
    assert (await streamed(agent)).response == "The total is 4."


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 7, 10_000])
async def test_a_stream_reads_the_same_however_it_is_split(server, agent, newline, size):
    events = "".join(OpenAI.events(Say("naïve 日本語"))).replace("\\u00ef", "ï")
    wire = f"\ufeff{events}: a comment\n\n".replace("\n", newline).encode()
    server.script(Raw([wire[start : start + size] for start in range(0, len(wire), size)]))
    assert (await streamed(agent)).response == "naïve 日本語"


async def test_a_surrogate_pair_split_between_chunks_is_rejoined(server, agent):
    server.script(
        calling(chunk({"content": "a\ud83d"}), chunk({"content": "\ude00\0"}), finish="stop")
    )
    assert (await streamed(agent)).response == "a😀\ufffd"


async def test_the_content_type_decides_how_a_reply_is_read(server, agent):
    whole = Raw([json.dumps(OpenAI.whole(Say("as json")))], content_type="application/json")
    server.script(whole, Raw(list(OpenAI.events(Say("as events")))))
    events = [event async for event in agent.stream("hi")]
    assert [event.text for event in events if isinstance(event, TextDelta)] == ["as json"]
    assert (await agent.process_message("hi")).response == "as events"


@pytest.mark.parametrize(
    "body", ["<html>Bad gateway</html>", "", "[]", '{"choices": [3]}', "[" * 9999]
)
async def test_a_reply_that_is_no_completion_is_a_provider_error(server, agent, body):
    server.always = Raw([body], content_type="application/json")
    assert "not a chat completion" in (await agent.process_message("hi")).provider_error.message


async def test_a_redirect_is_not_followed(server, agent):
    server.always = Fail(307, headers={"Location": f"{server.url}/elsewhere"})
    assert "redirects" in (await agent.process_message("hi")).provider_error.message
    assert len(server.bodies) == 1


@pytest.mark.parametrize("mode", ["whole", "streamed"])
async def test_unknown_fields_of_message_and_call_are_replayed(server, agent, mode):
    extra = {"google": {"thought_signature": "abc"}}
    details = [{"type": "reasoning.text", "text": "Hmm", "index": 0, "signature": "s"}]
    if mode == "whole":
        body = OpenAI.whole(Say(calls=[("a", "f", {})]))
        body["choices"][0]["message"]["reasoning_details"] = details
        body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = extra
        server.script(Raw([json.dumps(body)], content_type="application/json"), "done")
    else:
        parts = [{"text": "Hm"}, {"text": "m"}, {"signature": "s"}]
        thinking = [
            chunk({"reasoning_details": [{"type": "reasoning.text", "index": 0} | p]})
            for p in parts
        ]
        server.script(
            calling(*thinking, fragment("{}", "f", index=0, id="a", extra_content=extra)), "done"
        )
    await streamed(agent)
    replayed = server.bodies[1]["messages"][1]
    assert replayed["reasoning_details"] == details
    assert replayed["tool_calls"][0]["extra_content"] == extra


async def test_blank_and_broken_arguments_leave_a_history_that_anthropic_takes(
    server, agent, connect, seen
):
    server.script(
        Say(calls=[("a", "f", ""), ("b", "f", '{"a":'), ("c", "no such.tool", "[]")]), "one", "two"
    )
    called = collect(agent.tool_called)
    await agent.process_message("hi")
    assert seen == [0]
    assert "not valid JSON" in next(e.result.text for e in called if e.call.id == "b")
    assert entries(agent, "assistant")[0]["tool_calls"][1]["broken_arguments"] == '{"a":'
    other = await connect(via="anthropic")
    other.restore_transcript(agent.export_transcript())
    assert (await other.process_message("go on")).response == "two"
    uses = server.bodies[2]["messages"][1]["content"]
    assert [(use["name"], use["input"]) for use in uses] == [
        ("f", {}),
        ("f", {}),
        ("no_such_tool", {}),
    ]


@both_routes
async def test_ids_are_rewritten_only_when_empty_or_colliding(server, agent, seen):
    rounds = [["ls:0"], ["ls:0"], ["same", "same"], ["fine"]]
    numbers = iter(range(1, 9))
    server.script(
        *(Say(calls=[(id, "f", {"x": next(numbers)}) for id in ids]) for ids in rounds), "done"
    )
    called = collect(agent.tool_called)
    assert (await agent.process_message("hi")).success
    ids = [event.call.id for event in called]
    assert seen == [1, 2, 3, 4, 5]
    assert (ids[0], ids[2], ids[4]) == ("ls:0", "same", "fine")
    assert len(set(ids)) == len({event.call.key for event in called}) == 5


async def test_a_connection_that_went_stale_is_reopened_without_a_retry(server, connect, clock):
    server.script("one", Drop(), "two")
    agent = await connect(settings={"max_retries": 0})
    await streamed(agent)
    assert ((await streamed(agent)).response, clock.sleeps) == ("two", [])


async def test_a_closing_copy_of_the_whole_message_runs_nothing_twice(server, agent, seen):
    copy = OpenAI.whole(Say(calls=[("c1", "f", {"x": 1})]))
    server.script(
        Raw(
            [fragment('{"x":1}', "f", index=0, id="c1"), sse(copy), sse("[DONE]")],
            content_type="text/plain",
        ),
        "done",
    )
    assert (await streamed(agent)).success and seen == [1]


@both_routes
@pytest.mark.parametrize("reason", ["insufficient_system_resource", "error"])
async def test_an_aborted_generation_is_retried(server, agent, reason):
    server.script(Say("half", finish=reason), "whole")
    assert (await agent.process_message("hi")).response == "whole"
