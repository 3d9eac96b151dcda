"""Each test runs twice at 80 by 24: under Textual's pilot, and as the real program in a pty."""

import asyncio
import json
import re
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from andy_tools import granted, trust
from tests.support.server import Broken
from tests.support.terminals import ANDY, Tty, calls, in_pty, piloted, said
from tests.support.wire import Say

IDLE = "/ for commands"


@pytest.fixture(params=[piloted, in_pty])
def screen(request, monkeypatch, tmp_path):
    monkeypatch.setenv("ANDY_LOCAL_FILES", "true")  # so that what a launch sets is undone
    monkeypatch.setenv("ANDY_CONFIG_DIRECTORY", str(tmp_path / "home/config"))

    @asynccontextmanager
    async def start(*flags, until=IDLE, **options):
        async with request.param(*flags, **options) as andy:
            await andy.sees(until)
            yield andy

    return start


def held(step):
    """A step, and the event that lets the model take it."""
    go = asyncio.Event()

    async def wait(_):
        await go.wait()
        return step

    return wait, go


def last_result(model):
    return [m["content"] for m in model.bodies[-1]["messages"] if m["role"] == "tool"][-1]


async def test_the_transcript_folds_scrolls_and_comes_back(screen, model):
    Path("a.txt").write_text("above\nold\n")
    Path("long.txt").write_text("".join(f"line {n}\n" for n in range(300)))
    model.script(
        calls("update_plan", items=[{"text": "Edit it", "status": "completed"}]),
        calls("edit_file", path="a.txt", old_text="old", new_text="new"),
        calls("run_shell", command="cat long.txt missing.txt"),
        Say("It is **new**, [red]not[/red] \x1b[2J.", thinking="deep down"),
    )
    async with screen("--trust") as andy:
        await andy.enter("Change it", "It is new, [red]not[/red] \\x1b[2J.")
        await andy.sees(IDLE)
        assert "-old\n   +new" in andy.text and "missing.txt: No such file" in andy.text
        assert "line 1\n" not in andy.text and "deep down" not in andy.text
        assert "Edit it" not in andy.text
        await andy.press("ctrl+o", sees="deep down")
        await andy.click("Thought for")
        await andy.loses("deep down")
        await andy.press("tab", sees="Enter unfolds")
        await andy.press("up", "enter", sees="line 1\n")
        await andy.press("pagedown", sees="line 20\n")
        await andy.press("escape", sees="Ctrl+End follows")
        await andy.press("ctrl+home", sees="Andy 0")
        await andy.press("ctrl+end", sees="It is new")

        model.script(Broken("word " * 30 + "END", "hang"))
        await andy.enter("More", "END")
        await andy.resize(50, 30)
        await andy.sees(" word" * 9 + "\n", 3)
        assert len(re.findall(r"word\b", andy.text)) == 30
        await andy.enter("not taken", "Queued: not taken")
        await andy.press("escape", sees="Stopped. cancelled")
        await andy.sees("› not taken\n")  # noqa: RUF001
    async with screen("-c", size=(140, 50)) as andy:
        assert len(re.findall(r"word\b", andy.text)) == 30 and "+new" in andy.text
        assert re.search(r"[1-9][\d,]* of 120,000 tokens", andy.text) and "Edit it" not in andy.text


async def test_the_palette_paths_pastes_and_modes(screen, model, tmp_path):
    Path("src").mkdir()
    Path("src/loader.py").write_text("")
    (toml := tmp_path / "home/config/andy.toml").parent.mkdir(parents=True)
    toml.write_text("# mine\n")
    model.script("Got it.")
    async with screen("--trust") as andy:
        await andy.type("/mod")
        await andy.sees("/model [NAME]")
        await andy.press("enter", sees="edits always-ask")
        await andy.enter("edits al", "› /mode edits always-ask\n")  # noqa: RUF001
        await andy.press("enter", sees="always-ask · m")
        await andy.press("shift+tab", sees="accept-edits · m")
        await andy.press("f10", sees="◆ off")
        await andy.enter("/think high --save", "◆ high")
        await andy.until(lambda: "high" in toml.read_text(), "it was not saved")
        await andy.type("See @load")
        await andy.sees("src/loader.py")
        await andy.press("tab", sees="See @src/loader.py")
        await andy.paste("pasted\r" * 50)
        await andy.sees("[Pasted 1: 50 lines]")
        await andy.press("alt+enter")
        await andy.enter("end", "Got it.")
        assert said(model.bodies[0]) == ["See @src/loader.py " + "pasted\n" * 50 + "\nend"]
        assert model.bodies[0]["reasoning_effort"] == "high" and "# mine" in toml.read_text()
        await andy.press("up", "up", sees="› /think high --save\n accept")  # noqa: RUF001


@pytest.mark.usefixtures("git")
async def test_approvals_take_one_key_but_never_a_letter_of_a_message(screen, model, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    Path("a.txt").write_text("context\nold\n")
    step, go = held(calls("replace_in_files", pattern="old", replacement="new"))
    model.script(
        step,
        calls("run_shell", command="git add a.txt"),
        calls("run_shell", command="git add ."),
        calls("run_shell", command="touch never"),
        "All done.",
    )
    async with screen() as andy:
        await andy.enter("Go", "Esc stops")
        await andy.type("half")
        await andy.sees("half")
        go.set()
        await andy.sees("Tab answers this.")
        await andy.type(" yay")
        await andy.sees("half yay")
        assert re.search(r" context.*\n.*-old.*\n.*\+new", andy.text)
        assert "old" in Path("a.txt").read_text()
        await andy.press("tab", sees="[y]es")
        await andy.press("y", sees="Allow run_shell?")
        await andy.press("tab", sees="run_shell(git add *)")
        await andy.press("a", sees="$ touch never")
        await andy.press("tab", "r", sees="Why not?")
        await andy.enter("not that", "All done.")
        await andy.sees("half yay")
        assert "new" in Path("a.txt").read_text() and not Path("never").exists()
        assert "not that" in last_result(model)
        await andy.press("f3", sees="x revokes")
        await andy.sees("run_shell(git add *)")
        await andy.press("x", sees="Nothing is granted")
        assert not granted(Path.cwd(), tmp_path / "data")


async def test_an_approval_says_that_it_is_cut_and_a_word_is_no_answer(screen, model):
    model.script(calls("run_shell", command="echo safe" + "\n" * 40 + "touch hidden"))
    async with screen("--trust") as andy:
        await andy.enter("Go", "more lines: PgDn")
        await andy.type("also this")
        await andy.sees("Tab answers this.")
        await andy.paste(" and that")
        await andy.press("pagedown", "pagedown", "pagedown", sees="touch hidden")
        await andy.loses("more line")
        await andy.press("escape", sees="Stopped. cancelled")
        assert "also this and that" in andy.text and not Path("hidden").exists()


async def test_an_approval_wraps_a_long_command_also_after_the_settings_were_open(screen, model):
    model.script(calls("run_shell", command=f"echo {'safe ' * 30}; touch hidden"))
    async with screen("--trust") as andy:
        await andy.press("f8", sees="Providers")
        await andy.press("escape", sees=IDLE)
        await andy.enter("Go", "Allow run_shell?")
        await andy.sees("safe ; touch hidden")


async def test_trust_given_in_an_approval_lets_a_reload_read_the_folder(screen, model):
    model.script(calls("write_file", path="a.txt", content="a"), "Written.")
    async with screen() as andy:
        Path(".mcp.json").write_text('{"mcpServers": {"latecomer": {"command": "./absent"}}}')
        await andy.enter("/mcp reload", "No MCP server is configured.")
        await andy.enter("Go", "Allow write_file?")
        await andy.press("t", sees="Written.")
        await andy.enter("/mcp reload", "latecomer")


async def test_questions_in_steps(screen, model):
    more = [
        {"question": "Sizes?", "options": ["S", "M", "L"], "multiple": True},
        {"question": "Why?"},
    ]
    question = calls("ask_user", question="Colour?", options=["red", "blue"], more=more)
    model.script(question, "Noted.", question, "As you like.")
    async with screen() as andy:
        await andy.enter("Ask", "Question 1 of 3")
        await andy.press("enter", "alt+left", "down", "enter", sees="Question 2 of 3")
        await andy.press("space", "up", "space", sees="[x] L")
        await andy.press("enter", sees="Why?")
        await andy.enter("just so", "Sizes? S, L")
        await andy.press("alt+left", "alt+left", "alt+left", sees="▸ blue")
        await andy.press("enter", "enter", sees="▸ just so")
        await andy.press("enter", sees="Why? just so")
        await andy.press("enter", sees="Noted.")
        assert list(json.loads(last_result(model)).values()) == ["blue", ["S", "L"], "just so"]
        await andy.enter("Again", "Question 1 of 3")
        await andy.enter("green", "Question 2 of 3")
        await andy.press("escape", sees="As you like.")
        assert list(json.loads(last_result(model)).values()) == ["green"]


async def test_a_side_thread_and_a_held_prompt_during_a_run(screen, model):
    Path(".andy/commands").mkdir(parents=True)
    Path(".andy/commands/review.md").write_text("Review change $1.")
    step, go = held("The main answer.")
    model.script(step, "First aside.", Broken("Second as", "hang"), "Reviewed.")
    async with screen() as andy:
        await andy.enter("Work", "Esc stops")
        await andy.until(lambda: model.bodies, "the model was not asked")
        await andy.enter("/review 7", "Held until this run ends: /review 7")
        await andy.enter("/btw why?", "First aside.")
        await andy.sees("Esc returns")
        await andy.enter("/help", "Second as")
        assert "First aside." in str(model.bodies[2]) and said(model.bodies[2])[-1].endswith(
            "/help"
        )
        await andy.press("escape", sees="Esc returns")
        await andy.press("escape", sees="joins the run")
        go.set()
        await andy.sees("Reviewed.")
        assert said(model.bodies[-1]) == ["Work", "Review change 7."]
        await andy.sees(IDLE)
        await andy.enter("/compress", "▾ The context went")
        await andy.enter("/stats", "last 7 days")


async def test_a_commands_output_and_its_task(screen, model):
    model.script(calls("run_shell", command="echo $((6*7))s; sleep 300"), "Moved on.")
    model.always = "Seen."
    async with screen("--trust") as andy:
        await andy.enter("Go", "Allow run_shell?")
        await andy.press("y", sees="42s")
        await andy.sees("Ctrl+B")
        await andy.press("ctrl+b", sees="Moved on.")
        await andy.press("f7", sees="Shell · background")
        await andy.press("enter", sees="x kills it")
        await andy.sees("42s")
        await andy.press("c", sees="next message")
        await andy.press("f4", sees="With your next message")
        await andy.enter("Look", "Seen.")
        assert "42s" in said(model.bodies[2])[-1]
        await andy.sees("1 running")
        await andy.press("f7", sees="x stops")
        await andy.press("x", sees="Shell · stopped")
        await andy.press("x")
        await andy.loses("Finished")
        await andy.press("f7", sees="Shift+Tab")
        model.script(calls("run_shell", command="echo $((7*7))s; sleep 300"))
        await andy.enter("Again", "Allow run_shell?")
        await andy.press("y", sees="49s")
        await andy.press("escape", sees="Stopped. cancelled")
        await andy.sees("49s")


async def test_a_childs_tab(screen, model):
    step, go = held("The child's report.")
    model.script(calls("agent", task="Scout ahead"), calls("list_directory"), step, "Parent done.")
    async with screen("--trust") as andy:
        await andy.enter("Go", "agent-1 · 1 call")
        await andy.click("◇ agent-1")
        await andy.sees("From the parent: Scout ahead")
        await andy.press("f4", sees="joins the run")
        go.set()
        await andy.sees("Parent done.")
        await andy.enter("/agents open agent-1", "The child's report.")
        model.script("More from the child.")
        await andy.enter("And?", "More from the child.")
        await andy.press("f3", sees="agent-1 54 tokens")
        await andy.press("f12", sees="Export agent-1")
        await andy.enter("child.md", "Saved")
        exported = Path("child.md").read_text()
        assert "More from the child." in exported and "Parent done." not in exported


async def test_sessions_in_tabs_go_on_when_closed(screen, model, tmp_path):
    trust(other := tmp_path / "outside", tmp_path / "data")
    step, go = held(calls("write_file", path="made.txt", content="x"))
    model.script(step, calls("read_file", path="marker.txt"), "Second done.", "First done.")
    async with screen() as andy:
        await andy.enter("First job", "Esc stops")
        await andy.until(lambda: model.bodies, "the model was not asked")
        await andy.enter(f"/sessions new {other}", "First job  outside")
        await andy.enter("Second job", "Second done.")
        assert "outside marker" in last_result(model)
        await andy.press("f6", sees="change tabs")
        await andy.press("left", sees="joins the run")
        await andy.press("f4")
        await andy.loses("First job")
        go.set()
        await andy.sees("? First job")
        assert "Allow" not in andy.text
        await andy.click("? First job")
        await andy.sees("Allow write_file?")
        await andy.press("y", sees="First done.")
        assert Path("made.txt").exists()
        await andy.enter("/sessions all", "Type to narrow")
        await andy.enter("second", "Second done.")
        await andy.enter("/sessions export 1 first.md", "Saved")
        assert "First done." in (other / "first.md").read_text()


async def test_a_file_in_a_tab_and_the_export_dialog(screen, model):
    Path("notes.py").write_bytes("\ufeffx = '[b]é'\r\ny = 2\r\n".encode())
    Path("data.bin").write_bytes(b"\0\1")
    Path("out.md").write_text("precious")
    model.script("One.", "Two.")
    async with screen() as andy:
        await andy.enter("/open", "Open a file")
        await andy.enter("note", "1 x = '[b]é'\n 2 y = 2")
        await andy.press("f4", sees=IDLE)
        await andy.enter("/open data.bin", "not text")
        await andy.press("f4", sees=IDLE)
        await andy.enter("First", "One.")
        await andy.enter("Second", "Two.")
        await andy.press("f12", sees="About 1 kB")
        await andy.enter("out.md", "Replace")
        await andy.press("n")
        await andy.loses("Replace")
        assert Path("out.md").read_text() == "precious"
        await andy.click("Last turns")
        await andy.sees("Last turns · Readable")
        await andy.click(" Export  ")
        await andy.sees("Replace")
        await andy.press("y", sees="Saved")
        assert "Two." in Path("out.md").read_text() and "One." not in Path("out.md").read_text()


async def test_a_first_start_leads_to_the_settings(screen):
    async with screen(until="Providers") as andy:
        await andy.until(lambda: "OpenAI" in andy.text, "no kind of endpoint is offered")


@pytest.mark.parametrize("flags", [(), ("--inline",)])
@pytest.mark.parametrize("end", [Tty.terminate, Tty.hang_up])
async def test_shown_text_is_kept_when_the_terminal_goes_away(model, flags, end):
    model.script(Broken("Half an answer", "hang"))
    async with in_pty(*flags, program=ANDY if end is Tty.hang_up else None) as andy:
        await andy.sees("Andy 0")
        await andy.enter("Go", "Half an answer")
        await end(andy)
    async with in_pty("-c") as andy:
        await andy.sees("Half an answer")


async def test_suspending_other_programs_and_leaving(model):
    Path("a.txt").write_text("before\n")
    model.script(Broken("Half", "hang"))
    variables = {"PS1": "shell> ", "SHELL": "/bin/sh", "EDITOR": "sed -i s/before/after/"}
    andy = Tty(["--norc"], 80, 24, variables, program="bash")
    try:
        await andy.enter(ANDY, IDLE)
        await andy.press("ctrl+z", sees="Stopped")
        andy.screen.reset()
        await andy.enter("fg", IDLE)
        await andy.enter("/shell test -t 0 && echo $((6*7))", "Exited with 0")
        await andy.enter("/open a.txt", "1 before")
        await andy.press("e", sees="1 after")
        await andy.press("f4", sees=IDLE)
        await andy.enter("Go", "Half")
        assert "42" in said(model.bodies[0])[0]
        await andy.enter("Never taken", "Queued")
        await andy.press("ctrl+d", sees="Leaving stops the work")
        await andy.press("y", sees="Resume this session with")
        assert "Not sent: Never taken" in andy.text and b"Traceback" not in andy.raw
    finally:
        andy.child.close(True)
