"""Any order of completions, messages, cancels, timeouts and crashes."""

import asyncio
import json
import sqlite3
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, closing

from hypothesis import given, settings, strategies as st

from andy_engine import AndyContainer, ModelProfile, Settings, StoreError, UserMessage
from andy_engine.testing import FakeClock, ScriptedProvider, call
from andy_tools import Deferred, ToolContext, tool
from tests.support.agents import assert_paired, visible_text

STEPS = st.one_of(
    st.tuples(st.sampled_from(["start", "talk", "cancel", "time"]), st.just(0)),
    st.tuples(st.just("complete"), st.integers(0, 3)),
    st.tuples(st.just("crash"), st.integers(0, 6)),
)


class World:
    profile = ModelProfile("model", 1_000_000)

    def __init__(self, folder):
        self.file, self.clock, self.stack = f"{folder}/andy.db", FakeClock(), AsyncExitStack()
        self.started, self.completed, self.requests = [], set(), []

    async def complete(self, request, deltas=None):
        assert_paired(request)
        self.requests.append(request)
        starts = request.messages[-1] == UserMessage("start")
        return await ScriptedProvider([[call("job"), call("job")] if starts else "ok"]).complete(
            request
        )

    async def aclose(self):
        pass

    async def boot(self):
        @tool
        async def job(context: ToolContext):
            self.started.append(context.call_key)
            return Deferred(timeout=100)

        await self.stack.aclose()
        self.sql("drop trigger if exists crash")
        chosen = Settings(store=f"sqlite:///{self.file}")
        container = AndyContainer(settings=chosen, tools=[job], llm_provider=self, clock=self.clock)
        await self.stack.enter_async_context(container.lifespan())
        self.session = await container.sessions().open("s")

    def sql(self, statement):
        with closing(sqlite3.connect(self.file, timeout=10)) as db, db:
            return db.execute(statement).fetchall()

    def crash_after(self, entries):
        """From then on this process can store nothing more, as if it had died."""
        ((length,),) = self.sql("select length from andy_sessions")
        self.sql(
            "create trigger if not exists crash before insert on andy_entries"
            f" when new.ref >= {length + 2 * entries} begin select raise(abort, 'dead'); end"
        )

    async def take(self, step, number):
        if step == "complete" and self.started:
            self.completed.add(key := self.started[-1 - number % len(self.started)])
            return await self.session.complete(key, f"<result of {key}>")
        if step in ("start", "talk"):
            return await self.session.run(step)
        if step == "cancel":
            await self.session.cancel()
        if step == "time":
            self.clock.advance(101)
            return await self.session.notify("tick")
        return None


async def play(steps, folder):
    await (world := World(folder)).boot()
    async with world.stack:
        for step, number in steps:
            if step == "crash":
                world.crash_after(number)
                continue
            try:
                has_died = getattr(await world.take(step, number), "stop_reason", "") == "error"
            except StoreError:
                has_died = True
            if has_died:
                await world.boot()
                await world.session.resume()
        await world.boot()
        assert (await world.session.run("talk")).success
        return world, json.loads(await world.session.export())["entries"]


@settings(max_examples=60)
@given(st.lists(STEPS, max_size=12))
def test_each_call_has_one_result_and_no_job_starts_twice(steps):
    with tempfile.TemporaryDirectory() as folder:
        world, entries = asyncio.run(play([("start", 0), *steps], folder))
    calls = [call["key"] for e in entries if e["kind"] == "assistant" for call in e["tool_calls"]]
    assert Counter(e["call_key"] for e in entries if e["kind"] == "tool") == Counter(calls)
    assert len(set(world.started)) == len(world.started)
    seen = visible_text(world.requests[-1])
    for key in world.started:
        assert seen.count(f"<result of {key}>") == (key in world.completed)
