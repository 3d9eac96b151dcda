import asyncio
import json
import re
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from tests.support.needs import need
from tests.support.server import Broken
from tests.support.terminals import ANDY, calls, said
from tests.support.wire import Say


async def test_a_prompt_an_approval_steering_an_interrupt_and_a_resume(tty, model):
    Path("a.txt").write_text("old\n")
    go = asyncio.Event()

    async def held(_):
        await go.wait()
        return calls("run_shell", command="touch never")

    answer = Say("# Done\n\nIt is **new**, <b>[red]not[/red]</b> \x1b[2J.", thinking="deep down")
    model.script(
        calls("update_plan", items=[{"text": "Edit it", "status": "in_progress"}]),
        calls("edit_file", path="a.txt", old_text="old", new_text="new"),
        held,
        answer,
    )
    andy = await tty()
    await andy.enter("Change it", "[y]es, [a]lways, [t]rust, [n]o and why:")
    await andy.sees("-old\n+new")
    assert Path("a.txt").read_text() == "old\n"
    await andy.enter("y", "✓ edit_file a.txt")
    await andy.sees("[>] Edit it\nwindow 1 · turn 2 · context 18 · 36 tokens")
    await andy.enter("Be quick", "Queued: Be quick")
    andy.child.send("half typed")
    await andy.sees("> half typed")
    go.set()
    await andy.sees("$ touch never")
    await andy.enter("n not that", "It is new, <b>[red]not[/red]</b> \\x1b[2J.")
    await andy.sees("> half typed")
    assert said(model.bodies[3])[-1] == "Be quick" and "not that" in str(model.bodies[3])
    assert "Thought for 2 words" in andy.text and "deep down" not in andy.text
    andy.child.send("\x0f\x15")
    await andy.sees("deep down")

    for number, key in enumerate(["\x1b", "\x03"], 1):
        model.script(Broken("A long story", "hang"))
        await andy.enter("\x15Tell more", "A long story", number)
        await andy.enter(f"not taken {number}", f"Queued: not taken {number}")
        andy.child.send(key)
        await andy.sees("Stopped. cancelled", number)
        await andy.sees(f"> not taken {number}")
    andy.child.send("\x15\x04")
    assert await andy.exit_code() == 0 and not Path("never").exists()

    model.script("Welcome back.")
    again = await tty("-r", re.search(r"andy -r (\w+)", andy.text)[1], until="Tell more")
    await again.enter("Hello again", "Welcome back.")
    assert [text.rpartition("\n")[2] for text in said(model.bodies[-1])] == [
        "Change it",
        "Be quick",
        "Tell more",
        "Tell more",
        "Hello again",
    ]
    assert str(model.bodies[-1]).count("A long story") == 2 == again.text.count("A long story")
    again.child.send("\x1b[A\x1b[A")
    await again.sees("> not taken 2")


async def test_the_terminals_own_commands_and_completion(tty, model):
    model.script(calls("ask_user", question="Which?", options=["red", "blue"]), "Noted.")
    andy = await tty(EDITOR="touch", SHELL="/bin/sh")
    andy.child.send("/thi")
    await andy.sees("how hard")
    andy.child.send("\t")
    await andy.sees("> /think")
    andy.child.send(" hi")
    await andy.sees("high")
    andy.child.send("\t")
    await andy.sees("> /think high")
    await andy.enter("", "Thinking: high.")
    await andy.enter("/skils", "Did you mean /skills?")
    await andy.enter("/open my notes.txt\r/resume", "nothing to carry on")
    await andy.enter("/shell test -t 0 && echo $((6*7))", "Exited with 0")
    await andy.enter("See?", "2. blue")
    await andy.enter("2", "Noted.")
    assert "42" in said(model.bodies[0])[0] and model.bodies[1]["messages"][-1]["content"] == "blue"
    assert model.bodies[0]["reasoning_effort"] == "high" and Path("my notes.txt").exists()
    await andy.enter("/export out.md", "Saved")
    await andy.enter("/export out.md", "exists")
    assert "Noted." in Path("out.md").read_text()
    await andy.enter("/sessions", " * just now")
    first = re.search(r"(\w{8}) \*", andy.text)[1]
    await andy.enter("/sessions new", "Now in session")
    await andy.enter(f"/sessions resume {first[:6]}", f"Now in session {first[:8]}")
    await andy.enter("/exit", f"andy -r {first[:8]}")
    assert await andy.exit_code() == 0


async def test_a_killed_run_is_carried_on(tty, model):
    model.script(Broken("Half", "hang"), "The whole answer.")
    andy = await tty()
    await andy.enter("Go", "Half")
    andy.child.kill(9)
    again = await tty("-c", until="/resume carries it on")
    await again.enter("/resume", "The whole answer.")


async def test_with_no_model_it_says_how_to_set_one_and_commands_still_work(tty):
    andy = await tty(until="Set ANDY_MODEL")
    await andy.enter("/mode agent single", "agent  single")
    await andy.enter("/help", "/shell")
    await andy.enter("Hello", "Set ANDY_MODEL", 2)


async def test_a_folders_files_wait_for_trust(tty):
    Path("andy.toml").write_text('model = "openai/theirs"')
    for answer, expected in [("n", "No model is set"), ("y", "openai/theirs")]:
        andy = await tty(until="Trust this folder?")
        await andy.enter(answer, "/help lists")
        await andy.enter("/model", expected)


async def test_a_narrow_terminal_with_no_colour(tty):
    andy = await tty("--mock", columns=24, NO_COLOR="1")
    await andy.enter("`code` and more words", "turn 2")
    await andy.sees("mock model")
    assert not re.search(rb"\x1b\[(\d+;)*(3[0-8]|9[0-7])[;m]", andy.raw)


@pytest.mark.usefixtures("git")
async def test_the_banner_log_levels_history_and_the_system_prompt(tty, model, tmp_path):
    (editor := tmp_path / "editor").write_text('echo "Talk like a pirate." > "$1"')
    model.script(calls("list_directory"), "One.", calls("list_directory"), "Two.")
    subprocess.run(["git", "init", "-qb", "trunk"], check=True)
    andy = await tty(EDITOR=f"sh {editor}")
    assert re.search(r"Andy \d.*m at 127.0.0.1", andy.text)
    await andy.enter("First", "One.")
    prompt = model.bodies[0]["messages"][0]["content"]
    assert all(fact in prompt for fact in (str(Path.cwd()), str(date.today().year), "trunk"))
    await andy.enter("/log-level quiet", "Log level: quiet.")
    await andy.enter("/system edit", "the prompt is")
    await andy.enter("Second", "Two.")
    assert andy.text.count("✓ list_directory") == 1
    assert model.bodies[-1]["messages"][0]["content"].startswith("Talk like a pirate.")
    await andy.enter("/history", "3  you   Second")


async def test_a_new_mcp_file_is_found_by_a_reload(tty, model, tmp_path):
    andy = await tty("--trust")
    (plan := tmp_path / "plan.json").write_text('{"tools": []}')
    server = {
        "command": sys.executable,
        "args": [str(Path(__file__).parents[1] / "support/raw_mcp.py"), str(plan)],
    }
    Path(".mcp.json").write_text(json.dumps({"mcpServers": {"latecomer": server}}))
    await andy.enter("/mcp reload", "latecomer")


async def test_resizing_in_mid_stream_leaves_no_stray_line(model, tmp_path):
    """Only a real terminal wraps old lines again."""
    need(shutil.which("tmux"), "tmux")
    model.script(Broken("word " * 60 + "END", "hang"))

    async def tmux(*words):
        command = [
            "env",
            "-u",
            "COLUMNS",
            "-u",
            "LINES",
            "tmux",
            "-u",
            "-f",
            "/dev/null",
            "-S",
            "tmux.sock",
            *words,
        ]
        return (await asyncio.to_thread(subprocess.run, command, capture_output=True)).stdout

    async def screen_once(holds):
        async with asyncio.timeout(30):
            while not holds(text := (await tmux("capture-pane", "-p", "-S", "-99")).decode()):
                await asyncio.sleep(0.05)
        return text

    # A narrower tmux moves its top rows to its history, out of reach. So start below them.
    lower_down = "sh", "-c", 'seq 12; exec "$0" --inline', ANDY
    await tmux("new-session", "-d", "-x", "100", "-y", "30", *lower_down)
    try:
        await screen_once(lambda text: "/help lists" in text)
        await tmux("send-keys", "Go", "Enter")
        await screen_once(lambda text: "END" in text)
        await tmux("resize-window", "-x", "58", "-y", "30")
        await screen_once(lambda text: "…" in text)  # the status line, cut to the new width
        await tmux("send-keys", "Escape")
        text = await screen_once(lambda text: "Stopped." in text)
        assert text.count("word") == 60 and "Go" in text, text
    finally:
        await tmux("kill-server")
