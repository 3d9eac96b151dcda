"""`tool_choice`, tools that the vendor runs, and typed output while it is written."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from andy_engine import Budget, Citation, OutputDelta, RunScope
from andy_tools import Permissions
from tests.conftest import ROUTES
from tests.support.agents import entries, scripted
from tests.support.server import Broken, Fail, Raw
from tests.support.wire import Say

LOOK = Say(calls=[("c1", "look", {"key": "a"})])
DIRECT = ["responses", "messages", "generate"]


def choice_in(body):
    choice = body.get("tool_choice") or body.get("toolConfig") or body.get("tool_config")
    return "" if choice in (None, "auto") else json.dumps(choice)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("choice", ["required", "look"])
async def test_a_choice_holds_for_the_first_request_only(server, connect, route, choice):
    server.script(LOOK, "Done.")
    agent = await connect(settings={"model": "claude-sonnet-4-5"} if route == "messages" else {})
    assert (await agent.process_message("Go", tool_choice=choice)).success
    first, second = map(choice_in, server.bodies)
    assert first and ("look" in first) == (choice == "look") and not second


@pytest.mark.parametrize("route", ["messages", "anthropic"])
async def test_a_model_that_thinks_is_asked_in_words(server, connect):
    server.script(Say(calls=LOOK.calls, thinking="Hm", signature="s"), "Done.")
    agent = await connect(settings={"thinking": "high"})
    assert (await agent.process_message("Go", tool_choice="look")).success
    assert not choice_in(server.bodies[0]) and "must call look" in json.dumps(server.bodies[0])


async def test_so_is_one_whose_endpoint_refuses_the_choice(server, connect):
    server.script(Fail(400, "tool_choice is not supported in thinking mode"), LOOK, "Done.")
    result = await (await connect()).process_message("Go", tool_choice="required")
    assert (result.response, result.turn_count) == ("Done.", 2)
    assert "must call one of your tools" in json.dumps(server.bodies[1])


@pytest.mark.parametrize("run_scope", [None, lambda run: RunScope()])
async def test_a_choice_of_no_such_tool_changes_nothing(run_scope):
    agent, _ = scripted([], run_scope=run_scope)
    with pytest.raises(ValueError, match=r"not 'lok'.*look"):
        await agent.process_message("Go", tool_choice="lok")
    assert entries(agent, "user") == []


def whole(body):
    return Raw([json.dumps(body)], content_type="application/json")


def claude(stop_reason, *content, searches=1):
    usage = {"input_tokens": 0, "output_tokens": 0}
    usage["server_tool_use"] = {"web_search_requests": searches}
    return whole({"content": content, "stop_reason": stop_reason, "usage": usage})


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
PRICED = {"prices": {"input": 0, "output": 0}}


@pytest.mark.parametrize("route", DIRECT)
async def test_web_search_is_declared_beside_the_hosts_tools(server, connect):
    server.script("Sunny.")
    assert (await (await connect(provider_tools=["web_search"])).process_message("Go")).success
    tools = json.dumps(server.bodies[0]["tools"])
    assert "look" in tools and ("web_search" in tools or "googleSearch" in tools)


@pytest.mark.parametrize("route", ["messages"])
async def test_a_paused_search_goes_on_and_its_fees_and_sources_are_kept(server, connect):
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    source = {"type": "web_search_result_location", "url": "https://a.example", "title": "A"}
    source |= {"cited_text": "sun", "encrypted_index": "x"}
    answer = {"type": "text", "text": "Sunny.", "citations": [source]}
    server.script(claude("pause_turn", SEARCH), claude("end_turn", found, answer, searches=2))
    agent = await connect(settings=PRICED, provider_tools=["web_search"])
    result = await agent.process_message("Weather?")
    assert result.citations == (Citation("https://a.example", "A", "Sunny."),)
    assert (result.response, result.usage.cost) == ("Sunny.", Decimal("0.03"))
    assert server.bodies[1]["messages"][-1]["content"][0]["id"] == "srvtoolu_1"


@pytest.mark.parametrize("route", ["messages"])
async def test_fees_are_reserved_before_a_request(server, connect):
    budget = Budget(max_cost="0.02")
    agent = await connect(settings=PRICED, provider_tools=["web_search"], budget=budget)
    assert (await agent.process_message("Go")).stop_reason == "cost_budget_exceeded"
    assert server.bodies == []


async def test_with_no_network_the_vendor_runs_nothing():
    offline = Permissions(network=False)
    with pytest.raises(ValueError, match="network=False"):
        scripted([], provider_tools=["web_search"], permissions=offline)
    agent, llm = scripted(["a", "b"], provider_tools=["web_search"])
    await agent.process_message("Go", permissions=offline)
    await agent.process_message("Go")
    assert [request.provider_tools for request in llm.requests] == [(), ("web_search",)]


async def test_a_route_with_no_such_tools_says_which_have_them(server, connect):
    result = await (await connect(provider_tools=["web_search"])).process_message("Go")
    assert "provider='openai'" in result.provider_error.message and server.bodies == []


class Trip(BaseModel):
    city: str
    days: list[int]


TRIP = {"city": "Lisbon by the sea", "days": [1, 2, 3]}


@pytest.mark.parametrize("route", ["direct", "openai", *DIRECT])
@pytest.mark.parametrize("mode", ["tool", "native"])
async def test_typed_output_streams(server, connect, route, mode):
    in_tool = Say(calls=[("c1", "final_answer", TRIP)])
    server.script(in_tool if mode == "tool" else json.dumps(TRIP))
    agent = await connect([], output_type=Trip, output_mode=mode)
    events = [event async for event in agent.stream("Plan")]
    partials = [event.partial for event in events if isinstance(event, OutputDelta)]
    assert partials[-1] == TRIP and events[-1].result.output == Trip(**TRIP)
    if mode == "native" or route != "generate":  # Gemini sends a call whole
        assert len(partials) > 3 and TRIP["city"].startswith(partials[0]["city"])


async def test_partial_output_starts_again_after_a_broken_stream(server, connect):
    server.script(Broken('{"city": "Porto', "abort"), json.dumps(TRIP))
    agent = await connect(output_type=Trip, output_mode="native")
    events = [
        e async for e in agent.stream("Plan") if e.kind in ("output_delta", "attempt_discarded")
    ]
    after = events[[event.kind for event in events].index("attempt_discarded") + 1 :]
    assert after and all("Lisbon by the sea".startswith(e.partial["city"]) for e in after)
