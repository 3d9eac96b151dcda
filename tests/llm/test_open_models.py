"""Open models, their servers, and gateways."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from andy_engine import ReasoningDelta, TextDelta
from andy_tools import tool
from tests.support.agents import collect, look, policy
from tests.support.server import Fail, Raw
from tests.support.wire import OpenAI, Say

CALL = '{"name": "look", "arguments": {"key": "a"}}'


def shown(events, kind):
    return "".join(event.text for event in events if isinstance(event, kind))


def completion(say, message=None, **usage):
    body = OpenAI.whole(say)
    body["choices"][0]["message"] |= message or {}
    body["usage"] |= usage
    return Raw([json.dumps(body)], content_type="application/json")


@pytest.mark.parametrize(
    "route, text",
    [
        *(
            (route, f"<tool_call>{CALL}</tool_call>")
            for route in ("openai", "messages", "responses")
        ),
        ("direct", f"\n<tool_call>\n{CALL}\n</tool_call>\n"),
        ("direct", f"<think>Hm.</think>\n<tool_call>[{CALL}]"),
        ("direct", CALL.replace("arguments", "parameters")),
        ("direct", f"```json\n{CALL}\n```"),
        ("direct", f"[TOOL_CALLS][{CALL}]"),
        ("direct", f"<tool_call>{CALL}</tool_call><|im_end|>"),
        ("direct", f'{{"type": "function", "function": {CALL}}}'),
        ("direct", '[TOOL_CALLS]look{"key": "a"}'),
        ("direct", '[TOOL_CALLS]look[ARGS]{"key": "a"}'),
        ("direct", "<tool_call><function=look><parameter=key>\na\n</parameter></function>"),
    ],
)
async def test_a_reply_that_is_only_a_call_is_run(server, connect, ask, text):
    server.script(text, "done")
    events = collect((agent := await connect()).events)
    assert (await ask(agent)).response == "done"
    assert b"value of a" in server.raw_bodies[1]
    assert shown(events, TextDelta) in ("", "done")


@pytest.mark.parametrize(
    "text",
    [
        f"You would write <tool_call>{CALL}</tool_call>",
        f"<tool_call>{CALL}</tool_call> is how a call looks.",
        f"```json\n{CALL}\n```\nThat is the form.",
        CALL.replace("look", "undeclared"),
        '{"name": "look"}',
        "<b>Bold</b> <think>aloud</think>",
        "[",
    ],
)
async def test_a_call_that_is_quoted_or_undeclared_stays_text(server, connect, text):
    server.script(text)
    events = [event async for event in (await connect()).stream("hi")]
    assert events[-1].result.response == shown(events, TextDelta) == text


@pytest.mark.parametrize("route", ["messages"])
async def test_json_that_a_hosted_model_was_asked_to_show_is_not_run(server, connect, ask):
    server.script(f"```json\n{CALL}\n```")
    assert CALL in (await ask(await connect())).response


async def test_a_call_that_continues_cut_off_prose_is_not_run(server, connect, ask):
    server.script(Say("You would write ", finish="length"), f"<tool_call>{CALL}</tool_call>")
    assert (await ask(await connect())).response.endswith("</tool_call>")


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "look", "arguments": {"key": }</tool_call>',
        f"<tool_call>{CALL}</tool_call><tool_call>{{</tool_call>",
        "<tool_call>{'name': 'look'}</tool_call>",
        "<tool_call>look\n<arg_key>key</arg_key><arg_value>a</arg_value></tool_call>",
        '[look(key="a")]',
    ],
)
async def test_a_call_that_cannot_be_read_is_reported_to_the_model(server, connect, ask, text):
    server.script(text, "done")
    assert (await ask(await connect())).response == "done"
    assert "not valid JSON" in server.bodies[1]["messages"][-1]["content"]


@pytest.mark.parametrize("route", ["direct", "openai"])
async def test_a_leading_think_tag_is_reasoning(server, connect):
    server.always = "\n<think>Is 1 < 2?</think>\n\nYes."
    events = [event async for event in (await connect()).stream("hi")]
    assert (shown(events, ReasoningDelta), shown(events, TextDelta)) == ("Is 1 < 2?", "Yes.")
    replies = collect((agent := await connect()).events)
    assert (await agent.process_message("hi")).response.strip() == "Yes."
    assert [e.message.reasoning for e in replies if e.kind == "model_replied"] == ["Is 1 < 2?"]


class Verdict(BaseModel):
    why: str


@pytest.mark.parametrize("mode", ["tool", "native"])
@pytest.mark.parametrize(
    "text",
    [
        "<think>{}</think>JSON",
        "Hm.\n</think>\nJSON",
        "Here it is:\n```json\nJSON\n```",
        "```\nJSON```\nOK?",
        "JSON",
    ],
)
async def test_typed_output_is_found_after_thinking_or_a_sentence(server, connect, mode, text):
    server.script(text.replace("JSON", '{"why": "see ```py x```"}'))
    result = await (await connect(output_type=Verdict, output_mode=mode)).process_message("hi")
    assert result.output == Verdict(why="see ```py x```")


async def test_two_fenced_values_are_not_one_answer(server, connect):
    server.script('A:\n```json\n{"why": "a"}\n```\nB:\n```json\n{"why": "b"}\n```', '{"why": "c"}')
    assert (await (await connect(output_type=Verdict)).process_message("hi")).output.why == "c"


async def test_turns_alternate_after_a_notice_a_stopped_run_and_a_failure(server, connect):
    server.script(*(Say(calls=[(key, "look", {"key": key})]) for key in "ab"), Fail(400), "ok")
    agent = await connect(max_turns=2)
    reasons = [(await agent.process_message(text)).stop_reason for text in ("One", "Two", "Three")]
    assert reasons == ["max_turns_exceeded", "provider_error", "completed"]
    assert server.bodies[-1]["messages"][-1]["content"] == "Three"


@pytest.mark.parametrize("is_cutting", [True, False])
async def test_a_server_that_silently_cuts_input_has_its_window_learned(
    server, connect, caplog, is_cutting
):
    @tool(effect="read")
    def page(number: int) -> str:
        return f"Page {number}. " + "Words of the book. " * 250

    def model(body):
        size, turn = len(json.dumps(body)) // 4, len(server.bodies)
        calls = [(f"c{turn}", "page", {"number": turn})] * (turn < 25)
        # The other server counts only what missed its cache.
        return Say("On.", calls, usage=(min(size, 4096 if is_cutting else 1250), 5))

    server.always = model
    agent = await connect([page], max_turns=30, continuation_policy=policy())
    assert (await agent.process_message("Read.")).success
    assert ("server_cuts_input" in caplog.text and "4096" in caplog.text) == is_cutting
    assert (max(map(len, server.raw_bodies[10:])) // 4 < 4096) == is_cutting
    larger = await connect([page], settings={"context_window": 100_000})
    larger.restore_transcript(agent.export_transcript())
    assert (await larger.process_message("Long. " * 9000)).success


async def test_a_pasted_azure_address_works(server, connect):
    server.script("ok")
    url = f"{server.root}/openai/deployments/d/chat/completions?api-version=2025-01-01-preview"
    agent = await connect(settings={"base_url": url, "api_key": "azure-key"})
    assert (await agent.process_message("hi")).success
    assert server.paths == ["/openai/deployments/d/chat/completions"]
    sent = server.headers[0]
    assert (sent["query"], sent["api-key"]) == ("api-version=2025-01-01-preview", "azure-key")


@pytest.mark.parametrize("has_version", [False, True])
async def test_a_404_hints_at_a_missing_version(server, connect, has_version):
    server.script(Fail(404))
    agent = await connect(settings={"base_url": server.url if has_version else server.root})
    assert ("/v1" in (await agent.process_message("hi")).provider_error.message) != has_version


async def test_a_chat_only_gateway_s_refusal_of_tools_with_reasoning_names_the_fix(server, connect):
    result = await (await connect(settings={"model": "gpt-5.6"})).process_message("hi")
    assert "provider='openai'" in result.provider_error.message
    assert "not supported" in server.rejections.pop()


@pytest.mark.parametrize("route", ["openai"])
async def test_litellm_s_way_to_responses_stores_nothing(server, connect):
    server.script("ok")
    agent = await connect(settings={"model": "openai/gpt-5.6", "thinking": "low"})
    assert (await agent.process_message("hi")).success
    assert server.paths == ["/v1/responses"] and server.bodies[0]["store"] is False


@pytest.mark.parametrize(
    "settings, came, goes",
    [
        ({}, {"reasoning": "r", "channel": "analysis"}, {"reasoning": "r"}),
        ({}, {"reasoning_content": ""}, {"reasoning_content": ""}),
        ({"model": "deepseek-v4-flash"}, {}, {"reasoning_content": ""}),
        ({"provider": "litellm", "model": "cerebras/gpt-oss-120b"}, {"reasoning": "r"}, {}),
    ],
)
async def test_each_endpoint_gets_back_the_fields_that_it_takes(
    server, connect, settings, came, goes
):
    server.script(completion(Say(calls=[("c", "look", {"key": "a"})]), came), "ok")
    assert (await (await connect([look], settings=settings)).process_message("hi")).success
    sent = server.bodies[1]["messages"][1]
    assert {k: sent[k] for k in sent.keys() & {"reasoning", "reasoning_content", "channel"}} == goes


@pytest.mark.parametrize("route", ["direct", "openai"])
@pytest.mark.parametrize(
    "usage, cost",
    [
        ({"cost": 0.25}, "0.25"),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, "0.21"),
    ],
)
async def test_a_reported_cost_is_preferred(server, connect, usage, cost):
    server.script(completion(Say("ok"), **usage))
    agent = await connect(settings={"prices": {"input": 1, "output": 1}})
    assert (await agent.process_message("hi")).usage.cost == Decimal(cost)


async def test_thinking_that_is_only_in_the_total_is_counted(server, connect):
    server.script(completion(Say("ok", usage=(35, 12)), total_tokens=109))
    usage = (await (await connect()).process_message("hi")).usage
    assert (usage.output_tokens, usage.reasoning_tokens) == (74, 62)


async def test_a_bad_generation_is_asked_for_again(server, connect):
    server.script(Fail(400, "Tool call validation failed", "tool_use_failed"), "ok")
    assert (await (await connect()).process_message("hi")).response == "ok"


async def test_a_gateway_s_inner_error_is_shown(server, connect):
    inner = {"raw": "The schema is too deep.", "provider_name": "Google"}
    server.script(
        Fail(400, body={"error": {"message": "Provider returned error", "metadata": inner}})
    )
    assert "too deep" in (await (await connect()).process_message("hi")).provider_error.message
