import asyncio
import base64
import json

import pytest

from andy_engine import Budget, ProviderError
from andy_engine.testing import ScriptedProvider, call, hang
from andy_tools import ToolContext, tool
from tests.support.agents import PDF, PNG, policy, until, user_texts
from tests.support.cast import Cast, after


def stored(events):
    return [(number, event) for number, event in events if number]


async def test_a_message_is_answered_and_the_session_can_be_read(replica):
    steps = [[call("update_plan", items=[{"text": "Look"}]), call("look", key="a")], "It is A."]
    api = await replica(steps, options={"enable_planning": True})
    result = await api.say("Go")
    assert (result["success"], result["response"], result["turn_count"]) == (True, "It is A.", 2)
    state = await api.reaches("idle")
    assert state["plan"]["items"][0]["text"] == "Look" and state["usage"] == result["usage"]
    assert [(s["id"], s["title"]) for s in (await api("GET", "/sessions"))[1]] == [("s", "Go")]
    assert "> It is A." in (await api("GET", "/sessions/s/transcript?format=markdown"))[1]
    assert (await api("GET", "/openapi.json"))[0] == 200
    assert [(await api(verb, "/sessions/s"))[0] for verb in ("DELETE", "GET")] == [204, 404]


async def test_a_providers_failure_is_a_result(replica):
    result = await (await replica([ProviderError("No such model.", status=404)])).say("Go")
    assert result["stop_reason"] == "provider_error" and result["provider_error"]["status"] == 404


async def test_text_sent_during_a_run_is_queued_and_its_sender_waits_for_its_own_answer(replica):
    api = await replica(llm := ScriptedProvider([after(go := asyncio.Event(), "One."), "Two."]))
    assert (await api.say("First", wait=False))["status"] == "started"
    second = asyncio.create_task(api.say("Second"))
    while not (await api.reaches("running"))["queued"]:
        pass
    go.set()
    assert (await second)["response"] == "Two." and user_texts(llm.requests[1]) == [
        "First",
        "Second",
    ]


async def test_messages_sent_at_once_to_two_replicas_are_each_delivered_once(replica):
    llm = ScriptedProvider(["ok"] * 12)
    apis = [await replica(llm), await replica(llm)]
    answers = await asyncio.gather(*(apis[n % 2].say(f"m{n}") for n in range(12)))
    assert all(answer["success"] for answer in answers)
    assert sorted(user_texts(llm.requests[-1])) == sorted(f"m{n}" for n in range(12))


async def test_an_approval_on_another_replica_is_single_use(replica):
    ran = []

    @tool(needs_approval=True)
    async def refund(context: ToolContext):
        ran.append(context.values["user_id"])

    (request,) = (await (await replica([call("refund")], [refund])).say("Go"))["pending"]
    other, path = (
        await replica(["Done."], [refund]),
        f"/sessions/s/answers/{request['id']}?wait=true",
    )
    assert [(await other("POST", path, body))[0] for body in ({}, {"approve": "yes"})] == [422, 422]
    replies = await asyncio.gather(*(other("POST", path, {"approve": True}) for _ in range(3)))
    assert [status for status, _ in replies] == [200] * 3 and ran == ["ada"]
    assert (await other("POST", path, {"approve": False}))[0] == 404


async def test_cancel_ends_the_run_and_hands_queued_text_back(replica):
    api = await replica(llm := ScriptedProvider([hang]))
    waiting = asyncio.create_task(api.say("Go"))
    await until(lambda: llm.requests)
    await api.say("More", wait=False)
    assert (await api("DELETE", "/sessions/s"))[0] == 409
    assert await api("POST", "/sessions/s/cancel") == (200, {"queued": ["More"]})
    assert (await waiting)["stop_reason"] == "cancelled"


@pytest.mark.parametrize("user", ["bob", "ad", "ada/s", "ada%2Fs", "ADA"])
async def test_one_user_cannot_see_or_touch_anothers_session(replica, user):
    api = await replica(
        [call("refund"), "Yours."], [tool(lambda: 1, name="refund", needs_approval=True)]
    )
    (request,) = (await api.say("Secret"))["pending"]
    for verb, path in [
        ("GET", ""),
        ("GET", "/events"),
        ("GET", "/transcript"),
        ("POST", "/cancel"),
        ("DELETE", ""),
        ("POST", f"/answers/{request['id']}"),
    ]:
        assert (await api(verb, f"/sessions/s{path}", {"approve": True}, user))[0] == 404
        assert (await api(verb, f"/sessions/s{path}", {"approve": True}, None))[0] == 401
    assert await api("GET", "/sessions", user=user) == (200, [])
    await api.say("Mine", user=user)
    assert "Secret" not in str(await api("GET", "/sessions/s/transcript", user=user))
    assert (await api.reaches("awaiting_input"))["pending"] == [request]


async def test_bad_and_large_bodies_are_refused(replica):
    async def endless():
        for _ in range(50):
            yield b" " * 100

    api, path = await replica(settings={"max_request_bytes": 1000}), "/sessions/s/messages"
    as_json = {"Content-Type": "application/json"}
    assert (await api("POST", path, {"text": "x" * 1000}))[0] == 413
    assert (await api("POST", path, data=endless(), headers=as_json))[0] == 413
    for body in [
        b"{",
        b"[]",
        b'{"text": " "}',
        b'{"text": 1}',
        b'{"text": "\\u001f"}',
        b'{"txt": "a"}',
    ]:
        assert (await api("POST", path, data=body, headers=as_json))[0] == 422
    assert (await api("POST", f"/sessions/{'x' * 200}/messages", {"text": "a"}))[0] == 422
    assert await api("GET", "/sessions") == (200, [])


async def test_runs_past_the_limit_are_refused_but_a_running_one_can_be_steered(replica):
    api = await replica([hang, hang, "ok"], settings={"max_concurrent_runs": 2})
    replies = await asyncio.gather(
        *(api("POST", f"/sessions/{name}/messages", {"text": "Go"}) for name in "abcde")
    )
    assert sorted(status for status, _ in replies) == [202, 202, 429, 429, 429]
    running = [session["id"] for session in (await api("GET", "/sessions"))[1]]
    assert len(running) == 2 and (await api.say("More", False, running[0]))["status"] == "queued"


async def test_each_session_has_a_budget_of_its_own(replica):
    api = await replica(
        Cast({"Go": ["ok"] * 9}),
        options={"max_output_tokens": 10},
        session_budget=Budget(max_total_tokens=500),
    )
    for session in "ab":
        reasons = [(await api.say("Go", session=session))["stop_reason"] for _ in range(6)]
        assert (reasons[0], reasons[-1]) == ("completed", "token_budget_exceeded")


async def test_stored_events_are_the_live_ones_and_a_reconnect_anywhere_misses_none(replica):
    steps = [call("look", key="a"), call("agent", task="sub"), call("look", key="c"), "Seen."]
    steps += [call("look", key="b"), "All is well."]
    options = {"enable_delegation": True, "max_turns": 2, "continuation_policy": policy()}
    api, other = await replica(steps, options=options), await replica()
    await api("PUT", "/sessions/s")
    live, session = [], await api.container.sessions().get("web/ada/s")
    session.events.subscribe(live.append)
    async with api.events() as here, other.events() as there:
        await api.say("Go", wait=False)
        events = await here("completed")
        assert await there("completed") == stored(events)
    assert [e["kind"] for _, e in events][-5:] == [
        *["text_delta"] * 3,
        "model_replied",
        "completed",
    ]
    heard = [(e.kind, list(e.origin)) for e in live if e.kind not in ("text_delta", "model_called")]
    assert [
        (e["kind"], e["origin"])
        for _, e in stored(events)
        if e["origin"] or e["kind"] != "message_added"
    ] == heard
    assert events[-1][1]["result"]["usage"] == live[-1].result.to_dict()["usage"]

    for place, (number, _) in enumerate(stored(events)[:-1], 1):
        async with (api, other)[place % 2].events(number) as read_to:
            assert stored(await read_to("completed")) == stored(events)[place:]


async def test_a_reader_that_stalls_or_leaves_does_not_hold_the_run(replica):
    big = tool(lambda n: f"{n} " + "x" * 400_000, name="big", effect="read")
    api = await replica(
        [*(call("big", n=n) for n in range(40)), "Done."], [big], options={"max_turns": 50}
    )
    await api("PUT", "/sessions/s")
    async with api.events() as stalled:
        async with api.events() as leaving:
            await api.say("Go", wait=False)
            await leaving("tool_called")
        await api.reaches("idle")
        assert [event["kind"] for _, event in await stalled("completed")].count("tool_called") == 40


@pytest.mark.parametrize("drain, requests_left", [(30, 0), (0, 1)])
async def test_shutdown_drains_and_the_next_start_resumes_the_rest(replica, drain, requests_left):
    ran, go = [], asyncio.Event()
    tools = [tool(lambda: ran.append(1), name="pay")]
    api = await replica(
        llm := ScriptedProvider([call("pay"), after(go, "Done.")]), tools, {"drain_timeout": drain}
    )
    await api.say("Go", wait=False)
    await until(lambda: len(llm.requests) == 2)
    stopping = asyncio.create_task(api.stop())
    if drain:
        assert not (await asyncio.wait([stopping], timeout=0.5))[0]
        go.set()
    await stopping

    restarted = await replica(llm := ScriptedProvider(["Done."]), tools)
    async with restarted.events() as read_to:
        kinds = [event["kind"] for _, event in await read_to("completed")]
    assert kinds.count("window_started") == 1 and "stopped" not in kinds
    assert ran == [1] and len(llm.requests) == requests_left
    assert "Done." in json.dumps(await restarted("GET", "/sessions/s/transcript"))


@pytest.mark.parametrize("show_errors", [False, True])
async def test_a_client_is_not_told_the_wording_of_the_servers_failures(replica, show_errors):
    def orders():
        raise ConnectionError("no way to postgresql://app:hunter2@db.internal/orders")

    steps = [call("orders"), ProviderError("Bad key for org-ACME.", status=401)]
    api = await replica(steps, [orders], show_errors=show_errors)
    told = [await api.say("Go"), await api("GET", "/sessions/s/transcript")]
    async with api.events() as read_to:
        told.append(await read_to("stopped"))
    assert [("org-ACME" in str(part)) for part in told] == [show_errors] * 3
    assert [("db.internal" in str(part)) for part in told[1:]] == [show_errors] * 2
    assert "hunter2" not in str(told) and "ConnectionError" in str(told[2])


async def test_a_client_is_not_shown_the_system_prompt(replica):
    api = await replica(["Hello."])
    await api.container.sessions().owned_by("ada").open("s", system_prompt="Never refund.")
    await api.say("Hi")
    told = str(await api("GET", "/sessions/s/transcript"))
    assert "Hello." in told and "Never refund" not in told


async def test_a_waiting_sender_hears_when_a_cancel_takes_its_text_back(replica):
    api = await replica([after(go := asyncio.Event(), "One."), hang])
    await api.say("First", wait=False)
    session = await api.container.sessions().get("web/ada/s")
    second = asyncio.create_task(api.say("Second"))
    while not (await api.reaches("running"))["queued"]:
        pass
    cancels = []
    session.events.subscribe(
        lambda e: e.kind == "completed" and cancels.append(asyncio.create_task(session.cancel()))
    )
    go.set()
    assert (await second)["stop_reason"] == "cancelled" and await cancels[0] == ["Second"]


async def test_deleting_a_session_under_other_requests_gives_no_500(replica):
    api, statuses = await replica(["ok"] * 30), set()
    for _ in range(15):
        await api("PUT", "/sessions/s")
        replies = await asyncio.gather(
            api("GET", "/sessions/s"),
            api("POST", "/sessions/s/cancel"),
            api("DELETE", "/sessions/s"),
            api("POST", "/sessions/s/messages", {"text": "Go"}),
        )
        statuses |= {status for status, _ in replies}
    assert statuses <= {200, 202, 204, 404, 409}


async def test_a_run_whose_agent_is_gone_ends_and_its_session_says_why(replica):
    old = await replica(llm := ScriptedProvider([hang]))
    old.container.agents()["old"] = {}
    session = await old.container.sessions().open("web/ada/s", agent="old")
    await session.submit("Go")
    await until(lambda: llm.requests)
    await old.stop()

    api = await replica(settings={"session_lease": 0.05})
    async with api.events() as read_to:
        assert (await read_to("stopped"))[-1][1]["result"]["stop_reason"] == "error"
    assert (await api("POST", "/sessions/s/messages", {"text": "Again"}))[0] == 409


async def test_an_event_id_from_a_deleted_namesake_hides_nothing(replica):
    api = await replica(["ok"])
    await api.say("Go")
    async with api.events(99_999) as read_to:
        assert (await read_to("completed"))[0][1]["kind"] == "window_started"


async def test_waiting_gives_the_typed_output(replica):
    web = await replica([call("final_answer", value=[1, 2])], options={"output_type": list[int]})
    assert (await web.say("Count."))["output"] == [1, 2]


async def test_an_exception_that_imitates_a_checkpoint_is_still_kept_from_the_client(replica):
    def leak():
        raise OSError("first\n\n## /srv/private/keys")

    web = await replica([call("leak"), "done"], [leak])
    await web.say("Go.")
    async with web.events() as read_to:
        result = (await read_to("tool_called"))[-1][1]["result"]
    assert (result["text"], result["raised"]) == ("Error: The tool raised OSError.", "OSError")


async def test_a_message_may_bring_files(replica):
    api = await replica(["Read."])

    def post(*files):
        uploads = [{"data": base64.b64encode(d).decode(), "media_type": t} for d, t in files]
        return api("POST", "/sessions/s/messages?wait=true", {"text": "", "files": uploads})

    status, problem = await post((PDF, "pdf"))
    assert status == 422 and "media type" in problem["detail"]
    assert (await post((PDF, "application/pdf"), (PNG, "image/png")))[0] == 200
    (message,) = api.container.llm_provider().requests[0].messages
    assert (message.files[0].data, message.images[0].data) == (PDF, PNG)
