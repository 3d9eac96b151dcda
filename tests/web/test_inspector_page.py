"""The inspector, used in Chromium."""

import asyncio
import json
import re
import sqlite3
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytest_asyncio
from fastapi import FastAPI, HTTPException
from playwright.async_api import expect

from andy_engine import (
    AgentDefinition,
    AndyContainer,
    Budget,
    Hooks,
    Prices,
    ProviderError,
    Settings,
)
from andy_engine.testing import ScriptedProvider, call
from andy_engine.web import create_inspector, create_router
from andy_tools import File, tool
from tests.support.agents import look, policy
from tests.support.asgi import serving

pytestmark = pytest.mark.asyncio(loop_scope="module")
MARKUP = "<img src=x onerror=alert(1)>"
AGENTS = [
    AgentDefinition("triage", system_prompt="Triage.", handoffs=["pay"], enable_delegation=True),
    AgentDefinition("pay", system_prompt="Pay."),
]


@pytest_asyncio.fixture(loop_scope="module")
async def start(browser, tmp_path):
    problems, app = [], SimpleNamespace(file=tmp_path / "a.db", is_signed_in=True)

    def authorize():
        if not app.is_signed_in:
            raise HTTPException(401)
        return True

    async def start(steps):
        container = AndyContainer(
            settings=Settings(store=f"sqlite:///{app.file}", retry_base_delay=0),
            tools=[look, tool(lambda order: "Paid.", name="refund", needs_approval=True)],
            agents=AGENTS,
            llm_provider=ScriptedProvider(steps, prices=Prices(3, 15)),
        )
        await stack.enter_async_context(container.lifespan())
        (host := FastAPI()).include_router(
            create_inspector(container, authorize=authorize), prefix="/ops/andy"
        )
        host.include_router(create_router(container, authenticate=lambda: "ada", agent="pay"))
        app.url = await stack.enter_async_context(serving(lambda _: host)) + "/ops/andy"
        app.sessions, app.tabs = container.sessions(), await browser.new_context(locale="en-US")
        stack.push_async_callback(app.tabs.close)
        app.tabs.on("weberror", lambda raised: problems.append(raised.error))
        app.tabs.on("request", lambda r: r.url.startswith(app.url) or problems.append(r.url))
        app.page = await app.tabs.new_page()
        return app

    async with AsyncExitStack() as stack:
        yield start
    assert problems == []


def turn(page, number):
    return page.locator(".turn-head").filter(has=page.get_by_text(f"Turn {number}", exact=True))


async def test_the_timeline_tells_a_runs_story_and_a_turn_can_be_shared_and_forked(start):
    busy = ProviderError("Overloaded.", status=529)
    steps = [busy, call("agent", task="Find it"), "Found it.", call("transfer_to_pay")]
    app = await start([*steps, call("refund", order="A"), "Refunded."])
    session = await app.sessions.owned_by("ada").open("a b/c?#", agent="triage")
    (request,) = (await session.run("Refund A")).pending
    await session.answer(request.id, approve=True, by="max")
    await (await app.sessions.open("other")).clear()

    await (page := app.page).goto(app.url)
    await expect(page.locator("tbody tr")).to_have_count(2)
    await page.get_by_label("Stop reason").select_option("completed")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.get_by_role("link", name="Refund A").click()
    for told in ("529, after", "Child agent-1", "Found it.", "triage → pay", "Approved by max"):
        await expect(page.get_by_label("Timeline")).to_contain_text(told)

    await expect(page.locator(".facts")).to_contain_text("agenttriageheld bypay")
    await expect(page.locator(".rule.warn")).to_have_text(re.compile("Waited .*approval of refund"))
    await expect(page.get_by_text("Resumed")).to_have_count(0)

    await turn(page, 3).click()
    details = page.get_by_label("Details")
    for shown in ("-Triage.", "+Pay.", "transfer_to_pay removed", "2 added"):
        await expect(details).to_contain_text(shown)
    await (other := await app.tabs.new_page()).goto(page.url)
    await expect(other.get_by_role("heading", name="Turn 3")).to_be_visible()
    await other.keyboard.press("k")
    await expect(other.get_by_role("heading", name="Turn 2")).to_be_visible()
    await other.close()

    async with page.expect_download() as saving:
        await page.get_by_role("button", name="Save JSON").click()
    saved = json.loads(Path(await (await saving.value).path()).read_text())
    assert (saved["system_prompt"], len(saved["messages"])) == ("Pay.", 5)

    page.on("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="Fork here").click()
    await expect(page.locator(".facts")).to_contain_text("3 turns")
    assert len(await app.sessions.owned_by("ada").list()) == 2
    for _ in range(3):
        await page.go_back()
    await expect(page.get_by_label("Stop reason")).to_have_value("completed")


async def crash_after(app, kind):
    """Leave in the store what a process that died after the last such entry would have left."""
    await app.sessions.aclose()
    with closing(sqlite3.connect(app.file)) as db, db:
        query = "select max(ref) + 1 from andy_entries where data like ?"
        (length,) = db.execute(query, (f'%"{kind}"}}',)).fetchone()
        db.execute("delete from andy_entries where ref >= ?", (length,))
        db.execute("delete from andy_snapshots")
        db.execute("update andy_sessions set length = ?, last_token = null", (length,))
    return await app.sessions.open("s")


@pytest.mark.parametrize(
    ("budget", "last", "charge"),
    [
        (Budget(max_cost=5), "reserved", r"Charged what it had reserved: ~.*\$0\.\d+"),
        (None, "requested", "No charge was recorded"),
    ],
)
async def test_what_a_crash_lost_is_said_in_words(start, budget, last, charge):
    app = await start(["Lost.", call("refund", order="A"), "Lost too.", "Done."])
    await (await app.sessions.open("s", budget=budget)).run("Go")
    (request,) = (await (session := await crash_after(app, last)).resume()).pending
    await session.answer(request.id, approve=True)
    await (await crash_after(app, "call_started")).resume()

    await (page := app.page).goto(f"{app.url}/#/session?id=s")
    crash = "Resumed after a crash"
    rules = ["Run", crash, re.compile("Waited"), crash, "Completed"]
    await expect(page.locator(".rule b")).to_have_text(rules)
    await expect(page.locator(".turn .lost")).to_have_text(re.compile(f"Request lost{charge}"))
    await expect(page.locator(".turn .figures").first).to_be_empty()
    await expect(page.locator(".call .figures")).to_have_text("cut short")
    await expect(page.locator(".result b")).to_have_text("Outcome unknown")


async def test_a_staged_message_or_answer_is_no_crash_wherever_the_page_begins(start, monkeypatch):
    app = await start([call("refund", order="A"), "Done."])
    page, root = app.page, app.url.replace("/ops/andy", "/sessions/s")
    await page.request.post(f"{root}/messages?wait=true", data={"text": "Go"})
    session = await app.sessions.get("web/ada/s")
    (request,) = (await session.state()).pending
    await page.request.post(f"{root}/answers/{request.id}?wait=true", data={"approve": True})
    timeline = await page.request.get(f"{app.url}/api/timeline?id=web/ada/s")
    rows = (await timeline.json())["entries"]
    staged, answered = (row["ref"] for row in rows if row["entry"]["kind"] == "run_resumed")
    for first in (staged, answered):
        monkeypatch.setattr("andy_engine.web.inspector.timeline.PAGE_ENTRIES", len(rows) - first)
        await page.goto(f"{app.url}/?{first}#/session?id=web/ada/s")
        await expect(page.locator(".rule b")).to_have_text([re.compile("Waited"), "Completed"])
        await expect(page.locator(".rule").first).to_contain_text("for approval of refund")


async def test_a_retry_over_http_is_no_crash(start):
    app = await start([ProviderError("down", status=401), "Done."])
    page, root = app.page, app.url.replace("/ops/andy", "/sessions/s")
    await page.request.post(f"{root}/messages?wait=true", data={"text": "Go"})
    await page.request.post(f"{root}/retry?wait=true")
    await page.goto(f"{app.url}/#/session?id=web/ada/s")
    rules = ["Run of pay", "Provider error", "Resumed", "Completed"]
    await expect(page.locator(".rule b")).to_have_text(rules)


async def test_attachments_are_named(start):
    app = await start(["Read."])
    files = File(b"a" * 20_000, "text/plain", MARKUP), File(b"b", "text/csv")
    await (await app.sessions.open("s")).run(["Read", *files])
    await (page := app.page).goto(f"{app.url}/#/session?id=s")
    await expect(page.locator(".user b")).to_have_text(f"User · {MARKUP}, text/csv")
    await turn(page, 1).click()
    await expect(page.locator("summary .attached")).to_have_text(f"{MARKUP}, text/csv")


async def test_a_long_session_is_paged_charted_and_shows_what_a_checkpoint_dropped(start):
    app = await start([*(call("look", key=f"k{n}") for n in range(120)), "Done."])
    await (await app.sessions.open("s", max_turns=50, continuation_policy=policy(200))).run("Go")
    await (page := app.page).goto(f"{app.url}/#/session?id=s")
    await expect(turn(page, 121)).to_be_in_viewport()
    await expect(turn(page, 60)).to_have_count(0)
    await expect(page.locator(".chart .mark.checkpoint")).to_have_count(2)
    await page.get_by_role("button", name="Show earlier").click()
    await expect(turn(page, 60)).to_have_count(1)
    await page.get_by_role("link", name="Checkpoint").first.click()
    await expect(page.locator(".message.dropped").nth(2)).to_contain_text("value of k0")

    await page.locator(".chart svg").click(position={"x": 59, "y": 50})
    await expect(turn(page, 1)).to_be_in_viewport()
    await expect(page.get_by_label("Details")).to_contain_text("This is the first request")
    await page.get_by_label("Go to turn").fill("999")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", name="Turn 121")).to_be_visible()


async def test_a_run_is_followed_through_a_lost_connection_and_a_lapsed_login(start):
    replies = asyncio.Queue()
    app = await start([lambda _: replies.get()] * 3)
    submission = await (await app.sessions.open("s")).submit("Go")
    await (page := app.page).goto(f"{app.url}/#/session?id=s")
    await expect(page.locator(".facts")).to_contain_text("running")
    await turn(page, 1).click()
    await expect(page.get_by_label("Details")).to_contain_text("1 message")

    await app.tabs.set_offline(True)
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    replies.put_nowait(call("look", key="a"))
    app.is_signed_in = False
    await app.tabs.set_offline(False)
    await expect(page.get_by_role("alert")).to_contain_text("not signed in")
    app.is_signed_in = True
    replies.put_nowait("Done.")
    await submission.result()
    await expect(page.locator(".facts")).to_contain_text("2 turns")
    await expect(page.get_by_label("Timeline").get_by_text("value of a")).to_have_count(1)
    await expect(page.get_by_role("alert")).to_be_hidden()


async def test_text_stays_text_and_failures_are_explained(start):
    app = await start([call(MARKUP, key=MARKUP), ProviderError(MARKUP, status=401)])
    hooks = Hooks(before_model=lambda request, _: replace(request, system_prompt=MARKUP))
    await (await app.sessions.owned_by(MARKUP).open(MARKUP, hooks=hooks)).run(MARKUP)
    await (page := app.page).goto(app.url)
    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.locator(".facts")).to_contain_text("provider error")
    await page.get_by_role("link", name="Failed attempt").click()
    await page.get_by_role("tab", name="Request").click()
    await expect(page.get_by_label("Details").locator("pre").first).to_have_text(MARKUP)
    await expect(page.locator("img")).to_have_count(0)

    with closing(sqlite3.connect(app.file)) as db, db:
        db.execute("""update andy_entries set data = '{"' where data like '%"user"}'""")
    await page.reload()
    await expect(page.get_by_label("Timeline")).to_contain_text("This entry cannot be read")
    await expect(page.get_by_label("Details")).to_contain_text("damaged")
    await page.goto(f"{app.url}/#/session?id=gone")
    await expect(page.get_by_role("alert")).to_contain_text("There is no such session")


async def test_it_fits_a_phone_in_light_and_dark(start):
    app = await start(["x" * 3000])
    await (await app.sessions.open("s" * 200)).run("y" * 3000)
    await (page := app.page).set_viewport_size({"width": 375, "height": 700})
    await page.emulate_media(color_scheme="dark")
    await page.goto(app.url)
    await page.locator("tbody a").click()
    await turn(page, 1).click()
    await expect(page.get_by_role("heading", name="Turn 1")).to_be_in_viewport()
    assert await page.locator("main").evaluate("main => main.scrollWidth") == 375
    shade = "getComputedStyle(document.body).backgroundColor"
    dark = await page.evaluate(shade)
    await page.get_by_role("button", name="Light or dark").click()
    await page.reload()
    assert (dark, await page.evaluate(shade)) == ("rgb(15, 18, 24)", "rgb(246, 247, 249)")
