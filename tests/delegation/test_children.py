import asyncio
import json

import pytest

from andy_engine import AgentType, Budget, Hooks, Settings, SettingsError, TextDelta, ToolCalled
from andy_engine.testing import call, hang
from andy_tools import Permissions, Refuse, ToolSelection, tool
from tests.support.agents import (
    assert_round_trips,
    collect,
    look,
    policy,
    results,
    scripted,
    until,
    user_texts,
    visible_text,
)
from tests.support.cast import after
from tests.support.wire import Say


@pytest.fixture
def written():
    return []


@pytest.fixture
def write(written):
    return tool(lambda text="x": written.append(text), name="write")


def is_alone():
    return asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_child_has_its_own_context_and_reports_as_a_tool_result(start):
    container, cast = await start(
        {"root": [call("agent", task="find"), "Done."], "find": [call("look", key="a"), "It is A."]}
    )
    budget = Budget()
    agent = container.agent(enable_delegation=True, system_prompt="Be brief.", budget=budget)
    events = [event async for event in agent.stream("root")]
    result = events[-1].result
    assert results(cast.last("root"))[0].text == "[agent-1 finished]\nIt is A."
    assert "value of a" not in visible_text(cast.last("root")) and user_texts(
        cast.last("find")
    ) == ["find"]
    assert cast.last("find").system_prompt.startswith("Be brief.")
    assert (result.turn_count, result.usage.total_tokens, budget.usage.total_tokens) == (
        2,
        440,
        440,
    )
    assert budget.by_agent["agent-1"].total_tokens == 220
    assert [(e.origin, e.call.name) for e in events if isinstance(e, ToolCalled)] == [
        (("agent-1",), "look"),
        ((), "agent"),
    ]
    assert "".join(e.text for e in events if isinstance(e, TextDelta) and not e.origin) == "Done."
    assert_round_trips(agent)
    copy, _ = scripted([])
    copy.restore_transcript(await agent.children.transcript("agent-1"))
    assert copy.identity.name == "agent-1"


async def test_children_run_together_up_to_the_limits_on_number_and_depth(start):
    running, most, go = [], [], asyncio.Event()

    async def work(_):
        running.append(1)
        most.append(len(running))
        if len(running) == 2:
            go.set()
        await go.wait()
        await asyncio.sleep(0)
        running.pop()
        return "ok"

    scripts = {"root": [[call("agent", task="work")] * 6, "Done."], "work": [work]}
    container, cast = await start(
        scripts, settings={"max_concurrent_agents": 2, "max_agents": 5, "max_agent_depth": 1}
    )
    await container.agent(enable_delegation=True).process_message("root")
    assert [r.is_error for r in results(cast.last("root"))] == [False] * 5 + [True]
    assert max(most) == 2 and "agent" not in cast.offered("work")


async def test_a_child_that_loops_is_stopped_by_the_same_guard(start):
    container, cast = await start(
        {
            "root": [call("agent", task="loop"), "Done."],
            "loop": [call("look", key="a"), call("look", key="b")] * 5,
        }
    )
    assert (await container.agent(enable_delegation=True).process_message("root")).success
    (report,) = results(cast.last("root"))
    assert (
        report.is_error
        and "stopped: no_progress" in report.text
        and len(cast.requests["loop"]) == 5
    )


async def test_a_type_has_its_own_briefing_model_tools_and_turn_cap(connect, server, write):
    def asks(name, **arguments):
        return Say(calls=[("c", name, arguments)])

    kind = {
        "description": "Checks facts.",
        "briefing": "Doubt it.",
        "model": "small",
        "tools": ["look"],
        "max_turns": 2,
    }
    settings = {
        "models": {"small": {"model": "tiny", "base_url": server.url}},
        "agent_types": {"Fact-Checker": kind},
    }
    server.script(
        asks("agent", task="t", type="fact-checker"),
        asks("look", key="a"),
        asks("look", key="b"),
        "Done.",
    )
    agent = await connect([look, write], settings=settings, enable_delegation=True)
    await agent.process_message("Go")
    root, child, _, last = server.bodies
    assert "fact_checker: Checks facts." in json.dumps(
        root["tools"]
    ) and "Doubt it." not in json.dumps(root)
    assert child["model"] == "tiny" and child["messages"][0]["content"].endswith("Doubt it.")
    assert [t["function"]["name"] for t in child["tools"]] == ["look", "recall", "write_note"]
    assert "turns_exceeded" in last["messages"][-1]["content"]


@pytest.mark.parametrize(
    "types, message",
    [
        ({"x": {}}, "needs a description"),
        ({"explorer": {"model": "smal"}}, "agent_types.explorer.model"),
    ],
)
def test_a_wrong_type_is_reported_at_start_up(types, message):
    with pytest.raises(SettingsError, match=message):
        Settings(agent_types=types)


@pytest.mark.parametrize(
    "built, asked, kind, writes",
    [
        ({}, {}, "general", True),
        ({}, {}, "explorer", False),
        ({}, {}, "planner", False),
        ({}, {"permissions": Permissions(deny=["write"])}, "writer", False),
        ({"permissions": Permissions(deny=["write"])}, {}, "writer", False),
        ({}, {"tool_selection": ["look"]}, "writer", False),
        ({"tool_selection": []}, {}, "writer", True),
        ({"tool_selection": []}, {}, "general", True),
        ({"tool_selection": ["look"]}, {}, "general", False),
        ({"tool_selection": ToolSelection(exclude=["write"])}, {}, "general", False),
        (
            {"hooks": Hooks(before_tool=lambda c: Refuse("no") if c.name == "write" else None)},
            {},
            "writer",
            False,
        ),
    ],
)
async def test_the_ceiling_is_the_runs_and_not_an_agents_tool_list(
    start, write, written, built, asked, kind, writes
):
    scripts = {
        "root": [call("agent", task="middle"), "."],
        "middle": [call("agent", task="leaf", type=kind), "."],
        "leaf": [call("write"), "."],
    }
    types = {"writer": AgentType(description="Writes.", tools=["write"])}
    container, cast = await start(scripts, [look, write], {"agent_types": types})
    await container.agent(enable_delegation=True, **built).process_message("root", **asked)
    assert len(cast.requests["leaf"]) == 2 and bool(written) == writes


async def test_a_background_child_is_reached_while_it_runs_and_reports_before_the_end(start):
    sent = asyncio.Event()

    def note_sent(_):
        sent.set()
        return "Early answer."

    scripts = {
        "root": [
            call("agent", task="slow", background=True),
            [call("agent_send", agent_id="agent-1", text="Also b."), call("task_list")],
            note_sent,
            "Full answer.",
        ],
        "slow": [after(sent, call("look", key="a")), "Found both."],
    }
    container, cast = await start(scripts)
    result = await container.agent(enable_delegation=True).process_message("root")
    assert "agent-1: general: running: slow" in visible_text(cast.last("root"))
    assert user_texts(cast.last("slow")) == ["slow", "Also b."]
    assert (
        result.response == "Full answer."
        and visible_text(cast.last("root")).count("Found both.") == 1
    )


async def test_a_report_arrives_after_the_next_round_unless_it_was_read(start):
    scripts = {
        "root": [
            [call("agent", task=name, background=True) for name in "ab"],
            call("task_output", task_id="agent-2", wait=60),
            "Done.",
        ],
        "a": ["Report A."],
        "b": [call("look", key="b"), "Report B."],
    }
    container, cast = await start(scripts)
    await container.agent(enable_delegation=True).process_message("root")
    assert [visible_text(cast.last("root")).count(f"Report {name}.") for name in "AB"] == [1, 1]


async def test_a_finished_child_goes_on_with_its_context_in_a_later_run(start):
    scripts = {
        "root": [
            call("agent", task="find"),
            "One.",
            call("agent_send", agent_id="agent-1", text="More."),
            "Two.",
        ],
        "find": [call("look", key="a"), "A.", "B."],
    }
    container, cast = await start(scripts)
    await (await container.sessions().open("s", enable_delegation=True)).run("root")
    other, _ = await start(cast)
    await (await other.sessions().open("s")).run("again")
    assert "value of a" in visible_text(cast.last("find"))
    assert results(cast.last("root"))[-1].text == "[agent-1 finished]\nB."
    assert (await other.sessions().statistics()).by_tool["look"].calls == 1


async def test_the_task_tools_cover_children_and_commands(start):
    scripts = {
        "root": [
            [
                call("run_shell", command="sleep 60", background=True),
                call("agent", task="stuck", background=True),
            ],
            [
                call("task_list"),
                call("task_output", task_id="agent-1"),
                call("task_stop", task_id="agent-1"),
                call("task_stop", task_id=1),
                call("task_stop", task_id="agent-7"),
            ],
            "Done.",
        ],
        "stuck": [hang],
    }
    container, cast = await start(
        scripts, settings={"builtin_tools": True, "permissions": {"allow": ["run_shell"]}}
    )
    assert (await container.agent(enable_delegation=True).process_message("root")).success
    listed, output, child, command, absent = (r.text for r in results(cast.last("root"))[2:])
    assert "agent-1: general: running" in listed and "1: running: sleep 60" in listed
    assert "is running" in output and "stopped: cancelled" in child and "exited" in command
    assert "no agent 'agent-7'" in absent


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("ending", ["cancelled", "continuation_time_exceeded"])
async def test_cancelling_the_root_or_its_deadline_ends_the_tree(start, clock, background, ending):
    scripts = {
        "root": [call("agent", task="middle", background=background), hang],
        "middle": [call("agent", task="leaf")],
        "leaf": [hang],
    }
    container, cast = await start(scripts, clock=clock)
    agent = container.agent(enable_delegation=True, continuation_policy=policy(max_elapsed_time=10))
    progress = collect(agent.continuation_progress)
    running = asyncio.create_task(agent.process_message("root"))
    await until(lambda: cast.requests["leaf"])
    running.cancel() if ending == "cancelled" else clock.advance(10)
    await asyncio.wait([running])
    assert [len(event.origin) for event in progress if event.result] == [2, 1, 0]
    assert progress[-1].stop_reason == ending and is_alone()
    assert [child.status for child in await agent.children.list()] == ["finished"]


@pytest.mark.parametrize("background", [False, True])
async def test_a_grandchilds_approval_reaches_the_root_and_survives_a_restart(
    start, write, written, background
):
    refund = tool(write.function, name="refund", needs_approval=True)
    scripts = {
        "root": [call("agent", task="middle", background=background), "Done.", "Done."],
        "middle": [call("agent", task="leaf"), "Passed on."],
        "leaf": [[call("write", text="first"), call("refund", text="refund")], "Refunded."],
    }
    container, cast = await start(scripts, [write, refund])
    paused = await (await container.sessions().open("s", enable_delegation=True)).run("root")
    (request,) = paused.pending
    assert (request.tool, request.origin) == ("refund", ("agent-1", "agent-1")) and written == [
        "first"
    ]

    other, _ = await start(cast, [write, refund])
    session = await other.sessions().open("s")
    assert (await session.state()).pending == (request,)
    assert [child.status for child in await session.children.list()] == ["awaiting_input"]
    result = await session.answer(request.id, approve=True)
    assert result.success and written == ["first", "refund"] and len(cast.requests["leaf"]) == 2
    assert result.usage == (await session.state()).usage


async def test_with_no_session_a_childs_approval_goes_to_the_prompt_or_is_refused(
    start, write, written
):
    refund, askers = tool(write.function, name="refund", needs_approval=True), []
    scripts = {"root": [call("agent", task="leaf"), "."], "leaf": [call("refund"), "."]}
    for prompt in (None, lambda request: askers.append(request.context.identity.name) or "once"):
        container, _ = await start(scripts, [refund], prompt=prompt)
        await container.agent(enable_delegation=True).process_message("root")
    assert written == ["x"] and askers == ["agent-1"]


async def test_cancelling_a_paused_session_or_forking_it_leaves_no_child_to_resume(start):
    refund = tool(lambda: 1, name="refund", needs_approval=True)
    container, _ = await start(
        {"root": [call("agent", task="leaf")], "leaf": [call("refund")]}, [refund]
    )
    session = await container.sessions().open("s", enable_delegation=True)
    await session.run("root")
    copy = await container.sessions().fork("s")
    await session.cancel()
    for each in (session, copy):
        assert (await each.state()).pending == ()
        assert [child.stop_reason for child in await each.children.list()] == ["cancelled"]


@pytest.mark.parametrize("in_session", [False, True])
async def test_the_host_fans_out_sends_and_stops(start, in_session):
    scripts = {"a": ["A.", "A again."], "b": ["B."], "stuck": [hang], "root": ["Hello."]}
    container, cast = await start(scripts)
    owner = (
        await container.sessions().open("s", enable_delegation=True)
        if in_session
        else container.agent(enable_delegation=True)
    )
    assert [
        child.report for child in await owner.children.fan_out(["a", "b"], type="explorer")
    ] == ["A.", "B."]
    assert (await owner.children.send("agent-1", "More.")).report == "A again."
    waiting = asyncio.create_task(owner.children.fan_out(["stuck"]))
    await until(lambda: cast.requests["stuck"])
    assert [child.status for child in await owner.children.list()] == [
        "finished",
        "finished",
        "working",
    ]
    await owner.children.stop("agent-3")
    assert (await waiting)[0].stop_reason == "cancelled"
    with pytest.raises(LookupError, match="no type 'nope'"):
        await owner.children.fan_out(["a"], type="nope")
    await (owner.run if in_session else owner.process_message)("root")
    assert visible_text(cast.last("root")) == "root"


async def test_a_wrapped_agent_keeps_its_tools_and_passes_its_parents_gate(start, write, written):
    wipe = tool(write.function, name="wipe", effect="destructive")
    inner, _ = scripted(
        [[call("write", text="w"), call("wipe")], "Inner."],
        [write, wipe],
        permissions=Permissions(allow=["wipe"]),
    )
    container, cast = await start(
        {"root": [call("helper", task="t"), "."]},
        [inner.as_tool(name="helper", description="Helps.")],
    )
    budget = Budget()
    await container.agent(budget=budget).process_message("root")
    assert results(cast.last("root"))[0].text == "Inner." and written == ["w"]
    assert "agent-1" in budget.by_agent


@pytest.mark.parametrize("is_running", [False, True])
async def test_a_side_question_reads_the_view_and_leaves_only_its_cost(
    start, write, written, is_running
):
    go = asyncio.Event()

    async def second(request):
        if user_texts(request)[-1] != "Why?":
            return await after(go, "Done.")(request)
        return call("write")

    def later(request):
        return call("write") if "refused" not in visible_text(request) else "Because."

    container, cast = await start(
        {"root": [call("look", key="a"), second, later, later]}, [look, write]
    )
    session = await container.sessions().open("s")
    running = asyncio.create_task(session.run("root"))
    await until(lambda: len(cast.requests["root"]) == 2)
    if not is_running:
        go.set()
        await running
    answer = await session.side_question("Why?")
    assert (
        answer.response == "Because."
        and "value of a" in visible_text(cast.last("root"))
        and not written
    )
    go.set()
    assert (await running).response == "Done."
    assert (
        "Why?" not in await session.export() and (await session.state()).usage.total_tokens == 440
    )


async def test_a_wrapped_agent_cannot_take_file_tools_to_another_folder(start, folder):
    inner, _ = scripted([], settings={"builtin_tools": True}, working_directory=folder)
    container, cast = await start(
        {"root": [call("ask_agent", task="t"), "."]}, [inner.as_tool(description="Reads.")]
    )
    await container.agent().process_message("root")
    assert "must share its parent's working directory" in results(cast.last("root"))[0].text


@pytest.mark.parametrize("by_session", [False, True])
async def test_a_cancelled_fan_out_keeps_what_had_finished(start, by_session):
    container, cast = await start(
        {"a": ["A."], "stuck": [hang]}, settings={"max_concurrent_agents": 1}
    )
    session = await container.sessions().open("s", enable_delegation=True)
    waiting = asyncio.create_task(session.children.fan_out(["a", "stuck", "a"]))
    await until(lambda: cast.requests["stuck"])
    await session.cancel() if by_session else waiting.cancel()
    await asyncio.wait([waiting])
    children = await session.children.list()
    assert [(c.stop_reason, c.report[:2]) for c in children][::2] == [
        ("completed", "A."),
        ("cancelled", ""),
    ]
    assert not by_session or waiting.result() == children


async def test_side_questions_share_a_stored_budget(start):
    container, cast = await start({"root": ["Hello.", "Because."]})
    await (
        await container.sessions().open(
            "s", budget=Budget(max_total_tokens=1500), max_output_tokens=50
        )
    ).run("root")
    other, _ = await start(cast)
    session = await other.sessions().open("s")
    answers = await asyncio.gather(*(session.side_question("Why?") for _ in range(20)))
    assert {answer.stop_reason for answer in answers} == {"completed", "token_budget_exceeded"}
    assert (await session.state()).usage.total_tokens == 110 * len(cast.requests["root"]) <= 1500


async def test_a_paused_child_whose_type_is_gone_does_not_hold_the_session(start):
    refund = tool(lambda: 1, name="refund", needs_approval=True)
    scripts = {
        "root": [call("agent", task="leaf", type="old", background=True), "Done."],
        "leaf": [call("refund")],
    }
    container, cast = await start(
        scripts, [refund], {"agent_types": {"old": {"description": "Old."}}}
    )
    (request,) = (
        await (await container.sessions().open("s", enable_delegation=True)).run("root")
    ).pending
    other, _ = await start(cast, [refund])
    assert (await (await other.sessions().open("s")).answer(request.id, approve=True)).success


async def test_a_background_report_does_not_pass_by_a_result_hook(start):
    scripts = {
        "root": [
            call("agent", task="a", background=True),
            "Soon.",
            call("task_output", task_id="agent-1"),
            "Done.",
        ],
        "a": [call("look", key="a"), "Card 4111."],
    }
    container, cast = await start(scripts)
    hooks = Hooks(after_tool=lambda _, result: result.text.replace("4111", "****"))
    await container.agent(enable_delegation=True, hooks=hooks).process_message("root")
    assert "Card ****" in visible_text(cast.last("root")) and "4111" not in visible_text(
        cast.last("root")
    )
