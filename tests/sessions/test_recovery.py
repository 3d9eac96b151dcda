"""Crashes, stalls and failing disks: nothing is done twice, and nothing acknowledged is lost."""

import asyncio
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import sqlalchemy as sa

from andy_engine import (
    AndyContainer,
    AssistantMessage,
    Budget,
    ModelReply,
    Settings,
    StoreError,
    Usage,
)
from andy_engine.testing import FakeClock, ScriptedProvider, call, cut_off, hang
from andy_tools import Permissions, ToolContext, tool
from tests.support.agents import (
    assert_paired,
    policy,
    scripted,
    until,
    user_texts,
    visible_text,
)
from tests.support.needs import need
from tests.support.postgres import Postgres, programs
from tests.support.stores import refusing

ROOT = Path(__file__).parents[2]
UNREPEATABLE = ("write", "destructive")
FIXTURES = Path(__file__).parent / "fixtures"


async def test_a_run_cut_at_any_entry_resumes_by_the_effect_table(replica, sql):
    ran = []

    async def act(context: ToolContext, n: int) -> str:
        ran.append((n, context.call_key))
        return f"result {n}"

    tools = [tool(act, name=effect, effect=effect) for effect in ("read", "idempotent", "write")]
    tools.append(tool(act, name="destroy", effect="destructive"))
    script = [
        [call("read", n=0), call("read", n=1), call("write", n=2)],
        [call("idempotent", n=3), call("update_plan", items=[{"text": "Plan"}])],
        call("destroy", n=4),
        [call("write", n=5), call("read", n=6)],
        cut_off("The "),
        "end.",
    ]
    sessions, _ = await replica(script, tools)
    options = {"max_turns": 2, "enable_planning": True, "continuation_policy": policy(6, 2)}
    options["permissions"] = Permissions(allow=["destroy"])
    await (whole := await sessions.open("whole", **options)).run("go")
    journal, keys = json.loads(await whole.export())["entries"], dict(sorted(ran))
    first_cut = 1 + next(ref for ref, entry in enumerate(journal) if entry["kind"] == "user")
    for cut in range(first_cut, len(journal)):
        sql(f"insert into andy_sessions (id, created, updated, length) values ({cut}, 0, 0, {cut})")
        rows = f"select {cut}, ref, at, data from andy_entries where session_id = 'whole'"
        sql(f"insert into andy_entries (session_id, ref, at, data) {rows} and ref < {cut}")
        kept = {
            kind: [e for e in journal[:cut] if e["kind"] == kind]
            for kind in ("assistant", "call_started", "tool")
        }
        finished = {entry["call_key"] for entry in kept["tool"]}
        lost = {
            e["call_key"] for e in kept["call_started"] if e["effect"] in UNREPEATABLE
        } - finished
        ran.clear()
        sessions, llm = await replica(script[len(kept["assistant"]) :], tools)
        result = await (session := await sessions.open(str(cut))).resume()
        assert (result.response, result.turn_count) == ("The end.", 6), cut
        assert sorted(ran) == [(n, key) for n, key in keys.items() if key not in finished | lost], (
            cut
        )
        outcomes = [e for e in json.loads(await session.export())["entries"] if e["kind"] == "tool"]
        assert {e["call_key"] for e in outcomes if e["result"]["outcome_unknown"]} == lost
        for request in llm.requests:
            assert_paired(request)
        await sessions._store.aclose()


async def test_shutdown_leaves_a_run_to_be_resumed_with_its_budget_as_it_stood(url, replica):
    costly = ModelReply(AssistantMessage("", (call("missing"),)), Usage(100, 900))
    llm = ScriptedProvider([costly, hang])
    container = AndyContainer(settings=Settings(store=url), llm_provider=llm)
    async with container.lifespan():
        session = await container.sessions().open(
            "s", budget=Budget(max_total_tokens=3000), max_output_tokens=1000
        )
        await session.submit("go")
        await until(lambda: len(llm.requests) == 2)
    session = await (await replica())[0].open("s")
    assert (await session.state()).status == "interrupted"
    result = await session.resume()
    assert (
        result.stop_reason == "token_budget_exceeded" and 2000 < result.usage.total_tokens <= 3000
    )


async def test_a_stalled_owner_can_neither_append_nor_start_a_tool(replica, sql):
    ran, stalled, woken = [], asyncio.Event(), asyncio.Event()
    write = tool(lambda: ran.append(1), name="write")

    async def stall(_):
        stalled.set()
        await woken.wait()
        return call("write")

    first, _ = await replica([stall], [write], clock=FakeClock())
    stale = asyncio.ensure_future(
        (await first.open("s", budget=Budget(max_total_tokens=99_999))).run("go")
    )
    await stalled.wait()
    (later := FakeClock()).advance(31)
    second, _ = await replica([call("write"), "done"], [write], clock=later)
    result = await (await second.open("s")).resume()
    assert result.success and result.usage.output_tokens > 4096  # the lost request's reservation
    rows = sql("select count(*) from andy_entries")
    woken.set()
    assert "taken over" in str((await stale).error)
    assert (ran, sql("select count(*) from andy_entries")) == ([1], rows)


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
async def test_an_owner_frozen_just_before_a_commit_is_taken_over(replica):
    ran, freezing, frozen, woken = [], threading.Event(), threading.Event(), threading.Event()
    write = tool(lambda: ran.append(1), name="write")

    def freeze(_):
        if freezing.is_set() and not frozen.is_set():
            frozen.set()
            woken.wait()

    def reply(_):
        freezing.set()  # the next transaction has several rows: the reply and the call's start
        return call("write")

    first, _ = await replica([reply], [write], clock=FakeClock())
    (later := FakeClock()).advance(31)
    second, _ = await replica([call("write"), "done"], [write], clock=later)
    sa.event.listen(sa.Engine, "commit", freeze)
    try:
        stale = asyncio.ensure_future((await first.open("s")).run("go"))
        await until(frozen.is_set)
        async with asyncio.timeout(60):
            assert (await (await second.open("s")).resume()).success
    finally:
        woken.set()
    result = await stale
    sa.event.remove(sa.Engine, "commit", freeze)
    assert "taken over" in str(result.error) and ran == [1]


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
async def test_a_lock_that_is_never_released_ends_the_run(engine, replica):
    def reply(_):
        operator.exec_driver_sql("lock table andy_entries")
        return call("write")

    ran = []
    sessions, _ = await replica([reply], [tool(lambda: ran.append(1), name="write")])
    with engine.connect() as operator:
        running = asyncio.ensure_future((await sessions.open("s")).run("go"))
        has_ended = (await asyncio.wait([running], timeout=60))[0]
    assert has_ended and "lock timeout" in str((await running).error) and ran == []


@pytest.mark.parametrize("fails_at", ["result", "start"])
async def test_a_failed_write_stops_the_run_before_its_next_side_effect(replica, sql, fails_at):
    ran = []

    def fail_writes(_=None):
        sql("alter table andy_entries rename to hidden")
        return [call("charge"), call("notify")]

    def charge():
        ran.append("charge")
        if fails_at == "result":
            fail_writes()

    tools = [charge, tool(lambda: ran.append("notify"), name="notify")]
    first, _ = await replica(
        [fail_writes if fails_at == "start" else [call("charge"), call("notify")]], tools
    )
    result = await (await first.open("s")).run("go")
    assert result.stop_reason == "error" and isinstance(result.error, StoreError)
    assert ran == ["charge"] * (fails_at == "result")
    sql("alter table hidden rename to andy_entries")
    second, _ = await replica(
        [[call("charge"), call("notify")], "done"][fails_at == "result" :], tools
    )
    assert (await (await second.open("s")).resume()).success and ran == ["charge", "notify"]


async def test_a_start_whose_write_failed_is_not_stored_once_the_store_is_back(replica, sql, url):
    ran = []
    tools = [tool(lambda: ran.append(1), name="charge")]
    first, _ = await replica([call("charge")], tools)
    session = await first.open("s")
    with refusing(sql, url, "call_started"):
        assert isinstance((await session.run("go")).error, StoreError)
    second, _ = await replica(["done"], tools)  # the reply was kept, and its call has yet to run
    assert (await (await second.open("s")).resume()).success and ran == [1]


async def test_an_owner_cannot_append_to_a_journal_that_has_grown_behind_its_back(replica, sql):
    ran = []

    def reply(_):
        sql("update andy_sessions set length = length + 100")
        return call("charge")

    sessions, _ = await replica([reply], [tool(lambda: ran.append(1), name="charge")])
    result = await (await sessions.open("s")).run("go")
    assert "not as long as its owner expects" in str(result.error) and ran == []


async def test_a_result_is_durable_while_the_rest_of_its_round_still_runs(replica, sql):
    @tool(effect="read")
    async def quick() -> str:
        await watching.wait()  # so that the other call's start cannot carry this result with it
        return "A quick result."

    @tool(effect="read", timeout=10)
    async def watch() -> str:
        watching.set()
        stored = "select count(*) from andy_entries where tally = 'tool'"
        await until(lambda: sql(stored) == [(1,)])
        return "It is stored."

    watching = asyncio.Event()
    sessions, llm = await replica([[call("quick"), call("watch")], "done"], [quick, watch])
    await (await sessions.open("s")).run("go")
    assert "It is stored." in visible_text(llm.requests[-1])


@pytest.fixture
def own_postgres():
    """The shared server restarts more slowly with each database that a test leaves in it."""
    need(programs(), "PostgreSQL")
    with Postgres(fsync=False) as server:
        yield server


async def test_a_database_restart_in_mid_run_loses_nothing(own_postgres):
    postgres = own_postgres
    ran = []

    def charge() -> str:
        ran.append(1)
        postgres.crash()
        restarts.append(threading.Timer(0.2, postgres.start))
        restarts[0].start()
        return "charged"

    restarts, llm = [], ScriptedProvider(["one", call("charge"), "two"])
    container = AndyContainer(
        settings=Settings(store=postgres.new_database()), tools=[charge], llm_provider=llm
    )
    async with container.lifespan():
        session = await container.sessions().open("s")
        assert [(await session.run(text)).response for text in ("first", "second")] == [
            "one",
            "two",
        ]
        restarts[0].join()
        assert (
            ran == [1]
            and "charged" in await session.export()
            and len(await session.messages()) == 5
        )


async def test_a_full_disk_loses_nothing_that_was_acknowledged(tmp_path):
    program = """
import asyncio, resource, signal
from andy_engine import AndyContainer, Settings, StoreError
from andy_engine.testing import ScriptedProvider
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
async def main():
    llm = ScriptedProvider(["word " * 2000] * 99)
    container = AndyContainer(settings=Settings(store="sqlite:///andy.db"), llm_provider=llm)
    session = await container.sessions().open("s")
    try:
        while (await session.run("go")).success:
            print("acknowledged", flush=True)
    except StoreError:
        pass
asyncio.run(main())
"""
    acknowledged = len(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    container = AndyContainer(
        settings=Settings(store="sqlite:///andy.db"), llm_provider=ScriptedProvider(["ok"])
    )
    async with container.lifespan():
        session = await container.sessions().open("s")
        replies = [
            message
            for message in (await session.messages()).values()
            if message.kind == "assistant"
        ]
        assert 0 < acknowledged <= len(replies) < 99 and (await session.run("again")).success


@pytest.mark.parametrize("fault", ["kill", "stall"])
def test_real_processes_that_are_killed_or_stalled(url, fault):
    command = [sys.executable, ROOT / "benchmarks/crashes.py", "--store", url, f"--{fault}s"]
    done = subprocess.run(
        [*command, "8" if fault == "kill" else "1"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


async def test_what_version_1_stored_still_opens_and_resumes(tmp_path):
    shutil.copy(FIXTURES / "store-v1.db", tmp_path / "andy.db")
    refund = tool(lambda order: f"Refunded {order}", name="refund", needs_approval=True)
    llm = ScriptedProvider(["Refunded."])
    container = AndyContainer(
        settings=Settings(store="sqlite:///andy.db"), tools=[refund], llm_provider=llm
    )
    async with container.lifespan():
        session = await container.sessions().open("customer-7")
        state = await session.state()
        assert (await session.answer(state.pending[0].id, approve=True)).success
    assert (
        "Refunded A-1042" in visible_text(llm.requests[0]) and state.plan.items[0].text == "Refund"
    )

    agent, llm = scripted(["ok"])
    agent.restore_transcript((FIXTURES / "transcript-v1.json").read_text())
    await agent.process_message("hi")
    assert agent.current_plan == state.plan and "Refund A-1042" in user_texts(llm.requests[0])[0]


async def test_a_file_that_is_no_database_is_refused_untouched(tmp_path):
    (tmp_path / "andy.db").write_text(text := "not a database\n" * 100)
    with pytest.raises(StoreError, match="not a database"):
        await AndyContainer(settings=Settings(store="sqlite:///andy.db")).sessions().open("s")
    assert (tmp_path / "andy.db").read_text() == text


async def test_the_default_store_is_a_private_file_in_the_data_folder(tmp_path):
    async with (container := AndyContainer()).lifespan():
        await container.sessions().open("s")
    assert (tmp_path / "data/sessions.db").stat().st_mode & 0o777 == 0o600


async def test_a_store_s_password_is_never_shown(postgres):
    settings = Settings(
        store=postgres.new_database().replace("andy@", "andy:hunter22@") + "missing"
    )
    with pytest.raises(StoreError, match="does not exist") as caught:
        await AndyContainer(settings=settings).sessions().open("s")
    assert "hunter22" not in f"{caught.value} {settings!r}"
