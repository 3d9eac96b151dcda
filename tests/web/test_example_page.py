"""The example service's page, used in Chromium as a person would use it."""

import asyncio
import socket
from contextlib import AsyncExitStack, closing, nullcontext

import pytest
import pytest_asyncio
import uvicorn
from app import CARRIER_TOKEN, create_app
from database import Database
from playwright.async_api import expect
from shop import build_container
from stand_in import StandIn

from andy_engine import AssistantMessage, ModelReply, ProviderError, Usage
from andy_engine.testing import ScriptedProvider, call, hang
from tests.support.agents import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
MARKUP = "<img src=x onerror=alert(1)>"
REFUND = call("refund", order_id="A-1042", reason="It flickers.")


class Service:
    """The example on loopback. It keeps its port while it is stopped, so that it can restart."""

    def __init__(self, reserved, tabs, path):
        self._address, self.tabs, self.path = reserved.getsockname(), tabs, path
        self.url = "http://{}:{}/".format(*self._address)

    async def start(self, model=None):
        container = build_container(self.path)
        container.llm_provider.override(model or StandIn(seconds_per_word=0))
        app = create_app(container, self.path)
        self._server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0)
        )
        self._server.capture_signals = nullcontext
        self._task = asyncio.create_task(self._server.serve([socket.create_server(self._address)]))
        await until(lambda: self._server.started or self._task.done())
        assert self._server.started

    async def stop(self):
        self._server.should_exit = True
        await self._task

    async def open(self, address=""):
        page = await self.tabs.new_page()
        await page.goto(address if "://" in address else self.url + address)
        return page

    def sql(self, query, *values):
        with closing(Database(self.path)) as db:
            return [row[0] for row in db.sql.execute(query, values)]

    @property
    def refunds(self):
        return self.sql("select order_id from refunds")


class Held:
    """A step of a script that waits until it is released."""

    def __init__(self, reply):
        self._reply, self._released = reply, asyncio.Event()
        self.release = self._released.set

    async def __call__(self, _):
        await self._released.wait()
        return self._reply


@pytest_asyncio.fixture(loop_scope="module")
async def service(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("ANDY_DRAIN_TIMEOUT", "0")
    monkeypatch.setenv("ANDY_RETRY_BASE_DELAY", "0")
    errors = []
    async with AsyncExitStack() as stack:
        reserved = stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        tabs = await browser.new_context(locale="en-US")
        tabs.on("weberror", lambda raised: errors.append(raised.error))
        service = Service(reserved, tabs, tmp_path / "shop.db")
        stack.push_async_callback(service.stop)
        stack.push_async_callback(tabs.close)
        yield service
    assert errors == []


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name)


async def click(target):
    await target.page.bring_to_front()  # a tab behind another draws about one frame a second
    await target.click()


async def say(page, text):
    await page.locator("#text").fill(text)
    await page.keyboard.press("Enter")


async def shows(page, selector, text):
    await expect(page.locator(selector)).to_contain_text(text)


async def said(page, *texts):
    await expect(page.locator("#log .bubble")).to_have_text(list(texts))


async def test_the_address_always_matches_the_conversation(service):
    await service.start(ScriptedProvider(["One.", "Two."]))
    page = await service.open()
    await say(page, "First")
    await said(page, "First", "One.")
    first = page.url
    await page.locator("#text").fill("Half a thought")
    await click(link(page, "New"))
    await expect(page).to_have_url(f"{service.url}?user=ada")
    await expect(page.locator("#text")).to_have_value("")
    await say(page, "Second")
    await said(page, "Second", "Two.")
    await expect(page.locator("#list a")).to_have_text(["Second", "First"])
    second = page.url

    await page.go_back()
    await said(page, "First", "One.")
    await expect(page.locator("#text")).to_have_value("Half a thought")
    await expect(page.locator("#list [aria-current]")).to_have_text("First")
    await page.go_forward()
    await said(page, "Second", "Two.")
    assert page.url == second != first
    await click(link(page, "First"))
    await said(page, "First", "One.")
    assert page.url == first

    for address in (first.replace("ada", "bob"), f"{service.url}?chat=.", f"{service.url}?user=x"):
        await page.goto(address)
        await shows(page, "#missing", "no such")
        await expect(page.locator("#text")).to_be_hidden()


async def test_a_refund_is_read_as_item_and_amount_and_a_slow_double_click_approves_one(service):
    await service.start()
    ada, desk = await service.open(), await service.open("?user=max")
    await say(ada, "Please refund A-1042.")
    await shows(ada, "#waiting", "Desk lamp$49.00")
    await shows(ada, "#plan .in_progress", "Refund it")
    await expect(button(ada, "Approve")).to_have_count(0)
    await click(link(ada, "New"))
    await say(ada, "I want my money back for A-1043")
    await expect(desk.locator("h3")).to_have_text(["Desk lamp$49.00", "Oak bookshelf$189.50"])

    place = await button(desk, "Approve").first.bounding_box()
    await desk.mouse.click(place["x"] + 9, place["y"] + 9)
    await expect(desk.locator("h1")).to_have_text("Approvals (1)")
    await desk.mouse.click(place["x"] + 9, place["y"] + 9)
    await desk.keyboard.press("Enter")
    await expect(desk.locator("output")).to_have_text(["Approved.", ""])

    await click(button(ada, "Cancel"))
    await shows(ada, "#log", "Refund A-1043: Withdrawn.")
    await expect(desk.locator("output").last).to_contain_text("Withdrawn")
    await expect(button(desk, "Approve").last).to_be_disabled()
    await click(link(desk, "Clear settled"))
    await expect(desk.get_by_text("Nothing waits for you.")).to_be_visible()
    await click(link(ada, "A-1042"))
    await shows(ada, "#log", "Refunded $49.00 for A-1042. The money")
    await shows(ada, "#window", "Window 2")
    assert service.refunds == ["A-1042"]


async def test_queued_text_is_beside_the_approval_and_a_denial_has_a_reason(service):
    await service.start(model := ScriptedProvider([step := Held(REFUND), "I will leave it."]))
    ada = await service.open()
    await say(ada, "Refund my lamp")
    await until(lambda: model.requests)
    await shows(ada, "#status", "Working")
    await say(ada, "Wait, do not refund")
    await shows(ada, ".queued", "Wait, do not refund")
    step.release()
    await shows(ada, ".card .queued", "Wait, do not refund")
    desk = await service.open("?user=max")
    await shows(desk, ".card .queued", "Wait, do not refund")

    await click(button(desk, "Deny"))
    await expect(desk.get_by_label("Reason to deny")).to_be_focused()
    await desk.keyboard.type("You asked us to wait.\n")
    await shows(desk, "output", "Denied.")
    await shows(ada, "#log", "Refund A-1042: Denied by a manager. You asked us to wait.")
    await said(ada, "Refund my lamp", "Wait, do not refund", "I will leave it.")
    assert service.refunds == []


async def test_cancel_returns_queued_text_after_a_reload_in_the_middle_of_a_run(service):
    await service.start(model := ScriptedProvider([hang]))
    page = await service.open()
    await say(page, "Think hard")
    await until(lambda: model.requests)
    await shows(page, "#status", "Working")
    await say(page, "And this")
    await shows(page, ".queued", "And this")
    await page.locator("#text").fill("Unsent")
    await page.reload()
    await shows(page, ".queued", "And this")
    await button(page, "Cancel").dblclick()
    await expect(page.locator("#text")).to_have_value("And this\nUnsent")
    await expect(page.locator("#text")).to_be_focused()
    await shows(page, "#log", "Cancelled.")
    await expect(page.locator("#waiting")).to_be_empty()
    await expect(button(page, "Cancel")).to_be_disabled()
    await said(page, "Think hard")


async def test_failures_and_a_spent_budget_are_explained_in_the_chat(service, monkeypatch):
    monkeypatch.setenv("ANDY_MAX_REQUEST_BYTES", "1000")
    costly = ModelReply(AssistantMessage("Dear me."), Usage(49_900, 10))
    busy, retry = (Held(ProviderError("secret", status=status)) for status in (503, 400))
    await service.start(ScriptedProvider([busy, retry, RuntimeError("secret"), costly]))
    page = await service.open()
    await say(page, "One")
    await said(page, "One")
    busy.release()
    await shows(page, "#draft", "Trying again")
    retry.release()
    await shows(page, "#log", "The model failed to answer. Send a message to try again.")
    await expect(page.locator("#draft")).to_be_empty()
    await say(page, "Two")
    await shows(page, "#log", "Something went wrong on the server.")
    await say(page, "Three")
    await shows(page, "#log", "Dear me.")
    await say(page, "x" * 2000)
    await shows(page, "#problem", "The body is over 1,000 bytes. Not sent.")
    await expect(page.locator("#text")).to_have_value("x" * 2000)
    await say(page, "Four")
    await shows(page, "#log", "The budget does not cover another reply.")
    await shows(page, "#budget", "49,910 of 50,000 tokens")
    assert "secret" not in await page.content()


async def test_a_restart_is_shown_and_loses_and_repeats_nothing(service):
    await service.start(model := ScriptedProvider([hang]))
    ada = await service.open()
    await say(ada, "Refund my lamp")
    await until(lambda: model.requests)
    await said(ada, "Refund my lamp")
    await service.stop()
    await shows(ada, "#connection", "Connection lost")
    await say(ada, "Hello?")
    await shows(ada, "#problem", "The server did not answer.")
    await expect(ada.locator("#text")).to_have_value("Hello?")

    await service.start(ScriptedProvider([AssistantMessage("I am back.", (REFUND,))]))
    await said(ada, "Refund my lamp", "I am back.")
    await expect(ada.locator("#connection")).to_be_empty()
    desk = await service.open("?user=max")
    await shows(desk, "h3", "Desk lamp")
    await service.stop()
    await click(button(desk, "Approve"))
    await shows(desk, "output", "Not confirmed")

    await service.start(ScriptedProvider(["Done."]))
    await click(button(desk, "Approve"))
    await said(ada, "Refund my lamp", "I am back.", "Done.")
    assert service.refunds == ["A-1042"]


async def test_a_message_is_sent_once_despite_a_lost_reply_and_a_double_click(service):
    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    await service.start(ScriptedProvider(["Hi.", "Bye."]))
    page = await service.open()
    await page.route("**/messages?*", lose_the_reply, times=1)
    await say(page, "Hello")
    await shows(page, "#problem", "safe to send again")
    await button(page, "Send").dblclick()
    await said(page, "Hello", "Hi.")
    await say(page, "Thanks")
    await said(page, "Hello", "Hi.", "Thanks", "Bye.")


async def test_seven_tabs_follow_one_running_conversation_and_any_can_cancel_it(service):
    await service.start(ScriptedProvider([hang]))
    tabs = [await service.open()]
    await say(tabs[0], "Think hard")
    await said(tabs[0], "Think hard")
    for _ in range(6):
        tabs.append(await service.open(tabs[0].url))
        await said(tabs[-1], "Think hard")
    await click(button(tabs[2], "Cancel"))
    for tab in tabs:
        await shows(tab, "#log", "Cancelled.")
        await said(tab, "Think hard")


async def test_on_a_phone_long_text_and_markup_stay_text_and_the_view_follows(service):
    async def fits(page):
        boxes = page.locator("html, #scroller, #desk")
        assert await boxes.evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
        await expect(page.locator("img")).to_have_count(0)

    text = f"{MARKUP} {'W' * 300}" + "\nline" * 40
    calls = call("list_orders"), call("refund", order_id="A-1042", reason=text)
    await service.start(ScriptedProvider([text, step := Held(AssistantMessage(text, calls))]))
    service.sql("update orders set item = ?", MARKUP + "W" * 80)
    page = await service.open()
    await page.set_viewport_size({"width": 320, "height": 640})
    await say(page, text)
    await said(page, text, text)
    await say(page, "More")
    await expect(more := page.get_by_text("More", exact=True)).to_be_in_viewport()

    await more.hover()
    await page.mouse.wheel(0, -100)
    await expect(button(page, "Jump to latest")).to_be_visible()
    await expect(more).not_to_be_in_viewport()
    reading = page.locator("#log .bubble").nth(1)
    before = await reading.bounding_box()
    step.release()
    await shows(page, "#waiting", MARKUP)
    await said(page, text, text, "More", text)
    assert (await reading.bounding_box())["y"] == pytest.approx(before["y"], abs=2)
    await click(button(page, "Jump to latest"))
    await expect(page.get_by_text("Waiting for a manager")).to_be_in_viewport()
    await expect(button(page, "Cancel")).to_be_in_viewport(ratio=1)
    await fits(page)

    await expect(page.locator("#list")).to_be_hidden()
    await click(button(page, "Menu"))
    await shows(page, "#list", MARKUP)
    await click(link(page, "max"))
    await shows(page, "h3", MARKUP)
    await fits(page)


async def test_the_keyboard_is_enough_and_an_update_keeps_the_focus(service):
    await service.start(ScriptedProvider([step := Held("Hi.")]))
    page = await service.open()
    await expect(page.locator("#text")).to_be_focused()
    for key in ("a", "Shift+Enter", "b", "Tab", "Enter"):
        await page.keyboard.press(key)
    await shows(page, "#list", "Working")
    assert await page.locator("#text").evaluate("box => box.matches(':focus-visible')")
    await page.locator("#list a").focus()
    step.release()
    await expect(page.locator("#list")).not_to_contain_text("Working")
    await expect(page.locator("#list a")).to_be_focused()
    await said(page, "a\nb", "Hi.")
    assert await page.locator(".mine").inner_text() == "a\nb"


async def test_a_reply_is_shown_as_it_streams_and_a_shipment_waits_for_the_carrier(service):
    class Halting(StandIn):
        async def complete(self, request, deltas=None):
            await begin(request)
            deltas.text("I will")
            await go_on(request)
            return await super().complete(request, deltas)

    begin, go_on = Held(None), Held(None)
    await service.start(Halting(seconds_per_word=0))
    page = await service.open()
    await say(page, "Ship A-1042")
    await said(page, "Ship A-1042")
    begin.release()
    await expect(page.locator("#draft")).to_have_text("I will")
    go_on.release()
    await shows(page, "#waiting", "Waiting for the carrier to collect A-1042.")
    await service.tabs.request.post(
        f"{service.url}carrier/A-1042", data={"tracking": "Z9"}, headers={"token": CARRIER_TOKEN}
    )
    await said(
        page, "Ship A-1042", "I will ask the carrier.", "It is on its way. Tracking number Z9"
    )
    await expect(page.locator("#draft")).to_be_empty()
    await expect(page.locator("#waiting")).to_be_empty()
