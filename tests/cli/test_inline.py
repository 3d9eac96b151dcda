import asyncio
import re
from pathlib import Path

from tests.support.server import Broken
from tests.support.wire import Say


def calls(name, **arguments):
    return Say(calls=[("c", name, arguments)])


def said(body):
    return [m["content"] for m in body["messages"] if m["role"] == "user"]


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
    assert "-old\n+new" in andy.text and Path("a.txt").read_text() == "old\n"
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
    assert "mock model" in andy.text
    assert not re.search(rb"\x1b\[(\d+;)*(3[0-8]|9[0-7])[;m]", andy.raw)
