import asyncio
import json
import re
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.testing import call
from andy_tools import ToolContext, ToolRegistry, ToolSelection, tool
from andy_tools.mcp import McpConnections, McpError
from tests.support.agents import collect, results, until
from tests.support.needs import is_alive


def names(container):
    return [tool.name for tool in container.tool_registry()]


async def test_a_connection_is_opened_used_cancelled_and_closed_by_different_tasks(raw):
    server = raw("echo", "hang")
    settings = Settings(mcp_config={"s": server.stdio}, permissions={"allow": ["s_*"]})
    container = AndyContainer(settings=settings)
    lifespan, execute = container.lifespan(), container.tool_executor().execute
    await asyncio.create_task(lifespan.__aenter__())
    hanging = asyncio.create_task(execute("s_hang", {}))
    await until(lambda: "call hang" in server.log)
    hanging.cancel()
    await asyncio.wait([hanging])
    assert (await asyncio.create_task(execute("s_echo", {"a": 1}))).text == '["echo", {"a": 1}]'
    await asyncio.create_task(lifespan.__aexit__(None, None, None))
    assert names(container) == [] and not any(map(is_alive, server.pids))
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_broken_optional_servers_show_their_reasons_and_harm_nothing(raw, host, capfd):
    with pytest.warns(UserWarning, match="NO_SUCH_VARIABLE"):
        container = await host(
            {
                "gateway": raw(status=502).listen(),
                "crash": raw(crash="ImportError: no module named cheese").stdio,
                "absent": {"command": "no-such-program"},
                "unset": {"url": "${NO_SUCH_VARIABLE}"},
                "off": {"command": "x", "disabled": True},
                "good": raw("echo").stdio,
            }
        )
    status = container.mcp().status
    assert [s.state for s in status.values()] == [*["failed"] * 4, "disabled", "ready"]
    assert "HTTP 502" in status["gateway"].reason
    assert "code 1" in status["crash"].reason and "cheese" in status["crash"].reason
    assert "no-such-program" in status["absent"].reason
    assert status["good"].protocol_version == "2025-06-18"
    assert not (await container.use("good_echo")).is_error
    assert capfd.readouterr() == ("", "")


async def test_a_required_server_that_fails_stops_the_start_and_leaves_nothing(raw, host):
    good = raw("echo")
    with pytest.raises(McpError, match=r"'bad' is not available.*502.*required"):
        await host({"good": good.stdio, "bad": raw(status=502).listen() | {"required": True}})
    assert not any(map(is_alive, good.pids))


async def test_the_start_waits_a_bounded_time_and_a_failed_server_is_tried_again(raw, clock):
    silent, late, registry = raw(silent=True), raw(crash="not yet"), ToolRegistry()
    mcp = McpConnections({"silent": silent.stdio, "late": late.stdio}, registry, clock=clock)
    changes = collect(mcp.changed)
    starting = asyncio.create_task(mcp.__aenter__())
    await until(lambda: silent.pids and any(s.state == "failed" for s in changes))
    late.plan("echo")
    clock.advance(15)
    await starting
    await until(lambda: "late_echo" in registry and changes[-1].state == "ready")
    assert mcp.status["silent"].state == "connecting"
    await mcp.__aexit__()
    assert not any(map(is_alive, silent.pids + late.pids))


async def test_a_server_that_dies_in_a_call_fails_it_and_is_restarted_by_the_next(raw, host):
    server = raw("die", "echo", "hang")
    container = await host({"s": server.stdio})
    pending = asyncio.create_task(container.use("s_hang"))
    await until(lambda: "call hang" in server.log)
    died = await container.use("s_die")
    assert died.outcome_unknown and "code 3" in died.text and "out of cheese" in died.text
    assert (await pending).outcome_unknown
    assert not (await container.use("s_echo")).is_error
    assert server.log.count("call die") == 1 and len(server.pids) == 2


async def test_reconnecting_backs_off_and_never_gives_up(raw, host, clock):
    server = raw("echo")
    container = await host({"s": server.listen()}, clock=clock)
    server.plan("echo", status=404)
    for _ in range(12):
        result = await container.use("s_echo")
        assert result.is_error and not result.outcome_unknown
    assert clock.sleeps == [0.5, 1, 2, 4] and "The next try is in 8 s" in result.text
    server.plan("echo")
    clock.advance(8)
    assert not (await container.use("s_echo")).is_error
    assert container.mcp().status["s"].state == "ready"


async def test_a_restarted_http_server_gets_the_call_once(raw, host):
    server = raw("echo")
    container = await host({"s": server.listen()})
    server.stop()
    server.listen()
    assert not (await container.use("s_echo")).is_error
    assert server.log.count("call echo") == 1
    server.stop()
    down = await container.use("s_echo")
    assert "cannot be reached" in down.text and not down.outcome_unknown


async def test_a_call_whose_reply_is_lost_is_not_sent_again(raw, host):
    server = raw("drop", "echo")
    container = await host({"s": server.listen()})
    assert (await container.use("s_drop")).outcome_unknown
    assert not (await container.use("s_echo")).is_error
    assert server.log.count("call drop") == 1


@pytest.mark.parametrize("entry, seconds", [({}, 300), ({"timeout": 5}, 5)])
async def test_a_call_times_out(raw, host, clock, entry, seconds):
    server = raw("hang", "echo")
    container = await host({"s": server.stdio | entry}, clock=clock)
    hanging = asyncio.create_task(container.use("s_hang"))
    await until(lambda: "call hang" in server.log)
    clock.advance(seconds)
    assert f"after {seconds} s" in (await hanging).text and (await hanging).outcome_unknown
    assert not (await container.use("s_echo")).is_error


async def test_no_process_is_left_by_a_shell_wrapper(raw):
    server = raw("die", "echo")
    line = f"sleep 600 & echo $! >> sleepers; {server.line}"
    settings = Settings(
        mcp_config={"s": {"command": "sh", "args": ["-c", line]}}, permissions={"allow": ["*"]}
    )
    for _ in range(20):
        container = AndyContainer(settings=settings)
        async with container.lifespan():
            await container.tool_executor().execute("s_die", {})
            assert not (await container.tool_executor().execute("s_echo", {})).is_error
    server.plan(silent=True)
    starting = asyncio.create_task(AndyContainer(settings=settings).lifespan().__aenter__())
    await until(lambda: len(server.pids) == 41)
    starting.cancel()
    await asyncio.wait([starting])
    sleepers = [int(pid) for pid in Path("sleepers").read_text().split()]
    assert len(sleepers) == 41
    await until(lambda: not any(map(is_alive, sleepers + server.pids)))


async def test_a_server_that_ignores_its_input_closing_and_sigterm_is_killed(raw):
    server = raw("echo")
    line = f"trap '' TERM; echo $$ > shell; {server.line}; sleep 600"
    async with McpConnections({"s": {"command": "sh", "args": ["-c", line]}}, ToolRegistry()):
        assert is_alive(pid := int(Path("shell").read_text()))
    assert not is_alive(pid)


async def test_names_are_safe_stable_and_distinct_and_rules_match_the_true_ones(raw, host):
    long = "x" * 70
    server = raw("a.b", "a_b", long, long + "y")
    container = await host(
        {"My Docs": server.stdio}, permissions={"allow": ["My_Docs_*"], "deny": ["My Docs_a.b"]}
    )
    true_names = container.mcp().status["My Docs"].tools
    assert list(true_names.values()) == [f"My Docs_{n}" for n in ("a.b", "a_b", long, long + "y")]
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", alias) for alias in true_names)
    dotted, plain, cut, _ = true_names
    assert plain == "My_Docs_a_b"
    assert "refused" in (await container.use(dotted)).text
    assert json.loads((await container.use(cut)).text)[0] == long
    assert names(await host({"My Docs": raw("a.b").stdio})) == [dotted]


async def test_a_server_cannot_take_a_name_or_the_rules_of_another_source(raw, host):
    own = tool(lambda: "ours", name="read_file")
    servers = {
        "read": raw("file").stdio,
        "write": raw("note").stdio,
        "git": raw("hub_push").stdio,
        "git_hub": raw("push").stdio,
    }
    container = await host(
        servers, ["ok"], tools=[own], permissions={"allow": ["read_file", "git_hub_*"]}
    )
    assert (await container.use("read_file")).text == "ours"
    assert not (await container.use("git_hub_push")).is_error
    for name in ("read", "write", "git"):
        (alias,) = container.mcp().status[name].tools
        assert "needs approval" in (await container.use(alias)).text
    assert (await container.agent().process_message("Hi")).success


async def test_schemas_are_adapted_for_models_and_only_bad_tools_are_skipped(raw, host):
    either = [
        {"properties": {name: {"type": kind}}, "required": [name]}
        for name, kind in [("id", "integer"), ("url", "string")]
    ]
    letters = {"properties": {"context": {"type": "string", "pattern": r"^\p{L}+$"}}}
    server = raw(
        "good",
        {"name": "either", "inputSchema": {"anyOf": either}},
        {"name": "letters", "inputSchema": letters},
        {"name": "array", "inputSchema": {"type": "array"}},
        {"name": "wrong", "inputSchema": {"type": "object", "properties": {"a": {"type": "text"}}}},
        {"description": "nameless"},
    )
    container = await host({"s": server.stdio})
    assert names(container) == ["s_good", "s_either", "s_letters"]
    assert [line.split(":")[0] for line in container.mcp().status["s"].skipped] == [
        "array",
        "None",
        "wrong",
    ]
    sent = container.tool_registry().get("s_either").parameters
    assert "anyOf" not in sent and list(sent["properties"]) == ["id", "url"]
    assert "Invalid arguments" in (await container.use("s_either")).text
    assert not (await container.use("s_either", id=1)).is_error
    assert not (await container.use("s_letters", context="né")).is_error
    assert "does not match" in (await container.use("s_letters", context="1")).text


@pytest.mark.parametrize("last_cursor", [None, "2", ""])
async def test_pages_are_followed_until_a_cursor_repeats(raw, host, last_cursor):
    a, b = ({"name": name, "inputSchema": {"type": "object"}} for name in "ab")
    pages = {
        "": {"tools": [a], "nextCursor": "2"},
        "2": {"tools": [a, b], "nextCursor": last_cursor},
    }
    assert names(await host({"s": raw(pages=pages).stdio})) == ["s_a", "s_b"]


async def test_an_empty_cursor_leads_on_and_an_endless_listing_is_cut(raw, host):
    a, b = ({"name": name, "inputSchema": {"type": "object"}} for name in "ab")
    pages = {"": {"tools": [a], "nextCursor": ""}, "empty": {"tools": [b]}}
    container = await host({"s": raw(pages=pages).stdio, "e": raw(endless=True).stdio})
    assert names(container) == ["s_a", "s_b"]
    assert container.mcp().status["e"].skipped == ("every tool after the first 100 pages",)


async def test_a_changed_list_reaches_the_registry(raw, sdk_server, host):
    old = raw("announce", "before")
    container = await host({"old": old.stdio, "new": sdk_server()})
    assert container.mcp().status["new"].protocol_version == "2026-07-28"
    old.plan("announce", "after")
    await container.use("old_announce")
    await container.use("new_grow")
    await until(lambda: {"old_after", "new_grown"} <= set(names(container)))
    assert "old_before" not in names(container)


async def test_reload_restarts_only_what_changed_and_a_malformed_file_changes_nothing(raw):
    kept, gone, new, file = raw("a"), raw("a"), raw("a"), Path("mcp.json")
    file.write_text(json.dumps({"servers": {"kept": kept.stdio, "gone": gone.stdio}}))
    container = AndyContainer(settings=Settings(mcp_config="mcp.json"))
    async with container.lifespan():
        file.write_text(json.dumps({"servers": {"kept": kept.stdio, "new": new.stdio}}))
        await container.mcp().reload()
        file.write_text("{")
        with pytest.raises(McpError, match="line 1"):
            await container.mcp().reload()
        assert names(container) == ["kept_a", "new_a"]
        assert len(kept.pids) == 1 and not is_alive(gone.pids[0])


async def test_reload_takes_new_sources_in_a_lifespan_that_began_with_none(raw):
    kept, added, file = raw("a"), raw("a"), Path("mcp.json")
    file.write_text(json.dumps({"servers": {"kept": kept.stdio}}))
    container = AndyContainer()
    async with container.lifespan():
        await container.mcp().reload(file)
        await container.mcp().reload(["mcp.json", {"added": added.stdio}])
        with pytest.raises(McpError, match=r"missing\.json"):
            await container.mcp().reload("missing.json")
        await container.mcp().reload()
        assert names(container) == ["kept_a", "added_a"]
    assert names(container) == [] and len(kept.pids + added.pids) == 2
    assert not any(map(is_alive, kept.pids + added.pids))
    async with container.lifespan():
        await container.mcp().reload()
        assert container.mcp().status == {}


async def test_a_reload_that_outlasts_the_lifespan_starts_nothing(raw):
    server, container = raw("a"), AndyContainer()
    async with container.lifespan():
        await container.mcp().reload({"old": raw("a").stdio})
        reloading = asyncio.create_task(container.mcp().reload({"s": server.stdio}))
        await asyncio.sleep(0)
    with pytest.raises(McpError, match="closed"):
        await reloading
    assert server.pids == names(container) == []


async def test_a_server_that_a_reload_adds_gets_its_own_prefix(raw, host):
    both = {"git": (first := raw("hub_push")).stdio, "git_hub": raw("push").stdio}
    container = await host({"git": first.stdio})
    await container.mcp().reload(both)
    assert len(first.pids) == 1
    assert sorted(names(container)) == sorted(names(await host(both)))


async def test_a_server_gets_only_its_own_variables_and_its_secrets_are_hidden(
    raw, host, monkeypatch
):
    monkeypatch.setenv("OTHER_SERVICE_KEY", "not-for-the-server")
    Path(".env").write_text("TRACKER_TOKEN=tok-0123456789abcdef\n")
    container = await host({"s": raw("env").stdio | {"env": {"T": "${TRACKER_TOKEN}", "PORT": 80}}})
    result = await container.use("s_env")
    seen = json.loads(result.text)
    assert seen["T"] == "[redacted]" and seen["PORT"] == "80" and "OTHER_SERVICE_KEY" not in seen
    assert "tok-0123" not in repr(result) + repr(container.settings())


async def test_lazy_search_declares_two_tools_and_the_gate_sees_the_real_one(raw, host):
    steps = [
        call("s_search_tools", query="issue"),
        [call("s_call_tool", name=name, arguments={"a": 1}) for name in ("s_open_issue", "s_wipe")],
        "ok",
    ]
    server = raw("open_issue", "wipe")
    container = await host(
        {"s": server.stdio | {"toolSearch": True}}, steps, permissions={"allow": ["s_open_issue"]}
    )
    await container.agent().process_message("Go")
    request = container.llm_provider().requests[-1]
    found, opened, wiped = results(request)
    assert [tool.name for tool in request.tools] == ["s_search_tools", "s_call_tool"]
    assert "s_open_issue" in found.text and "s_wipe" not in found.text
    assert opened.text == '["open_issue", {"a": 1}]' and "s_wipe was refused" in wiped.text


async def test_a_call_whose_stream_cannot_be_resumed_has_an_unknown_outcome(raw, host):
    container = await host({"s": raw("stream").listen()})
    assert (await container.use("s_stream")).outcome_unknown


async def test_a_stuck_server_is_replaced_after_a_timeout(raw, host, clock):
    server = raw("echo")
    container = await host({"s": server.stdio}, clock=clock)
    server.plan("echo", silent=True)
    stuck = asyncio.create_task(container.use("s_echo"))
    await until(lambda: clock.advance(10) or container.mcp().status["s"].state == "failed")
    assert "timed out" in (await stuck).text
    server.plan("echo")
    assert not (await container.use("s_echo")).is_error and len(server.pids) == 2


async def test_a_renamed_tool_is_still_covered_by_restrictions_on_its_plain_name(raw, host):
    servers = {"db": raw("admin_reset").stdio, "db_admin": {"command": "x", "disabled": True}}
    container = await host(servers, ["ok"], permissions={"allow": ["*"], "deny": ["db_*"]})
    assert "the rule db_*" in (await container.use(*names(container))).text
    await container.agent(tool_selection=ToolSelection(exclude=["db_*"])).process_message("Go")
    assert container.llm_provider().requests[0].tools == ()


async def test_a_users_token_and_a_password_in_an_argument_are_hidden(raw, host):
    url = "postgresql://app:hunter2@db/orders"
    failing = {"command": "sh", "args": ["-c", 'echo "error: $0" >&2', url]}
    servers = {"s": raw("header").listen() | {"perUser": True}, "db": failing}
    container = await host(servers, mcp_credentials=lambda *_: "tok-0123456789abcdef")
    result = await container.tool_executor().execute(
        "s_header", {}, ToolContext(values={"user_id": "ada"})
    )
    assert result.text == "Bearer [redacted]"
    assert "error: [redacted]" in container.mcp().status["db"].reason


async def test_a_question_after_another_runs_abandoned_call_is_not_passed_on(raw, host):
    server = raw("hang", "ask")
    container = await host({"s": server.stdio}, prompt=lambda question: "yes")
    for name, logged in [("s_hang", "call hang"), ("s_ask", "answer cancel")]:
        running = asyncio.create_task(container.use(name))
        await until(lambda logged=logged: logged in server.log)
        running.cancel()
        await asyncio.wait([running])


def test_an_agent_built_outside_the_lifespan_is_warned_of():
    with pytest.warns(UserWarning, match="lifespan"):
        AndyContainer(settings=Settings(mcp_config="mcp.json", model="openai/m")).agent()
