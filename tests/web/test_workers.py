import asyncio
import json
import shutil
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from temporalio.client import Client

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider, call, hang
from andy_engine.workers import run_worker
from andy_tools import Deferred, ToolContext, tool
from tests.support.agents import look, results, until, user_texts
from tests.support.cast import after
from tests.support.needs import need
from tests.support.temporal import free_port, temporal_server
from tests.support.traces import Collector, assert_each_request_has_its_trace, refund


@pytest.fixture(scope="module")
def temporal():
    need(shutil.which("temporal"), "Temporal's command")
    with temporal_server() as address:
        yield address


@pytest.fixture
def settings(temporal, postgres, request):
    return {
        "store": postgres.new_database(),
        "temporal_address": temporal,
        "temporal_task_queue": request.node.name,
        "drain_timeout": 0,
        "session_lease": 3,
    }


@pytest.fixture
async def worker(settings):
    async with AsyncExitStack() as stack:

        def start(steps, tools=(look,), listeners=()):
            container = AndyContainer(
                settings=Settings(**settings),
                tools=tools,
                llm_provider=(llm := ScriptedProvider(steps)),
                agents={"a": {}},
                listeners=listeners,
            )
            working = asyncio.create_task(run_worker(container, stop := asyncio.Event()))

            async def finish():
                stop.set()
                await working

            stack.push_async_callback(finish)
            llm.finish = finish
            return llm

        yield start


async def test_steering_and_answers_reach_a_worker_and_a_paused_run_holds_none(
    replica, worker, settings
):
    ran, go = [], asyncio.Event()

    @tool(needs_approval=True)
    async def refund(context: ToolContext):
        ran.append(context.values["user_id"])

    api = await replica(settings=settings)
    llm = worker([after(go, call("look", key="a")), call("refund"), "Done."], [look, refund])
    waiting = asyncio.create_task(api.say("Go"))
    await until(lambda: llm.requests)
    assert (await api.say("Also this", wait=False))["status"] == "queued"
    go.set()
    (request,) = (await waiting)["pending"]
    client = await Client.connect(settings["temporal_address"])
    workflow = client.get_workflow_handle(f"{settings['temporal_task_queue']}/web/ada/s")
    await asyncio.wait_for(workflow.result(), 30)
    assert "Also this" not in (await workflow.fetch_history()).to_json()

    _, result = await api(
        "POST", f"/sessions/s/answers/{request['id']}?wait=true", {"approve": True}
    )
    assert result["response"] == "Done." and ran == ["ada"]
    assert user_texts(llm.requests[-1]) == ["Go", "Also this"]


async def test_cancel_reaches_a_worker_and_the_limit_counts_waiting_runs(replica, worker, settings):
    api = await replica(settings=settings | {"max_concurrent_runs": 1})
    await api.say("Go", wait=False)
    assert (await api("POST", "/sessions/other/messages", {"text": "Go"}))[0] == 429
    llm = worker([hang])
    await until(lambda: llm.requests)
    await api("POST", "/sessions/s/cancel")
    async with api.events() as read_to:
        assert (await read_to("stopped"))[-1][1]["result"]["stop_reason"] == "cancelled"


async def test_a_stopping_worker_hands_its_run_on(replica, worker, settings):
    ran = []
    tools = [tool(lambda: ran.append(1), name="pay")]
    api, first = await replica(settings=settings), worker([call("pay"), hang], tools)
    waiting = asyncio.create_task(api.say("Go"))
    await until(lambda: len(first.requests) == 2)
    await first.finish()
    worker(["Done."], tools)
    assert (await waiting)["response"] == "Done." and ran == [1]


async def test_a_message_taken_while_temporal_is_down_is_dispatched_later(
    replica, worker, settings
):
    cut_off = await replica(settings=settings | {"temporal_address": f"127.0.0.1:{free_port()}"})
    assert (await cut_off.say("Go", wait=False))["status"] == "started"
    worker(["Done."])
    async with (await replica(settings=settings)).events() as read_to:
        assert (await read_to("completed"))[-1][1]["result"]["response"] == "Done."


async def test_a_worker_that_temporal_has_given_up_on_finishes_its_write(
    replica, worker, settings, caplog
):
    caplog.set_level("DEBUG", "temporalio.worker")
    started, go = asyncio.Event(), asyncio.Event()

    @tool
    async def pay():
        started.set()
        await go.wait()
        return "paid"

    api, llm = await replica(settings=settings), worker([call("pay"), "Done."], [pay])
    waiting = asyncio.create_task(api.say("Go"))
    await started.wait()
    client = await Client.connect(settings["temporal_address"])
    await client.get_workflow_handle(f"{settings['temporal_task_queue']}/web/ada/s").terminate()
    await until(lambda: "Cancelling activity" in caplog.text)
    go.set()
    assert (await waiting)["response"] == "Done."
    assert [result.text for result in results(llm.requests[-1])] == ["paid"]


async def test_a_timer_fires_on_a_worker(replica, worker, settings):
    nap = tool(lambda: Deferred(until=timedelta(seconds=0.5), result="rested"), name="nap")
    api, llm = await replica(settings=settings), worker([call("nap"), "Done."], [nap])
    assert (await api.say("Go"))["stop_reason"] == "awaiting_input"
    await api.stop()
    await until(lambda: len(llm.requests) == 2)
    assert results(llm.requests[1])[0].text == "rested"


async def test_each_request_has_its_own_trace_from_route_to_worker(replica, worker, settings):
    settings["session_lease"] = 60  # no sweep, which has no trace, may get in before a route
    seen = Collector()
    api = await replica(settings=settings, telemetry={"tracer_provider": seen.traces})
    await api("PUT", "/sessions/s")
    worker([call("refund"), "Done.", "Hello."], [refund], [seen.listener(), seen.hold])
    client = await Client.connect(settings["temporal_address"])
    await assert_each_request_has_its_trace(api, seen)

    workflow = client.get_workflow_handle(f"{settings['temporal_task_queue']}/web/ada/s")
    history = await workflow.fetch_history()
    signals = [e.workflow_execution_signaled_event_attributes for e in history.events]
    sent = [json.loads(each.data) for signal in signals for each in signal.input.payloads]
    assert [[*carrier] for carrier in sent] == [["traceparent"]] * 3  # one workflow, no baggage


async def test_a_run_that_is_handed_on_stays_in_its_trace(replica, worker, settings):
    settings["session_lease"] = 60
    seen = Collector()
    api = await replica(settings=settings, telemetry={"tracer_provider": seen.traces})
    await api.say("Go", wait=False)
    first = worker([hang], listeners=[seen.listener()])
    await until(lambda: first.requests)
    await first.finish()
    worker(["Done."], listeners=[seen.listener()])
    await until(lambda: len(seen.spans("invoke_agent")) == 2)
    left, ended = seen.spans("invoke_agent")
    assert left.parent == ended.parent and seen.path(ended).startswith("POST")


async def test_a_workflow_started_with_only_the_ids_is_carried_on(replica, worker, settings):
    """That is how the first release starts one."""
    cut_off = await replica(settings=settings | {"temporal_address": f"127.0.0.1:{free_port()}"})
    await cut_off.say("Go", wait=False)
    client, queue = (
        await Client.connect(settings["temporal_address"]),
        settings["temporal_task_queue"],
    )
    workflow = await client.start_workflow(
        "andy.run",
        {"session_id": "web/ada/s", "user_id": "ada"},
        id=f"{queue}/web/ada/s",
        task_queue=queue,
        start_signal="wake",
    )
    llm = worker(["Done."])
    await asyncio.wait_for(workflow.result(), 30)
    assert len(llm.requests) == 1
