"""The router's owners, definitions and approvers."""

import asyncio

import jsonschema
from fastapi import Request

from andy_engine import AgentDefinition, RunScope
from andy_engine.testing import call
from andy_tools import ToolContext, tool


@tool(needs_approval=True)
async def pay(context: ToolContext) -> str:
    return f"paid for {context.deps}"


def managers(request: Request):
    async def rule(waiting):
        return waiting.owner == "ada"

    return rule if request.headers.get("X-User") == "max" else None


async def hang(_):
    await asyncio.Event().wait()


async def test_a_manager_approves_and_the_run_goes_on_in_its_owners_scope(replica):
    steps = [call("pay"), call("pay"), lambda request: request.messages[-1].result.text]
    api = await replica(
        steps,
        [pay],
        options={"run_scope": lambda run: RunScope(deps=run.owner)},
        may_approve=managers,
    )
    (own,), (bobs,) = (
        (await api.say("Pay"))["pending"],
        (await api.say("Pay", user="bob"))["pending"],
    )
    yes, resume = (
        {"approve": True},
        [{"interruptId": own["id"], "status": "resolved", "payload": True}],
    )

    assert (await api("POST", f"/sessions/s/answers/{own['id']}", yes))[0] == 403
    run = {"threadId": "s", "runId": "r", "messages": [], "resume": resume}
    assert (await api("POST", "/ag-ui", run))[0] == 403
    assert await api("GET", "/approvals") == (200, [])
    _, (listed,) = await api("GET", "/approvals", user="max")
    assert (listed["owner"], listed["session_id"], listed["request"]) == ("ada", "s", own)
    assert (await api("POST", f"/approvals/{bobs['id']}", yes, "max"))[0] == 404
    assert (await api("GET", "/sessions/s", user="max"))[0] == 404

    path = f"/approvals/{own['id']}?wait=true"
    assert await api("POST", path, yes, "max") == (200, {"stop_reason": "completed"})
    assert "paid for ada" in str(await api("GET", "/sessions/s/transcript"))
    assert (await api("POST", path, {"approve": False}, "max"))[0] == 404
    assert await api("GET", "/approvals", user="max") == (200, [])


async def test_each_message_may_choose_its_definition(replica):
    def by_plan(request: Request):
        return request.query_params.get("plan")

    prompt = [lambda request: request.system_prompt] * 3
    agents = [AgentDefinition(name, system_prompt=name) for name in ("free", "paid")]
    api = await replica(prompt, agents=agents, agent=by_plan)
    for plan, expected in [("&plan=free", "free"), ("&plan=paid", "paid"), ("", "paid")]:
        _, result = await api("POST", f"/sessions/s/messages?wait=true{plan}", {"text": "Hi"})
        assert result["response"] == expected


async def test_an_owners_limit_on_runs_covers_every_replica_and_nobody_else(replica):
    first, second = [await replica([hang] * 3, max_runs_per_owner=2) for _ in range(2)]
    sent = await asyncio.gather(
        *(first("POST", f"/sessions/{n}/messages", {"text": "Go"}) for n in "abcd")
    )
    assert sorted(status for status, _ in sent) == [202, 202, 429, 429]
    assert (await second("POST", "/sessions/e/messages", {"text": "Go"}))[0] == 429
    assert (await second.say("Go", False, user="bob"))["status"] == "started"


async def test_a_failed_scope_ends_the_wait_without_its_wording(replica):
    def broken(_):
        raise ConnectionError("hunter2")

    result = await (await replica(options={"run_scope": broken})).say("Hi")
    assert result["error"] == "ConnectionError" and "hunter2" not in str(result)


async def test_responses_are_as_openapi_describes_them(replica):
    plan = call("update_plan", items=[{"text": "Pay", "status": "pending"}])
    api = await replica([[plan, call("pay")], "ok", "ok"], [pay], options={"enable_planning": True})
    _, document = await api("GET", "/openapi.json")

    async def check(method, route, body=None, query="", **values):
        status, reply = await api(method, route.format(**{"id": "s"} | values) + query, body)
        described = document["paths"][route][method.lower()]["responses"][str(status)]
        schema = described["content"]["application/json"]["schema"]
        assert schema
        jsonschema.validate(reply, schema | {"components": document["components"]})
        return reply

    paused = await check("POST", "/sessions/{id}/messages", {"text": "Pay"}, "?wait=true")
    for route in ("/sessions", "/sessions/{id}", "/approvals", "/sessions/{id}/transcript"):
        assert await check("GET", route)
    await check("GET", "/sessions/{id}", id="missing")
    await check("POST", "/approvals/{request_id}", {"approve": 1}, request_id="x")
    request_id = paused["pending"][0]["id"]
    await check("POST", "/approvals/{request_id}", {"approve": True}, request_id=request_id)
    await check("POST", "/sessions/{id}/messages", {"text": "More"})
    await check("POST", "/sessions/{id}/cancel")


async def test_a_denial_ends_a_run_whose_definition_is_gone(replica):
    (asked,) = (await (await replica([call("pay")], [pay])).say("Pay"))["pending"]
    api, path = await replica(agents=[AgentDefinition("b")], agent="b"), f"/approvals/{asked['id']}"
    assert (await api("POST", path, {"approve": True}))[0] == 409
    assert await api("POST", f"{path}?wait=true", {"approve": False}) == (
        200,
        {"stop_reason": "cancelled"},
    )
