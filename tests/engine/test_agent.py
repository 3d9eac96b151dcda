"""Runs from the host's side: events, cancellation, steering, logging and resources."""

import asyncio
import gc
import logging
import subprocess
import sys
import weakref
from contextlib import aclosing
from dataclasses import FrozenInstanceError

import pytest
import structlog

from andy_engine import AgentBusyError, AndyContainer, Settings, SimpleAgent
from andy_engine.testing import ScriptedProvider, call, hang
from andy_tools import Image, ToolExecutor, ToolRegistry, tool
from tests.support.agents import (
    PNG,
    assert_round_trips,
    collect,
    entries,
    kinds,
    look,
    policy,
    results,
    scripted,
    until,
    user_texts,
)
from tests.support.wire import Say

ROUND = [call("look", key="a"), "All done"]


async def test_an_agent_works_without_the_container_and_streams_every_event():
    registry = ToolRegistry([look])
    agent = SimpleAgent(ScriptedProvider(ROUND), registry, ToolExecutor(registry))
    heard = collect(agent.events)
    events = [event async for event in agent.stream("go")]
    round = ["model_replied", "tool_started", "tool_called"]
    answer = ["text_delta", "text_delta", "model_called", "model_replied"]
    assert (
        kinds(events)
        == ["window_started", "message_added", "model_called", *round, *answer, "completed"]
        and events == heard
    )
    assert {event.run_id for event in events} == {events[-1].result.run_id}
    with pytest.raises(FrozenInstanceError):
        events[0].kind = "other"


async def test_listeners_sync_or_async_get_events_in_order_and_cannot_harm_the_run(caplog):
    agent, _ = scripted([*ROUND, "again"])
    heard, late = collect(agent.events), []

    async def slow(event):
        await asyncio.sleep(0)
        late.append(event)
        raise RuntimeError("listener")

    agent.events.subscribe(lambda event: 1 / 0)
    unsubscribe = agent.events.subscribe(slow)
    assert (await agent.process_message("go")).success
    assert late == heard and "listener_raised" in caplog.text
    unsubscribe()
    await agent.process_message("go")
    assert len(late) < len(heard)


async def test_a_listener_that_hangs_does_not_hold_the_run(clock):
    release = asyncio.Event()
    agent, _ = scripted(ROUND, clock=clock, continuation_policy=policy(max_elapsed_time=0.01))
    agent.events.subscribe(lambda event: release.wait())
    assert (await agent.process_message("go")).success
    release.set()


async def test_a_busy_agent_refuses_a_second_run_and_any_change_of_history():
    agent, llm = scripted([hang, "ok"])
    transcript = agent.export_transcript()
    running = asyncio.ensure_future(agent.process_message("first"))
    await until(lambda: llm.requests)
    for attempt in (
        agent.process_message("second"),
        anext(agent.stream("second")),
        agent.compact(),
    ):
        with pytest.raises(AgentBusyError):
            await attempt
    for change in (agent.clear_history, lambda: agent.restore_transcript(transcript)):
        with pytest.raises(AgentBusyError):
            change()
    running.cancel()
    await asyncio.wait([running])
    assert (await agent.process_message("third")).success
    assert user_texts(llm.requests[1]) == ["first", "third"]


@pytest.mark.parametrize("ending", ["cancelled", "killed"])
async def test_an_interrupted_call_gets_one_result_and_is_not_rerun(server, connect, ending):
    started = []

    async def slow() -> str:
        started.append(1)
        await asyncio.Event().wait()

    server.script(Say(calls=[("c1", "slow", {}), ("c2", "slow", {})]), "hello")
    agent = await connect([slow])
    progress = collect(agent.continuation_progress)
    running = asyncio.ensure_future(agent.process_message("go"))
    await until(lambda: started)
    saved = agent.export_transcript()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert progress[-1].stop_reason == entries(agent, "run_ended")[0]["stop_reason"] == "cancelled"
    reloaded = await connect([slow])
    reloaded.restore_transcript(saved if ending == "killed" else agent.export_transcript())
    assert (await reloaded.process_message("hi")).response == "hello"
    first, second = (m["content"] for m in server.bodies[1]["messages"] if m["role"] == "tool")
    assert "may have taken effect" in first and "not run" in second and started == [1]
    assert_round_trips(reloaded)


@pytest.mark.parametrize("system_prompt", ["", "Be brief."])
@pytest.mark.parametrize("kept", range(5))
@pytest.mark.parametrize("turns", [1, 2, 3])
async def test_no_cut_parts_a_call_from_its_result(server, connect, system_prompt, kept, turns):
    server.script(
        *(
            Say(calls=[(f"c{n}{i}", "look", {"key": f"{n}"}) for i in range(n)])
            for n in range(1, 5)
        ),
        "ok",
    )
    limits = policy(recent_tool_call_rounds=kept)
    agent = await connect(system_prompt=system_prompt, max_turns=turns, continuation_policy=limits)
    assert (await agent.process_message("go")).success  # the server refuses an unpaired history


@pytest.mark.parametrize("leave", ["close", "drop"])
async def test_leaving_a_stream_cancels_its_run_and_frees_the_agent(leave):
    agent, llm = scripted([call("look", key="a"), hang, "ok"])
    if leave == "close":
        async with aclosing(agent.stream("go")) as stream:
            await anext(stream)
            await until(lambda: len(llm.requests) == 2)
    else:
        async for _ in agent.stream("go"):
            await until(lambda: len(llm.requests) == 2)
            break
    assert (await agent.process_message("next")).response == "ok"
    assert [entry["stop_reason"] for entry in entries(agent, "run_ended")] == [
        "cancelled",
        "completed",
    ]


@pytest.mark.parametrize("is_async", [False, True])
async def test_pending_input_joins_after_a_whole_round_and_survives_a_checkpoint(is_async):
    queue = [["Use metric.", ["Like this:", Image(PNG)]]]
    take = lambda: queue.pop() if queue else None  # noqa: E731

    async def take_later():
        return take()

    script = [[call("look", key="a"), call("look", key="b")], call("look", key="c"), "ok"]
    agent, llm = scripted(
        script, max_turns=2, continuation_policy=policy(recent_tool_call_rounds=1)
    )
    agent.pending_input_provider = take_later if is_async else take
    await agent.process_message("go")
    assert [m.kind for m in llm.requests[1].messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "user",
        "user",
    ]
    checkpoint = llm.requests[2].messages[0]
    assert "Use metric." in checkpoint.text and checkpoint.images == (Image(PNG, "image/png"),)
    assert_round_trips(agent)


@pytest.mark.parametrize("script, turns", [(["ok"], 5), ([call("look", key="a")], 1)])
async def test_pending_input_is_left_alone_when_no_request_will_follow(script, turns):
    agent, _ = scripted(script, max_turns=turns)
    asked = []
    agent.pending_input_provider = lambda: asked.append(1)
    await agent.process_message("go")
    assert asked == []


async def test_a_long_result_is_cut_in_the_request_and_whole_in_the_transcript():
    text = "HEAD" + "x" * 5000 + "TAIL"
    agent, llm = scripted(
        [call("big"), "ok"], [tool(lambda: text, name="big")], max_tool_result_chars=500
    )
    await agent.process_message("go")
    shown = results(llm.requests[1])[0].text
    assert len(shown) <= 500 and shown.startswith("HEAD") and shown.endswith("TAIL")
    assert entries(agent, "tool")[0]["result"]["text"] == text


@pytest.mark.parametrize("message", ["", " \n", [], None, {"text": "hi"}, Image(b"<html>")])
async def test_a_bad_message_is_refused_before_anything_is_journalled(message):
    agent, _ = scripted([])
    with pytest.raises((TypeError, ValueError)):
        await agent.process_message(message)
    assert entries(agent, "run_started") == []


@pytest.mark.parametrize(
    "option, value",
    [
        ("max_turns", 0),
        ("max_output_tokens", "9"),
        ("max_context_tokens", -1),
        ("working_directory", "nowhere"),
        ("hooks", [print]),
        ("extra_body", {"k": object()}),
        ("max_turn", 3),
        ("budget", 100),
    ],
)
def test_a_bad_option_is_refused_by_name(option, value):
    with pytest.raises((TypeError, ValueError), match=option):
        scripted([], **{option: value})


async def test_the_host_s_structlog_gets_records_bound_to_the_run_without_content():
    def work(secret: str) -> str:
        structlog.get_logger().info("from_the_tool")
        raise ValueError(secret)

    agent, _ = scripted([call("work", secret="hunter2"), "ok"], [work])
    try:
        with structlog.testing.capture_logs([structlog.contextvars.merge_contextvars]) as records:
            result = await agent.process_message("my password is hunter2")
    finally:
        structlog.reset_defaults()
    assert {"window_started", "from_the_tool", "tool_raised", "completed"} <= {
        r["event"] for r in records
    }
    assert {record["run_id"] for record in records} == {result.run_id}
    assert "hunter2" not in str(records)


async def test_without_structlog_records_go_to_the_standard_logger(caplog):
    caplog.set_level(logging.INFO, "andy")
    result = await scripted(ROUND)[0].process_message("go")
    assert "event='completed'" in caplog.text and result.run_id in caplog.text


async def test_a_direct_run_prints_nothing_and_imports_nothing_heavy(server):
    program = f"""
import logging, sys
from andy_engine import AndyContainer, Settings
def fail(): raise ValueError
settings = Settings(model="gpt-4o", base_url={server.url!r})
agent = AndyContainer(settings=settings, tools=[fail]).agent()
assert [agent.process_message_sync("hi").response for _ in range(2)] == ["one", "two"]
assert not {{"litellm", "mcp", "jsonschema", "torch"}} & sys.modules.keys()
assert not logging.getLogger().handlers
"""
    server.script(Say(calls=[("c", "fail", {})]), "one", "two")
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", program]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


async def test_the_blocking_call_says_when_a_loop_is_running():
    with pytest.raises(RuntimeError, match="await process_message"):
        scripted([])[0].process_message_sync("go")


@pytest.mark.parametrize("route", ["direct", "openai"])
async def test_one_container_serves_one_event_loop_after_another(server, connect):
    server.always = "ok"
    agent = await connect()
    for _ in range(3):
        assert (await asyncio.to_thread(agent.process_message_sync, "hi")).success
    await until(lambda: server.connections == 0)


async def test_two_thousand_streamed_runs_a_third_cancelled_leave_nothing_behind(server):
    server.always = lambda body: (
        Say(calls=[("c", "look", {"key": "a"})]) if len(body["messages"]) == 1 else "ok"
    )
    container = AndyContainer(settings=Settings(model="m", base_url=server.url), tools=[look])
    agents, tasks_before = weakref.WeakSet(), asyncio.all_tasks()

    async def one(number):
        agents.add(agent := container.agent())
        async with aclosing(agent.stream("go")) as stream:
            async for event in stream:
                if number % 3 == 0 and event.kind == ("window_started", "tool_started")[number % 2]:
                    return "cancelled"
        return event.result.stop_reason

    async with container.lifespan():
        for batch in range(40):
            reasons = await asyncio.gather(*(one(batch * 50 + n) for n in range(50)))
            assert set(reasons) == {"completed", "cancelled"}
        await until(lambda: server.connections <= 50)
    await until(lambda: server.connections == 0 and asyncio.all_tasks() == tasks_before)
    gc.collect()
    assert len(agents) == 0
