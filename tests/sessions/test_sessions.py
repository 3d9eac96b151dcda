"""One contract for both databases."""

import asyncio
import json
from datetime import timedelta

import pytest

from andy_engine import (
    AndyContainer,
    AssistantMessage,
    Budget,
    Hooks,
    ModelReply,
    SessionBusyError,
    Settings,
    StoreError,
    Usage,
)
from andy_engine.testing import FakeClock, call, hang
from andy_tools import Image, Refuse, ToolContext, tool
from tests.support.agents import (
    PNG,
    collect,
    kinds,
    look,
    policy,
    results,
    scripted,
    until,
    user_texts,
)
from tests.support.wire import Say


def gate():
    """A tool that waits until it is let through."""
    entered, released = asyncio.Event(), asyncio.Event()

    async def wait() -> str:
        entered.set()
        await released.wait()
        return "through"

    return wait, entered, released


async def test_a_conversation_goes_on_in_another_process_exactly_as_it_was(replica):
    odd = tool(lambda: ["a\x00b\ud800 é", Image(PNG)], name="odd")
    first, one = await replica([call("odd"), "one", "three"], [odd])
    second, two = await replica(["two"], [odd])
    here = await first.open("c'; --", system_prompt="Be brief.", max_turns=5)
    await here.run("first\x00")
    await (await second.open("c'; --")).run("second")
    await here.run("third")
    assert two.requests[0].system_prompt == "Be brief."
    assert two.requests[0].messages[:3] == one.requests[1].messages
    assert user_texts(one.requests[2]) == ["first\ufffd", "second", "third"]
    agent, _ = scripted([])
    agent.restore_transcript(await here.export())
    assert [entry.kind for entry in agent.identity.history] == ["activation"] * 4


async def test_a_session_has_one_run_at_a_time_across_processes(replica):
    wait, entered, released = gate()
    first, _ = await replica([call("wait"), "done"], [wait])
    second, idle = await replica()
    running = asyncio.ensure_future((await first.open("s")).run("go"))
    await entered.wait()
    other = await second.open("s")
    for attempt in (
        other.run("no"),
        other.resume(),
        other.compact(),
        second.delete("s"),
        (await first.open("s")).run("no"),
    ):
        with pytest.raises(SessionBusyError):
            await attempt
    assert (await other.state()).status == "running" and idle.requests == []
    released.set()
    assert (await running).success and await other.resume() is None


async def test_submit_starts_queues_or_handles(replica):
    wait, entered, released = gate()
    first, llm = await replica([call("wait"), "done"], [wait])
    second, _ = await replica()
    session = await first.open("s")
    first.commands.register("/help", lambda session, rest: f"{session.id}: {rest}")
    started = await session.submit("/etc/hosts is wrong")
    await entered.wait()
    receipts = [
        started,
        await session.submit("one"),
        await (await second.open("s")).submit("two"),
        await session.submit("/HELP me"),
    ]
    released.set()
    assert [r.status for r in receipts] == ["started", "queued", "queued", "handled"] and receipts[
        3
    ].output == "s: me"
    assert (await started.result()).response == "done"
    assert user_texts(llm.requests[1]) == ["/etc/hosts is wrong", "one", "two"]


async def test_text_queued_too_late_to_join_a_run_starts_the_next(replica):
    async def answer(_):
        assert (await session.submit("and this")).status == "queued"
        return "first"

    sessions, llm = await replica([answer, "second"])
    progress = collect((session := await sessions.open("s")).continuation_progress)
    events = collect(session.events)
    assert (await session.run("go")).response == "first"
    assert [event.text for event in events if event.kind == "text_queued"] == ["and this"]
    await until(lambda: kinds(progress).count("completed") == 2)
    assert user_texts(llm.requests[1]) == ["go", "and this"]


@pytest.mark.parametrize("is_remote", [False, True])
async def test_cancelling_ends_the_run_and_hands_queued_text_back(replica, is_remote):
    wait, entered, _ = gate()
    first, llm = await replica([call("wait"), "next"], [wait], {"session_lease": 3})
    session = await first.open("s")
    started = await session.submit("go")
    await entered.wait()
    await session.submit("queued")
    canceller = await (await replica())[0].open("s") if is_remote else session
    assert await canceller.cancel() == ["queued"]
    assert (await started.result()).stop_reason == "cancelled" and await session.resume() is None
    await session.run("again")
    assert (
        user_texts(llm.requests[1]) == ["go", "again"]
        and results(llm.requests[1])[0].outcome_unknown
    )


@pytest.mark.parametrize("leave_at", ["tool_started", "text_delta"])
async def test_a_reader_that_goes_away_does_not_harm_the_run(replica, leave_at):
    sessions, _ = await replica([call("look", key="a"), "all the way"])
    progress = collect((session := await sessions.open("s")).continuation_progress)
    stream = session.stream("go")
    async for event in stream:
        if event.kind == leave_at:
            await stream.aclose()
            break
    await until(lambda: progress[-1].result)
    assert progress[-1].result.response == "all the way"


async def test_cancelling_the_caller_of_run_cancels_the_run_and_frees_the_session(replica):
    sessions, llm = await replica([hang, "ok"])
    session = await sessions.open("s")
    running = asyncio.ensure_future(session.run("go"))
    await until(lambda: llm.requests)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (await session.state()).status == "idle" and (await session.run("again")).success


async def test_storage_grows_linearly(replica, sql):
    page = tool(lambda n: "x" * 1000, name="page", effect="read")
    sessions, _ = await replica([*(call("page", n=n) for n in range(200)), "done"], [page])
    await (
        await sessions.open(
            "s", max_turns=20, continuation_policy=policy(300, max_checkpoint_chars=2000)
        )
    ).run("go")
    sizes = [size for (size,) in sql("select length(data) from andy_entries order by ref")]
    assert sum(sizes) < 200 * 2200 and sum(sizes[len(sizes) // 2 :]) < 0.55 * sum(sizes)


async def test_switching_model_keeps_the_history_and_holds_in_other_processes(url, server):
    server.script(Say(calls=[("c", "look", {"key": "a"})], thinking="Hmm"), "one", "two")
    models = {name: {"model": name, "base_url": server.url} for name in ("big", "small")}
    for turn in ("first", "second"):
        container = AndyContainer(settings=Settings(store=url, models=models), tools=[look])
        async with container.lifespan():
            session = await container.sessions().open("s")
            await session.run(turn)
            assert "Did you mean 'small'" in (await session.submit("/model smoll")).output
            await session.submit("/model small")
    assert [body["model"] for body in server.bodies] == ["big", "big", "small"]
    assert len(server.bodies[2]["messages"]) == 5 and "Hmm" not in json.dumps(server.bodies[2])


async def test_code_comes_from_a_definition_and_is_never_silently_dropped(replica):
    guard = Hooks(before_tool=lambda _: Refuse("Guarded."))
    first, _ = await replica(agents={"clerk": {"hooks": guard}})
    await first.open("defined", agent="clerk", max_turns=3)
    await first.open("ad hoc", hooks=guard)
    second, llm = await replica([call("look", key="a"), "ok"], agents={"clerk": {"hooks": guard}})
    await (await second.open("defined")).run("go")
    assert "Guarded." in results(llm.requests[1])[0].text
    with pytest.raises(ValueError, match="opened with hooks="):
        await (await second.open("ad hoc")).run("go")
    with pytest.raises(ValueError, match="No agent is defined as 'clerk'"):
        await (await (await replica())[0].open("defined")).run("go")


async def test_a_fork_from_an_earlier_message_is_a_rewind(replica):
    sessions, llm = await replica([call("look", key="a"), "one", "two", "other", "other"])
    original = await sessions.open("s", system_prompt="Kept.")
    for message in ("first", "second"):
        await original.run(message)
    before, (_, calling, answer, *_) = await original.export(), await original.messages()
    for at, shown in [(answer, 5), (calling, 4)]:
        copy = await sessions.fork("s", at=at)
        assert await copy.resume() is None
        await copy.run("instead")
        request = llm.requests[-1]
        assert (user_texts(request), len(request.messages), request.system_prompt) == (
            ["first", "instead"],
            shown,
            "Kept.",
        )
    assert await original.export() == before
    with pytest.raises(ValueError, match="not the ref of a message"):
        await sessions.fork("s", at=0)


async def test_listing_finding_deleting_and_pruning(replica):
    sessions, llm = await replica(["ok"] * 5, clock=(clock := FakeClock()))
    for name in ("ab", "abc", "abd", "x_y"):
        await (session := await sessions.open(name)).run(f"About {name}")
        clock.advance(86_400)
    assert [(info.id, info.title, info.status) for info in await sessions.list(1)] == [
        ("x_y", "About x_y", "idle")
    ]
    assert [(await sessions.find(prefix)).id for prefix in ("ab", "x")] == ["ab", "x_y"]
    for prefix, problem in [("a", "ambiguous.*'abd'"), ("%", "No session"), ("X", "No session")]:
        with pytest.raises(LookupError, match=problem):
            await sessions.find(prefix)
    assert sorted(await sessions.prune(timedelta(days=2.5))) == ["ab", "abc"]
    other, _ = await replica()
    await other.delete("x_y")
    await other.open("x_y")
    await session.run("fresh")
    assert user_texts(llm.requests[-1]) == ["fresh"]


async def test_statistics_by_period_model_agent_and_tool(replica):
    sessions, _ = await replica(
        [[call("look", key="a"), call("look")], "one", "two"],
        clock=(clock := FakeClock()),
        agents={"clerk": {}},
    )
    first = await (await sessions.open("a", agent="clerk")).run("go")
    clock.advance(86_400)
    second = await (await sessions.open("b")).run("go")
    await sessions.fork("a")
    found = await sessions.statistics()
    assert found.by_agent == {"clerk": first.usage, "default": second.usage}
    assert found.by_period == {"2023-11-14": first.usage, "2023-11-15": second.usage}
    assert found.by_model == {"scripted": found.total}
    assert (found.by_tool["look"].calls, found.by_tool["look"].failures) == (2, 1)


async def test_markdown_is_readable_or_full(replica):
    sessions, _ = await replica([call("look", key="```"), "# Done"])
    await (session := await sessions.open("s")).run("go")
    readable, full = [await session.export(form) for form in ("markdown", "full-markdown")]
    assert "> # Done" in readable and "Called `look" in readable and "value of" not in readable
    assert "``````\nvalue of ```\n``````" in full


@pytest.mark.parametrize(
    "damage, message",
    [
        ("update andy_meta set version = 3", "Upgrade andy-engine"),
        ("drop table andy_meta", "damaged"),
        ("drop table andy_inbox", "damaged"),
        ("delete from andy_entries where ref = 3", "entries are missing"),
        ("update andy_entries set data = '{' where ref = 3", "damaged"),
    ],
)
async def test_a_newer_or_damaged_store_is_refused_and_left_as_it_is(replica, sql, damage, message):
    await (await (await replica(["ok"]))[0].open("s")).run("go")
    sql(damage)
    before = sql("select * from andy_entries order by ref")
    with pytest.raises(StoreError, match=message):
        await (await (await replica())[0].open("s")).run("again")
    assert sql("select * from andy_entries order by ref") == before


async def test_later_options_are_stored_at_once(replica):
    sessions, _ = await replica()
    for prompt in ("Old.", "New."):
        await sessions.open("s", system_prompt=prompt)
    other, llm = await replica(["ok"])
    await (await other.open("s")).run("go")
    assert llm.requests[0].system_prompt == "New."


async def test_a_stored_budget_counts_what_other_processes_spent(replica):
    await (await replica())[0].open(
        "s", budget=Budget(max_total_tokens=2500), max_output_tokens=1000
    )
    reply, reasons = ModelReply(AssistantMessage("ok"), Usage(100, 900)), []
    for _ in range(3):
        reasons.append((await (await (await replica([reply]))[0].open("s")).run("go")).stop_reason)
    assert reasons == ["completed", "completed", "token_budget_exceeded"]


async def test_text_submitted_during_other_work_starts_its_own_run(replica):
    def whoami(context: ToolContext) -> str:
        return context.values["user"]

    sessions, llm = await replica([call("whoami"), "ok"], [whoami])
    session = await sessions.open("s")
    stale, receipt = await asyncio.gather(
        session.answer("stale", approve=True),
        session.submit("hi", values={"user": "ada"}),
        return_exceptions=True,
    )
    assert isinstance(stale, LookupError) and (await receipt.result()).success
    assert results(llm.requests[1])[0].text == "ada"


async def test_a_burst_of_submissions_is_delivered_once_each(replica):
    replicas = [(await replica(["ok"] * 20))[0] for _ in range(2)]
    handles = [await sessions.open("s") for sessions in replicas]
    await asyncio.gather(*(handles[n % 2].submit(f"text {n}") for n in range(12)))
    async with asyncio.timeout(30):
        while (state := await handles[0].state()).status != "idle" or state.queued:
            await asyncio.sleep(0.01)
    said = [
        message.text for message in (await handles[0].messages()).values() if message.kind == "user"
    ]
    assert sorted(said) == sorted(f"text {n}" for n in range(12))
