"""`request_at` against what the provider really received."""

import asyncio
import json
import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from andy_engine import (
    AgentDefinition,
    AndyContainer,
    AssistantMessage,
    Hooks,
    ModelProfile,
    ModelReply,
    Notice,
    ProviderError,
    Settings,
    StoreError,
    ToolMessage,
    UserMessage,
)
from andy_engine.testing import call
from andy_tools import Image, ToolResult, tool
from tests.support.agents import PNG, look, policy

FIXTURES = Path(__file__).parent / "fixtures"
SECRET = "sk-0123456789abcdef"


@tool(effect="read")
async def fetch(size: int, name: str = "") -> ToolResult:
    """Fetch a page."""
    return ToolResult(f"id {name}-4711 " + "word " * size, images=[Image(PNG)] * (size == 7))


def shout(message):
    if not isinstance(message, ToolMessage):
        return message
    return replace(message, result=replace(message.result, text=message.result.text.upper()))


CHANGES = {
    "none": lambda r, n: r,
    "stamp": lambda r, n: replace(r, system_prompt=f"{r.system_prompt[:3]}{n}{r.system_prompt}"),
    "append": lambda r, n: replace(r, messages=(*r.messages, Notice("clock", f"It is {n}."))),
    "rewrite": lambda r, n: replace(r, messages=tuple(map(shout, r.messages))),
    "trim": lambda r, n: replace(r, messages=(UserMessage("Be brief."), *r.messages[-3:])),
    "tools": lambda r, n: replace(r, tools=(tool(look, description=f"v{n % 2}"), *r.tools[:1])),
    "body": lambda r, n: replace(r, extra_body={"seed": n % 2}, max_output_tokens=99),
}
MOVES = [
    "small",
    "large",
    "huge",
    "image",
    "two",
    "handoff",
    "outage",
    "refusal",
    "overflow",
    "cut",
]
RUNS = st.fixed_dictionaries(
    {
        "before": st.sampled_from(
            ["", "", "restart", "crash", "clear", "compact", "limit", "fork"]
        ),
        "changes": st.lists(st.sampled_from(list(CHANGES)), min_size=1, max_size=3),
        "moves": st.lists(st.sampled_from(MOVES), max_size=9),
    }
)


class World:
    """A model that does as it is told, and keeps each request under the text of its reply."""

    profile = ModelProfile("model", 6000)

    def __init__(self, folder):
        self.file, self.stack, self.id = f"{folder}/andy.db", AsyncExitStack(), "s"
        self.received, self.moves, self.changes = {}, [], ["none"]

    async def complete(self, request, deltas=None):
        move, n = self.moves.pop() if self.moves else "", len(self.received)
        self.received[text := f"reply {n}"] = request
        if error := {"outage": 503, "refusal": 415}.get(move):
            raise ProviderError("No.", status=error)
        if move == "overflow":
            raise ProviderError("The prompt is too long.", status=400)
        sizes = {"small": [3], "large": [900], "huge": [5000], "image": [7], "two": [400, 5]}
        calls = [call("fetch", size=size, name=text) for size in sizes.get(move, [])]
        calls += [call(t.name) for t in request.tools if move == "handoff" and "_to_" in t.name]
        finish = "length" if move == "cut" else "stop"
        return ModelReply(AssistantMessage(text, tuple(calls), finish=finish))

    async def aclose(self):
        pass

    def hook(self, request, run):
        return CHANGES[self.changes[(n := len(self.received)) % len(self.changes)]](request, n)

    async def boot(self):
        await self.stack.aclose()
        self.sql("drop trigger if exists crash")
        shared = {
            "hooks": Hooks(before_model=self.hook),
            "max_turns": 5,
            "max_output_tokens": 300,
            "continuation_policy": policy(recent_tool_call_rounds=1),
        }
        agents = [
            AgentDefinition("a", system_prompt="Be A.", handoffs=["b"], **shared),
            AgentDefinition("b", system_prompt=lambda run: run.run_id, handoffs=["a"], **shared),
        ]
        chosen = Settings(store=f"sqlite:///{self.file}", retry_base_delay=0.0001)
        container = AndyContainer(settings=chosen, tools=[fetch], agents=agents, llm_provider=self)
        await self.stack.enter_async_context(container.lifespan())
        self.sessions = container.sessions()
        self.session = await self.sessions.open(self.id, agent="a")

    def sql(self, statement):
        with closing(sqlite3.connect(self.file, timeout=10)) as db, db:
            return db.execute(statement).fetchall()

    async def run(self, before, changes, moves):
        self.moves, self.changes = moves[::-1], changes
        if before == "restart":
            await self.boot()
        elif before == "crash":
            self.sql(
                "create trigger crash before insert on andy_entries when new.ref >="
                f" {self.sql('select max(length) from andy_sessions')[0][0] + 4 + 2 * len(moves)}"
                " begin select raise(abort, 'dead'); end"
            )
        elif before == "limit":
            await self.session.configure(max_tool_result_chars=500 * (1 + len(moves) % 3))
        elif before == "fork":
            self.session = await self.sessions.fork(self.id)
            self.id = self.session.id
        elif before:
            await getattr(self.session, before)()
        try:
            await self.session.run("Go on.", tool_choice="fetch" if len(moves) == 2 else None)
        except StoreError:
            assert before == "crash"
        if before == "crash":
            await self.boot()
            await self.session.resume()


def test_every_request_is_rebuilt_as_the_provider_received_it():
    met = Counter()

    async def play(folder, runs):
        await (world := World(folder)).boot()
        async with world.stack:
            for run in runs:
                await world.run(**run)
        stranger = AndyContainer(settings=Settings(store=f"sqlite:///{world.file}"))
        async with stranger.lifespan():
            session = await stranger.sessions().get(world.id)
            for ref, message in (await session.messages()).items():
                if isinstance(message, AssistantMessage):
                    request = await session.request_at(ref)
                    assert request == world.received[message.text]
                    assert request.missing == ()
            met.update(entry["kind"] for entry in json.loads(await session.export())["entries"])

    @settings(max_examples=40)
    @given(st.lists(RUNS, min_size=1, max_size=4))
    def check(runs):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(play(folder, runs))

    check()
    wanted = "masked checkpoint handed_off run_resumed cleared images_withheld attempt_failed"
    assert set(wanted.split()) - met.keys() == set()


async def replies(session):
    return [ref for ref, message in (await session.messages()).items() if message.kind != "user"]


@pytest.mark.parametrize("change", ["none", "stamp", "append", "rewrite"])
async def test_a_late_turn_takes_no_more_room_than_an_early_one(replica, sql, change):
    steps = [*(call("look", key=f"{n:03}") for n in range(60)), "Done."]
    sessions, llm = await replica(steps)
    hooks = Hooks(before_model=lambda request, _: CHANGES[change](request, len(llm.requests)))
    session = await sessions.open(system_prompt="Rules. " * 500, hooks=hooks, max_turns=99)
    await session.run("Go")
    refs = await replies(session)

    def size(first, last):
        between = f"ref >= {refs[first]} and ref < {refs[last]}"
        return sql(f"select sum(length(data)) from andy_entries where {between}")[0][0]

    assert size(50, 60) < 1.1 * size(10, 20) < 15_000
    assert await session.request_at(refs[-1]) == llm.requests[-1]


async def test_sessions_share_one_copy_of_a_long_prompt(replica, sql):
    sessions, llm = await replica(["One.", "Two."])
    for name in "ab":
        agent = {"system_prompt": lambda _: "", "hooks": Hooks(before_model=long_prompt)}
        await (session := await sessions.open(name, **agent)).run("Hi")
    assert sql("select count(*) from andy_blobs") == [(1,)]
    assert sql("select max(length(data)) from andy_entries")[0][0] < 2000
    assert await session.request_at((await replies(session))[0]) == llm.requests[-1]


def long_prompt(request, _):
    return replace(request, system_prompt="Règles. " * 5000)


async def test_secrets_and_what_cannot_be_stored_stay_out_of_the_record(replica):
    def leak(request, _):
        odd = ToolMessage("k", ToolResult("x", metadata={"lock": object()}))
        return replace(
            request,
            system_prompt=f"Use {SECRET} \ud83d",
            messages=(*request.messages, UserMessage(f"Key: {SECRET}\0"), odd),
            extra_body={"mcp_servers": [{"authorization_token": "hunter2"}], "seed": 1},
            provider_tools=({"type": "mcp", "headers": {"X-Team": "hunter2"}},),
        )

    sessions, _ = await replica(["Done."], settings={"api_key": SECRET})
    session = await sessions.open(hooks=Hooks(before_model=leak))
    assert (await session.run("Hi")).success
    assert SECRET not in (stored := await session.export()) and "hunter2" not in stored
    request = await session.request_at((await replies(session))[0])
    assert request.system_prompt == "Use [redacted] \ufffd" and request.extra_body["seed"] == 1
    assert request.messages[1] == UserMessage("Key: [redacted]\ufffd")
    assert "could not be stored" in request.messages[2].text


async def test_attempts_and_their_times_are_recorded(replica, clock):
    def slowly(outcome):
        return lambda _: (clock.advance(2), outcome)[1]

    steps = [slowly(ProviderError("Busy.", status=529, retry_after=0)), slowly("Done.")]
    sessions, _ = await replica(steps, settings={"retry_base_delay": 0}, clock=clock)
    await (session := await sessions.open()).run("Hi")
    stored = {entry["kind"]: entry for entry in json.loads(await session.export())["entries"]}
    failed, spent = stored["attempt_failed"], stored["spent"]
    assert (failed["status"], failed["detail"], failed["seconds"]) == (529, "Busy.", 2)
    assert (spent["model"], spent["seconds"], spent["purpose"]) == ("scripted", 2, "turn")


async def test_a_ref_with_no_request_behind_it_is_refused(replica):
    sessions, _ = await replica()
    session = await sessions.open()
    said = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    await session.import_history(said)
    question, answer = await session.messages()
    for ref in (question, -1, 10**30, "3", 999):
        with pytest.raises(ValueError, match=r"not the ref of a reply. Session.messages\(\)"):
            await session.request_at(ref)
    with pytest.raises(ValueError, match="imported"):
        await session.request_at(answer)


async def test_a_released_session_gives_its_messages_and_says_what_is_missing(tmp_path):
    file = shutil.copy(FIXTURES / "store-v1-router.db", tmp_path)
    container = AndyContainer(settings=Settings(store=f"sqlite:///{file}"))
    async with container.lifespan():
        session = await container.sessions().owned_by("ada lovelace").get("idle")
        said = await session.messages()
        request = await session.request_at(last := max(said))
    assert [m for m in request.messages if m.kind != "tool"] == [said[r] for r in said if r < last]
    assert {"tools", "hooks", "system_prompt"} <= set(request.missing)
