"""No one session, input or outage takes the others with it."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import aclosing, closing

import psycopg
import pytest
import sqlalchemy as sa

from andy_engine import (
    AndyContainer,
    AssistantMessage,
    Hooks,
    ModelReply,
    Settings,
    StoreError,
    Usage,
)
from andy_engine.testing import FakeClock, ScriptedProvider, call, hang
from andy_tools import ToolResult, tool
from tests.support.agents import look, results, until
from tests.support.pooler import pooler
from tests.support.stores import refusing

DYING = """
import asyncio, os, sys
from andy_engine import AndyContainer, Hooks, Settings
from andy_engine.testing import ScriptedProvider, call
from andy_tools import tool
import andy_engine.sessions, andy_engine.stores.sqlite

def die(*_): os._exit(9)
def reply(request):
    last = request.messages[-1]
    if sys.argv[1] == "model": die()
    return last.result.text if last.kind == "tool" else call("die")
async def main():
    tools = [tool(lambda: die(), name="die", effect="read")]
    settings, llm = Settings(store="sqlite:///andy.db"), ScriptedProvider([reply])
    container = AndyContainer(settings=settings, tools=tools, llm_provider=llm)
    session = await container.sessions().open("s")
    result = await session.resume() or await session.run("go")
    print(result.stop_reason, repr(result.error), result.response, flush=True)
for deaths in range(30):
    if os.fork() == 0:
        asyncio.run(main())
        os._exit(0)
    if os.wait()[1] == 0:
        sys.exit(print(deaths))
"""


@pytest.mark.parametrize(
    "killer, outcome, deaths",
    [("tool", "died 3 times while this call ran", 3), ("model", "StalledError", 10)],
)
def test_a_run_that_keeps_killing_its_process_is_given_up(killer, outcome, deaths):
    ending, count = subprocess.check_output(
        [sys.executable, "-c", DYING, killer], text=True
    ).splitlines()
    assert outcome in ending and int(count) == deaths


async def test_forty_runs_wait_for_a_locked_store_no_longer_than_one(monkeypatch):
    monkeypatch.setattr("andy_engine.stores.database.RETRY_SECONDS", 2)  # forty take 80

    async def reply(_):
        await go.wait()
        return "done"

    go, llm = asyncio.Event(), ScriptedProvider([reply] * 40)
    container = AndyContainer(settings=Settings(store="sqlite:///andy.db"), llm_provider=llm)
    with closing(sqlite3.connect("andy.db", isolation_level=None)) as other:
        async with asyncio.timeout(60), container.lifespan():
            runs = [
                asyncio.create_task((await container.sessions().open()).run("go"))
                for _ in range(40)
            ]
            await until(lambda: len(llm.requests) == 40)
            other.execute("begin immediate")
            go.set()
            assert all("locked" in str(result.error) for result in await asyncio.gather(*runs))
            other.execute("rollback")
            assert len(await container.sessions().list()) == 40
            await container.sessions().open("afterwards")


async def test_one_sessions_failure_fails_no_other_in_its_batch(replica, sql, url):
    together = asyncio.Barrier(10)

    async def echo(request):
        await together.wait()
        return request.messages[-1].text.upper()

    sessions, _ = await replica([echo] * 10)
    opened = [await sessions.open() for _ in range(10)]
    with refusing(sql, url, "POISON"):
        ended = await asyncio.gather(
            *(s.run("poison" if s is opened[4] else "fine") for s in opened)
        )
    assert [result.success for result in ended] == [n != 4 for n in range(10)]


async def test_values_of_the_wrong_type_are_stored_readably_and_old_ones_open(replica, sql):
    odd = ModelReply(AssistantMessage("", (call("status"),)), Usage(10.4, 2))
    status = tool(lambda: ToolResult("failed", is_error=2), name="status")
    sessions, _ = await replica([odd, "ok"], [status])
    await (await sessions.open("s")).run("go")
    sql("""update andy_entries set data = replace(data, '"is_error":true', '"is_error":2')""")
    sessions, llm = await replica(["again"])
    assert (await (await sessions.get("s")).run("go")).success and results(llm.requests[0])[
        0
    ].is_error
    assert (await sessions.statistics()).total.input_tokens > 10

    sql("update andy_entries set data = '{' where tally = 'spent'")
    assert (await sessions.statistics()).by_tool["status"].failures == 1
    await sessions.delete("s")


async def test_an_entry_that_cannot_be_read_back_is_not_stored_and_frees_the_session(replica):
    sessions, _ = await replica([AssistantMessage("odd", finish="exploded"), "ok"])
    session = await sessions.open("s")
    assert isinstance((await session.run("go")).error, StoreError)
    assert (await session.info()).status == "interrupted" and (await session.resume()).success


async def test_an_approval_that_names_an_undecodable_file_pauses(replica, folder):
    (folder / (name := os.fsdecode(b"caf\xe9.txt"))).write_text("x")
    (folder / "menu.txt").symlink_to(name)
    chosen = {"builtin_tools": True, "working_directory": folder}
    sessions, _ = await replica(
        [call("write_file", path="menu.txt", content="y"), "ok"], settings=chosen
    )
    paused = await (session := await sessions.open()).run("go")
    assert (await session.answer(paused.pending[0].id, approve=True)).success


@pytest.mark.parametrize("head_start", range(0, 40, 6))
async def test_cancel_stops_runs_and_nothing_else(replica, head_start):
    async def cancel_shortly():
        for _ in range(head_start):
            await asyncio.sleep(0.0001)
        return await session.cancel()

    sessions, llm = await replica([hang, hang])
    await (session := await sessions.open("s")).submit("work")
    await until(lambda: llm.requests)
    await session.submit("keep me")
    assert sorted(await asyncio.gather(session.cancel(), cancel_shortly())) == [[], ["keep me"]]
    await asyncio.gather(session.configure(max_turns=3), cancel_shortly())
    assert (await session.options())["max_turns"] == 3
    await asyncio.gather(session.submit("pay Bob"), cancel_shortly())
    assert [message.text for message in (await session.messages()).values()] == ["work", "pay Bob"]


@pytest.mark.parametrize("next_one", [0, -1])
async def test_each_of_many_approvals_meets_the_gate_twice(replica, next_one):
    pay, gated = tool(lambda n: n, name="pay", needs_approval=True), []
    sessions, _ = await replica([[call("pay", n=n) for n in range(30)], "ok"], [pay])
    session = await sessions.open(hooks=Hooks(before_tool=lambda call: gated.append(call)))
    result = await session.run("go")
    while result.pending:
        result = await session.answer(result.pending[next_one].id, approve=True)
    assert result.success and len(gated) == 60


async def test_pruning_lets_other_work_in(replica, sql):
    sessions, _ = await replica()
    await sessions.open("0")
    numbers = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000)"
    sql(
        f"insert into andy_sessions (id, created, updated, length) {numbers}"
        " select 'x' || i, 0, 0, 0 from n"
    )
    pruning, seen = asyncio.create_task(sessions.prune(60)), set()
    while not pruning.done():
        seen.add(len(await sessions.list(None)))
    assert len(await pruning) == 3000 and seen - {1, 3001}


async def test_behind_a_pooler_runs_work_and_nothing_leaks(postgres):
    with pooler(postgres.new_database()) as url:
        script = [
            lambda r: "ok" if len(r.messages) > 12 else call("look", key=str(len(r.messages)))
        ] * 99
        here, there = (
            AndyContainer(
                settings=Settings(store=url), tools=[look], llm_provider=ScriptedProvider(script)
            )
            for _ in range(2)
        )
        async with here.lifespan(), there.lifespan(), asyncio.timeout(60):
            opened = [await here.sessions().open(str(n)) for n in range(10)]
            async with aclosing((await there.sessions().get("0")).follow()) as events:
                running = asyncio.gather(*(session.run("go") for session in opened))
                while (await anext(events))[1].kind != "completed":
                    pass
            assert all(result.success for result in await running)
            with psycopg.connect(url) as one, psycopg.connect(url) as other:
                left = (
                    "current_setting('lock_timeout'), (select count(*) from pg_prepared_statements)"
                )
                query = f"select {left}, (select count(*) from pg_listening_channels())"
                assert [c.execute(query).fetchone() for c in (one, other)] == [("0", 0, 0)] * 2


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
async def test_other_defaults_and_a_failover_are_survived(replica, sql, url):
    name = url.rpartition("/")[2]
    sql(f"alter database {name} set default_transaction_isolation = 'repeatable read'")
    replicas = [(await replica(["ok"]))[0] for _ in range(4)]
    await asyncio.gather(*(sessions.open("s") for sessions in replicas))

    with psycopg.connect(url, autocommit=True) as operator:
        operator.execute(f"alter database {name} set default_transaction_read_only = on")
        sessions, _ = await replica(["ok"])
        session = await sessions.get("s")
        operator.execute(f"alter database {name} reset default_transaction_read_only")
    assert (await session.run("go")).success


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
@pytest.mark.parametrize("is_claimed_again", [False, True])
async def test_a_heartbeat_that_overtakes_the_last_commit_fails_no_run(
    replica, sql, is_claimed_again
):
    def hold_back_the_last_reply(*_):
        replies.append(None)
        if llm.requests and not is_held.is_set() and sql(has_ended):
            is_held.set()
            may_go.wait(60)

    has_ended = "select 1 from andy_sessions where token is null"
    replies, is_held, may_go = [], threading.Event(), threading.Event()
    sessions, llm = await replica(["Done."], clock=(clock := FakeClock()))
    session = await sessions.open("s")
    sa.event.listen(sa.QueuePool, "checkin", hold_back_the_last_reply)
    running = asyncio.create_task(session.run("Go"))
    try:
        await until(is_held.is_set)
        if is_claimed_again:
            assert (await (await (await replica(["Next."]))[0].get("s")).run("More")).success
        before = len(replies)
        clock.advance(2)
        await until(lambda: len(replies) > before)
        await asyncio.to_thread(sql, "select 1")  # by now the heartbeat's answer has been read
    finally:
        may_go.set()
        result = await running
        sa.event.remove(sa.QueuePool, "checkin", hold_back_the_last_reply)
    assert (result.error, result.response) == (None, "Done.")


async def test_an_old_sqlite_is_named(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"3\.35 or later"):
        await AndyContainer().sessions().open()


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
async def test_deltas_and_a_cancellation_reach_another_replica_by_notification(replica, sql):
    class Model:
        profile = ScriptedProvider([]).profile

        async def complete(self, request, deltas):
            await may_speak.wait()
            for piece in ("Hel", "lo ", "ü" * 5000):
                deltas.text(piece)
            await hang(request)

    may_speak, heard = asyncio.Event(), ""
    here, _ = await replica(Model(), clock=FakeClock())  # so its heartbeat never comes
    there, _ = await replica(clock=FakeClock())
    receipt = await (await here.open("s")).submit("go")
    async with asyncio.timeout(30), aclosing((remote := await there.get("s")).follow()) as events:
        await anext(events)
        listeners = (
            "pg_stat_activity where starts_with(query, 'LISTEN') and datname = current_database()"
        )
        await until(lambda: sql(f"select count(*) from {listeners}") == [(2,)])
        await asyncio.sleep(0.05)
        may_speak.set()
        while heard != "Hello " + "ü" * 5000:
            heard += getattr((await anext(events))[1], "text", "")
        await remote.cancel()
        assert (await receipt.result()).stop_reason == "cancelled"
