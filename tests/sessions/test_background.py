import asyncio

import pytest

from andy_engine import ModelProfile
from andy_engine.testing import ScriptedProvider, call
from andy_tools import tool
from tests.support.agents import collect, kinds, reaches, results, until, visible_text


class Family:
    """One script for the parent and one for its children."""

    profile = ModelProfile("family")

    def __init__(self, parent, child):
        self.parent, self.child = ScriptedProvider(parent), ScriptedProvider(child)

    def complete(self, request, deltas=None):
        is_child = "sub-agent" in request.system_prompt
        return (self.child if is_child else self.parent).complete(request, deltas)

    async def aclose(self):
        pass


@pytest.fixture
def work():
    @tool(effect="idempotent")
    async def work():
        work.starts += 1
        await work.go.wait()
        return "worked"

    work.go, work.starts = asyncio.Event(), 0
    return work


OPTIONS = {"enable_delegation": True, "enable_background": True}
START = call("agent", task="Work", background=True)


async def test_a_child_outlives_runs_and_its_report_wakes_the_session(replica, work):
    llm = Family([START, "Started.", "Hello.", "Hi.", "It found 42."], [call("work"), "42"])
    sessions, _ = await replica(llm, [work], {"session_lease": 3})
    session = await sessions.open("s", **OPTIONS)
    events = collect(session.events)
    assert (await session.run("Go")).response == "Started."
    await until(lambda: work.starts)
    assert (await session.run("Hello")).response == "Hello."
    with pytest.raises(LookupError):
        await session.answer("none", approve=True)
    elsewhere = await (await replica())[0].get("s")
    assert (await elsewhere.submit("From afar")).status == "queued"
    await until(lambda: len(llm.parent.requests) == 4)
    assert [(t.id, t.status) for t in await session.tasks.list()] == [("agent-1", "running")]

    work.go.set()
    await until(lambda: len(llm.parent.requests) == 5)
    await reaches(session, "idle")
    assert "42" in llm.parent.requests[-1].messages[-1].text and work.starts == 1
    assert "task_ended" in kinds(events) and await session.tasks.output("agent-1") == "42"
    async for _, event in elsewhere.follow():
        if event.kind == "completed" and event.result.response == "It found 42.":
            break


async def test_a_background_child_survives_a_restart_and_can_ask(replica, work):
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    sessions, _ = await replica(Family([START, "Started."], [call("work")]), [work, pay])
    await (await sessions.open("s", **OPTIONS)).run("Go")
    await until(lambda: work.starts)
    await sessions.aclose()

    work.go.set()
    later, llm = await replica(Family(["Paid."], [call("pay"), "It is paid."]), [work, pay])
    session = await later.get("s")
    async with later.supervise():
        await reaches(session, "awaiting_input")
    await session.answer((await session.state()).pending[0].id, approve=True)
    await until(lambda: llm.parent.requests)
    await reaches(session, "idle")
    assert "It is paid." in visible_text(llm.parent.requests[0])


async def test_a_child_can_be_moved_and_stopped_and_the_model_cannot_restart_it(replica, work):
    again = call("agent_send", agent_id="agent-1", text="Go on")
    llm = Family([call("agent", task="Work"), "Moved.", again, "No."], [call("work")])
    session = await (await replica(llm, [work]))[0].open("s", **OPTIONS)
    running = asyncio.create_task(session.run("Go"))
    await until(lambda: work.starts)
    await session.tasks.move_to_background("agent-1")
    assert (await running).response == "Moved."
    await session.tasks.stop("agent-1")
    await reaches(session, "idle")
    await session.run("Well?")
    assert "stopped by the user" in visible_text(llm.parent.requests[2])
    assert "user stopped" in results(llm.parent.requests[3])[-1].text
    await session.tasks.delete("agent-1")
    assert await session.tasks.list() == []


async def test_a_child_that_a_call_waits_for_is_not_background_for_getting_a_message(replica, work):
    llm = Family([call("agent", task="Work"), "Done."], [call("work"), "42"])
    session = await (await replica(llm, [work]))[0].open("s", **OPTIONS)
    running = asyncio.create_task(session.run("Go"))
    await until(lambda: work.starts)
    await session.children.send("agent-1", "Hurry")
    assert [task.is_background for task in await session.tasks.list()] == [False]
    work.go.set()
    assert (await running).response == "Done."


async def test_cancel_ends_a_background_child(replica, work):
    session = await (await replica(Family([START, "Started."], [call("work")]), [work]))[0].open(
        "s", **OPTIONS
    )
    await session.run("Go")
    await until(lambda: work.starts)
    await session.cancel()
    assert (await session.info()).status == "idle"
    assert [task.status for task in await session.tasks.list()] == ["stopped"]


@pytest.fixture
def shell(folder):
    return {"builtin_tools": True, "working_directory": folder, "permissions": {"allow": ["*"]}}


async def test_a_command_is_moved_followed_and_wakes_the_session(replica, shell, folder):
    command = "echo begun; until [ -e go ]; do sleep 0.02; done; exit 3"
    sessions, llm = await replica(
        [call("run_shell", command=command), "Moved.", "Failed."], settings=shell
    )
    session = await sessions.open("s", enable_background=True)
    events = collect(session.events)
    running = asyncio.create_task(session.run("Go"))
    await until(lambda: "task_output" in kinds(events))
    await session.tasks.move_to_background((await session.tasks.list())[0].id)
    assert (await running).response == "Moved." and await session.tasks.output("1") == "begun\n"
    (folder / "go").touch()
    await until(lambda: len(llm.requests) == 3)
    assert "exited with code 3" in llm.requests[2].messages[-1].text
    assert [(t.status, t.exit_code) for t in await session.tasks.list()] == [("failed", 3)]


async def test_the_commands_of_a_parent_and_its_child_have_different_ids(replica, shell):
    own, childs = (call("run_shell", command=f"sleep {n}", background=True) for n in (100, 200))
    work = tool(asyncio.Event().wait, name="work", description="Never ends.")
    llm = Family([own, START, "Started."], [childs, call("work")])
    session = await (await replica(llm, [work], shell))[0].open("s", **OPTIONS)
    await session.run("Go")
    await until(lambda: len(llm.child.requests) == 2)
    ids = {task.title: task.id for task in await session.tasks.list()}
    assert ids["sleep 100"] == "1" and len(set(ids.values())) == 3
    await session.tasks.stop(ids["sleep 200"])
    assert [t.status for t in await session.tasks.list()] == ["running", "stopped", "running"]


async def test_a_command_that_the_user_stopped_is_not_started_again(replica, shell):
    sleep = call("run_shell", command="sleep 100")
    sessions, llm = await replica([sleep, sleep, "Stopped.", "Later."], settings=shell)
    session = await sessions.open("s")
    events = collect(session.events)
    receipt = await session.submit("Go")
    while not (tasks := await session.tasks.list()):
        await asyncio.sleep(0.01)
    await session.tasks.stop(tasks[0].id)
    await receipt.result()
    assert ["user stopped" in r.text for r in results(llm.requests[2])] == [True, True]
    await session.configure(max_turns=3)
    assert events[-1].kind == "options_changed" and events[-1].names == ("max_turns",)
