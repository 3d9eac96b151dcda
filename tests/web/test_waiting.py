from fastapi import Request

from andy_engine import AssistantMessage, Budget, ProviderError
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


async def test_a_run_that_an_outage_stopped_is_shown_and_can_be_retried(replica):
    outage = ProviderError("db-7 is down", status=503, kind="transient")
    api = await replica(
        [call("look", key="a"), *[outage] * 12, "Back."], settings={"max_retries": 0}
    )
    assert (await api("POST", "/sessions/s/retry"))[0] == 404
    stopped = await api.say("Go")
    state = await api.reaches("idle")
    assert state["last_result"] == stopped and stopped["stop_reason"] == "provider_error"
    assert "db-7" not in str(state)

    for _ in range(11):  # more than the crashes that a run may have
        _, again = await api("POST", "/sessions/s/retry?wait=true")
        assert again["stop_reason"] == "provider_error"
    assert (await api("POST", "/sessions/s/retry", user="bob"))[0] == 404
    _, result = await api("POST", "/sessions/s/retry?wait=true")
    assert (result["response"], result["turn_count"]) == ("Back.", 2)
    assert result["run_id"] == stopped["run_id"]
    assert (await api("POST", "/sessions/s/retry"))[0] == 409


async def test_a_retry_does_not_renew_a_sessions_budget(replica):
    api = await replica(["Done."], session_budget=Budget(max_total_tokens=10))
    assert (await api.say("Go"))["stop_reason"] == "token_budget_exceeded"
    _, again = await api("POST", "/sessions/s/retry?wait=true")
    assert again["stop_reason"] == "token_budget_exceeded"

    await api.reaches("idle")
    session = await api.container.sessions().owned_by("ada").get("s")
    await session.configure(budget=Budget(max_total_tokens=100_000))
    assert (await api("POST", "/sessions/s/retry?wait=true"))[1]["response"] == "Done."


async def test_a_client_is_not_told_the_models_address(replica):
    api = await replica([AssistantMessage("Hi.", origin="openai-compatible:m@gpu-7/v1")])
    await api.say("Go")
    async with api.events() as read_to:
        shown = str(await read_to("completed")), str(await api("GET", "/sessions/s/transcript"))
    assert all("Hi." in text and "gpu-7" not in text for text in shown)
