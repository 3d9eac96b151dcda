"""Random trees, cancelled or cut off by a crash at a random moment."""

import asyncio
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings, strategies as st

from andy_engine import AndyContainer, Budget, Settings
from andy_engine.testing import call
from andy_tools import Permissions, ToolContext, tool
from tests.support.cast import Cast

leaves = st.sampled_from(["write", "forbidden", "wipe", "refund"])
trees = st.recursive(
    st.lists(leaves, max_size=2),
    lambda inner: st.lists(leaves | st.tuples(inner, st.booleans()), min_size=1, max_size=3),
    max_leaves=6,
)


def scripts_of(tree, name="root"):
    calls, scripts = [], {}
    for number, item in enumerate(tree):
        if isinstance(item, str):
            calls.append(call(item))
        else:
            scripts |= scripts_of(item[0], f"{name}.{number}")
            calls.append(call("agent", task=f"{name}.{number}", background=item[1]))
    return scripts | {name: [*filter(None, [calls]), *["Done."] * 6]}


class World(Cast):
    """The model and the tools of one process. At moment `at`, it calls `strike`."""

    def __init__(self, scripts, at=None, strike=None):
        super().__init__(scripts)
        self.at, self.strike, self.moments, self.counted, self.ran = at, strike, 0, 0, []

    async def moment(self):
        self.moments += 1
        if self.moments == self.at:
            self.strike()
        await asyncio.sleep(0)

    async def complete(self, request, deltas=None):
        self.counted += 1
        await self.moment()
        return await super().complete(request, deltas)

    def container(self, file):
        def make(name, **options):
            async def act(context: ToolContext):
                self.ran.append((name, context.call_key))
                await self.moment()

            return tool(act, name=name, **options)

        tools = [
            make("write"),
            make("forbidden"),
            make("wipe", effect="destructive"),
            make("refund", needs_approval=True),
        ]
        chosen = Settings(store=f"sqlite:///{file}", max_agent_depth=8)
        return AndyContainer(settings=chosen, tools=tools, llm_provider=self)


async def see_through(session, result):
    while result is not None and result.pending:
        result = await session.answer(result.pending[0].id, approve=True)
    return result


async def begin(container, limit):
    options = {"budget": Budget(max_total_tokens=limit), "max_output_tokens": 50}
    return await container.sessions().open("s", enable_delegation=True, **options)


async def check(session, limit, counted, ran):
    def inner(entry):
        return inner(entry["entry"]) if entry["kind"] == "child" else entry

    entries = [inner(entry) for entry in json.loads(await session.export())["entries"]]
    reserved = {e["key"]: e["usage"] for e in entries if e["kind"] == "reserved"}
    spent = {e["settles"]: e["usage"] for e in entries if e["kind"] == "spent"}
    assert spent.keys() == reserved.keys()
    charged = {key: usage for key, usage in spent.items() if usage["input_tokens"]}
    lost = [key for key, usage in charged.items() if usage["estimated"]]
    assert all(charged[key] == reserved[key] for key in lost)
    # A crash can also lose a request that was durable and not yet sent.
    assert len(charged) - len(lost) <= counted <= len(charged)
    state = await session.state()
    lost_tokens = sum(reserved[key]["input_tokens"] + 50 for key in lost)
    assert state.usage.total_tokens == 110 * (len(charged) - len(lost)) + lost_tokens <= limit
    assert {name for name, _ in ran} <= {"write", "refund"} and len(set(ran)) == len(ran)
    assert state.pending == () and all(
        c.status == "finished" for c in await session.children.list()
    )
    return len(charged)


limits = st.sampled_from([1500, 2200, 3000, 100_000])
DENIAL = Permissions(deny=["forbidden"])


@settings(max_examples=60)
@given(trees, limits, st.integers(1, 12))
def test_a_cancelled_tree_keeps_its_promises(tree, limit, at):
    async def scenario(folder):
        world = World(scripts_of(tree), at, lambda: running.cancel())
        container = world.container(folder / "a.db")
        async with container.lifespan():
            session = await begin(container, limit)

            async def run():
                return await see_through(session, await session.run("root", permissions=DENIAL))

            await asyncio.wait([running := asyncio.create_task(run())])
            assert running.cancelled() or running.result().stop_reason in (
                "completed",
                "token_budget_exceeded",
            )
            await asyncio.sleep(0)
            assert asyncio.all_tasks() == {asyncio.current_task()}
            await session.cancel()
            assert await check(session, limit, world.counted, world.ran) == world.counted

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(scenario(Path(folder)))


@settings(max_examples=60)
@given(trees, limits, st.integers(1, 12))
def test_a_tree_resumes_after_a_crash_and_keeps_its_promises(tree, limit, at):
    async def scenario(folder):
        before = []

        def crash():  # what is durable now is all that the next process gets
            with (
                closing(sqlite3.connect(folder / "a.db")) as old,
                closing(sqlite3.connect(folder / "b.db")) as new,
            ):
                old.backup(new)
                new.execute("UPDATE andy_sessions SET token = NULL")
                new.commit()
            before.extend([first.counted, first.ran.copy()])

        first, second = World(scripts_of(tree), at, crash), World(scripts_of(tree))
        container = first.container(folder / "a.db")
        async with container.lifespan():
            session = await begin(container, limit)
            await see_through(session, await session.run("root", permissions=DENIAL))
            if not before:
                crash()
        container = second.container(folder / "b.db")
        async with container.lifespan():
            session = await container.sessions().open("s")
            result = await see_through(session, await session.resume())
            assert result is None or result.success or limit < 100_000
            await check(session, limit, before[0] + second.counted, before[1] + second.ran)
            if limit == 100_000:  # children carried on: none was started again
                assert len(await session.children.list()) == sum(
                    not isinstance(i, str) for i in tree
                )
        assert asyncio.all_tasks() == {asyncio.current_task()}

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(scenario(Path(folder)))
