import asyncio

import pytest

from andy_engine import ProviderError
from andy_engine.testing import ScriptedProvider, call, hang
from tests.support.agents import PNG, look, until
from tests.support.cast import after
from tests.web.clients.page import IMAGE, mailer, opened

MAIL = call("mail", to="bo")
MAILED = [["user", "Mail Bo"], ["assistant", "mail"], ["tool", "Sent to bo."]]


def page_on(api, path="/copilotkit", user="ada"):
    return opened("copilotkit.cjs", "@copilotkit/core", api.url + path, user)


@pytest.mark.parametrize("path", ["/copilotkit", "/ag-ui"])
async def test_stop_ends_the_run_before_its_write_and_regenerate_then_makes_it_once(replica, path):
    api = await replica(llm := ScriptedProvider([hang, MAIL, "Sent."]), [mailer(sent := [])])
    async with page_on(api, path) as page:
        await page("void (going = send('Mail Bo'))")
        await until(lambda: llm.requests)
        assert await page("stop(), going") == [["user", "Mail Bo"]]
        await api.reaches("idle")
        assert not sent
        assert await page("regenerate()") == [*MAILED, ["assistant", "Sent."]]
        assert sent == ["bo"] and await page("errors") == []


async def test_regenerate_gives_a_new_answer_and_cannot_write_again_even_after_a_reload(replica):
    steps = [MAIL, "Sent.", MAIL, "It has gone.", MAIL, "Bo has it.", MAIL, "Again."]
    api = await replica(llm := ScriptedProvider(steps), [mailer(sent := []), look])
    async with page_on(api) as page:
        await page("send('Mail Bo')")
        regenerated = await page("regenerate()")
    assert regenerated[-1] == ["assistant", "It has gone."]
    assert [tool.name for tool in llm.requests[2].tools] == ["look"]
    async with page_on(api) as page:
        assert await page("connect()") == regenerated
        assert (await page("regenerate()"))[-1] == ["assistant", "Bo has it."] and sent == ["bo"]
        await page("send('Mail Bo')")
    assert sent == ["bo", "bo"]


async def test_a_closed_tab_leaves_the_run_going_and_only_its_owner_can_join_or_stop_it(replica):
    llm = ScriptedProvider([MAIL, after(go := asyncio.Event(), "Sent.")])
    api = await replica(llm, [mailer([])])
    async with page_on(api) as page:
        await page("void send('Mail Bo')")
        await until(lambda: len(llm.requests) == 2)
    path, run = "/copilotkit/agent/default", {"threadId": "s", "runId": "r", "messages": []}
    assert await api("POST", f"{path}/stop/s", user="bob") == (200, {"stopped": False})
    status, stream = await api("POST", f"{path}/connect", run, "bob")
    assert status == 200 and "Mail Bo" not in stream
    for end in ("run", "connect", "stop/s"):
        assert (await api("POST", f"{path}/{end}", run, None))[0] == 401
    async with page_on(api) as page:
        assert await page("going = connect(), until(() => shown().length).then(shown)") == MAILED
        go.set()
        assert await page("going") == [*MAILED, ["assistant", "Sent."]]


async def test_the_model_gets_context_and_images_and_a_reload_shows_what_the_user_sent(replica):
    api = await replica(llm := ScriptedProvider(["A lamp.", ProviderError("org-ACME", status=401)]))
    source = {"type": "data", "value": IMAGE, "mimeType": "image/png"}
    content = [{"type": "text", "text": "What?"}, {"type": "image", "source": source}]
    async with page_on(api) as page:
        assert await page("connect()") == []
        await page("core.addContext({ description: 'The open order', value: 'A-1042' })")
        await page(f"send({content})")
        (message,) = llm.requests[0].messages
        assert (message.text, message.images[0].data) == ("What?", PNG)
        assert b"The open order:\nA-1042" in message.files[0].data
        assert await page("connect()") == [["user", content], ["assistant", "A lamp."]]
        await page("send('More')")
        (error,) = await page("errors")
        assert "401" in error and "ACME" not in error


async def test_an_approval_outlasts_a_reload_and_its_replay_runs_nothing(replica):
    api = await replica([MAIL, "Sent."], [mailer(sent := [], needs_approval=True)])
    async with page_on(api, "/ag-ui") as page:
        assert await page("send('Mail Bo')") == MAILED[:2]
    async with page_on(api) as page:
        assert await page("connect()") == MAILED[:2]
        await page("void (agent.messageFilter = (messages) => messages.slice(-1))")
        done = await page("resolve({ approved: true })")
        assert done == [*MAILED, ["assistant", "Sent."]]
        assert await page("run({ resume })") == done
        assert sent == ["bo"] and await page("errors") == []


async def test_a_stop_that_overtakes_its_message_still_holds(replica):
    asked, go = [], asyncio.Event()

    async def choose():
        asked.append(True)
        await go.wait()
        return "a"

    llm, tools = ScriptedProvider([MAIL, "Sent."]), [mailer(sent := [])]
    api, other = await replica(llm, tools, agent=choose), await replica(llm, tools)
    async with page_on(api) as page:
        await page("real = fetch, reply = null")
        await page("void (fetch = (...all) => real(...all).then((got) => (reply = got)))")
        await page("void (going = send('Mail Bo'))")
        await until(lambda: asked)
        await page("stop(), until(() => reply)")
        go.set()
        assert await page("going") == [["user", "Mail Bo"]] and not llm.requests
        assert await page("regenerate()") == [*MAILED, ["assistant", "Sent."]]
        assert await page("errors") == []
    path, message = "/copilotkit/agent/default", {"id": "2", "role": "user", "content": "Again"}
    await other("POST", f"{path}/stop/s", {"runId": "r"})
    run = {"threadId": "s", "runId": "r", "messages": [message]}
    assert "cancelled" in (await api("POST", f"{path}/run", run))[1] and sent == ["bo"]
