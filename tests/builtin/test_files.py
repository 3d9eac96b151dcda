"""Reading and changing one file, whatever it turns out to be."""

import codecs
import json
import os
import re

import pytest

from andy_engine.testing import call
from tests.support.agents import PNG, results, scripted

TEXT = "first café\nsecond line\nthird €\n"
FORMS = {
    "utf-8": lambda text: text.encode(),
    "utf-8 with a BOM": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no BOM": lambda text: text.encode("utf-16-le"),
    "cp1252": lambda text: text.encode("cp1252"),
    "cp1252 with an undefined byte": lambda text: text.encode("cp1252") + b"\x81",
    "utf-8 with a stray byte": lambda text: text.encode() + b"\xff",
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "mixed endings": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "old, new", [("first café", "1st thé"), ("café\nsecond line\nthird", "thé\n2nd\n3rd")]
)
async def test_an_edit_leaves_every_other_byte_as_it_was(use, folder, form, old, new):
    (path := folder / "a.txt").write_bytes(FORMS[form](TEXT))
    assert (await use("read_file", path="a.txt")).text.startswith(TEXT.rstrip())
    assert not (await use("edit_file", path="a.txt", old_text=old, new_text=new)).is_error
    assert path.read_bytes() == FORMS[form](TEXT.replace(old, new))
    assert not (
        await use("replace_in_files", pattern=r"(\w+) €", replacement=r"€ \1", regex=True)
    ).is_error
    assert path.read_bytes() == FORMS[form](re.sub(r"(\w+) €", r"€ \1", TEXT.replace(old, new)))
    assert "a.txt:1:" in (await use("grep", pattern="thé$")).text


@pytest.mark.parametrize("form", ["utf-8 with a BOM", "utf-16", "cp1252", "CRLF", "mixed endings"])
async def test_rewriting_a_file_keeps_its_form_and_its_mode(use, folder, form):
    (path := folder / "a.txt").write_bytes(FORMS[form](TEXT))
    path.chmod(0o750)
    await use("write_file", path="a.txt", content=(text := TEXT.replace("second", "2nd")))
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (FORMS[form](text), 0o750)
    assert os.listdir(folder) == ["a.txt"]


async def test_added_lines_take_the_file_s_ending(use, folder):
    (path := folder / "a.txt").write_bytes(b"a\r\nb")
    await use("edit_file", path="a.txt", old_text="b", new_text="b\nc")
    assert path.read_bytes() == b"a\r\nb\r\nc"


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("second  lines", "x", "starts at line 2:\nsecond line"),
        ("ir", "x", "more than once"),
        ("first", "第一", "cannot hold '第'"),
    ],
)
async def test_a_failed_edit_says_why_and_changes_nothing(use, folder, old, new, message):
    (path := folder / "a.txt").write_bytes(before := TEXT.encode("cp1252"))
    result = await use("edit_file", path="a.txt", old_text=old, new_text=new)
    assert result.is_error and message in result.text and path.read_bytes() == before


async def test_two_edits_in_one_reply_both_land_in_order(folder):
    (path := folder / "a.txt").write_text(TEXT)
    edits = [
        call("edit_file", path="a.txt", old_text=old, new_text=new)
        for old, new in [("first", "1st"), ("third", "3rd"), ("1st", "one")]
    ]
    settings = {
        "builtin_tools": True,
        "working_directory": folder,
        "permissions": {"allow": ["edit_file"]},
    }
    agent, llm = scripted([[*edits, call("read_file", path="a.txt")], "ok"], settings=settings)
    await agent.process_message("go")
    assert results(llm.requests[1])[-1].text == path.read_text() == "one café\nsecond line\n3rd €\n"


@pytest.mark.parametrize(
    "content",
    ["".join(f"line {n}\n" for n in range(9000)), "x" * 40_000 + "\nend"],
    ids=["lines", "one line"],
)
async def test_cut_output_says_how_to_get_the_rest(use, folder, content):
    (folder / "a.txt").write_text(content)
    read, place = "", {}
    while found := re.search(
        r"\[Cut here.*Read on with (.*)\.\]",
        text := (await use("read_file", path="a.txt", **place)).text,
    ):
        place = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", found[1])}
        read += text[: found.start() - ("start_column" in place)]
    assert read + text == content


async def test_line_ranges_and_images(use, folder):
    (folder / "a.txt").write_text(TEXT)
    (folder / "photo.dat").write_bytes(PNG)
    assert (await use("read_file", path="a.txt", start_line=2, end_line=2)).text == "second line\n"
    assert "ends before" in (await use("read_file", path="a.txt", start_line=9)).text
    assert (await use("read_file", path="photo.dat")).images[0].media_type == "image/png"


@pytest.mark.parametrize("kind", ["1 GB", "binary", "fifo", "folder", "missing", "loop"])
async def test_awkward_files_get_a_bounded_answer_from_every_tool(use, folder, kind):
    path = folder / "odd"
    if kind == "1 GB":
        path.write_text("a line of text\n" * 2_000_000)
        os.truncate(path, 2**30)
    elif kind == "binary":
        path.write_bytes(bytes(range(256)) * 100)
    elif kind != "missing":
        {"fifo": os.mkfifo, "folder": os.mkdir, "loop": lambda p: os.symlink(p, p)}[kind](path)
    read = await use("read_file", path="odd")
    assert (
        read.is_error == (kind != "1 GB")
        and len(read.text) < 16_000
        and "odd" in read.text + "odd" * (kind == "1 GB")
    )
    assert (await use("edit_file", path="odd", old_text="a", new_text="b")).is_error
    assert len((await use("grep", pattern="line")).text) < 16_000
    assert "Changed 0 files" in (await use("replace_in_files", pattern="a", replacement="b")).text
    if kind in ("fifo", "folder", "loop"):
        assert (await use("write_file", path="odd", content="x")).is_error
        assert (await use("copy_file", source="odd", destination="copy")).is_error


async def test_copy_move_and_delete(use, folder):
    (folder / "a").write_bytes(b"\0data")
    (folder / "a").chmod(0o755)
    (folder / "link").symlink_to("a")
    assert not (await use("copy_file", source="a", destination="new/b")).is_error
    assert "set overwrite" in (await use("move_file", source="a", destination="new/b")).text
    assert not (await use("move_file", source="new/b", destination="c")).is_error
    for path in ("link", "new"):
        assert not (await use("delete_file", path=path)).is_error
    assert sorted(os.listdir(folder)) == ["a", "c"]
    assert (folder / "c").read_bytes() == b"\0data" and os.access(folder / "c", os.X_OK)


async def test_a_notebook_s_cells_can_be_edited(use, folder):
    cell = {
        "cell_type": "code",
        "execution_count": 3,
        "id": "a",
        "metadata": {"k": 1},
        "outputs": [{}],
        "source": ["1"],
    }
    (path := folder / "n.ipynb").write_text(
        json.dumps({"cells": [cell, cell], "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n"
    )
    await use("edit_notebook", path="n.ipynb", cell=0, source="x = 'é'\nx")
    await use(
        "edit_notebook",
        path="n.ipynb",
        cell=2,
        source="# End",
        action="insert",
        cell_type="markdown",
    )
    await use("edit_notebook", path="n.ipynb", cell=1, action="delete")
    code, markdown = json.loads(path.read_text())["cells"]
    assert code == cell | {"source": ["x = 'é'\n", "x"], "outputs": [], "execution_count": None}
    assert markdown.keys() == {
        "cell_type",
        "id",
        "metadata",
        "source",
    } and path.read_text().endswith("\n}\n")
    assert "no cell 5" in (await use("edit_notebook", path="n.ipynb", cell=5)).text


async def test_the_setting_chooses_the_tools():
    async def offered(chosen):
        agent, llm = scripted(["ok"], [], settings={"builtin_tools": chosen})
        await agent.process_message("go")
        return {made.name for made in llm.requests[0].tools}

    assert (await offered(False), await offered(["Grep"])) == (set(), {"grep"})
    assert len(everything := await offered(True)) == 17 and not everything & {
        "edit_notebook",
        "web_search",
    }
    with pytest.raises(ValueError, match="Did you mean 'read_file'"):
        await offered(["readfile"])


async def test_a_link_cannot_be_moved_over_its_own_target(use, folder):
    (folder / "target").write_text("kept")
    (folder / "link").symlink_to("target")
    assert (await use("move_file", source="link", destination="target", overwrite=True)).is_error
    assert (folder / "target").read_text() == "kept"
