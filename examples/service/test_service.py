"""How a host tests its service: the real routes and tools, and a scripted model."""

from app import create_app
from database import Database
from fastapi.testclient import TestClient
from shop import build_container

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
            headers = {"Cookie": f"user={user}"}
            return client.post(f"/api/{route}?wait=true", json=body, headers=headers)

        request = post("ada", "sessions/s/messages", text="Refund").json()["pending"][0]["id"]
        assert post("ada", f"sessions/s/answers/{request}", approve=True).status_code == 403
        for other in ("ada", "bob", "mia"):
            assert post(other, f"approvals/{request}", approve=True).status_code == 404
        approved = post("max", f"approvals/{request}", approve=True)
        assert approved.json() == {"stop_reason": "completed"}

    assert Database(path).sql.execute("select order_id from refunds").fetchall() == [("A-1042",)]
    assert "ada" in model.requests[0].system_prompt
    assert "no order B-2001" in model.requests[1].messages[-2].result.text
