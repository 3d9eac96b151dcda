import asyncio

from andy_engine import AssistantMessage, ProviderError
from andy_engine.testing import ScriptedProvider, call, hang
from andy_tools import Deferred, Image, tool
from andy_tools.builtin.ask import ask_user
from tests.support.agents import PNG, look, until, user_texts
from tests.support.cast import after
from tests.web.clients.page import IMAGE, Stumbling, mailer, opened

MAIL = call("mail", to="bo")


def page_on(api, query=""):
    return opened("ai_sdk.cjs", "ai", f"{api.url}/ai-sdk{query}")


def request(*parts, role="user", **more):
    return {"id": "s", "messages": [{"id": "m", "role": role, "parts": parts}], **more}


def text(words):
    return {"type": "text", "text": words}


async def test_a_chat_shows_reasoning_text_tools_files_and_failures_and_a_reload_agrees(replica):
    def orders():
        raise OSError("db.internal is down")

    calls = call("orders"), call("photo"), call("update_plan", items=[{"text": "Look"}])
    reply = AssistantMessage("One moment.", calls, reasoning="Hm.")
    llm = Stumbling([reply, "A lamp.", ProviderError("org-ACME", status=401)])
    tools = [orders, tool(lambda: Image(PNG), name="photo")]
    api = await replica(llm, tools, {"retry_base_delay": 0}, {"enable_planning": True})
    file = {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{IMAGE}"}
    async with page_on(api) as page:
        asked, answer = await page(f"send('What?', [{file}])")
        assert llm.requests[0].messages[0].images[0].data == PNG
        answer.remove("data-plan")
        assert answer == [
            *("Hm.", "One moment.", "tool-orders output-error", "tool-photo output-available"),
            *("file", "tool-update_plan output-available", "A lamp."),
        ]
        live = await page("chat.messages")
        assert await page("load()") == [asked, [*answer, "data-plan"]]
        await page("send('More')")
        told = str([live, await page("chat.messages"), error := await page("chat.error.message")])
        assert error.startswith("provider_error") and "OSError" in told
        assert "ACME" not in told and "db.internal" not in told
        assert await page("counts.ownTools") == 0


async def test_approvals_are_granted_and_denied_beside_a_call_that_waits_its_turn(replica):
    calls = [MAIL, call("mail", to="cy"), call("look", key="a")]
    llm = ScriptedProvider([calls, call("mail", to="di"), "Done."])
    api = await replica(llm, [mailer(sent := [], needs_approval=True), look])
    async with page_on(api) as page:
        await page("send('Mail them')")
        assert await page("asked().map((part) => part.input.to)") == ["bo", "cy"]
        await page("answer({ approved: true }, { approved: false, reason: 'Not Cy' })")
        assert "Not Cy" in str(llm.requests[1].messages)
        assert (await page("shown()"))[1] == [
            *("tool-mail output-available", "tool-mail output-denied"),
            *("tool-look output-available", "tool-mail approval-requested"),
        ]
        await page("load()")
        _, answer = await page("answer({ approved: true })")
        assert answer[-2:] == ["tool-mail output-available", "Done."] and sent == ["bo", "di"]


async def test_a_childs_approval_a_question_and_a_job_each_reach_the_page(replica):
    @tool(needs_approval=True)
    async def export():
        return Deferred()

    ask = call("ask_user", question="Which colour?")
    steps = [call("agent", task="Mail Bo"), MAIL, "Mailed.", ask, call("export")]
    tools = [mailer(sent := [], needs_approval=True), export, ask_user]
    api = await replica(llm := ScriptedProvider(steps), tools, options={"enable_delegation": True})
    async with page_on(api) as page:
        await page("send('Go')")
        await page("answer({ approved: true })")
        assert await page("asked()[0].approval.requestReason") == "Which colour?"
        await page("answer({ approved: true, reason: 'Teal' })")
        _, answer = await page("answer({ approved: true })")
        tools = "agent", "mail", "ask_user", "export"
        assert answer == [f"tool-{name} output-available" for name in tools]
        assert await page("chat.lastMessage.parts.at(-1).preliminary")
        assert sent == ["bo"] and llm.requests[-1].messages[-1].result.text == "Teal"


async def test_stop_ends_the_run_and_regenerate_never_writes_twice(replica):
    llm = ScriptedProvider([hang, MAIL, "Sent.", MAIL, "It has gone.", "Hello."])
    api = await replica(llm, [mailer(sent := [])])
    async with page_on(api) as page:
        await page("void send('Mail Bo')")
        await until(lambda: llm.requests)
        shown = await page("chat.stop().then(() => chat.regenerate()).then(shown)")
        assert shown == [["Mail Bo"], ["tool-mail output-available", "Sent."]]
        shown = await page("chat.regenerate().then(shown)")
        assert shown == [["Mail Bo"], ["tool-mail output-error", "It has gone."]] and sent == ["bo"]
        edit = "chat.sendMessage({ text: 'Hi', messageId: chat.messages[0].id }).then(shown)"
        assert await page(edit) == [["Hi"], ["Hello."]]


async def test_a_stream_that_may_continue_is_resumed_after_a_reload_past_its_approval(replica):
    llm = ScriptedProvider([MAIL, after(go := asyncio.Event(), "Sent.")])
    api = await replica(llm, [mailer([], needs_approval=True)])
    async with page_on(api, "?on_disconnect=continue") as page:
        await page("send('Mail Bo').then(() => void answer({ approved: true }))")
        await until(lambda: len(llm.requests) == 2)
    assert await api("GET", "/ai-sdk/s/messages", user="bob") == (200, [])
    assert (await api("GET", "/ai-sdk/s/stream", user="bob"))[0] == 204
    for verb, path in [("POST", ""), ("GET", "/s/stream"), ("GET", "/s/messages")]:
        assert (await api(verb, f"/ai-sdk{path}", request(text("Hi")), None))[0] == 401
    async with page_on(api, "?on_disconnect=continue") as page:
        await page("load().then(() => void (going = chat.resumeStream()))")
        await page("until(() => chat.status === 'streaming')")
        go.set()
        whole = [["Mail Bo"], ["tool-mail output-available", "Sent."]]
        assert await page("going.then(shown)") == whole
        assert await page("chat.resumeStream().then(shown)") == whole


async def test_a_request_repeated_on_two_replicas_runs_once_and_each_gets_the_answer(replica):
    llm, tools = ScriptedProvider([MAIL, "Sent."]), [mailer(sent := [])]
    apis, body = [await replica(llm, tools), await replica(llm, tools)], request(text("Mail Bo"))
    replies = await asyncio.gather(*(api("POST", "/ai-sdk", body) for api in apis * 2))
    replies.append(await apis[0]("POST", "/ai-sdk", body))
    assert all("Sent." in stream and stream.endswith("[DONE]\n\n") for _, stream in replies)
    assert sent == ["bo"] and len(llm.requests) == 2 and user_texts(llm.requests[1]) == ["Mail Bo"]


async def test_regenerate_knows_a_message_that_came_by_another_route(replica):
    api = await replica([MAIL, "Sent.", MAIL, "It has gone.", hang], [mailer(sent := [])])
    await api.say("Mail Bo")
    again = request(text("Mail Bo"), trigger="regenerate-message")
    assert "gone" in (await api("POST", "/ai-sdk", again))[1] and sent == ["bo"]
    await api.say("Other", wait=False)
    assert (await api("POST", "/ai-sdk", again))[0] == 409


async def test_bad_requests_are_refused_with_the_cause_and_make_no_session(replica):
    api, file = await replica(), {"type": "file", "mediaType": "image/png"}
    for body, cause in [
        ({"id": "s", "messages": []}, "messages"),
        (request(text(" ")), "empty"),
        (request(text("Hi"), role="system"), "must be the user's"),
        (request(text("Hi"), role="assistant"), "must be the user's"),
        (request(file | {"url": f"{api.url}/a.png"}), "data: URLs"),
        (request(file | {"url": "data:image/png;base64,A"}), "base64"),
        (request(file | {"url": "data:image/png;base64,AAAA"}), "not a PNG"),
        (request(text("Hi"), id="a/b"), "slash"),
    ]:
        status, problem = await api("POST", "/ai-sdk", body)
        assert status == 422 and cause in problem["detail"]
    assert await api("GET", "/sessions") == (200, [])


async def test_regenerate_cannot_write_again_through_a_child(replica):
    steps = [call("agent", task="Mail Bo"), MAIL, "Mailed.", "Done."] * 2
    llm = ScriptedProvider(steps)
    api = await replica(llm, [mailer(sent := [])], options={"enable_delegation": True})
    for trigger in ("submit-message", "regenerate-message"):
        await api("POST", "/ai-sdk", request(text("Go"), trigger=trigger))
    assert sent == ["bo"] and len(llm.requests) == len(steps)


async def test_a_retry_or_an_edit_that_repeats_earlier_words_is_a_new_message(replica):
    steps = ["Whom?", MAIL, "Sent.", MAIL, "Sent too.", MAIL, "And again."]
    api = await replica(steps, [mailer(sent := [])])
    async with page_on(api) as page:
        await page("send('Mail').then(() => send('Yes'))")
        await page("chat.messages = [...chat.messages, { ...chat.messages[2], id: 'lost' }]")
        shown = await page("chat.regenerate().then(shown)")
        assert await page("load()") == shown and len(sent) == 2
        await page("chat.sendMessage({ text: 'Yes', messageId: chat.messages[0].id })")
        assert len(sent) == 3


async def test_a_reload_shows_a_job_that_waits_and_an_approval_beside_it_can_be_answered(replica):
    tools = [tool(lambda: Deferred(), name="export"), mailer(sent := [], needs_approval=True)]
    api = await replica([[call("export"), MAIL]], tools)
    async with page_on(api) as page:
        live = await page("send('Go')")
        assert live[1] == ["tool-export output-available", "tool-mail approval-requested"]
        assert await page("load()") == live
        await page("answer({ approved: true })")
        assert sent == ["bo"]
