"""Reasoning: how much is asked for, and when it may be sent back."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings, strategies as st

from andy_engine import AndyContainer, Budget, Hooks, Settings
from andy_engine.testing import ScriptedProvider, cut_off
from andy_tools import tool
from tests.conftest import ROUTES
from tests.support.agents import entries, look, policy, scripted
from tests.support.server import Fail, ModelServer
from tests.support.wire import Anthropic, Say

CURRENT_CLAUDE = {"model": "anthropic/claude-opus-5-5"}
claude_routes = pytest.mark.parametrize("route", ["messages", "anthropic"])


def looks(number, name="look", **fields):
    calls = [(f"c{number}", name, {"key": str(number)})]
    return Say(calls=calls, thinking=f"Thought {number}.", **fields)


def thoughts(body):
    blocks = (block for message in body["messages"] for block in message["content"])
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


@claude_routes
async def test_thinking_goes_back_in_its_own_order(server, connect, ask):
    calls = [("a", "look", {"key": "a"}), ("b", "look", {"key": "b"})]
    say = Say("Two lookups.", calls, thinking="Hm.", interleaved=True)
    server.script(say, "done")
    assert (await ask(await connect(settings=CURRENT_CLAUDE))).response == "done"
    came = Anthropic.whole(Anthropic.signed(say, server.bodies[0]))["content"]
    assert [block["type"] for block in came] == ["text", *["thinking", "tool_use"] * 2]
    assert server.bodies[1]["messages"][1]["content"] == came


@claude_routes
async def test_a_large_result_changes_the_tools_and_only_older_thinking_is_left_out(
    server, connect, ask
):
    @tool(effect="read")
    def dump(key: str) -> str:
        return "x" * 17_000

    server.script(looks(1), looks(2, "dump"), looks(3), looks(4), "done")
    assert (await ask(await connect([look, dump], settings=CURRENT_CLAUDE))).success
    assert [thoughts(body) for body in server.bodies[1:]] == [
        ["Thought 1."],
        [],
        ["Thought 3."],
        ["Thought 3.", "Thought 4."],
    ]


@claude_routes
async def test_thinking_that_is_still_valid_survives_a_restore(server, connect):
    server.script(looks(1), "one", "two")
    first, second = [await connect(settings=CURRENT_CLAUDE) for _ in range(2)]
    await first.process_message("hi")
    second.restore_transcript(first.export_transcript())
    assert (await second.process_message("again")).success
    assert thoughts(server.bodies[-1]) == ["Thought 1."]


EDITS = {
    "none": lambda r: r,
    "prompt": lambda r: replace(r, system_prompt="Another prompt."),
    "tools": lambda r: replace(r, tools=r.tools[:1]),
    "first": lambda r: replace(r, messages=(replace(r.messages[0], text="Ho"), *r.messages[1:])),
    "drop": lambda r: replace(r, messages=(r.messages[0], *r.messages[3:])),
    "append": lambda r: replace(r, messages=(*r.messages, r.messages[0])),
    "text": lambda r: replace(
        r,
        messages=tuple(
            replace(m, text=m.text.upper()) if m.kind == "assistant" else m for m in r.messages
        ),
    ),
}


@settings(max_examples=40)
@given(st.lists(st.sampled_from(list(EDITS)), min_size=2, max_size=8), st.integers(2, 9))
async def test_no_edit_by_a_hook_or_a_checkpoint_gets_a_request_refused(edits, window):
    due = iter(edits)
    hooks = Hooks(before_model=lambda request, _: EDITS[next(due, "none")](request))
    async with ModelServer() as server:
        server.script(*(looks(n, text="So.", interleaved=True) for n in range(len(edits))), "done")
        chosen = Settings(local_files=False, **ROUTES["messages"](server))
        container = AndyContainer(settings=chosen, tools=[look])
        async with container.lifespan():
            agent = container.agent(hooks=hooks, max_turns=window, continuation_policy=policy())
            assert (await agent.process_message("hi")).success
    assert server.rejections == []


@pytest.mark.parametrize("route", ["messages", "responses", "generate"])
async def test_text_that_a_hook_removed_is_not_sent_back(server, connect):
    server.script(looks(1, text="The PIN is 4711."), "done")
    hooks = Hooks(
        after_model=lambda reply, _: replace(reply, text=reply.text.replace("PIN", "XXX"))
    )
    agent = await connect(hooks=hooks)
    assert (await agent.process_message("hi")).success
    assert b"PIN" not in server.raw_bodies[1] and "PIN" not in agent.export_transcript()
    assert b"Thought 1." not in server.raw_bodies[1]


@pytest.mark.parametrize(
    "route, refusal",
    [
        ("messages", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("responses", "The encrypted content for item rs_1 could not be verified."),
        ("generate", "Corrupted thought signature."),
        ("direct", "Invalid `signature` in `thinking` block"),
    ],
)
async def test_reasoning_that_is_refused_anyway_is_left_out_for_good(server, connect, refusal):
    server.script(looks(1, signature="c2ln"), Fail(400, refusal), looks(2, signature="c2ln"))
    server.script("one", "two")
    agent = await connect()
    assert (await agent.process_message("hi")).turn_count == 3
    assert (await agent.process_message("again")).success
    assert [b"Thought 1." in body for body in server.raw_bodies] == [0, 1, 0, 0, 0]
    assert b"Thought 2." in server.raw_bodies[-1]
    assert len(entries(agent, "reasoning_withheld")) == 1


def asked_for(body):
    gemini = body.get("generationConfig", {}).get("thinkingConfig", {})
    return (
        body.get("reasoning_effort")
        or body.get("reasoning", {}).get("effort")
        or body.get("output_config", {}).get("effort")
        or body.get("thinking", {}).get("budget_tokens")
        or body.get("thinking", {}).get("type")
        or gemini.get("thinkingLevel", "").lower()
        or gemini.get("thinkingBudget")
    )


@pytest.mark.parametrize(
    "route, model, level, expected",
    [
        ("responses", "gpt-5.6", "off", "none"),
        ("responses", "gpt-5.6", "minimal", "low"),
        ("responses", "gpt-6-astra", "off", "low"),
        ("responses", "gpt-4o", "high", None),
        ("messages", "claude-opus-5-5", "off", "low"),
        ("messages", "claude-opus-9", "minimal", "low"),
        ("messages", "claude-sonnet-5-5", "off", "between_tools"),
        ("messages", "claude-haiku-4-5", "off", "disabled"),
        ("messages", "claude-haiku-4-5", "high", 3072),
        ("generate", "gemini-3.8-flash", "off", "low"),
        ("generate", "gemini-3.5-flash", "off", "minimal"),
        ("generate", "gemini-2.5-flash", "off", 0),
        ("generate", "gemini-2.5-pro", "high", 3072),
        ("direct", "o3", "off", "low"),
        ("direct", "my-own", "off", "none"),
        ("openai", "openai/o3", "minimal", "low"),
        ("openai", "openai/gpt-4o", "low", None),
        ("anthropic", "anthropic/claude-opus-5-5", "off", "low"),
        ("anthropic", "anthropic/claude-haiku-4-5", "high", 3072),
        ("gemini", "gemini/gemini-3.8-flash", "minimal", "low"),
    ],
)
async def test_a_model_gets_the_nearest_level_that_it_has(server, connect, model, level, expected):
    server.script("ok")
    agent = await connect(settings={"model": model, "thinking": level})
    assert (await agent.process_message("hi")).success
    assert asked_for(server.bodies[0]) == expected


async def allowances(steps, **options):
    agent, llm = scripted(steps, **options)
    await agent.process_message("Write it.")
    return [request.max_output_tokens for request in llm.requests]


async def test_the_allowance_grows_unless_the_host_set_it():
    steps = [cut_off(), cut_off(), "done"]
    assert await allowances(steps) == [4096, 16_384, 32_768]
    assert await allowances(steps, max_output_tokens=4096) == [4096] * 3


async def test_the_allowance_grows_only_within_the_model_s_limit_and_the_budget():
    (small := ScriptedProvider([cut_off(), "done"])).profile = replace(
        ScriptedProvider([]).profile, max_output_tokens=8000
    )
    assert await allowances(small) == [4096, 8000]
    first, second = await allowances([cut_off(), "done"], budget=Budget(max_total_tokens=10_000))
    assert first == 4096 < second < 10_000


@pytest.mark.parametrize(
    "refusal",
    [
        Fail(400, "The tokens you requested exceed the model limit of 8192"),
        Fail(400, "`max_tokens` must be at most 8192, less than the `context_window`"),
        Fail(402, "This request requires more credits"),
    ],
)
async def test_an_allowance_that_the_server_refuses_is_taken_back(server, connect, refusal):
    def reply(body):
        is_over = body["max_tokens"] > 8192
        return refusal if is_over else "two."

    server.script(Say("One, ", finish="length"))
    server.always = reply
    assert (await (await connect()).process_message("hi")).response == "One, two."
    assert [body["max_tokens"] for body in server.bodies] == [4096, 16_384, 8192]


@pytest.mark.parametrize("route", ["messages"])
async def test_a_long_reply_is_streamed_even_if_nobody_watches(server, connect):
    server.script("ok")
    assert (await (await connect(max_output_tokens=64_000)).process_message("hi")).response == "ok"
    assert json.loads(server.raw_bodies[0])["stream"] is True
