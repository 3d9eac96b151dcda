"""The commands that any host's sessions serve."""

import asyncio
import json
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider, call, hang
from tests.extensions.test_plugins import make
from tests.support.agents import collect, results, until, user_texts, visible_text
from tests.support.wire import Say


@pytest.fixture
async def typing():
    """Opens a session, and gives a function that types a line into it."""
    async with AsyncExitStack() as stack:

        async def start(steps=None, options=None, prompt=None, **settings):
            container = AndyContainer(settings=Settings(**settings), prompt=prompt)
            if steps is not None:
                container.llm_provider.override(ScriptedProvider(steps))
            await stack.enter_async_context(container.lifespan())
            session = await container.sessions().open(**options or {})

            async def enter(line):
                receipt = await session.submit(line)
                return (
                    (await receipt.result()).response
                    if receipt.status == "started"
                    else receipt.output
                )

            enter.session, enter.requests = (
                session,
                steps is not None and container.llm_provider().requests,
            )
            return enter

        yield start


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.usefixtures("git")
async def test_those_that_need_no_model_work_with_none(typing):
    enter = await typing()
    expected = {
        "/help": "/compress",
        "/model": "No model is set",
        "/providers": "No model is set",
        "/think": "default",
        "/mode": "not trusted",
        "/stats": "No usage is recorded for the last 7 days",
        "/clear": "afresh",
        "/mcp": "No MCP server",
        "/plugin": "no plugins",
        "/skills": "no skills",
        "/commands": "no saved prompts",
        "/agents": "explorer",
        "/tasks": "There are none",
        "/sessions": "There are none",
        "/export": "# Session",
        "/diff": "not in a git repository",
        "/compress": "No model is set",
        "/btw why?": "No model is set",
    }
    assert {
        line: out for line, text in expected.items() if text not in (out := await enter(line))
    } == {}


async def test_model_providers_and_think(typing, server):
    server.always = "ok"
    models = {name: {"model": f"{name}-1", "base_url": server.url} for name in ("local", "large")}
    enter = await typing(
        models=models | {"hosted": {"model": "openai/gpt-4o", "api_key": "sk-private"}}
    )
    assert "could be local or large" in await enter("/model l")
    await enter("/model lar")
    assert "in use" in (await enter("/model")).splitlines()[1]
    shown = await enter("/providers")
    assert "api.openai.com" in shown and shown.count("key set") == 1 and "private" not in shown
    assert "The levels are" in await enter("/think hard")
    for line in ("/think LOW", "a", "/think default", "b"):
        await enter(line)
    assert [(b["model"], b.get("reasoning_effort")) for b in server.bodies] == [
        ("large-1", "low"),
        ("large-1", None),
    ]


async def test_a_switch_warns_of_a_smaller_window_and_levels_are_the_models_own(typing):
    enter = await typing(
        models={
            "big": {"model": "openai/o3", "context_window": 200_000},
            "small": {"model": "openai/gpt-4o", "context_window": 32_000},
            "claude": {"model": "anthropic/claude-sonnet-4-5"},
        }
    )
    assert "low, the nearest level that openai/o3 has" in await enter("/think off")
    assert (await enter("/think")).splitlines() == ["low      in use", "medium", "high", "default"]
    assert "32,000 tokens" in (shown := await enter("/model s")) and "was 200,000" in shown
    assert "does not think" in await enter("/think high")
    assert "sooner" not in await enter("/model claude")
    assert await enter("/think high") == "Thinking: high."
    await enter.session.import_history([{"role": "user", "content": "word " * 20_000}])
    assert "rebuilds the prompt cache" in await enter("/think low")


async def test_during_a_run_a_level_waits_and_other_changes_are_declined(typing, server):
    asked, answer = asyncio.Event(), asyncio.Event()

    async def prompt(_):
        asked.set()
        await answer.wait()
        return "once"

    server.script(Say(calls=[("c", "write_file", {"path": "a", "content": ""})]), "One.", "Two.")
    enter = await typing(prompt=prompt, model="m", base_url=server.url, builtin_tools=True)
    running, heard = asyncio.create_task(enter("Go")), collect(enter.session.events)
    await asked.wait()
    assert "from your next message" in await enter("/think high")
    assert (await enter.session.options())["thinking"] == "high"
    assert [event.names for event in heard if event.kind == "options_changed"] == [("thinking",)]
    for line in ("/mode edits always-ask", "/mode fan-out", "/model m", "/compress"):
        assert "A run is going" in await enter(line)
    assert "edits  accept-edits" in await enter("/mode")
    answer.set()
    await running
    await enter("Again")
    assert [body.get("reasoning_effort") for body in server.bodies] == [None, None, "high"]


async def test_mode_changes_what_is_offered_and_what_asks(typing):
    steps = [call("write_file", path="a", content=""), "ok"]
    enter = await typing(steps, builtin_tools=True, permissions={"trusted": True})
    assert "Use one of" in await enter("/mode edits never")
    await enter("/mode fan-out")
    assert (await enter("/mode edits always-ask")).startswith("edits  always-ask  every edit asks")
    assert await enter("/mode agent fan-out") == "The agent mode is already fan-out."
    assert "planner" in await enter("/mode work plan")
    await enter("Go")
    assert "agent" in [tool.name for tool in enter.requests[0].tools]
    assert (await enter.session.state()).status == "awaiting_input"


async def test_clear_compress_stats_sessions_and_export(typing, folder):
    steps = [
        call("update_plan", items=[{"text": "Old step"}]),
        "Old answer.",
        "New answer.",
        "Last.",
    ]
    enter = await typing(steps, {"enable_planning": True, "working_directory": folder})
    assert await enter("/compress") == "There is nothing to compress."
    for line in ("Old words", "/clear", "New words"):
        await enter(line)
    title, checkpoint = (await enter("/compress")).split("\n", 1)
    await enter("More")
    assert "tokens" in title and checkpoint in visible_text(enter.requests[3])
    assert user_texts(enter.requests[2]) == ["New words"]
    assert "New words" in visible_text(enter.requests[3]) and "Old" not in visible_text(
        enter.requests[3]
    )
    assert (await enter.session.state()).plan is None
    assert "Old answer." in await enter("/export") and "Plan revision" in await enter(
        "/export full"
    )
    assert "update_plan" in await enter("/stats 7") and "Old words" in await enter("/sessions")


async def test_agents_tasks_and_btw(typing):
    steps = [
        [call("agent", task="Find it"), call("run_shell", command="sleep 60", background=True)],
        "Found.",
        "Done.",
        "Found more.",
        "Because.",
    ]
    enter = await typing(
        steps, {"enable_delegation": True}, builtin_tools=True, permissions={"allow": ["run_shell"]}
    )
    await enter("Go")
    assert (await enter("/tasks")).splitlines() == [
        "1        shell    running   sleep 60",
        "agent-1  general  finished  Find it",
    ]
    assert await enter("/tasks output agent-1") == "[agent-1: finished]\nFound."
    assert await enter("/tasks stop 1") == "[1: stopped]"
    for line, problem in [
        ("/tasks stop 2", "no task '2'"),
        ("/agents send agent-1", "Use /agents send"),
        ("/agents send 1 More", "not an agent"),
    ]:
        assert problem in await enter(line)
    assert "explorer      Searches and reads to answer a question.\n" in await enter("/agents")
    assert "Found more." in await enter("/agents send agent-1 More")
    assert "Find it" in await enter("/agents open agent-1") and "numbered plan" in await enter(
        "/agents planner"
    )
    assert await enter("/btw why?") == "Because."


async def test_a_working_child_is_shown_told_and_stopped(typing):
    steps = [call("agent", task="Find it"), hang, "It was stopped."]
    enter = await typing(steps, {"enable_delegation": True})
    running = asyncio.create_task(enter("Go"))
    await until(lambda: len(enter.requests) == 2)
    assert "Find it" in await enter("/tasks output agent-1")
    assert "at its next turn" in await enter("/agents send agent-1 Hurry")
    assert await enter("/tasks stop agent-1") == "[agent-1: stopped]"
    assert await running == "It was stopped."
    assert "stopped by the user" in results(enter.requests[2])[0].text


async def test_mcp_and_plugin(typing):
    write("plan.json", '{"tools": [{"name": "echo"}]}')
    script = Path(__file__).parents[1] / "support/raw_mcp.py"
    write("mcp.json", '{"servers": {}}')
    make()
    enter = await typing(prompt=lambda request: "once", mcp_config="mcp.json")
    write(
        "mcp.json",
        json.dumps({"s": {"command": sys.executable, "args": [str(script), "plan.json"]}}),
    )
    assert await enter("/mcp reload") == "s  ready  1 tools" and "s_echo" in await enter("/mcp s")
    assert "does not use OAuth" in await enter("/mcp login s")
    assert await enter('/plugin load calc {"more": 1}') == "calc  loaded  add"
    assert await enter("/plugin unload calc") == "Unloaded calc.\nThere are no plugins."


@pytest.mark.usefixtures("git")
async def test_diff_and_init(typing):
    write("a.txt", "one\n")
    subprocess.run(
        "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a",
        shell=True,
        check=True,
    )
    enter = await typing(["Written."])
    assert (
        await enter("/diff") == "Nothing has changed."
        and await enter("/diff b") == "There is no b."
    )
    write("a.txt", "two\n")
    write("agents.md", "Ours.")
    assert "-one\n+two\nUntracked: agents.md" in await enter("/diff")
    assert (await enter("/diff @a.txt")).startswith("Uncommitted: 1 file, +1 -1\ndiff --git")
    write("a.txt", "x\n" * 1000)
    write(".git/info/exclude", "*.log")
    write("a.log", "")
    write("né.txt", "")
    shown = await enter("/diff")
    assert "+1,000 -1" in shown and "Cut at 400" in shown and shown.endswith("Untracked: né.txt")
    assert await enter("/diff a.log") == "git ignores a.log."
    assert await enter("/diff --staged") == "Nothing is staged."
    assert "outside the repository" in await enter("/diff ../outside")
    assert (
        await enter("/init") == "Written." and "write agents.md" in user_texts(enter.requests[0])[0]
    )


async def test_saved_prompts_and_skills_are_typed_by_name(typing):
    write(
        ".andy/commands/review.md",
        "---\ndescription: Reviews\nmodel: x\n---\n"
        "Check $1 by @style.md, @nobody. !`echo \"<$2>\" '<$2>' $2`",
    )
    write(".andy/commands/risky.md", "!touch ran")
    write(".andy/commands/peek.md", "@../outside/marker.txt")
    write(".claude/commands/review.md", "Far.")
    write(".andy/commands/help.md", "Not this.")
    write(".andy/skills/tidy/SKILL.md", "---\ndescription: Tidies.\n---\nTidy up.")
    write(".andy/skills/broken/SKILL.md", "No header.")
    write("style.md", "Use tabs. !`touch ran`")
    enter = await typing(
        ["ok"] * 2,
        saved_prompts=True,
        skills=True,
        builtin_tools=True,
        permissions={"allow": ["run_shell(echo *)"]},
    )
    await enter('/review @a "\'; $(touch ran)"')
    hostile = "'; $(touch ran)"
    assert user_texts(enter.requests[0])[0].startswith(
        f"Check @a by @style.md, @nobody. <{hostile}> <{hostile}> {hostile}\n\nstyle.md:\nUse tabs."
    )
    assert (
        "not sent" in await enter("/risky")
        and "not sent" in await enter("/peek")
        and not Path("ran").exists()
    )
    await enter("/tidy the docs")
    assert user_texts(enter.requests[1])[-1] == "Tidy up.\n\nthe docs"
    listed = await enter("/commands")
    assert "(ignores model)" in listed and listed.count("shadowed") == 2
    assert "Check $1" in await enter("/commands review") and "Skipped:" in await enter("/skills")
