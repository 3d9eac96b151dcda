import asyncio
import json
from dataclasses import replace
from decimal import Decimal

import pytest
from fastapi import Request
from opentelemetry import trace

from andy_engine import (
    AndyContainer,
    AssistantMessage,
    Hooks,
    ModelProfile,
    ModelReply,
    Prices,
    ProviderError,
    Settings,
    ToolCall,
    Usage,
)
from andy_engine.testing import ScriptedProvider, call
from andy_tools import Deferred, Image, tool
from tests.support.agents import PNG, look, until
from tests.support.cast import Cast, after
from tests.support.traces import Collector, assert_each_request_has_its_trace, refund


def traced(collector, llm, tools=(look,), settings=None, **listener):
    return AndyContainer(
        settings=Settings(**settings or {}),
        tools=tools,
        llm_provider=ScriptedProvider(llm) if isinstance(llm, list) else llm,
        listeners=[collector.listener(**listener)],
    )


@pytest.mark.parametrize("in_session", [False, True])
@pytest.mark.parametrize("captures", [False, True])
async def test_runs_requests_tools_and_children_make_one_trace(captures, in_session):
    tracer = (seen := Collector()).traces.get_tracer("host")

    @tool
    def query(key: str):
        with tracer.start_as_current_span("SELECT"):
            return "private result"

    cast = Cast(
        {
            "private question": [[call("agent", task="sub"), call("absent")], "private answer"],
            "sub": [call("query", key="private key"), ProviderError("no", status=400)],
        }
    )
    cast.profile = ModelProfile("anthropic/claude")
    container = traced(seen, cast, [query], capture_content=captures)
    options = {"enable_delegation": True, "system_prompt": "private prompt"}
    async with container.lifespan():
        with tracer.start_as_current_span("request") as request:
            if in_session:
                session = await container.sessions().owned_by("ada").open("chat-1", **options)
                await session.run("private question")
            else:
                agent = container.agent(**options)
                await agent.process_message("private question", owner="ada")
            assert trace.get_current_span() is request

    root = "request > invoke_agent andy"
    child = f"{root} > execute_tool agent > invoke_agent andy/agent-1"
    paths = [seen.path(span) for span in seen.spans()]
    assert f"{child} > execute_tool query > SELECT" in paths
    assert paths.count(f"{root} > chat claude") == paths.count(f"{child} > chat claude") == 2
    assert seen.errors() == {
        "chat claude": "rejected",
        "invoke_agent andy/agent-1": "provider_error",
        "execute_tool agent": "tool_error",
        "execute_tool absent": "not_run",
    }
    ours = [s.attributes for s in seen.spans() if s.name not in ("request", "SELECT")]
    assert {(each["gen_ai.conversation.id"], each["user.id"]) for each in ours} == {
        ("chat-1" if in_session else agent.identity.id, "ada")
    }

    text = "".join(span.to_json() for span in seen.spans())
    for word in ("prompt", "question", "answer", "key", "result"):
        assert (f"private {word}" in text) == captures

    assert seen.counts("gen_ai.invoke_agent.duration", "gen_ai.agent.name") == {
        "andy": 1,
        "andy/agent": 1,
    }
    assert seen.counts("gen_ai.execute_tool.duration", "gen_ai.tool.name") == {
        "agent": 1,
        "query": 1,
    }
    for name in ("inference.duration", "inference.operation.input_tokens", "operation.duration"):
        assert seen.counts(f"gen_ai.client.{name}", "error.type") == {None: 3, "rejected": 1}
    assert [p.value for p in seen.points("gen_ai.client.inference.usage.input_tokens")] == [300]
    assert {
        p.attributes["gen_ai.token.type"]: p.sum for p in seen.points("gen_ai.client.token.usage")
    } == {"input": 300, "output": 30}


async def test_a_chat_span_holds_what_was_sent_and_no_event_does():
    asked = AssistantMessage("", (ToolCall("look", '{"key": "a"}', id="c1"),), reasoning="Hm.")
    container = traced(seen := Collector(), [asked, "A cat."], capture_content=True)
    async with container.lifespan():
        agent = container.agent(
            hooks=[Hooks(before_model=lambda sent, _: replace(sent, system_prompt="Be brief."))]
        )
        events = [event async for event in agent.stream(["What?", Image(PNG, "image/png")])]

    assert not any("Be brief." in f"{event} {event.to_dict()}" for event in events)
    first, second = (span.attributes for span in seen.spans("chat"))
    (used,) = (span.attributes for span in seen.spans("execute_tool"))
    parts = [
        {"type": "reasoning", "content": "Hm."},
        {"type": "tool_call", "id": "c1", "name": "look", "arguments": {"key": "a"}},
    ]
    assert json.loads(first["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": parts, "finish_reason": "tool_call"}
    ]
    question = [
        {"type": "text", "content": "What?"},
        {"type": "blob", "modality": "image", "mime_type": "image/png"},
    ]
    result = {"type": "tool_call_response", "id": "c1", "response": used["gen_ai.tool.call.result"]}
    assert json.loads(second["gen_ai.input.messages"]) == [
        {"role": "user", "parts": question},
        {"role": "assistant", "parts": parts},
        {"role": "tool", "parts": [result]},
    ]
    assert json.loads(second["gen_ai.system_instructions"]) == [
        {"type": "text", "content": "Be brief."}
    ]
    assert [each["name"] for each in json.loads(second["gen_ai.tool.definitions"])] == ["look"]
    assert used["gen_ai.tool.call.id"] == "c1"


async def test_captured_content_has_no_secret():
    key = 'sk-"odd"-0123456789'  # JSON escapes it in a call's arguments
    steps = [ToolCall("look", json.dumps({"key": key})), f"It is {key}."]
    container = traced(seen := Collector(), steps, settings={"api_key": key}, capture_content=True)
    async with container.lifespan():
        await container.agent(system_prompt=f"Use {key}.").process_message(f"Is it {key}?")

    texts = [span.to_json() for span in seen.spans()]
    assert len(texts) == 4
    assert all("[redacted]" in text and "0123456789" not in text for text in texts)


async def test_a_pause_is_no_error_and_a_resumed_span_counts_only_its_own():
    steps = [
        ModelReply(AssistantMessage("Searching. ", finish="paused"), Usage(100, 10)),
        ModelReply(AssistantMessage("", (call("refund"),)), Usage(200, 20)),
        ModelReply(AssistantMessage("Done."), Usage(400, 40)),
    ]
    llm = ScriptedProvider(steps, prices=Prices(Decimal(1000), Decimal(1000)))
    container = traced(seen := Collector(), llm, [refund], capture_content=True)
    async with container.lifespan():
        session = await container.sessions().open()
        (request,) = (await session.run("Go")).pending
        result = await session.answer(request.id, approve=True)

    assert seen.errors() == {}
    paused, resumed = (span.attributes for span in seen.spans("invoke_agent"))
    assert json.loads(paused["gen_ai.output.messages"])[0]["finish_reason"] == "paused"
    names = "andy.turns", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"
    assert [[each[name] for name in names] for each in (paused, resumed)] == [
        [2, 300, 30],
        [1, 400, 40],
    ]
    costs = [span.attributes["andy.usage.cost"] for span in seen.spans("chat")]
    assert sum(costs) == pytest.approx(float(result.usage.cost)) and costs[2] > 0
    assert [paused["andy.usage.cost"], resumed["andy.usage.cost"]] == pytest.approx(
        [costs[0] + costs[1], costs[2]]
    )


async def test_a_job_that_fails_later_has_run_and_is_not_timed():
    export = tool(lambda: Deferred(timeout=60), name="export")
    container = traced(seen := Collector(), [call("export"), "It failed."], [export])
    async with container.lifespan():
        session = await container.sessions().open()
        await session.run("Go")
        (begun,) = seen.spans("execute_tool")
        assert begun.attributes["andy.tool.pending"] and seen.errors() == {}
        await session.complete(begun.attributes["andy.tool.call.key"], OSError("full"))

    assert seen.errors() == {"execute_tool export": "tool_error"}
    assert seen.points("gen_ai.execute_tool.duration") == []


async def test_each_request_has_its_own_trace_in_one_process(replica):
    seen = Collector()
    api = await replica(
        [call("refund"), "Done.", "Hello."],
        [refund],
        listeners=[seen.listener(capture_content=True), seen.hold],
        telemetry={"tracer_provider": seen.traces},
    )
    await assert_each_request_has_its_trace(api, seen)
    inputs = [json.loads(s.attributes["gen_ai.input.messages"]) for s in seen.spans("invoke_agent")]
    assert [[m["parts"][0]["content"] for m in each] for each in inputs] == [["Go"], [], ["Hi"]]


@pytest.mark.parametrize("is_valid", [True, False])
async def test_a_route_with_no_span_passes_the_callers_trace_on(replica, is_valid):
    api = await replica(["Done."], listeners=[(seen := Collector()).listener()])
    headers = {"traceparent": f"00-{7:032x}-{9:016x}-01" if is_valid else "00-nonsense"}
    _, result = await api("POST", "/sessions/s/messages?wait=true", {"text": "Go"}, headers=headers)
    assert result["response"] == "Done."
    await until(lambda: seen.spans("invoke_agent"))
    parent = seen.spans("invoke_agent")[0].parent
    assert (parent and (parent.trace_id, parent.span_id)) == ((7, 9) if is_valid else None)


async def test_a_run_for_queued_text_is_not_in_the_earlier_requests_trace(replica):
    seen, go = Collector(), asyncio.Event()

    def choose(request: Request):
        return request.headers.get("X-Agent", "a")

    api = await replica(
        llm := ScriptedProvider([after(go, "One."), "Two."]),
        agents={"a": {}, "b": {}},
        agent=choose,
        listeners=[seen.listener()],
        telemetry={"tracer_provider": seen.traces},
    )
    await api.say("Go", wait=False)
    await until(lambda: llm.requests)
    await api("POST", "/sessions/s/messages", {"text": "And you"}, headers={"X-Agent": "b"})
    go.set()
    await until(lambda: len(seen.spans("invoke_agent")) == 2)
    first, second = seen.spans("invoke_agent")
    assert first.parent and second.parent is None and second.attributes["andy.definition"] == "b"
    assert [link.context for link in second.links] == [first.context]
