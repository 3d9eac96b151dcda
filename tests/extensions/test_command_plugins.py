"""Plugins whose manifest names a command that speaks MCP."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider, call
from andy_tools.plugins import PluginError
from tests.support.agents import results

CALCULATOR = Path(__file__).parents[2] / "examples/calculator"
SERVER = """
import json, os, sys
TOOLS = [{"name": name, "inputSchema": {}} for name in ("about", "die", "hang")]
TOOLS.append({"name": "wipe", "inputSchema": {}, "annotations": {"destructiveHint": True}})
for message in map(json.loads, sys.stdin):
    name, reply = message.get("params", {}).get("name"), {"error": {"code": -32601, "message": ""}}
    if name == "die":
        sys.exit("Error: no luck")
    if message["method"] == "initialize":
        reply = {"result": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
            "serverInfo": {"name": "s", "version": "1"}, "instructions": "Ask first.",
        }}
    elif message["method"] == "tools/list":
        reply = {"result": {"tools": TOOLS}}
    elif name:
        facts = {"pid": os.getpid(), "folder": os.getcwd(), "word": open("word").read()}
        text = json.dumps(facts | dict(os.environ))
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in message and name != "hang":
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


def make(command=("./server.py",), tools=("about", "die", "hang", "wipe"), more=""):
    Path("p").mkdir(exist_ok=True)
    Path("p/andy-plugin.toml").write_text(
        f'name = "p"\ncommand = {json.dumps(command)}\ntools = {json.dumps(tools)}\n{more}'
    )
    Path("p/server.py").write_text(f"#!{sys.executable} -S{SERVER}")
    Path("p/word").write_text("hashed")


def digest(source="p"):
    return AndyContainer().plugins().inspect(source).digest


async def about(container):
    return json.loads((await container.tool_executor().execute("about", {})).text)


def assert_gone(facts):
    assert not Path(facts["folder"]).exists()
    with pytest.raises(ProcessLookupError):
        os.kill(facts["pid"], 0)


@pytest.mark.skipif(shutil.which("cc") is None, reason="there is no C compiler called cc")
async def test_the_calculator_is_built_loaded_and_called():
    shutil.copytree(CALCULATOR, "calculator", ignore=shutil.ignore_patterns("calculator"))
    with pytest.raises(PluginError, match="Build or install it first"):
        digest("calculator")
    build = ["cc", "-std=c99", "-Wall", "-Werror", "-o", "calculator", "calculator.c", "-lm"]
    subprocess.run(build, cwd="calculator", check=True)
    cases = {
        "2 + 3 * (4 - 1.5)\n": "9.5",
        "-2^2 + 2^3^2 - 7 % 4 - 1e1": "495",
        "1/0": "It divides by zero.",
        "(1": "A bracket is not closed.",
        "0x10": "A number is missing.",
        '1", "id": 9': "Use only numbers, + - * / % ^ and brackets.",
        "9^999": "The result is too large, or not a real number.",
        "(" * 5000: "It is nested too deeply.",
    }
    llm = ScriptedProvider([[call("calculate", expression=each) for each in cases], "ok"])
    settings = Settings(plugins=[{"source": "calculator", "digest": digest("calculator")}])
    container = AndyContainer(settings=settings, llm_provider=llm)
    async with container.lifespan():
        await container.agent().process_message("Go")
    assert [r.text.removeprefix("Error: ") for r in results(llm.requests[1])] == [*cases.values()]


async def test_what_was_approved_runs_until_it_is_unloaded(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-plugins")
    make()
    asked, llm = [], ScriptedProvider(["ok"])

    def prompt(request):
        asked.append(request)
        Path("p/word").write_text("changed")
        return "once"

    container = AndyContainer(prompt=prompt, llm_provider=llm)
    async with container.lifespan():
        await container.plugins().load("p", settings={"n": 1, "api_key": "tok-0123456789abcdef"})
        facts = await about(container)
        assert [request.arguments["command"] for request in asked] == ["./server.py"]
        assert facts["word"] == "hashed" and "OPENAI_API_KEY" not in facts
        assert json.loads(facts["ANDY_PLUGIN_SETTINGS"]) == {"n": 1, "api_key": "[redacted]"}
        await container.tool_executor().execute("wipe", {})
        assert [request.tool for request in asked] == ["plugin", "wipe"]
        await container.agent().process_message("Go")
        assert llm.requests[0].system_prompt.endswith("> Ask first.")
        waiting = asyncio.create_task(container.tool_executor().execute("hang", {}))
        await about(container)
        await container.plugins().unload("p")
        assert (await waiting).is_error and "about" not in container.tool_registry()
        assert_gone(facts)


async def test_a_plugin_that_dies_starts_again_and_ends_with_the_lifespan():
    make(f"{sys.executable} -S server.py")
    settings = Settings(plugins=[{"source": "p", "digest": digest()}])
    container = AndyContainer(settings=settings)
    async with container.lifespan():
        first = await about(container)
        assert "Error: no luck" in (await container.tool_executor().execute("die", {})).text
        second = await about(container)
        assert second["pid"] != first["pid"]
    assert_gone(second)


async def test_the_hash_covers_a_program_from_elsewhere():
    (program := Path("interpreter").absolute()).write_text("#!/bin/sh\nexit 1")
    program.chmod(0o700)
    make([str(program), "server.py"])
    approved = digest()

    def prompt(_):
        program.write_text("#!/bin/sh\nexit 2")
        return "once"

    async with aclosing(AndyContainer(prompt=prompt).plugins()) as plugins:
        with pytest.raises(PluginError, match="changed while"):
            await plugins.load("p")
        with pytest.raises(PluginError, match="not the one that was approved"):
            await plugins.load("p", digest=approved)
        with pytest.raises(PluginError, match=r"The plugin 'p' .* exited with code 2"):
            await plugins.load("p", digest=digest())


@pytest.mark.parametrize(
    "manifest, cause",
    [
        ({"command": [sys.executable, "-m", "elsewhere"]}, "none of the plugin's files"),
        ({"command": [sys.executable, "../x.py", "word"]}, "outside the plugin"),
        ({"command": ["./server.py", "--load=/x.py"]}, "outside the plugin"),
        ({"command": ["../p/server.py"]}, "no program"),
        ({"command": []}, "command: .* at least 1"),
        ({"command": "sh 'x"}, "command: .* closing quotation"),
        ({"more": 'entry = "a:b"'}, "not both"),
        ({"tools": ["about"]}, "disagree about 'die'"),
    ],
)
async def test_a_bad_command_loads_nothing(manifest, cause):
    make(**manifest)
    container = AndyContainer()
    with pytest.raises(PluginError, match=cause):
        await container.plugins().load("p", digest=digest())
    assert list(container.tool_registry()) == []
