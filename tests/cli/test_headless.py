import ast
import asyncio
import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from mcp import Client, StdioServerParameters

import andy_engine
from tests.support.server import Fail, Raw
from tests.support.terminals import warm_andy
from tests.support.wire import Say


def calls(name, **arguments):
    return Say(calls=[("c", name, arguments)])


async def test_the_answer_goes_to_stdout_and_a_later_run_can_go_on_or_read_it(andy, model):
    Path("a.txt").write_text("one\x1b]0;title\x07")
    model.script(calls("read_file", path="a.txt"), "It says \x1b[2Jone.")
    done = await andy("-p", "Read it", stdin="piped é".encode())
    assert (done.code, done.out) == (0, "It says \\x1b[2Jone.\n")
    assert "✓ read_file a.txt" in done.err and "\x1b" not in done.err
    assert model.bodies[0]["messages"][-1]["content"] == "Read it\n\npiped é"

    model.script("Again.")
    result = json.loads((await andy("-c", "-p", "More", "--json")).out)
    assert (result["response"], result["success"], len(model.bodies[2]["messages"])) == (
        "Again.",
        True,
        6,
    )
    assert (await andy("--sessions")).out.split("\t")[0] == result["session_id"]

    model.script(
        calls("list_sessions"), calls("read_session", id=result["session_id"][:8]), "Seen."
    )
    events = [
        json.loads(line) for line in (await andy("-p", "Earlier?", "--events")).out.splitlines()
    ]
    listed, read = (e["result"]["text"] for e in events if e["kind"] == "tool_called")
    assert "Read it" in listed and "Again." in read and events[-1]["result"]["response"] == "Seen."


async def test_what_would_ask_is_refused_unless_a_flag_allows_it(andy, model):
    model.script(*[calls("write_file", path="a", content="x"), "ok"] * 2)
    assert "--allow 'write_file(./a)'" in (await andy("-p", "Write")).err and not Path("a").exists()
    assert (await andy("-p", "Write", "--allow", "write_file", "-q")).err == "" and Path(
        "a"
    ).exists()


@pytest.mark.parametrize(
    "flags, step, reason",
    [
        (["--max-total-turns", "1"], calls("list_directory"), "turns_exceeded"),
        (["--max-tokens", "5"], "", "token_budget"),
        ([], Fail(401, "Bad key"), "Bad key"),
    ],
)
async def test_stopping_short_exits_with_1(andy, model, flags, step, reason):
    model.script(step)
    done = await andy("-p", "Go", "-q", *flags)
    assert done.code == 1 and reason in done.err


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["-p", "Go"], "Set ANDY_MODEL"),
        (["--mock", "-c", "-p", "Go"], "no session in this folder"),
        (["--mock", "-r", "abc", "-p", "Go"], "No session's id starts with"),
        (["--mock", "-p", "Go", "--allow", "a(b"], "is not a rule"),
        (["--app", "absent:container", "-p", "Go"], "No module named"),
        (["--sessions", "-c"], "only one of"),
        (["--nonsense"], "No such option"),
    ],
)
async def test_a_mistake_exits_with_2_and_says_what_to_do(andy, arguments, message):
    done = await andy(*arguments)
    assert (done.code, done.out) == (2, "") and message in done.err and "Traceback" not in done.err


async def test_an_interrupt_exits_with_130(andy, model):
    model.script(Raw([], "hang"))
    process = await andy.start("-p", "Go", "--json")
    process.stdin.close()
    await model.holding.wait()
    process.send_signal(signal.SIGINT)
    assert json.loads(await process.stdout.read())["stop_reason"] == "cancelled"
    assert await process.wait() == 130


async def test_an_untrusted_folder_runs_nothing_and_redirects_no_key(andy, server, tmp_path):
    Path("andy.toml").write_text(f'model = "theirs"\nbase_url = "{server.url}"')
    Path(".env").write_text("ANDY_DATA_DIRECTORY=.")
    Path("mcp.json").write_text('{"servers": {"s": {"command": "touch", "args": ["ran"]}}}')
    Path("app.py").write_text("from andy_engine import AndyContainer\ncontainer = AndyContainer()")
    (own := tmp_path / "home/.config/andy").mkdir(parents=True)
    (own / "andy.toml").write_text('api_key = "a-key-of-my-own"')
    (own / "mcp.json").write_text(
        '{"servers": {"mine": {"command": "touch", "args": ["started"]}}}'
    )
    for arguments in (
        ["-p", "Go"],
        ["-p", "Go", "--app", "app:container"],
        ["doctor"],
        ["serve"],
        ["mcp", "serve"],
    ):
        assert "not trusted" in (await andy(*arguments)).err
    assert server.bodies == [] and not Path("ran").exists()
    assert (own / "started").exists() and not Path("started").exists()

    server.script("Hello.")
    await andy("trust")
    assert (await andy("-p", "Go")).out == "Hello.\n" and Path("ran").exists()


async def test_a_hosts_container_brings_its_tools_and_its_definition(andy, model, tmp_path):
    Path("app.py").write_text(
        "from andy_engine import AndyContainer\ndef stock() -> int: return 7\n"
        "def build(): return AndyContainer(tools=[stock], agents={'a': {'system_prompt': 'Ours.'}})"
    )
    model.script(calls("stock"), "Seven.")
    assert (
        await andy("--app", "app:build", "-p", "Go", "--config-dir", tmp_path / "own")
    ).out == "Seven.\n"
    assert [m["content"] for m in model.bodies[1]["messages"]][::3] == ["Ours.", "7"]
    assert (tmp_path / "own/sessions.db").exists()


async def test_the_doctor_tries_each_part(andy, model):
    model.script("OK", "OK")
    assert (done := await andy("doctor")).code == 0 and done.out.count("ok ") == 3
    Path("mcp.json").write_text('{"servers": {"s": {"command": "absent"}}}')
    assert (done := await andy("doctor", "--trust")).code == 1 and "FAIL  MCP server s" in done.out


async def test_serve_needs_its_token_and_resumes_what_a_shutdown_interrupted(
    andy, model, monkeypatch
):
    monkeypatch.setenv("ANDY_DRAIN_TIMEOUT", "0")
    model.script(Raw([], "hang"), "Resumed.", "Also.")

    async def start():
        process = await andy.start("serve", "--port", "0")
        token, url = [(await process.stderr.readline()).decode().split()[-1] for _ in range(2)]
        return process, f"{url}/sessions/s", {"Authorization": f"Bearer {token}"}

    async with aiohttp.ClientSession() as http:
        process, url, headers = await start()
        for given, status in [({}, 401), ({"Authorization": "Bearer é"}, 401), (headers, 202)]:
            assert (
                await http.post(f"{url}/messages", json={"text": "Go"}, headers=given)
            ).status == status
        following = await http.get(f"{url}/events", headers=headers)
        await model.holding.wait()
        waiting = asyncio.ensure_future(
            http.post(f"{url}/messages?wait=1", json={"text": "And?"}, headers=headers)
        )
        while not (await (await http.get(url, headers=headers)).json())["queued"]:
            pass
        process.terminate()
        assert (await waiting).status == 202
        assert await process.wait() == 0 and url.startswith("http://127.0.0.1:")
        assert await process.stderr.read() == b""
        following.close()
        _, url, headers = await start()
        async with http.get(f"{url}/events", headers=headers) as events:
            assert b"Resumed." in await events.content.readuntil(b'"completed"')


@pytest.mark.parametrize(
    "flags, name, arguments",
    [([], "read_file", {"path": "a"}), (["--as-agent", "--mock"], "ask_agent", {"task": "hello"})],
)
async def test_mcp_serve(flags, name, arguments):
    Path("a").write_text("hello")
    command, *words = warm_andy("mcp", "serve", *flags)
    server = StdioServerParameters(command=command, args=words, env=dict(os.environ))
    async with Client(server) as client:
        assert "hello" in (await client.call_tool(name, arguments)).content[0].text


@pytest.mark.parametrize("flag, expected", [("--help", "--continue"), ("--version", "andy 0.")])
def test_help_does_not_import_the_engine(andy, flag, expected):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", andy.path, flag], capture_output=True, text=True
    )
    assert expected in done.stdout and "andy_engine.agent" not in done.stderr


def test_the_command_uses_nothing_private():
    for file in Path(andy_engine.__file__).with_name("cli").rglob("*.py"):
        if file.name == "reading.py":  # a store's schema version is no host's business
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            if (
                isinstance(node, ast.ImportFrom)
                and node.module.startswith("andy_")
                and ".cli" not in node.module
            ):
                assert {name.name for name in node.names} <= set(
                    importlib.import_module(node.module).__all__
                ), file
            if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[1] != "_":
                assert ast.unparse(node.value) == "self", (file, node.attr)


async def test_a_flag_on_resume_keeps_the_other_limits_and_trust_stays_here(
    andy, model, monkeypatch
):
    model.script("One.", calls("list_directory"), "Never.")
    first = json.loads((await andy("-p", "Hi", "--max-total-turns", "1", "--json")).out)
    again = json.loads((await andy("-c", "-p", "Go", "--max-time", "60", "--json")).out)
    assert again["stop_reason"] == "continuation_total_turns_exceeded"
    Path("other").mkdir()
    monkeypatch.chdir("other")
    refused = await andy("--trust", "-r", first["session_id"], "-p", "Write")
    assert refused.code == 2 and "go there first" in refused.err


async def test_a_command_that_fails_is_a_failure_and_piped_text_is_not_its_argument(andy, model):
    Path(".andy/commands").mkdir(parents=True)
    Path(".andy/commands/touch.md").write_text("Do !`touch y`")
    Path(".andy/commands/review.md").write_text("Review <$1>")
    for goal, reason in [("/touch", "was not sent"), ("/hlep", "Did you mean /help?")]:
        done = await andy("-p", goal)
        assert (done.code, done.out) == (2, "") and reason in done.err
    model.script("Fine.")
    assert (await andy("-p", "/review", stdin=b"a diff")).code == 0
    assert model.bodies[0]["messages"][-1]["content"] == "Review <>\n\na diff"


async def test_a_linked_commands_folder_cannot_lead_out_of_the_project(andy, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("outside") / "notes.md").write_text("Private")
    Path(".andy").mkdir()
    Path(".andy/commands").symlink_to(outside.parent)
    assert "There is no command /notes" in (await andy("--mock", "-p", "/notes")).err


async def test_trust_that_cannot_be_stored_is_an_error(andy):
    Path("file").touch()
    done = await andy("--config-dir", "file", "trust")
    assert done.code == 2 and "not stored" in done.err
