"""Named instances, fallback, keys, prompt caching and refused images."""

import asyncio
import json
import socket
from decimal import Decimal

import pytest

from andy_engine import AndyContainer, ProviderError, Settings
from andy_engine.llm.endpoint import Endpoint
from andy_engine.testing import ScriptedProvider
from andy_tools import Image, tool
from tests.support.agents import PNG, collect, look, policy, until
from tests.support.server import Fail
from tests.support.wire import Say


@pytest.fixture
def pair(server, backup, clock):
    def build(main=None, **settings):
        models = {
            "main": {"model": "big", "base_url": server.url, **(main or {})},
            "Backup": {"model": "small", "base_url": backup.url},
        }
        chosen = Settings(model="main", models=models, max_retries=1, **settings)
        return AndyContainer(settings=chosen, tools=[look], clock=clock)

    return build


async def test_an_agent_can_name_its_instance(pair, backup):
    backup.script("from backup")
    assert (await pair().agent(model="backup").process_message("hi")).response == "from backup"
    assert backup.bodies[0]["model"] == "small"
    with pytest.raises(ValueError, match="Did you mean 'backup'"):
        pair().agent(model="bakup")


async def test_the_next_instance_serves_the_rest_of_a_run_whose_provider_stays_down(
    pair, server, backup
):
    server.script(Fail(503), Fail(503), "main is back")
    backup.script(Say(calls=[("c", "look", {"key": "a"})]), "from backup")
    agent = pair().agent()
    result = await agent.process_message("hi")
    assert (result.response, result.turn_count, len(server.bodies)) == ("from backup", 2, 2)
    assert (await agent.process_message("again")).response == "main is back"


@pytest.mark.parametrize("failure, main", [(Fail(400), {}), (Fail(503), {"fallback": []})])
async def test_there_is_no_fallback_for_a_bad_request_or_when_it_is_off(
    pair, server, backup, failure, main
):
    server.always = failure
    assert (await pair(main).agent().process_message("hi")).provider_error.status == failure.status
    assert backup.bodies == []


async def test_a_stand_in_provider_never_falls_back_to_a_real_one(pair, backup):
    container = pair()
    container.llm_provider.override(ScriptedProvider([ProviderError("down", status=503)] * 2))
    assert (await container.agent().process_message("hi")).stop_reason == "provider_error"
    assert backup.bodies == []


async def test_opaque_fields_go_only_to_the_endpoint_that_made_them(pair, server, backup):
    long_id = "call_1__thought__" + "QUJD" * 225
    server.script(
        Say(calls=[(long_id, "look", {"key": "a"})], thinking="secret"), Fail(503), Fail(503)
    )
    backup.script("done")
    assert (await pair().agent().process_message("hi")).success
    same, other = (s.bodies[-1]["messages"][1] for s in (server, backup))
    assert (same["tool_calls"][0]["id"], same["reasoning_content"]) == (long_id, "secret")
    assert len(other["tool_calls"][0]["id"]) <= 40 and "reasoning_content" not in other


@pytest.mark.parametrize("route", ["direct", "openai"])
async def test_a_refused_connection_has_no_status_and_costs_nothing(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        result = await (await connect(settings={"base_url": url})).process_message("hi")
    assert (result.stop_reason, result.provider_error.status) == ("provider_error", None)
    assert result.usage.total_tokens == 0


async def test_a_wait_between_attempts_can_be_cancelled(server):
    server.always = Fail(429, headers={"Retry-After": "50"})
    agent = AndyContainer(settings=Settings(model="m", base_url=server.url)).agent()
    events = collect(agent.events)
    running = asyncio.ensure_future(agent.process_message("hi"))
    await until(lambda: events and events[-1].kind == "attempt_discarded")
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (events[-1].stop_reason, len(server.bodies)) == ("cancelled", 1)


@pytest.mark.parametrize(
    "url, is_sent",
    [
        ("https://api.openai.com/v1", True),
        ("https://API.openai.com:443/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example.test/v1", False),
        ("https://example.test/api.openai.com", False),
        ("https://openrouter.ai/api/v1", False),
    ],
)
def test_a_vendor_key_belongs_to_its_vendor_s_host(url, is_sent):
    # Asked of the rule itself, because a test may not contact these hosts.
    endpoint = Endpoint(Settings(model="m", base_url=url), environment={"OPENAI_API_KEY": "sk-1"})
    assert endpoint.key_for(url) == ("sk-1" if is_sent else None)


async def test_a_vendor_key_does_not_follow_litellm_s_own_base_variable(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-environment")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.script("ok")
    agent = AndyContainer(settings=Settings(model="openai/gpt-4o")).agent()
    assert (await agent.process_message("hi")).success
    assert "sk-from" not in json.dumps(server.headers)


@pytest.mark.parametrize(
    "model, fix", [("openai/gpt-4o", "OPENAI_API_KEY"), ("mystery", "its vendor")]
)
async def test_a_missing_key_or_vendor_is_named_before_anything_is_sent(model, fix):
    result = await AndyContainer(settings=Settings(model=model)).agent().process_message("hi")
    assert fix in result.provider_error.message


@pytest.mark.parametrize("route", ["anthropic"])
@pytest.mark.parametrize("enabled, marks", [(True, 2), (False, 0)])
async def test_anthropic_gets_cache_breakpoints_on_the_system_prompt_and_the_end(
    server, connect, enabled, marks
):
    server.script(Say(calls=[("c", "look", {"key": "a"})]), "ok")
    await (await connect(system_prompt="Hi.", enable_prompt_caching=enabled)).process_message("hi")
    assert [body.count(b"cache_control") for body in server.raw_bodies] == [marks, marks]
    assert ("cache_control" in json.dumps(server.bodies[1]["messages"][-1])) == enabled


@pytest.mark.parametrize("route", ["direct", "openai", "gemini"])
async def test_other_servers_get_no_cache_fields(server, connect):
    server.script("ok")
    await (await connect(system_prompt="Hi.")).process_message("hi")
    assert b"cache" not in server.raw_bodies[0]


async def test_each_request_starts_with_the_bytes_of_the_one_before(server, connect):
    plan = ("p", "update_plan", {"items": [{"text": "Look"}]})
    server.script(
        Say(calls=[plan]),
        Say("cut", finish="length"),
        Say(calls=[("c", "look", {"key": "a"})]),
        "ok",
        "ok",
    )
    agent = await connect(
        system_prompt="Hi.",
        enable_planning=True,
        continuation_policy=policy(max_output_tokens_ceiling=9000),
    )
    await agent.process_message("hi")
    await agent.process_message("again")
    for before, after in zip(server.raw_bodies, server.raw_bodies[1:], strict=False):
        assert after.startswith(before.rpartition(b'],"model"')[0])


async def test_cost_comes_from_the_price_table_or_from_settings_and_is_never_guessed(
    server, connect
):
    server.always = Say("ok", usage=(1_000, 100), cached=400)
    costs = [
        (await (await connect(settings=settings)).process_message("hi")).usage.cost
        for settings in ({"model": "gpt-4o"}, {"prices": {"input": 2, "output": "10"}}, {})
    ]
    assert costs == [Decimal("0.003"), Decimal("0.003"), None]


async def test_a_refused_image_is_replaced_by_a_stub_for_good(server, connect):
    @tool(effect="read")
    def photo() -> Image:
        return Image(PNG)

    def refuse_images(body):
        return Fail(400, "Invalid image") if "image_url" in json.dumps(body) else "ok"

    server.script(Say(calls=[("c", "photo", {})]))
    server.always = refuse_images
    agent = await connect([photo])
    result = await agent.process_message("hi")
    assert (result.response, result.turn_count) == ("ok", 2)
    assert (await agent.process_message("again")).success
    assert len(server.bodies) == 4 and "would not accept" in json.dumps(server.bodies[-1])


async def test_images_are_kept_when_they_were_not_the_trouble(server, connect):
    server.script(Fail(400), Fail(400), "ok")
    agent = await connect()
    assert (await agent.process_message(["See", Image(PNG)])).stop_reason == "provider_error"
    await agent.process_message("again")
    assert "image_url" in json.dumps(server.bodies[-1])


def test_each_row_is_found_in_the_table_as_a_whole_parse_would_find_it():
    import litellm

    rows = [(name, row) for name, row in litellm.model_cost.items() if name.startswith("groq/")]
    assert len(rows) > 5
    for name, row in rows:
        profile = AndyContainer(settings=Settings(model=name)).llm_provider().profile
        assert profile.context_window == row.get("max_input_tokens"), name
