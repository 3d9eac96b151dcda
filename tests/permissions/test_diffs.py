"""What a person is shown of an edit, before it and after."""

import json
import random
import re

import pytest

from andy_engine.testing import call
from andy_tools import BuiltinTools, Permissions, ToolExecutor, ToolRegistry
from tests.support.agents import results, scripted

LINES = "".join(f"line {n}\n" for n in range(1, 21))
NOTEBOOK = json.dumps({"cells": [], "nbformat": 4, "nbformat_minor": 5}, indent=1)
KEY = "sk-0123456789abcdef"


@pytest.fixture
def edit(folder, tmp_path):
    """Gives the diff that was shown when asking, and the one in the result."""

    async def edit(name, answer="once", deny=(), **arguments):
        shown = []

        async def prompt(request):
            shown.append(await request.diff())
            return answer

        executor = ToolExecutor(
            ToolRegistry(BuiltinTools(["*", "edit_notebook"]).tools),
            permissions=Permissions(deny=deny),
            prompt=prompt,
            working_directory=folder,
            data_directory=tmp_path / "data",
            secrets=[KEY],
        )
        result = await executor.execute(name, arguments)
        executor.close()
        return shown[0], result.metadata.get("diff", "")

    return edit


def patched(old, diff):
    lines, new, at = old.splitlines(), [], 0
    for row in diff.splitlines()[2:]:
        if head := re.match(r"@@ -(\d+)(,0)?", row):
            start = int(head[1]) - (not head[2])
            new, at = new + lines[at:start], start
        elif row[0] != "\\":
            assert row[0] == "+" or lines[at] == row[1:]
            new, at = new + [row[1:]] * (row[0] != "-"), at + (row[0] != "+")
    return new + lines[at:]


@pytest.mark.parametrize(
    "name, old, arguments",
    [
        ("write_file", None, {"content": "new"}),
        ("write_file", LINES, {"content": LINES.replace("line 9", "nine")}),
        ("edit_file", LINES, {"old_text": "2\n", "new_text": "two\n", "replace_all": True}),
        ("replace_in_files", LINES, {"pattern": r"(\d)0", "replacement": r"\1x", "regex": True}),
        ("edit_notebook", NOTEBOOK, {"cell": 0, "source": "1", "action": "insert"}),
        ("delete_file", LINES, {}),
    ],
    ids=["new", "overwrite", "edit", "replace", "notebook", "delete"],
)
async def test_the_diff_that_is_shown_is_the_change_that_is_made(
    edit, folder, name, old, arguments
):
    file = folder / "a"
    if old:
        file.write_text(old)
    declined, nothing = await edit(name, "deny", path="a", **arguments)
    assert nothing == "" and (file.read_text() == old if old else not file.exists())
    shown, recorded = await edit(name, path="a", **arguments)
    assert declined == shown == recorded != ""
    assert patched(old or "", shown) == (file.read_text().splitlines() if file.exists() else [])


async def test_any_rewrite_has_a_diff_that_applies(edit, folder):
    dice = random.Random(1)
    for _ in range(30):
        old = [f"{dice.randrange(9)}\n" for _ in range(dice.randrange(1, 60))]
        new = "".join(dice.choices([line, "", f"{line}x\n"], [12, 1, 1])[0] for line in old)
        (folder / "a").write_text("".join(old))
        shown, _ = await edit("write_file", "deny", path="a", content=new)
        assert patched("".join(old), shown) == new.splitlines()


async def test_it_has_context_and_neither_a_bom_nor_carriage_returns(edit, folder):
    (folder / "a").write_bytes(LINES.replace("\n", "\r\n").encode("utf-16"))
    shown, _ = await edit("edit_file", path="a", old_text="line 3\n", new_text="three\n")
    assert shown == (
        "--- a\n+++ a\n@@ -1,6 +1,6 @@\n line 1\n line 2\n-line 3\n+three\n"
        " line 4\n line 5\n line 6\n"
    )


async def test_it_holds_no_secret_and_no_denied_file(edit, folder):
    for name in ("a", "b", "hidden"):
        (folder / name).write_text(f"{'x' * 990}{KEY}\nold {name}\n")
    for diff in await edit(
        "replace_in_files", deny=["read_file(hidden)"], pattern="old", replacement="new"
    ):
        assert "+new a" in diff and "+new b" in diff and "hidden" not in diff and "sk-" not in diff


async def test_an_outside_file_is_shown_to_the_person_but_not_recorded(edit, tmp_path):
    (tmp_path / "outside/note").write_text("private\n")
    shown, recorded = await edit("write_file", path="../outside/note", content="new\n")
    assert "-private" in shown and recorded == ""


async def test_a_large_change_is_cut_and_a_binary_file_is_not_taken_for_new(edit, folder):
    (folder / "a").write_bytes(b"\0\1\2\xff" * 9)
    shown, recorded = await edit("write_file", path="a", content=LINES * 2000)
    assert len(shown) < 101_000 and len(recorded) < 4200
    assert all("binary" in diff and "[Cut here" in diff for diff in (shown, recorded))


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("run_shell", {"command": "true"}),
        ("edit_file", {"path": "a", "old_text": "absent", "new_text": ""}),
        ("write_file", {"path": "a", "content": LINES}),
        ("write_file", {"path": "a/b", "content": ""}),
        ("write_file", {"path": ".", "content": ""}),
        ("delete_file", {"path": "absent"}),
    ],
)
async def test_a_call_that_changes_no_file_has_none(edit, folder, name, arguments):
    (folder / "a").write_text(LINES)
    assert await edit(name, **arguments) == ("", "")


async def test_the_model_is_not_sent_it(folder):
    (folder / "a").write_text("what was there\n")
    agent, llm = scripted(
        [call("write_file", path=str(folder / "a"), content="new\n"), "Done."],
        BuiltinTools(["write_file"]).tools,
        permissions=Permissions(allow=["write_file"], allowed_paths=[folder]),
    )
    events = [event async for event in agent.stream("Go")]
    (called,) = (event for event in events if event.kind == "tool_called")
    assert "-what was there" in called.result.metadata["diff"]
    assert "what was there" not in results(llm.requests[1])[0].text
