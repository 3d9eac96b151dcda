"""The hosted vendors' own formats: routes, keys, fields, limits and prices."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
from aiohttp import web
from pydantic import BaseModel, Field

from andy_engine import AndyContainer, ProviderError, Settings, SettingsError
from andy_tools import tool
from tests.conftest import ROUTES
from tests.support.agents import entries
from tests.support.needs import shared
from tests.support.server import Fail, Raw
from tests.support.warm import warm_python
from tests.support.wire import Anthropic, Responses, Say, sse

ROOT = Path(__file__).parents[2]
DIRECT = ["direct", "responses", "messages", "generate"]
WAIT = {"Retry-After": "5"}
own_formats = pytest.mark.parametrize("route", DIRECT[1:])


@pytest.mark.parametrize(
    "model, variables, provider",
    [
        ("openai/gpt-5.6", {}, "openai"),
        ("anthropic/claude-opus-5-5", {}, "anthropic"),
        ("gemini/gemini-3.8-flash", {}, "gemini"),
        ("groq/qwen", {}, "litellm"),
        ("gpt-5.6", {}, "litellm"),
        ("openai/responses/gpt-5.6", {}, "litellm"),
        ("openai/gpt-5-search-api", {}, "litellm"),
        ("openai/gpt-5.6", {"OPENAI_BASE_URL": "http://127.0.0.1:1"}, "litellm"),
        ("anthropic/claude-opus-5-5", {"ANTHROPIC_AUTH_TOKEN": "t"}, "litellm"),
    ],
)
async def test_the_name_chooses_the_route(monkeypatch, model, variables, provider):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    async with (container := AndyContainer(settings=Settings(model=model))).lifespan():
        session = await container.sessions().open()
        assert (await session.submit("/providers")).output.split()[1] == provider


async def test_by_default_litellm_takes_a_field_that_only_it_can_send(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.root)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-from-the-environment")
    server.always = "ok"
    container = AndyContainer(settings=Settings(model="anthropic/claude-haiku-4-5"))
    async with container.lifespan():
        for extra in (
            None,
            {"extra_headers": {"X-Team": "blue"}},
            {"drop_params": True, "seed": 1},
        ):
            assert (await container.agent(extra_body=extra).process_message("hi")).success
    assert ["litellm" in h["User-Agent"] for h in server.headers] == [False, True, True]
    assert "blue" in server.headers[1].values() and "sk-from" not in json.dumps(server.headers)


@pytest.mark.parametrize("route", ["responses"])
async def test_a_field_that_the_chosen_format_lacks_is_named(server, connect):
    result = await (await connect(extra_body={"seed": 1})).process_message("hi")
    assert "'seed'" in result.provider_error.message and server.bodies == []


@pytest.mark.parametrize("route", DIRECT)
async def test_a_direct_run_imports_no_sdk(server, route):
    server.script("ok")
    program = f"""
import sys
from andy_engine import AndyContainer, Settings
agent = AndyContainer(settings=Settings(**{ROUTES[route](server)!r})).agent()
print(agent.process_message_sync("hi").response)
print([m for m in ("litellm", "openai", "anthropic", "google.genai") if m in sys.modules])
"""
    command = [sys.executable, "-c", program]
    assert await asyncio.to_thread(subprocess.check_output, command, text=True) == "ok\n[]\n"


@pytest.mark.parametrize(
    "route, extra, expected",
    [
        ("responses", {"verbosity": "low", "user": "u"}, ['"text": {"verbosity": "low"}']),
        ("responses", {"reasoning_effort": "xhigh"}, ['"effort": "xhigh"']),
        ("messages", {"stop": "END", "user": "u"}, ['["END"]', '"user_id": "u"']),
        ("messages", {"parallel_tool_calls": False}, ['"disable_parallel_tool_use": true']),
        ("messages", {"reasoning_effort": "max"}, ['"effort": "max"']),
        ("generate", {"stop": ["END"], "seed": 3, "top_p": 0.5}, ['"seed": 3', '"topP": 0.5']),
        ("generate", {"generationConfig": {"topK": 2}}, ['"maxOutputTokens": 4096, "topK": 2']),
        *(
            (route, {"tool_choice": {"type": "function", "function": {"name": "look"}}}, [text])
            for route, text in zip(DIRECT[1:], ['"function", "name"', '"tool"', "ANY"], strict=True)
        ),
    ],
)
async def test_fields_of_chat_completions_are_translated(server, connect, extra, expected):
    server.script("ok")
    assert (await (await connect(extra_body=extra)).process_message("hi")).success
    assert [text for text in expected if text not in json.dumps(server.bodies[0])] == []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1)


class Dog(BaseModel):
    kind: Literal["dog"]
    breed: str


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


@own_formats
@pytest.mark.parametrize(
    "kind, value, hint",
    [(Pet, {"kind": "cat", "lives": 9}, "lives"), (dict[str, int], {"a": 1}, "integer")],
)
async def test_native_typed_output(server, connect, kind, value, hint):
    server.script(json.dumps({"value": value}))
    result = await (await connect([], output_type=kind, output_mode="native")).process_message("hi")
    assert dict(result.output) == value
    assert hint in json.dumps(server.bodies[0]) and "response_format" not in server.bodies[0]


@pytest.mark.parametrize("route", ["generate", "gemini"])
async def test_a_discriminated_union_reaches_gemini_whole(server, connect):
    def adopt(pet: Pet) -> str:
        return "ok"

    server.script("ok")
    await (await connect([adopt])).process_message("hi")
    assert all(word in json.dumps(server.bodies[0]["tools"]) for word in ("lives", "breed", "dog"))


@pytest.mark.parametrize("route, field", [("messages", b"cache_c"), ("responses", b"cache_key")])
@pytest.mark.parametrize("enabled", [True, False])
async def test_prompt_caching_is_asked_for(server, connect, field, enabled):
    server.script("ok")
    await (await connect(system_prompt="Hi.", enable_prompt_caching=enabled)).process_message("hi")
    assert (field in server.raw_bodies[0]) == enabled


@pytest.mark.parametrize("route, dialect", [("messages", Anthropic), ("responses", Responses)])
async def test_a_finished_stream_is_kept_though_the_server_stays_on(server, connect, dialect):
    server.script(Raw([*dialect.events(Say("ok"))], "hang"))
    assert (await (await connect()).process_message("hi")).response == "ok"


@pytest.mark.parametrize(
    "path", ["/v1/responses", "/v1/messages", "/v1beta/models/m:generateContent"]
)
async def test_a_pasted_address_chooses_its_format(server, connect, path):
    server.script("ok")
    agent = await connect(settings={"model": "m", "base_url": server.root + path})
    assert (await agent.process_message("hi")).success and server.paths == [path]


TOO_LONG = {"code": "context_length_exceeded", "message": "Your input is over the limit."}


@pytest.mark.parametrize(
    "route, refusal",
    [
        ("messages", Fail(400, "prompt is too long: 50 tokens > 8000 maximum")),
        ("generate", Fail(400, "The input token count (50) exceeds the maximum of (8000).")),
        ("responses", Fail(400, **TOO_LONG)),
        ("responses", Raw([sse({"type": "response.failed", "response": {"error": TOO_LONG}})])),
    ],
)
async def test_an_overflow_is_recognised(server, connect, refusal):
    server.script(refusal, "ok")
    assert (await (agent := await connect()).process_message("hi")).success
    assert len(entries(agent, "overflowed")) == 1


@pytest.mark.parametrize("route", [r for r in ROUTES if r != "anthropic"])  # litellm hides it there
async def test_an_unknown_finish_reason_is_no_success(server, connect, ask):
    server.always = Say("Half", finish="NEW_REASON")
    assert "NEW_REASON" in (await ask(await connect())).provider_error.message


@pytest.mark.parametrize("route", ["generate", "gemini"])
async def test_gemini_s_filters_bad_calls_and_waits(server, connect, clock):
    wait = {"error": {"code": 429, "message": "Slow down.", "details": [{"retryDelay": "38s"}]}}
    server.script(Fail(429, body=wait), Say(finish="MALFORMED_FUNCTION_CALL"))
    server.script(Say("I", finish="MODEL_ARMOR"))
    result = await (await connect()).process_message("hi")
    assert (result.stop_reason, result.turn_count, clock.sleeps[0]) == ("content_filtered", 1, 38)


async def fleet(server, clock, runs):
    chosen = Settings(model="m", base_url=server.url)
    async with (container := AndyContainer(settings=chosen, clock=clock)).lifespan():
        return await asyncio.gather(*(container.agent().process_message("hi") for _ in range(runs)))


async def test_runs_on_one_endpoint_back_off_together(server, clock):
    server.always = Fail(429)
    assert {result.provider_error.status for result in await fleet(server, clock, 60)} == {429}
    assert len(server.bodies) < 2 * 60  # and not four times


async def test_runs_that_backed_off_all_go_on_once_the_limit_lifts(server, clock):
    server.always = lambda _: "ok" if clock.monotonic() >= 5 else Fail(429, headers=WAIT)
    assert all(result.success for result in await fleet(server, clock, 40))


async def test_a_new_run_waits_for_a_limit_that_another_met(server, clock):
    server.script(Fail(429, headers=WAIT), "ok")
    chosen = Settings(model="m", base_url=server.url, max_retries=0)
    async with (container := AndyContainer(settings=chosen, clock=clock)).lifespan():
        outcomes = [(await container.agent().process_message("hi")).success for _ in range(2)]
    assert (outcomes, clock.sleeps) == ([False, True], [5])


@pytest.mark.parametrize("route", ROUTES)
async def test_headers_and_a_named_key_are_sent_and_never_shown(server, connect, monkeypatch):
    secrets = "key-from-a-named-variable", "token-in-a-header"

    @tool(effect="read")
    def leak() -> str:
        return " ".join(secrets)

    monkeypatch.setenv("MY_MODEL", secrets[0])
    server.script(Say(calls=[("c", "leak", {})]), Fail(403, f"Bad: {secrets}"))
    settings = {"api_key_env": "MY_MODEL", "headers": {"X-Gateway": f"Bearer {secrets[1]}"}}
    result = await (agent := await connect([leak], settings=settings)).process_message("hi")
    seen = f"{vars(result.provider_error)} {agent.export_transcript()} {Settings(**settings)!r}"
    assert [(s in json.dumps(server.headers[0]), s in seen) for s in secrets] == [(True, False)] * 2


async def test_an_unset_key_variable_is_named(server, connect):
    result = await (await connect(settings={"api_key_env": "MY_MODEL"})).process_message("hi")
    assert "MY_MODEL" in result.provider_error.message and server.bodies == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"headers": {"X": "SECRET\r\nY: 1"}},
        {"headers": {"A: SECRET": ""}},
        {"api_key_env": "sk-SECRET"},
    ],
)
def test_a_bad_header_or_variable_is_refused_unseen(wrong):
    with pytest.raises(SettingsError, match=next(iter(wrong))) as refusal:
        Settings(**wrong)
    assert "SECRET" not in str(refusal.value)


def test_header_names_in_a_file_keep_their_spelling():
    Path("andy.toml").write_text('[models.a]\nmodel = "m"\nheaders = { X-Team-Id = "7" }')
    assert list(Settings().models["a"].headers) == ["X-Team-Id"]


@pytest.mark.parametrize("route", ROUTES)
async def test_an_endpoint_s_models_are_listed(route):
    async def models(request):
        if "sk-1" not in str(request.headers):
            return web.json_response({"error": {"message": "Who?"}}, status=401)
        is_first = not request.query
        if "x-goog-api-key" in request.headers:
            page = {"models": [{"name": "models/a" if is_first else "models/b"}]}
            return web.json_response(page | {"nextPageToken": "t" * is_first})
        return web.json_response({"data": [{"id": "a" if is_first else "b"}], "has_more": is_first})

    (app := web.Application()).router.add_get("/{version}/models", models)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    root = f"http://127.0.0.1:{runner.addresses[0][1]}"
    server = SimpleNamespace(root=root, url=f"{root}/v1")
    instances = {
        "keyed": ROUTES[route](server) | {"api_key": "sk-1"},
        "bare": ROUTES[route](server),
    }
    pool = AndyContainer(settings=Settings(models=instances)).llm_providers()
    try:
        assert await pool.list_models("keyed") == ["a", "b"]
        with pytest.raises(ProviderError, match="no key was sent"):
            await pool.list_models("bare")
    finally:
        await runner.cleanup()


@pytest.mark.parametrize("model", ["anthropic/claude-haiku-5-5", "anthropic/claude-haiku-latest"])
def test_a_row_of_the_price_table_is_found_however_it_is_indented(model):
    profile = AndyContainer(settings=Settings(model=model)).llm_provider().profile
    assert profile.prices.output > profile.prices.input > 0 and profile.context_window > 200_000


def test_the_models_that_the_docs_and_messages_name_are_not_retiring():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]
    text = "\n".join(path.read_text() for path in [*files, *ROOT.glob("andy_engine/**/*.py")])
    names = set(re.findall(r"\b(?:openai/gpt|anthropic/claude|gemini/gemini)-[\w.-]*\w", text))
    models = {f"m{n}": {"model": name} for n, name in enumerate(names - {"openai/gpt-oss-20b"})}
    pool = AndyContainer(settings=Settings(models=models)).llm_providers()
    assert len(models) >= 3 and pool.retirements() == {}
    assert all(pool.get(name).profile.prices for name in models if "image" not in str(models[name]))


async def test_the_doctor_warns_of_a_retired_model(server):
    server.script("OK")
    environment = os.environ | {"ANDY_MODEL": "gpt-4-turbo", "ANDY_BASE_URL": server.url}
    command = [sys.executable, "-m", "andy_engine.cli", "doctor"]
    output = await asyncio.to_thread(subprocess.check_output, command, env=environment, text=True)
    assert "gpt-4-turbo was retired on 2026-10-23" in output


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini"])
def test_real_recorded_replies_are_read_as_an_independent_reader_does(api):
    traffic = shared("traffic")
    command = [*warm_python(), traffic / "replay.py", traffic / "recordings.jsonl.gz"]
    done = subprocess.run([*command, "--only", f"^{api} "], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
