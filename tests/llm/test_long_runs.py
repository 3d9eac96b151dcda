"""Whole conversations on the strict vendors, and conversations that move between them."""

import itertools
import json
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_tools import Image, tool
from tests.conftest import ROUTES
from tests.support.agents import PNG, look, policy
from tests.support.server import Fail
from tests.support.wire import Anthropic, Gemini, OpenAI, Responses, Say

FIXTURES = Path(__file__).parents[1] / "sessions/fixtures"
CURRENT = {"anthropic": "anthropic/claude-opus-5-5", "gemini": "gemini/gemini-3.8-flash"}


def current(route, server):
    chosen = ROUTES[route](server)
    return chosen | {"model": CURRENT.get(route, chosen["model"]), "thinking": "low"}


@pytest.mark.parametrize(
    "first, second",
    [
        ("messages", "responses"),
        ("responses", "generate"),
        ("generate", "direct"),
        ("direct", "messages"),
        ("anthropic", "gemini"),
    ],
)
async def test_two_hundred_turns_meet_no_refusal(server, backup, clock, tmp_path, first, second):
    paid, turns = [], itertools.count(1)

    @tool(effect="read")
    async def page(number: int) -> str:
        return f"Page {number}. " + "Words of the book. " * (1000 if number == 7 else 100)

    @tool(needs_approval=True)
    async def pay(number: int) -> str:
        paid.append(number)
        return "Paid."

    def model(_):
        if (turn := next(turns)) == 200:
            return "Finished."
        calls = [(f"c{turn}", "pay" if turn == 90 else "page", {"number": turn})]
        calls += [(f"d{turn}", "page", {"number": -turn})] * (turn % 5 == 0)
        text = "Reading on." * (turn % 3 == 0)
        return Say(text, calls, thinking=f"Turn {turn}.", interleaved=turn % 2 == 0)

    server.always = lambda body: model(body) if len(server.bodies) <= 140 else Fail(503)
    backup.always = model

    def process():
        models = {"first": current(first, server), "second": current(second, backup)}
        chosen = Settings(models=models, store=f"sqlite:///{tmp_path}/andy.db")
        return AndyContainer(settings=chosen, tools=[page, pay], clock=clock)

    options = {"max_turns": 30, "max_context_tokens": 12_000, "system_prompt": "Read the book."}
    async with (container := process()).lifespan():
        session = await container.sessions().open("s", continuation_policy=policy(200), **options)
        paused = [event async for event in session.stream("Go.")][-1].result
    async with (container := process()).lifespan():
        session = await container.sessions().open("s")
        result = await session.answer(paused.pending[0].id, approve=True)
        kinds = [entry["kind"] for entry in json.loads(await session.export())["entries"]]
    assert (result.response, result.turn_count, paid) == ("Finished.", 200, [90])
    assert kinds.count("checkpoint") >= 6 and kinds.count("masked") >= 6
    assert "reasoning_withheld" not in kinds and len(backup.bodies) == 60
    assert sum(b"Turn " in body for body in server.raw_bodies) > 100
    assert sum(b"Turn " in body or b"Signature" in body for body in backup.raw_bodies) > 40


@pytest.mark.parametrize("first, second", list(itertools.permutations(ROUTES, 2)))
async def test_a_run_moves_between_any_two_routes(server, backup, clock, first, second):
    @tool(effect="read")
    def photo() -> Image:
        return Image(PNG)

    calls = [("a.1", "look", {"key": "a"}), ("b", "photo", {})]
    calls[0] = ("a1", *calls[0][1:]) if first in ("anthropic", "messages") else calls[0]
    server.script(Say("Looking.", calls, thinking="Private.", signature="c2ln"), Fail(503), "back")
    backup.script(
        Say(calls=[("c", "look", {"key": "c"})], thinking="Mine.", signature="c2ln"), "ok"
    )
    models = {"first": ROUTES[first](server), "second": ROUTES[second](backup)}
    models["second"] |= {"thinking": "low"}
    chosen = Settings(models=models, max_retries=0)
    async with (container := AndyContainer(settings=chosen, tools=[look, photo])).lifespan():
        agent = container.agent()
        assert (await agent.process_message("hi")).response == "ok"
        assert (await agent.process_message("again")).response == "back"
    assert b"value of a" in backup.raw_bodies[0] and b"Private." not in backup.raw_bodies[0]
    assert b"value of c" in server.raw_bodies[-1] and b"Mine." not in server.raw_bodies[-1]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("vendor", ["anthropic", "gemini", "openai"])
async def test_what_the_first_release_stored_through_litellm_carries_on(server, connect, vendor):
    server.script("ok")
    agent = await connect(settings={"thinking": "low"})
    agent.restore_transcript((FIXTURES / f"transcript-v1-litellm-{vendor}.json").read_text())
    assert (await agent.process_message("Go on.")).success
    assert b"Looking." in server.raw_bodies[0] and b"value of a" in server.raw_bodies[0]


USER = {"role": "user", "content": "hi"}
CLAUDE = {"model": "claude-opus-5-5", "max_tokens": 9}
HI = {"role": "user", "content": [{"type": "text", "text": "hi"}]}
FORGED = [{"type": "thinking", "thinking": "", "signature": "x"}, {"type": "text", "text": "a"}]
STATELESS = {"model": "m", "max_output_tokens": 99, "store": False}


@pytest.mark.parametrize(
    "vendor, body, refusal",
    [
        (OpenAI, {"model": "m", "messages": [USER | {"channel": "x"}]}, "channel"),
        (OpenAI, {"model": "test-model", "messages": [USER, USER]}, "alternate"),
        (Responses, STATELESS | {"input": [USER], "seed": 1}, "seed"),
        (Responses, STATELESS | {"input": [{"role": "user", "content": 3}]}, "content"),
        (Anthropic, CLAUDE | {"messages": [HI], "thinking": {"type": "disabled"}}, "disabled"),
        (Anthropic, CLAUDE | {"messages": [HI, {"role": "assistant", "content": FORGED}]}, "bound"),
        (Gemini, {"model": "m", "contents": [{"parts": [{"txt": "hi"}]}]}, "txt"),
    ],
)
def test_the_strict_vendors_do_refuse(vendor, body, refusal):
    with pytest.raises((AssertionError, ValueError), match=refusal):
        vendor.check(body)
