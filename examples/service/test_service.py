"""How a host tests its service: the real routes and tools, and a scripted model."""

import asyncio
from types import SimpleNamespace

import pytest
from app import CARRIER_TOKEN, create_app
from database import Database
from fastapi.testclient import TestClient
from shop import build_container, support
from stand_in import StandIn

from andy_engine import ModelRequest, UserMessage
from andy_engine.testing import ScriptedProvider, call


def test_only_the_shops_own_manager_approves_a_refund(monkeypatch, tmp_path):
    monkeypatch.setenv("ANDY_STORE", "sqlite://")
    container = build_container(path := tmp_path / "shop.db")
    calls = [
        call("find_order", order_id="B-2001"),
        call("refund", order_id="A-1042", reason="broken"),
    ]
    container.llm_provider.override(model := ScriptedProvider([calls, "Done."]))
    with TestClient(create_app(container, path)) as client:

        def post(user, route, **body):
            return client.post(f"/api/{route}?user={user}&wait=true", json=body)

        request = post("ada", "sessions/s/messages", text="Refund").json()["pending"][0]["id"]
        for user, count in (("ada", 1), ("max", 1), ("bob", 0), ("mia", 0)):
            waiting = client.get(f"/api/waiting?user={user}").json()
            assert [each["order"]["item"] for each in waiting] == ["Desk lamp"] * count
        assert client.get("/api/waiting").status_code == 401
        assert post("ada", f"sessions/s/answers/{request}", approve=True).status_code == 403
        for other in ("ada", "bob", "mia"):
            assert post(other, f"approvals/{request}", approve=True).status_code == 404
        approved = post("max", f"approvals/{request}", approve=True)
        assert approved.json() == {"stop_reason": "completed"}

    assert Database(path).sql.execute("select order_id from refunds").fetchall() == [("A-1042",)]
    assert "ada" in model.requests[0].system_prompt
    assert "no order B-2001" in model.requests[1].messages[-2].result.text


def test_an_order_is_shipped_through_a_webhook_across_a_restart(monkeypatch, tmp_path):
    monkeypatch.setenv("ANDY_STORE", f"sqlite:///{tmp_path}/andy.db")

    def service(model):
        (container := build_container(tmp_path / "shop.db")).llm_provider.override(model)
        return TestClient(create_app(container, tmp_path / "shop.db"))

    with service(ScriptedProvider([call("ship", order_id="A-1042"), "Not yet."])) as client:
        for text, stop_reason in (("Ship it", "awaiting_input"), ("Done yet?", "completed")):
            reply = client.post("/api/sessions/s/messages?user=ada&wait=true", json={"text": text})
            assert reply.json()["stop_reason"] == stop_reason

    with ScriptedProvider(["It is on its way."]) as model, service(model) as client:
        for token, status in (("wrong", 403), (CARRIER_TOKEN, 204), (CARRIER_TOKEN, 204)):
            reply = client.post(
                "/carrier/A-1042", json={"tracking": "Z9"}, headers={"token": token}
            )
            assert reply.status_code == status
    assert "Tracking number Z9" in model.requests[0].messages[-1].text


@pytest.mark.parametrize(
    ("texts", "refunds", "answer"),
    [
        (["Can you refund a-1042? It does not work."], ["A-1042"], ""),
        (["Where is A-1043?", "Refund it"], ["A-1043"], ""),
        (["Where is A-1042?"], [], "A-1042 (Desk lamp, $49.00) has not been refunded."),
        (["What is the refund policy for A-1042?"], [], "Desk lamp"),
        (["Refund A-1042", "Wait, do not refund"], [], "has not been refunded"),
        (["Refund B-2001"], [], "no order B-2001"),
        (["I want a refund"], [], "Oak bookshelf"),
        (["Hello"], [], "only a stand-in"),
    ],
)
async def test_the_stand_in_refunds_only_when_asked(monkeypatch, tmp_path, texts, refunds, answer):
    monkeypatch.setenv("ANDY_STORE", "sqlite://")
    container = build_container(tmp_path / "shop.db")
    container.llm_provider.override(StandIn(seconds_per_word=0))
    async with container.lifespan():
        session = await container.sessions().owned_by("ada").open(agent=support)
        result = [await session.run(text) for text in texts][-1]
    assert [request.arguments["order_id"] for request in result.pending] == refunds
    assert answer in result.response


async def test_the_stand_in_gives_its_first_word_before_it_has_finished():
    words = asyncio.Queue()
    request = ModelRequest(messages=(UserMessage("Hello"),))
    reply = asyncio.create_task(StandIn().complete(request, SimpleNamespace(text=words.put_nowait)))
    assert await words.get() == "No" and words.empty() and not reply.done()
    reply.cancel()
