"""Approvals and questions that outlast the process that asked."""

import asyncio

import pytest

from andy_engine import Hooks
from andy_engine.testing import FakeClock, call
from andy_tools import Permissions, tool
from tests.support.agents import collect, kinds, policy, results


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    async def act(what: str) -> str:
        ran.append(what)
        return f"did {what}"

    return [tool(act, name="charge"), tool(act, name="refund", needs_approval=True)]


async def test_pause_restart_approve_one_deny_one_and_resume_twice(replica, tools, ran):
    batch = [
        call("charge", what="charge"),
        call("refund", what="A"),
        call("refund", what="B"),
        call("charge", what="last"),
    ]
    first, _ = await replica([batch], tools)
    progress = collect((session := await first.open("s")).continuation_progress)
    tasks = asyncio.all_tasks()
    paused = await session.run("go")
    a, b = paused.pending
    await asyncio.sleep(0)
    assert (paused.stop_reason, kinds(progress)[-1], ran) == (
        "awaiting_input",
        "stopped",
        ["charge"],
    )
    assert (a.tool, a.arguments, asyncio.all_tasks()) == ("refund", {"what": "A"}, tasks)

    session = await (await replica([], tools))[0].open("s")
    state = await session.state()
    assert (state.status, state.pending) == ("awaiting_input", (a, b))
    assert (await session.resume()).pending == (a, b)
    assert (await session.answer(b.id, approve=False, text="Too late.")).pending == (a,)

    third, llm = await replica(["done"], tools)
    session = await third.open("s")
    result = await session.answer(a.id, approve=True)
    assert (result.response, result.run_id, result.turn_count) == ("done", paused.run_id, 2)
    assert ran == ["charge", "A", "last"] and "Too late." in results(llm.requests[0])[2].text
    assert [await session.resume() for _ in range(2)] == [None, None]
    with pytest.raises(LookupError, match="no pending request"):
        await session.answer(a.id, approve=False)


async def test_an_approval_fits_one_call_with_the_arguments_that_were_shown(replica, tools, ran):
    changes = iter([None, {"what": "other"}, {"what": "other"}, None])
    sessions, _ = await replica([call("refund", what="A")] * 2, tools)
    session = await sessions.open("s", hooks=Hooks(before_tool=lambda _: next(changes)))
    (shown,) = (await session.run("go")).pending
    (changed,) = (await session.answer(shown.id, approve=True)).pending
    assert (ran, changed.arguments) == ([], {"what": "other"})
    (repeated,) = (await session.answer(changed.id, approve=True)).pending
    assert (ran, repeated.arguments) == (["other"], {"what": "A"})


async def test_a_permission_request_and_a_question_pause_too(replica, folder):
    settings = {"builtin_tools": True, "working_directory": folder}
    write = call("write_file", path="a.txt", content="x")
    sessions, llm = await replica(
        [call("ask_user", question="Which?", options=["a", "b"]), write, write, "done"],
        [],
        settings,
    )
    session = await sessions.open("s")
    (question,) = (await session.run("go")).pending
    assert (question.type, question.text, question.options) == ("question", "Which?", ("a", "b"))
    with pytest.raises(ValueError, match="text="):
        await session.answer(question.id, approve=True)
    (approval,) = (await session.answer(question.id, text="a")).pending
    assert approval.always_rules == ("write_file(./a.txt)",) and not (folder / "a.txt").exists()
    assert (await session.answer(approval.id, approve=True, remember="always")).success
    assert results(llm.requests[1])[0].text == "a" and (folder / "a.txt").exists()


async def test_with_a_prompt_callback_nothing_pauses(replica, tools, ran):
    async def prompt(_):
        return "once"

    sessions, _ = await replica([call("refund", what="A"), "done"], tools, prompt=prompt)
    assert (await (await sessions.open("s")).run("go")).success and ran == ["A"]


@pytest.mark.parametrize("move_on", ["run", "cancel"])
async def test_moving_on_voids_what_was_pending(replica, tools, ran, move_on):
    sessions, _ = await replica([call("refund", what="A"), "ok"], tools)
    session = await sessions.open("s")
    (request,) = (await session.run("go")).pending
    await (session.run("never mind") if move_on == "run" else session.cancel())
    with pytest.raises(LookupError):
        await session.answer(request.id, approve=True)
    assert ran == [] and (await session.state()).status == "idle"


async def test_waiting_is_not_elapsed_time_and_a_run_keeps_its_limits_and_scope(
    replica, tools, ran
):
    clock = FakeClock()

    async def slowly(_):
        await clock.sleep(6)
        return call("refund", what="A")

    first, _ = await replica([slowly], tools, clock=clock)
    session = await first.open("s", continuation_policy=policy(2, max_elapsed_time=10))
    (request,) = (await session.run("go", permissions=Permissions(deny=["charge"]))).pending
    clock.advance(86_400)
    second, _ = await replica([call("charge", what="denied")], tools, clock=clock)
    result = await (await second.open("s", continuation_policy=policy(50))).answer(
        request.id, approve=True
    )
    assert (result.stop_reason, result.duration.total_seconds()) == (
        "continuation_total_turns_exceeded",
        6,
    )
    assert ran == ["A"]


async def test_answers_may_come_together_and_from_a_listener(replica, tools, ran):
    sessions, _ = await replica([[call("refund", what=what) for what in "AB"], "done"], tools)
    session, answered = await sessions.open("s"), asyncio.get_running_loop().create_future()

    async def approve_all(event):
        if event.result and len(event.result.pending) == 2:
            answers = (session.answer(request.id, approve=True) for request in event.result.pending)
            answered.set_result(await asyncio.gather(*answers))

    session.continuation_progress.subscribe(approve_all)
    await session.run("go")
    assert answered.done() and answered.result()[1].success and ran == ["A", "B"]


async def test_cancelling_needs_none_of_the_session_s_code(replica, tools):
    first, _ = await replica([call("refund", what="A")], tools)
    await (await first.open("s", hooks=Hooks())).run("go")
    session = await (await replica())[0].open("s")
    assert await session.cancel() == [] and (await session.state()).status == "idle"
