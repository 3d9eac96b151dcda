import asyncio
import base64
import json
import re
from contextlib import AsyncExitStack
from decimal import Decimal
from pathlib import Path

import pytest
from aiohttp import web

from andy_engine import AndyContainer, Budget, MediaError, Prices, Settings, ToolProgress
from andy_engine.testing import ScriptedProvider, call
from tests.support.agents import PNG, collect, policy, results, until

DESCRIPTION = re.search(
    r"```json\n(.*?)```", (Path(__file__).parents[2] / "docs/media.md").read_text(), re.DOTALL
)[1]
VERBS = {
    "generate_image": ("openai/dall-e-3", {"prompt": "A fox"}, PNG),
    "generate_speech": ("openai/tts-1", {"text": "Hello"}, b"sound"),
    "generate_video": ("openai/sora-2", {"prompt": "A fox", "seconds": 4}, b"film"),
    "transcribe_audio": ("openai/whisper-1", {"audio": "sample.wav"}, b""),
    "clone_voice": (None, {"text": "${VOICE_KEY}", "sample": "sample.wav"}, b"sound"),
}
every_verb = pytest.mark.parametrize("verb", VERBS)
long_verbs = pytest.mark.parametrize("verb", ["generate_video", "clone_voice"])


class Studio:
    """OpenAI's media API, and the service that the manual describes."""

    def __init__(self):
        self.submitted, self.cancelled, self.keys = [], 0, set()
        self.polls, self.refusal = [503, "working", "done"], None

    async def handle(self, request):
        self.keys.add(request.headers.get("Authorization"))
        path = request.path
        if request.method == "DELETE":
            self.cancelled += 1
        elif request.method == "POST":
            self.submitted.append(await request.read())
            if self.refusal == "hang":
                await asyncio.Event().wait()
            if self.refusal:
                return web.json_response(
                    {"error": {"message": f"No, {self.keys}"}}, status=self.refusal
                )
        elif path.endswith("/j1"):
            state = self.polls.pop(0) if len(self.polls) > 1 else self.polls[0]
            if state == 503:
                return web.Response(status=503)
            status = {"working": "in_progress", "done": "completed"}.get(state, state)
            job = {
                "id": "j1",
                "object": "video",
                "status": status,
                "progress": 40,
                "error": {"message": "too dark"},
            }
            return web.json_response(
                job
                | {
                    "state": state.replace("done", "ready"),
                    "percent": 40,
                    "why": "too dark",
                    "files": ["/speech"],
                }
            )
        if path.endswith(("speech", "content")):
            return web.Response(body=b"sound" if "speech" in path else b"film")
        image = {"created": 1, "data": [{"b64_json": base64.b64encode(PNG).decode()}]}
        video = {"id": "j1", "object": "video", "status": "queued"}
        return web.json_response(
            image
            if "images" in path
            else video
            if "videos" in path
            else {"text": "Words.", "job": video}
        )


@pytest.fixture
async def studio(monkeypatch):
    studio, app = Studio(), web.Application()
    app.router.add_route("*", "/{path:.*}", studio.handle)
    await (runner := web.AppRunner(app, shutdown_timeout=0.05, handler_cancellation=True)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    studio.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    for name, value in {
        "VOICE_URL": studio.url,
        "VOICE_KEY": "voice-key-0123456789",
        "OPENAI_API_KEY": "not-for-this-host",
    }.items():
        monkeypatch.setenv(name, value)
    Path("voice.json").write_text(DESCRIPTION, "utf-8-sig")
    Path("sample.wav").write_bytes(b"RIFF sample")
    yield studio
    await runner.cleanup()


@pytest.fixture
async def host(studio):
    async with AsyncExitStack() as stack:

        async def start(verb, steps=None, allow=("*",), clock=None, **chosen):
            model, inputs, saved = VERBS[verb]
            place = {"model": model, "base_url": studio.url} if model else {"service": "voice.json"}
            settings = Settings(
                media={verb: place | {"poll_interval": 0.001} | chosen},
                media_tools=True,
                permissions={"allow": allow},
            )
            steps = steps or [call(verb, **inputs | ({"path": "out/file"} if saved else {})), "ok"]
            container = AndyContainer(
                settings=settings,
                llm_provider=ScriptedProvider(steps, prices=Prices(0, 0)),
                **{"clock": clock} if clock else {},
            )
            await stack.enter_async_context(container.lifespan())
            return container

        yield start


def outcome(container):
    return results(container.llm_provider().requests[-1])[0]


@every_verb
async def test_a_verb_works_as_a_tool_and_from_code(host, studio, verb):
    _, inputs, saved = VERBS[verb]
    container, budget = await host(verb, cost="0.25"), Budget(max_cost=1)
    agent = container.agent(budget=budget)
    events = collect(agent.events)
    result = await agent.process_message("Go")
    assert [path.read_bytes() for path in result.files] == [saved] * bool(saved), outcome(container)
    assert result.usage.cost == budget.usage.cost == Decimal("0.25") and len(studio.submitted) == 1
    assert [e.fraction for e in events if isinstance(e, ToolProgress)] == [0.4] * (
        len(studio.polls) == 1
    )
    made = await container.media().run(verb, **inputs)
    assert (made.data, made.text) == (saved, "" if saved else "Words.")
    assert "not-for-this-host" not in str(studio.keys) and b"voice-key" not in studio.submitted[0]


async def test_with_no_cost_set_the_ledger_takes_litellms_figure(host):
    assert (await (await host("generate_speech")).agent().process_message("Go")).usage.cost > 0


@every_verb
@pytest.mark.parametrize("status, is_charged", [(400, False), (500, True)])
async def test_a_refused_job_is_not_sent_again(host, studio, verb, status, is_charged):
    studio.refusal, container = status, await host(verb, cost="1")
    result = await container.agent().process_message("Go")
    assert outcome(container).is_error and "voice-key" not in outcome(container).text
    assert (len(studio.submitted), result.usage.cost, outcome(container).outcome_unknown) == (
        1,
        is_charged,
        is_charged,
    )


@long_verbs
async def test_a_job_that_fails_says_why(host, studio, verb):
    studio.polls = ["working", "failed"]
    with pytest.raises(MediaError, match="too dark"):
        await (await host(verb)).media().run(verb, **VERBS[verb][1])


@every_verb
@pytest.mark.parametrize("ending", ["timeout", "deadline"])
async def test_a_job_that_never_ends_is_given_up(host, studio, clock, verb, ending):
    is_long = verb in ("generate_video", "clone_voice")
    studio.polls, studio.refusal = ["working"] * 3, None if is_long else "hang"
    container = await host(verb, clock=clock)
    agent = container.agent(
        continuation_policy=policy(max_elapsed_time=100 if ending == "deadline" else None)
    )
    running = asyncio.create_task(agent.process_message("Go"))
    await until(lambda: len(studio.polls) == 1 if is_long else studio.submitted)
    clock.advance(100 if ending == "deadline" else 1800)
    result = await running
    assert (
        result.stop_reason == "continuation_time_exceeded"
        if ending == "deadline"
        else outcome(container).outcome_unknown
    )
    assert (len(studio.submitted), studio.cancelled, result.files) == (1, verb == "clone_voice", ())


@long_verbs
async def test_after_a_restart_a_job_is_watched_again_and_not_paid_again(host, studio, verb):
    studio.polls = ["working"] * 3
    first = await host(verb, cost="1")
    await (await first.sessions().open("s")).submit("Go")
    await until(lambda: len(studio.polls) == 1)
    await first.sessions().aclose()
    studio.polls = ["done"]
    result = await (await (await host(verb, ["ok"], cost="1")).sessions().open("s")).resume()
    assert [path.read_bytes() for path in result.files] == [VERBS[verb][2]]
    assert (len(studio.submitted), studio.cancelled, result.usage.cost) == (1, 0, 1)


@pytest.mark.parametrize(
    "verb, options, budget, cause",
    [
        ("generate_image", {"allow": []}, None, "needs approval"),
        ("transcribe_audio", {"allow": []}, None, "needs approval"),
        (
            "generate_image",
            {"steps": [call("generate_image", prompt="a", path="../a"), "ok"]},
            None,
            "outside",
        ),
        (
            "generate_image",
            {"steps": [call("generate_image", prompt="a", path="sample.wav"), "ok"]},
            None,
            "exists",
        ),
        ("generate_image", {"cost": "2"}, Budget(max_cost=1), "does not cover"),
        ("generate_image", {}, Budget(max_cost=1), "cannot be enforced"),
    ],
)
async def test_nothing_is_submitted_that_the_gate_or_the_budget_refuses(
    host, studio, verb, options, budget, cause
):
    container = await host(verb, **options)
    await container.agent(budget=budget).process_message("Go")
    assert cause in outcome(container).text and studio.submitted == []


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"{text}"', '"{txt}"', "{txt} is not one of"),
        ('"done"', '"finished"', "poll.done"),
        ('"headers"', "headers", "line 3"),
        ('${VOICE_URL}/jobs"', 'http://{text}/"', "a url starts"),
    ],
)
async def test_a_wrong_description_is_refused_with_its_place(studio, old, new, message):
    Path("voice.json").write_text(DESCRIPTION.replace(old, new))
    with pytest.raises(ValueError, match=f"voice.json.*{re.escape(message)}"):
        AndyContainer(settings=Settings(media={"clone_voice": {"service": "voice.json"}})).media()


async def test_a_job_that_cannot_be_polled_is_cancelled_and_its_outcome_unknown(host, studio):
    studio.polls = [503]
    media = (await host("clone_voice")).media()
    with pytest.raises(MediaError, match=r"job j1.*503") as caught:
        await media.run("clone_voice", text="Hi", sample="sample.wav")
    assert caught.value.outcome_unknown and (len(studio.submitted), studio.cancelled) == (1, 1)


async def test_a_result_may_need_a_request_of_its_own_and_json_is_no_file(host, studio):
    described = json.loads(DESCRIPTION)
    described["result"] = {"request": {"url": "${VOICE_URL}/jobs/{id}/content"}}
    Path("voice.json").write_text(json.dumps(described))
    inputs = VERBS["clone_voice"][1]
    assert (await (await host("clone_voice")).media().run("clone_voice", **inputs)).data == b"film"
    Path("voice.json").write_text(json.dumps(described | {"result": {}}))
    with pytest.raises(MediaError, match="holds no file"):
        await (await host("clone_voice")).media().run("clone_voice", **inputs)


async def test_a_file_made_while_the_job_ran_is_kept(host, studio):
    agent = (await host("clone_voice")).agent()
    agent.events.subscribe(
        lambda e: e.kind == "tool_progress" and Path("out/file").write_text("mine")
    )
    (saved,) = (await agent.process_message("Go")).files
    assert (Path("out/file").read_text(), saved.read_bytes()) == ("mine", b"sound")
