"""The inspector's routes, on both kinds of store."""

from contextlib import AsyncExitStack
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI, Header

from andy_engine import AgentDefinition, AndyContainer, Hooks, Prices, ProviderError, Settings
from andy_engine.testing import ScriptedProvider, call, hang
from andy_engine.web import create_inspector
from andy_tools import tool
from tests.support.agents import look, policy, until
from tests.support.asgi import serving

FORK = {"json": {"at": 1}, "headers": {"X-Andy-Inspector": "1"}}


@tool(effect="read")
def page(size: int) -> str:
    return "é" * size


@pytest.fixture(params=["sqlite", "postgresql"])
async def start(request, tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()

    async def start(steps, **options):
        llm = ScriptedProvider(steps, prices=Prices(1000, 0))
        container = AndyContainer(
            settings=Settings(store=url, retry_base_delay=0),
            tools=[look, page],
            agents=[AgentDefinition("support")],
            llm_provider=llm,
        )
        await stack.enter_async_context(container.lifespan())

        def who(x_who: str = Header("staff")):
            return {"staff": True, "nobody": None}.get(x_who, x_who)

        (app := FastAPI()).include_router(
            create_inspector(container, authorize=who, **options), prefix="/inspect"
        )
        root = await stack.enter_async_context(serving(lambda _: app))
        http = await stack.enter_async_context(httpx.AsyncClient(base_url=f"{root}/inspect/"))

        async def get(route, **query):
            return (await http.get(f"api/{route}", params=query)).raise_for_status().json()

        return SimpleNamespace(sessions=container.sessions(), llm=llm, http=http, get=get)

    async with AsyncExitStack() as stack:
        yield start


async def test_sessions_are_searched_and_filtered(start, request):
    steps = [call("look", key="Order_7%"), "Found.", ProviderError("No.", status=401), "Hi.", hang]
    app = await start(steps)
    await (await app.sessions.owned_by("ada").open("a", agent="support")).run("My Parcel? Ärger")
    await (await app.sessions.owned_by("bob").open("b")).run("Fail")
    await (await app.sessions.open("c")).run("100% sure")
    await (await app.sessions.open("d")).submit("Wait")
    await until(lambda: len(app.llm.requests) == 5)

    async def names(**query):
        return "".join(s["name"] for s in (await app.get("sessions", **query))["sessions"])

    dear = float((await (await app.sessions.get("web/ada/a")).state()).usage.cost)
    assert await names() == "dcba"
    assert (await names(order="cost"))[:2] == "ac"
    for query, expected in [
        ({"text": "parcel"}, "a"),
        ({"text": "ärger" if "sqlite" in request.node.name else "Ärger"}, "a"),  # by its locale
        ({"text": "kind", "in_messages": True}, ""),
        ({"text": "%"}, "c"),
        ({"text": "' or 1=1 --\0"}, ""),
        ({"text": "order_7"}, ""),
        ({"text": "order_7", "in_messages": True}, "a"),
        ({"owner": "bob"}, "b"),
        ({"agent": "support"}, "a"),
        ({"status": "running"}, "d"),
        ({"status": "interrupted"}, ""),
        ({"stop_reason": "provider_error"}, "b"),
        ({"min_cost": dear}, "a"),
        ({"max_cost": 0, "status": "idle"}, "b"),
    ]:
        assert await names(**query) == expected, query


async def test_an_owner_sees_and_forks_only_its_own_and_others_see_nothing(start):
    app = await start(["Hello."])
    await (session := await app.sessions.owned_by("ada").open("a")).run("Hi")
    at = {"at": max(await session.messages())}
    routes = [f"api/{name}?id=web/ada/a&ref=1" for name in ("timeline", "outline", "entry")]
    for who, status in [("ada", 200), ("bob", 404), ("nobody", 403)]:
        app.http.headers["X-Who"] = who
        assert {(await app.http.get(route)).status_code for route in routes} == {status}
        forked = await app.http.post("api/fork?id=web/ada/a", **FORK | {"json": at})
        assert forked.status_code == status
    assert (await app.http.get("")).status_code == 403
    app.http.headers["X-Who"] = "bob"
    assert (await app.get("sessions", owner="ada"))["sessions"] == []
    assert len(await app.sessions.owned_by("ada").list()) == 2


async def test_a_secret_among_the_stored_options_is_not_shown(start):
    app = await start(["Hello."])
    session = await app.sessions.open("s", extra_body={"headers": {"X-Team": "hunter2"}})
    await session.run("Hi")
    for route in (
        "timeline?id=s",
        "entry?id=s&ref=0",
        f"entry?id=s&ref={max(await session.messages())}",
    ):
        shown = (await app.http.get(f"api/{route}")).text
        assert "X-Team" in shown and "hunter2" not in shown


async def test_mistakes_are_refused(start):
    app, closed = await start([]), await start([], allow_forks=False)
    await app.sessions.open("s")
    assert (await closed.http.post("api/fork?id=s", **FORK)).status_code == 403
    assert (await app.http.post("api/fork?id=s", json={"at": 0})).status_code == 422
    assert "not the ref of a message" in (await app.http.post("api/fork?id=s", **FORK)).text
    for route, status in [
        ("api/entry?id=s&ref=9", 404),
        (f"api/entry?id=s&ref={10**20}", 422),
        ("api/sessions?min_cost=nan", 422),
        ("api/timeline?id=%00", 404),
        ("static/..%2Frouter.py", 404),
    ]:
        assert (await app.http.get(route)).status_code == status, route
    assert len(await app.sessions.list()) == 1


async def test_a_long_result_is_cut_in_the_timeline_and_whole_on_its_own(start):
    app = await start([call("page", size=500_000), "Done."])
    await (await app.sessions.open("s")).run("Go")
    response = await app.http.get("api/timeline?id=s")
    (row,) = [row for row in response.json()["entries"] if row["entry"]["kind"] == "tool"]
    assert len(response.content) < 10_000 and row["entry"]["result"]["size"] == 1_000_000
    whole = await app.get("entry", id="s", ref=row["ref"])
    assert whole["entry"]["result"]["text"] == "é" * 500_000


async def test_a_childs_and_a_failed_turns_requests_are_shown(start):
    steps = [call("agent", task="Look"), call("look", key="k"), "Seen."]
    app = await start([*steps, ProviderError("No.", status=401)])
    hooks = Hooks(before_model=lambda r, _: replace(r, system_prompt=f"{len(app.llm.requests)}"))
    session = await app.sessions.open("s", enable_delegation=True, hooks=hooks)
    await session.run("Go")
    rows = (await app.get("timeline", id="s"))["entries"]
    starts = [row["ref"] for row in rows if row["entry"]["kind"] == "turn_started"]
    found = [await app.get("entry", id="s", ref=ref) for ref in starts]
    assert [(each["request"]["system_prompt"], len(each["messages"])) for each in found] == [
        (request.system_prompt, len(request.messages)) for request in app.llm.requests
    ]
    assert [each["path"] for each in found] == [[], ["agent-1"], ["agent-1"], []]
    assert found[-1]["entry"]["status"] == 401 and found[-1]["changes"]["prompt"][1:] == [
        "-0",
        "+3",
    ]
    outline, used = await app.get("outline", id="s"), (await session.state()).usage
    assert outline["refs"] == [starts[0], starts[-1]] and outline["context"][1] is None
    assert sum(outline["tokens"]) == used.total_tokens


async def test_a_long_session_is_read_in_pages_and_from_snapshots(start, monkeypatch):
    monkeypatch.setattr("andy_engine.sessions.folds.Whole.spacing", 200)
    app = await start([*(call("look", key=f"{n}") for n in range(5 * 43)), "Done."])
    limits = {"max_turns": 10, "continuation_policy": policy(total=43), "enable_reminders": False}
    session = await app.sessions.open("s", **limits)
    for _ in range(6):
        await session.run("Go on")
        await app.sessions.aclose()  # which waits for the snapshot
    latest = await app.get("timeline", id="s")
    assert latest["end"] == latest["session"]["length"] and len(latest["entries"]) == 250
    assert (await app.get("timeline", id="s", end=latest["start"]))["end"] == latest["start"]
    replies = [ref for ref, said in (await session.messages()).items() if said.kind != "user"]
    assert len((await app.get("outline", id="s"))["refs"]) == len(replies)
    for turn in (215, 100, 101, 180, 99, 3, 130, 131, 174):
        assert await session.request_at(replies[turn]) == app.llm.requests[turn]
