import asyncio
import json

import aiohttp

from andy_engine import AssistantMessage
from andy_engine.testing import ScriptedProvider, call, hang
from andy_tools import tool
from tests.support.agents import until, user_texts
from tests.support.cast import after
from tests.support.needs import npm_package
from tests.web.clients.page import Stumbling, mailer

CLIENT = """
const { HttpAgent } = require(process.argv[1]);
(async () => {
  const agent = new HttpAgent({ url: process.argv[2], headers: { "X-User": "ada" } });
  agent.addMessage({ id: "m1", role: "user", content: "Refund it" });
  let outcome;
  const watch = { onRunFinishedEvent: ({ event }) => { outcome = event.outcome; } };
  await agent.runAgent({}, watch);
  const [asked] = outcome.interrupts;
  const payload = { approved: true, clickedAt: 1 };
  const resume = [{ interruptId: asked.id, status: "resolved", payload }];
  await agent.runAgent({ resume }, watch);
  console.log(JSON.stringify({ asked, outcome, state: agent.state, messages: agent.messages }));
})();
"""


async def test_the_official_ag_ui_client_shows_text_tools_plan_and_approvals(replica):
    calls = call("update_plan", items=[{"text": "Refund"}]), call("refund", order="A")
    llm = Stumbling([AssistantMessage("One moment.", calls, reasoning="Hm."), "It is done."])
    refund = tool(lambda order: "Refunded.", name="refund", needs_approval=True)
    api = await replica(llm, [refund], {"retry_base_delay": 0}, {"enable_planning": True})
    node = await asyncio.create_subprocess_exec(
        "node", "-e", CLIENT, npm_package("@ag-ui/client"), f"{api.url}/ag-ui", stdout=-1, stderr=-1
    )
    output, errors = await node.communicate()
    assert node.returncode == 0 and not errors, errors.decode()
    seen = json.loads(output)
    said = [m for m in seen["messages"] if m["role"] != "reasoning"]
    assert [m["role"] for m in said] == ["user", "assistant", "tool", "tool", "assistant"]
    assert [said[n]["content"] for n in (1, 3, 4)] == ["One moment.", "Refunded.", "It is done."]
    assert seen["asked"]["toolCallId"] == said[1]["toolCalls"][1]["id"]
    assert seen["state"]["plan"]["items"][0]["text"] == "Refund" and seen["outcome"] == {
        "type": "success"
    }


async def test_ag_ui_reports_a_limit_as_an_error_and_refuses_a_run_with_nothing_new(replica):
    api = await replica([call("look", key="a")], options={"max_turns": 1})
    run = {"threadId": "s", "runId": "r", "messages": []}
    assert (await api("POST", "/ag-ui", run))[0] == 422
    _, stream = await api(
        "POST", "/ag-ui", run | {"messages": [{"id": "1", "role": "user", "content": "Go"}]}
    )
    last = json.loads(stream.strip().rpartition("data: ")[2])
    assert (last["type"], last["code"]) == ("RUN_ERROR", "max_turns_exceeded")


def run_of(text, run="r"):
    return {
        "threadId": "s",
        "runId": run,
        "messages": [{"id": "1", "role": "user", "content": text}],
    }


async def hang_up(api, path, llm):
    async with aiohttp.ClientSession(headers={"X-User": "ada"}) as http:
        await http.post(api.url + path, json=run_of("Go"))
        await until(lambda: llm.requests)


async def test_an_ag_ui_run_outlasts_its_connection_and_asking_again_joins_or_replays_it(replica):
    llm = ScriptedProvider([after(go := asyncio.Event(), call("mail", to="bo")), "Sent.", "Hello."])
    api = await replica(llm, [mailer(sent := [])])
    await hang_up(api, "/ag-ui", llm)
    async with aiohttp.ClientSession(headers={"X-User": "ada"}) as http:
        joined = await http.post(f"{api.url}/ag-ui", json=run_of("Go", "another"))
        go.set()
        assert "Sent." in await joined.text()
    assert "Sent." in (await api("POST", "/ag-ui", run_of("Go")))[1] and sent == ["bo"]
    assert "Hello." in (await api("POST", "/ag-ui", run_of("Other words, the same ids")))[1]
    assert user_texts(llm.requests[-1]) == ["Go", "Other words, the same ids"]


async def test_any_ag_ui_client_may_ask_that_hanging_up_stop_the_run(replica):
    api = await replica(llm := ScriptedProvider([hang]))
    await hang_up(api, "/ag-ui?on_disconnect=stop", llm)
    await api.reaches("idle")


async def test_a_shutdown_is_not_taken_for_stop(replica):
    api = await replica(llm := ScriptedProvider([hang]))
    stream = asyncio.create_task(api("POST", "/ag-ui?on_disconnect=stop", run_of("Go")))
    await until(lambda: llm.requests)
    await api.stop()
    await asyncio.gather(stream, return_exceptions=True)
    async with (await replica(["Done."])).events() as read_to:
        assert "stopped" not in [event["kind"] for _, event in await read_to("completed")]


async def test_half_an_emoji_or_deep_nesting_breaks_no_ag_ui_stream(replica):
    steps, half = [call("update_plan", items=[{"text": "Go"}]), "Done."], "\ud83d"
    api = await replica(steps, options={"enable_planning": True})
    _, stream = await api("POST", "/ag-ui", run_of("Go", half) | {"state": {"title": half}})
    assert "STATE_SNAPSHOT" in stream and "RUN_FINISHED" in stream
    resume = [{"interruptId": "gone", "status": "resolved", "payload": {"colour": half}}]
    assert (await api("POST", "/ag-ui", run_of("Go") | {"resume": resume}))[0] == 404
    for bad in [{"threadId": half}, {"state": {"a": json.loads("[" * 300 + "]" * 300)}}]:
        assert (await api("POST", "/ag-ui", run_of("Go") | bad))[0] == 422
