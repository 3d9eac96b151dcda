import asyncio
import json
from datetime import timedelta

import pytest

from andy_engine import Budget, Hooks, ProviderError
from andy_engine.testing import call, hang
from andy_tools import Deferred, Permissions, ToolContext, tool
from tests.support.agents import (
    look,
    notices,
    reaches,
    results,
    scripted,
    until,
    user_texts,
    visible_text,
)


@pytest.fixture
def started():
    return []


@pytest.fixture
def tools(started):
    @tool
    async def ship(context: ToolContext, timeout: float | None = None):
        started.append(context.call_key)
        return Deferred(timeout=timeout)

    @tool(needs_approval=True)
    async def pay(amount: int):
        started.append(amount)
        return f"paid {amount}"

    return [ship, pay, look]


async def test_a_result_is_delivered_once_from_any_replica(replica, tools, started):
    sessions, _ = await replica([[call("ship"), call("ship")]], tools)
    first, second = (await (await sessions.open("s")).run("Go")).pending
    assert (first.type, [first.call_key, second.call_key]) == ("result", started)

    other, llm = await replica(["Both sent."], tools)
    session = await other.open("s")
    with pytest.raises(ValueError, match="complete"):
        await session.answer(first.id, approve=True)
    with pytest.raises(LookupError):
        await session.complete("misspelt", 1)
    assert (await session.complete(second.call_key, {"id": 2})).pending == (first,)
    assert await session.complete(second.call_key, "again") is None
    assert (await session.complete(first.call_key, "one")).response == "Both sent."
    assert await session.complete(first.call_key, "again") is None
    assert [r.text for r in results(llm.requests[0])] == ["one", '{"id":2}'] and len(started) == 2


async def test_a_result_may_come_before_the_pause(replica):
    @tool
    async def quick(context: ToolContext):
        assert await (await elsewhere.get("s")).complete(context.call_key, "early") is None
        return Deferred()

    elsewhere, _ = await replica()
    sessions, llm = await replica([call("quick"), "Done."], [quick])
    assert (await (await sessions.open("s")).run("Go")).success
    assert [r.text for r in results(llm.requests[1])] == ["early"]


async def test_the_user_can_talk_meanwhile_and_the_result_wakes_the_session(
    replica, tools, started
):
    sessions, llm = await replica([call("ship"), "Not yet.", "It has gone."], tools)
    hide = Hooks(after_tool=lambda _, result: result.text.replace("4111", "****"))
    session = await sessions.open("s", hooks=hide)
    await session.run("Go")
    assert (await session.run("Done yet?", tool_selection=["look"])).pending == ()
    assert "still going" in results(llm.requests[1])[0].text
    assert [job.call_key for job in (await session.state()).jobs] == started
    assert await sessions.prune(0) == []

    assert (await session.complete(started[0], "card 4111")).response == "It has gone."
    assert "card ****" in llm.requests[2].messages[-1].text and notices(llm.requests[2]) == [
        "result"
    ]
    assert [t.name for t in llm.requests[2].tools] == ["look"]
    assert (await session.state()).jobs == ()


async def test_a_timeout_is_an_unknown_outcome_and_a_late_result_still_comes(
    replica, tools, started, clock
):
    sessions, llm = await replica(
        [call("ship", timeout=3600), "Unsure.", "Sent."], tools, clock=clock
    )
    session = await sessions.open("s")
    assert (await session.run("Go")).pending[0].due == clock.now() + 3600
    async with sessions.supervise():
        clock.advance(3601)
        await until(lambda: len(llm.requests) == 2)
        await reaches(session, "idle")
    assert results(llm.requests[1])[0].outcome_unknown
    assert (await session.complete(started[0], "late")).response == "Sent."


async def test_after_a_cancel_a_result_is_kept_and_starts_nothing(replica, tools, started):
    sessions, llm = await replica([call("ship"), "It went."], tools)
    session = await sessions.open("s")
    await session.run("Go")
    await session.cancel()
    assert await session.complete(started[0], "tracking 7") is None
    await session.run("Well?")
    assert "tracking 7" in visible_text(llm.requests[1])


@pytest.mark.parametrize("talks", [False, True])
async def test_a_child_can_wait(replica, tools, started, talks):
    steps = [call("agent", task="Ship"), call("ship"), "Waiting." if talks else "Shipped.", "Done."]
    sessions, llm = await replica(steps, tools)
    session = await sessions.open("s", enable_delegation=True)
    assert (await session.run("Go")).pending[0].origin == ("agent-1",)
    if talks:
        await session.run("Well?")
        assert "still going" in results(llm.requests[2])[0].text
    assert (await session.complete(started[0], "tracking 7")).response == "Done."
    assert "tracking 7" in visible_text(llm.requests[3 if talks else 2]) and len(started) == 1


async def test_an_agent_with_no_session_is_told_what_it_needs(tools):
    agent, llm = scripted([call("ship"), "Sorry."], tools)
    await agent.process_message("Go")
    assert "sessions().open" in results(llm.requests[1])[0].text


async def test_timers_and_scheduled_messages_fire_once_and_not_in_a_fork(replica, clock):
    sessions, _ = await replica([call("wait", seconds=600)], clock=clock)
    session = await sessions.open("s", enable_wait=True)
    await session.run("Sleep")
    await sessions.fork("s", copy_id="copy")
    for key in ("kept", "kept", "dropped"):
        assert (await session.submit("Report", key=key, at=timedelta(days=1))).status == "scheduled"
    assert await session.unschedule("dropped") and not await session.unschedule("dropped")
    assert [(m.key, m.text) for m in (await session.state()).scheduled] == [("kept", "Report")]

    one, llm = await replica(["Awake.", "Reported."], clock=clock)
    two, _ = await replica(llm, clock=clock)
    async with one.supervise(), two.supervise():
        for count, seconds in ((1, 601), (2, 86_400)):
            clock.advance(seconds)
            await until(lambda: len(llm.requests) == count)  # noqa: B023
            await reaches(session, "idle")
    assert results(llm.requests[0])[0].text == "600 seconds have passed."
    assert user_texts(llm.requests[1]) == ["Sleep", "Report"]
    llm.assert_finished()


async def test_a_supervisor_resumes_an_interrupted_run(replica):
    sessions, llm = await replica([hang])
    await (await sessions.open("nightly")).submit("Go")
    await until(lambda: llm.requests)
    await sessions.aclose()
    later, llm = await replica(["Done."])
    async with later.supervise():
        await reaches(await later.get("nightly"), "idle")
    llm.assert_finished()


async def test_a_notice_waits_for_an_approval_and_wakes_are_limited(replica, tools):
    sessions, llm = await replica([call("pay", amount=1), "Paid.", "One.", "Two.", "Three."], tools)
    session = await sessions.open("s", max_wakes=2)
    (request,) = (await session.run("Go")).pending
    assert await session.notify("Stock is low.") is None
    assert (await session.answer(request.id, approve=True)).success
    assert notices(llm.requests[1]) == ["host"]
    woken = [await session.notify(f"Notice {n}") for n in range(3)]
    assert [result and result.response for result in woken] == ["One.", "Two.", None]
    await session.run("Hello")
    assert llm.requests[-1].messages[-1].text == "Notice 2"


async def test_an_approval_can_be_edited_noted_and_repeated(replica, tools, started):
    sessions, llm = await replica([call("pay", amount=500), "Paid."], tools)
    session = await sessions.open("s")
    (request,) = (await session.run("Go")).pending
    with pytest.raises(ValueError, match="amount"):
        await session.answer(request.id, approve=True, arguments={"amount": "lots"})
    answer = {"approve": True, "arguments": {"amount": 50}, "text": "only fifty", "by": "max"}
    first, again = (
        await session.answer(request.id, **answer),
        await session.answer(request.id, **answer),
    )
    assert first.response == again.response == "Paid." and started == [50]
    assert all(part in results(llm.requests[1])[0].text for part in ("only fifty", '{"amount":50}'))
    assert [e["by"] for e in json.loads(await session.export())["entries"] if "by" in e] == ["max"]
    with pytest.raises(LookupError, match="otherwise"):
        await session.answer(request.id, approve=False)


async def test_an_edit_meets_the_gate_again(replica, folder):
    settings = {"builtin_tools": True, "working_directory": folder}
    sessions, llm = await replica(
        [call("write_file", path="a", content="x"), "No."], settings=settings
    )
    session = await sessions.open("s", permissions=Permissions(deny=["write_file(secret)"]))
    (request,) = (await session.run("Go")).pending
    await session.answer(request.id, approve=True, arguments={"path": "secret", "content": "x"})
    assert "refused" in results(llm.requests[1])[0].text and not [*folder.iterdir()]


async def test_an_approval_expires(replica, tools, started, clock):
    sessions, llm = await replica([call("pay", amount=5), "Not paid."], tools, clock=clock)
    session = await sessions.open("s", approval_timeout=timedelta(hours=1))
    (request,) = (await session.run("Go")).pending
    clock.advance(3601)
    with pytest.raises(LookupError, match="expired"):
        await session.answer(request.id, approve=True)
    async with sessions.supervise():
        await reaches(session, "idle")
    assert "expired" in results(llm.requests[1])[0].text and started == []


async def test_a_key_never_sends_twice_or_voids_an_approval(replica, tools):
    one, llm = await replica([call("pay", amount=5)], tools)
    two, _ = await replica(llm, tools)
    sessions = [await each.open("s") for each in (one, two, one, two)]
    await asyncio.gather(*(each.submit("Pay", key="k") for each in sessions))
    await reaches(sessions[0], "awaiting_input")
    await sessions[1].submit("Pay", key="k")
    with pytest.raises(ValueError, match="another message"):
        await sessions[0].submit("Other", key="k")
    state = await sessions[0].state()
    assert len(state.pending) == len(llm.requests) == 1 and state.queued == ()


async def test_a_repeated_message_gets_the_first_result(replica):
    sessions, _ = await replica(["One.", "Two."])
    session = await sessions.open("s")
    for key, response in (("a", "One."), ("b", "Two."), ("a", "One.")):
        assert (await (await session.submit("Hi", key=key)).result()).response == response


async def test_retry_goes_on_within_the_limits_that_the_run_had(replica):
    outage = ProviderError("down", status=503, kind="transient")
    sessions, _ = await replica(
        [call("look", key="a"), *[outage] * 12], settings={"max_retries": 0}
    )
    session = await sessions.open("s", max_turns=3)
    stopped = await session.run("Go")
    for _ in range(11):
        assert (await session.retry()).stop_reason == "provider_error"
    other, llm = await replica([call("look", key=key) for key in "bc"])
    session = await other.open("s", max_turns=50)
    result = await session.retry()
    assert (result.stop_reason, result.turn_count) == ("max_turns_exceeded", 3)
    assert result.run_id == stopped.run_id and user_texts(llm.requests[0]) == ["Go"]
    assert await session.retry() is None


async def test_retry_goes_on_once_a_budget_is_raised(replica):
    sessions, _ = await replica(["Done."])
    session = await sessions.open("s", budget=Budget(max_total_tokens=10))
    assert (await session.run("Go")).stop_reason == "token_budget_exceeded"
    assert (await session.retry()).stop_reason == "token_budget_exceeded"
    await session.configure(budget=Budget(max_total_tokens=100_000))
    assert (await session.retry()).response == "Done."


async def test_a_supervisor_leaves_a_run_that_needs_its_host_alone(replica, clock, caplog):
    @tool
    async def nap():
        return Deferred(until=timedelta(seconds=5))

    sessions, _ = await replica([call("nap"), "Awake."], [nap], clock=clock)
    session = await sessions.open("s")
    (timer,) = (await session.run("Go", values={"x": 1})).pending
    async with sessions.supervise():
        clock.advance(6)
        await until(lambda: "resume_failed" in caplog.text)
        for _ in range(10):
            clock.advance(1)
            await asyncio.sleep(0.03)
        assert caplog.text.count("resume_failed") == 1
        assert (await session.resume(values={"x": 1})).response == "Awake."
    assert await session.complete(timer.call_key, "too late") is None


async def test_a_wake_needs_the_values_of_the_run_before_it(replica):
    sessions, _ = await replica(["Hi.", "Noted."])
    session = await sessions.open("s")
    await session.run("Go", values={"tenant": "a"})
    with pytest.raises(ValueError, match="not stored"):
        await session.submit("Later", at=timedelta(hours=1), values={"tenant": "a"})
    with pytest.raises(ValueError, match="tenant"):
        await session.notify("News")
    assert (await session.notify("More", values={"tenant": "a"})).response == "Noted."


async def test_a_message_that_falls_due_behind_an_approval_keeps_its_place(replica, tools, clock):
    sessions, llm = await replica([call("pay", amount=1), "Done."], tools, clock=clock)
    session = await sessions.open("s")
    await session.run("Pay")
    for key in "ab":
        await session.submit(f"Scheduled {key}", key=key, at=timedelta(seconds=1))
    clock.advance(2)
    await session.notify("News")
    assert [each.key for each in (await session.state()).scheduled] == ["a", "b"]
    assert await session.unschedule("a")
    await session.submit("Moved", key="a", at=timedelta(days=1))
    await session.run("New")
    assert user_texts(llm.requests[1]) == ["Pay", "Scheduled b", "New"]
    assert [each.text for each in (await session.state()).scheduled] == ["Moved"]


async def test_a_command_with_a_key_runs_once(replica):
    sessions, llm = await replica(["One.", "Two."])
    session = await sessions.open("s")
    await session.submit("/clear", key="z", commands=True)
    await session.run("First")
    await session.submit("/clear", key="z", commands=True)
    await session.run("Second")
    assert user_texts(llm.requests[1]) == ["First", "Second"]


async def test_supervision_ends_even_as_it_ticks(replica, clock):
    sessions, _ = await replica([], clock=clock)
    async with asyncio.timeout(30), sessions.supervise():
        await (await sessions.open("s")).info()  # by now the first look is over
        clock.advance(1)
