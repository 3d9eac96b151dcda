import asyncio
import json
import shutil

from app import create_app
from database import Database
from playwright.async_api import async_playwright, expect
from shop import build_container

from andy_engine import AssistantMessage, ProviderError
from andy_engine.testing import ScriptedProvider, call
from andy_tools import tool
from tests.support.asgi import serving
from tests.support.needs import need, npm_package

CLIENT = """
const { HttpAgent } = require(process.argv[1]);
(async () => {
  const agent = new HttpAgent({ url: process.argv[2], headers: { "X-User": "ada" } });
  agent.addMessage({ id: "m1", role: "user", content: "Refund it" });
  let outcome;
  const watch = { onRunFinishedEvent: ({ event }) => { outcome = event.outcome; } };
  await agent.runAgent({}, watch);
  const [asked] = outcome.interrupts;
  const resume = [{ interruptId: asked.id, status: "resolved", payload: { approved: true } }];
  await agent.runAgent({ resume }, watch);
  console.log(JSON.stringify({ asked, outcome, state: agent.state, messages: agent.messages }));
})();
"""


class Stumbling(ScriptedProvider):
    """Its last reply breaks off once."""

    async def complete(self, request, deltas=None):
        if len(self.requests) == 1 and not hasattr(self, "has_stumbled"):
            self.has_stumbled = deltas.text("Wrong")
            raise ProviderError("overloaded", status=503)
        return await super().complete(request, deltas)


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


async def test_the_example_page_through_an_approval(tmp_path):
    chromium, db = need(shutil.which("chromium"), "Chromium"), Database(path := tmp_path / "db")
    markup = "<img src=x onerror=alert(1)>"
    db.sql.execute("update orders set item = ?", [markup])
    app = create_app(build_container(path), path)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    async with serving(lambda _: app) as url, async_playwright() as driver:
        page = await (await driver.chromium.launch(executable_path=chromium, args=quiet)).new_page()
        expect.set_options(timeout=30_000)
        await page.goto(url)
        await page.get_by_role("button", name="Send").click()
        await expect(page.locator("#requests")).to_contain_text("refund")
        await page.reload()
        await expect(page.locator("#plan")).to_contain_text("▸ Refund it")
        await expect(page.locator("#budget")).to_contain_text("of 50,000")
        await page.screenshot(path=tmp_path / "approval.png")
        assert await page.get_by_role("button", name="Approve").count() == 0
        await page.get_by_label("Signed in as").select_option("max")
        await page.get_by_role("button", name="Approve").click()
        await expect(page.locator("#approvals")).to_be_empty()
        await page.get_by_label("Signed in as").select_option("ada")
        await expect(page.locator("#status")).to_have_text("completed")
        await expect(page.locator("#log")).to_contain_text("A-1042 is refunded")
        await expect(page.locator("#log")).to_contain_text(markup)
        await expect(page.locator("#window")).to_contain_text("window 2")
        assert await page.locator("img").count() == 0
    assert db.sql.execute("select order_id from refunds").fetchall() == [("A-1042",)]
