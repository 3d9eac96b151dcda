"""A snapshot and a tail stand for the whole journal."""

import asyncio
import pickle
import re
import tracemalloc
import zlib
from contextlib import aclosing

import pytest
import sqlalchemy as sa
from hypothesis import given, settings, strategies as st

from andy_engine import AndyContainer, Settings
from andy_engine.sessions import folds, history, snapshots
from andy_engine.testing import ScriptedProvider, call, cut_off
from andy_tools import Image, ToolResult, tool
from tests.support.agents import PNG, look, policy, results, visible_text


@tool(effect="read")
async def big(n: int) -> ToolResult:
    return ToolResult(f"order {n} " * 1200, images=[Image(PNG + b"x" * 2000)])


STEPS = [
    "done",
    cut_off("half"),
    call("look", key="a"),
    [call("big", n=1), call("risky")],
    call("big", n=2),
    call("update_plan", items=[{"text": "Look", "status": "pending"}]),
    call("write_note", text="Keep this."),
    call("agent", task="Look into it."),
]


def plain(value, seen=()):
    """Everything in a fold, as data that can be compared."""
    if id(value) in seen:
        return "cycle"
    inner = [*seen, id(value)]
    if isinstance(value, dict):
        return [(key, plain(item, inner)) for key, item in value.items()]
    if isinstance(value, list | tuple) or type(value).__name__ == "deque":
        return [plain(item, inner) for item in value]
    if type(value).__module__.startswith("andy_") and not isinstance(value, str):
        return type(value), plain(value.__getstate__(), inner)
    return value


@settings(max_examples=12)
@given(st.lists(st.sampled_from(STEPS), min_size=3, max_size=9), st.booleans())
def test_a_snapshot_and_a_tail_equal_the_full_fold_at_every_cut(script, approve):
    def folded(fold, entries):
        for entry, at in entries:
            fold.apply(entry, at)
        fold.conversation.let_go(fold.length)
        return fold

    async def check():
        container = AndyContainer(
            settings=Settings(store="sqlite://"),
            tools=[look, big, tool(lambda: "risked", name="risky", needs_approval=True)],
            llm_provider=ScriptedProvider([*script, *["done"] * 60]),
        )
        options = {"enable_planning": True, "enable_delegation": True, "max_context_tokens": 9000}
        async with container.lifespan():
            session = await container.sessions().open(
                "s", max_turns=2, continuation_policy=policy(8), **options
            )
            for text in ("Never guess.", "second"):
                result = await session.run(text)
                while result.pending and approve:
                    result = await session.answer(result.pending[0].id, approve=True)
            store = container.store()
            journal = [pair async for page in history.pages(store, "s") for pair in page]
            expected = plain(folded(folds.Whole(16_000), journal))
            for cut in range(1, len(journal) + 1):
                await snapshots.save(
                    store, "s", folded(folds.Whole(16_000), journal[:cut]), cut, 10_000
                )
                assert (
                    restored := await snapshots.load(store, "s", folds.Whole, None)
                ).length == cut
                assert plain(folded(restored, journal[cut:])) == expected

    asyncio.run(check())


LONG = {"max_turns": 20, "continuation_policy": policy(1000, 1000)}


async def long_session(replica, turns=300):
    sessions, _ = await replica([*(call("look", key=f"k{n}") for n in range(turns)), "Done."])
    await (session := await sessions.open("s", **LONG)).run("Never email the customer.")
    await sessions.aclose()
    return session


async def followed(session, after):
    found = []
    async with asyncio.timeout(30), aclosing(session.follow(after)) as events:
        async for number, event in events:
            found.append((number, event.to_dict()))
            if event.kind == "completed":
                return found


async def test_a_new_process_does_without_the_early_entries(replica, sql):
    first = await long_session(replica)
    events, state = await followed(first, None), await first.state()
    sql("delete from andy_entries where ref < 900")

    sessions, llm = await replica([call("recall", query="k7"), "Hello."])
    session = await sessions.open("s")
    assert await session.state() == state
    for place in (-3, -250):
        assert await followed(session, events[place][0]) == events[place + 1 :]
    assert (await session.run("Hi")).success and "Never email" in visible_text(llm.requests[0])
    assert "value of k7" in results(llm.requests[1])[-1].text


@pytest.mark.parametrize("harm", ["missing", "cut", "stale", "foreign", "journal replaced"])
async def test_a_bad_snapshot_is_rebuilt(replica, sql, engine, harm, tmp_path):
    state = await (await long_session(replica, 60)).state()
    (data,) = sql("select data from andy_snapshots where substr(kind, 1, 5) = 'Whole'")[0]
    header, _, body = bytes(data).partition(b"\n")
    harmed = {
        "cut": header + b"\n" + body[:-9],
        "stale": re.sub(rb"\w{16}", b"0" * 16, header, count=1)
        + b"\n"
        + zlib.compress(pickle.dumps(folds.Whole(5))),
        "foreign": header + b"\n" + zlib.compress(b"cos\nmkdir\n(Vmade\ntR."),
    }
    if harm in harmed:
        with engine.begin() as connection:
            connection.execute(sa.text("update andy_snapshots set data = :d"), {"d": harmed[harm]})
    elif harm == "missing":
        sql("delete from andy_snapshots")
    else:
        sql("update andy_entries set at = at + 1, data = replace(data, 'email', 'phone')")

    sessions, llm = await replica(["Hello."])
    assert await (session := await sessions.open("s")).state() == state
    assert (await session.run("Hi")).success and not (tmp_path / "made").exists()
    assert ("Never phone" in visible_text(llm.requests[0])) is (harm == "journal replaced")
    assert (
        bytes(sql("select data from andy_snapshots where substr(kind, 1, 5) = 'Whole'")[0][0])
        not in harmed.values()
    )


async def test_memory_follows_the_window():
    class Model:
        profile, sizes = ScriptedProvider([]).profile, []

        async def complete(self, request, deltas=None):
            self.sizes.append(tracemalloc.get_traced_memory()[0])
            return await ScriptedProvider([call("page", n=len(self.sizes))]).complete(request)

    page = tool(lambda n: f"{n} " + "x" * 300_000, name="page", effect="read")
    container = AndyContainer(
        settings=Settings(store="sqlite:///andy.db"), tools=[page], llm_provider=Model()
    )
    async with container.lifespan():
        session = await container.sessions().open(
            max_turns=10, continuation_policy=policy(150), enable_reminders=False
        )
        tracemalloc.start()
        await session.run("Go")
        tracemalloc.stop()
    assert min(Model.sizes[-30:]) - min(Model.sizes[10:40]) < 8_000_000  # the results are 33 MB


async def test_large_results_and_images_are_stored_once_until_their_last_session_goes(replica, sql):
    sessions, _ = await replica([call("big", n=1), call("big", n=1), "ok"], [big])
    await (await sessions.open("a")).run(["Look", Image(PNG + b"x" * 2000)])
    copy = await sessions.fork("a", copy_id="b")
    assert sql("select count(*) from andy_blobs") == [(2,)]
    assert sql("select max(length(data)) from andy_entries")[0][0] < 1000
    await sessions.delete("a")
    assert (await copy.export()).count("order 1 ") == 2400
    assert next(iter((await copy.messages()).values())).images[0].data == PNG + b"x" * 2000
    await sessions.delete("b")
    assert sql("select count(*) from andy_blobs") == [(0,)]


async def test_old_images_leave_the_request_and_can_be_recalled(replica):
    def recall_first(request):
        ref, offset = re.search(r"recall\(ref=(\d+), offset=(\d+)", visible_text(request)).groups()
        return call("recall", ref=int(ref), offset=int(offset))

    photo = tool(lambda n: Image(PNG + bytes([n]) * 1_000_000), name="photo", effect="read")
    sessions, llm = await replica(
        [*(call("photo", n=n) for n in range(30)), recall_first, "ok"], [photo]
    )
    assert (await (await sessions.open(max_turns=40)).run("Go")).success
    sizes = [sum(len(result.images) for result in results(request)) for request in llm.requests]
    assert max(sizes) <= 14 and min(sizes[14:]) >= 6
    assert results(llm.requests[-1])[-1].images[0].data[-1] == 0
