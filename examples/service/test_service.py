"""How a host tests its service: the real routes and tools, and a scripted model."""

from app import create_app
from fastapi.testclient import TestClient
from shop import Shop

from andy_engine.testing import ScriptedProvider, call


def test_a_refund_waits_for_approval_and_only_reaches_the_customers_own_order(monkeypatch):
    monkeypatch.setenv("ANDY_STORE", "sqlite://")
    shop = Shop()
    calls = [
        call("find_order", order_id="B-2001"),
        call("refund", order_id="A-1042", reason="broken"),
    ]
    shop.andy().llm_provider.override(model := ScriptedProvider([calls, "Done."]))

    with TestClient(create_app(shop)) as client:
        paused = client.post("/api/sessions/s/messages?wait=true", json={"text": "Refund"}).json()
        assert paused["stop_reason"] == "awaiting_input" and not shop.orders().refunds
        answer = f"/api/sessions/s/answers/{paused['pending'][0]['id']}?wait=true"
        assert (
            client.post(answer, json={"approve": True}, headers={"X-User": "bob"}).status_code
            == 404
        )
        assert client.post(answer, json={"approve": True}).json()["response"] == "Done."

    assert list(shop.orders().refunds) == ["A-1042"]
    assert "no order B-2001" in model.requests[1].messages[-2].result.text
