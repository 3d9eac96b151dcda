from fastapi import Request

from andy_engine.testing import call
from andy_tools import Deferred, tool
from tests.support.agents import results


def is_carrier(request: Request):
    return request.headers.get("X-User") == "carrier"


async def test_only_the_carrier_completes_a_job(replica):
    ship = tool(lambda: Deferred(), name="ship")
    api = await replica([call("ship"), "Sent."], [ship], may_complete=is_carrier)
    (job,) = (await api.say("Go"))["pending"]
    body = {"owner": "ada", "session_id": "s", "call_key": job["call_key"], "result": {"id": 7}}
    assert (await api("POST", "/completions", body))[0] == 403
    assert (await api("POST", f"/sessions/s/answers/{job['id']}", {"text": "x"}))[0] == 422
    assert (await api("POST", "/completions", body | {"call_key": "x"}, "carrier"))[0] == 404
    for is_repeat in (False, True):
        assert await api("POST", "/completions", body, "carrier") == (202, {"is_repeat": is_repeat})
    await api.reaches("idle")
    assert results(api.container.llm_provider().requests[1])[0].text == '{"id":7}'


async def test_retried_posts_and_an_edit_within_the_approvers_limit(replica):
    paid = []

    @tool(needs_approval=True)
    def pay(amount: int):
        paid.append(amount)

    def approver(request: Request):
        is_manager = request.headers.get("X-User") == "max"
        return lambda waiting: is_manager and waiting.request.arguments["amount"] <= 100

    api = await replica([call("pay", amount=90), "Paid."], [pay], may_approve=approver)

    def post(text):
        path = "/sessions/s/messages?wait=true"
        return api("POST", path, {"text": text}, headers={"Idempotency-Key": "k"})

    (_, first), (_, again) = await post("Pay"), await post("Pay")
    assert first["pending"] == again["pending"] != [] and (await post("Other"))[0] == 422

    path = f"/approvals/{first['pending'][0]['id']}?wait=true"
    assert (await api("POST", path, {"approve": True, "arguments": {"amount": 900}}, "max"))[
        0
    ] == 403
    for _ in range(2):
        reply = await api("POST", path, {"approve": True, "arguments": {"amount": 50}}, "max")
        assert reply == (200, {"stop_reason": "completed"})
    assert paid == [50] and (await api("POST", path, {"approve": False}, "max"))[0] == 404
