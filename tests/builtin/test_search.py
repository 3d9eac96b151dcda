import re

import pytest


@pytest.fixture(autouse=True)
def tree(folder):
    files = {
        ".gitignore": "\ufeff*.log\r\nbuild/\r\n!keep.log\r\n[\r\n",
        ".git/config": "needle",
        "build/out.py": "needle",
        "debug.log": "needle",
        "keep.log": "needle",
        "src/.gitignore": "/made.py\n",
        "src/made.py": "needle",
        "src/trace.log": "needle",
        "src/app.py": "one\ntwo\nNeedle\nfour\nfive\nsix\nneedle\n",
        "src/deep/made.py": "needle",
        "src/deep/ui.ts": "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    "arguments, names",
    [
        ({"pattern": "*.py"}, "src/app.py src/deep/made.py"),
        ({"pattern": "src/*.py"}, "src/app.py"),
        ({"pattern": "**/*.{ts,log}"}, "keep.log src/deep/ui.ts"),
        ({"pattern": "*.{py,log}", "path": "src"}, "src/app.py src/deep/made.py"),
    ],
)
async def test_glob_honours_gitignore(use, arguments, names):
    assert (await use("glob", **arguments)).text.split() == names.split()


async def test_grep_honours_gitignore_unless_given_the_file(use):
    assert (await use("grep", pattern="needle")).text.split() == [
        "keep.log:1:needle",
        "src/app.py:7:needle",
        "src/deep/made.py:1:needle",
    ]
    assert (await use("grep", pattern="needle", path="debug.log")).text == "debug.log:1:needle"


async def test_grep_shows_context(use):
    result = await use("grep", pattern="^needle", glob="app.*", context_lines=1, ignore_case=True)
    assert result.text.replace("src/app.py", "").split() == [
        "-2-two",
        ":3:Needle",
        "-4-four",
        "--",
        "-6-six",
        ":7:needle",
    ]


async def test_listing_marks_folders(use):
    assert (await use("list_directory", path="src")).text.split() == [
        ".gitignore",
        "app.py",
        "deep/",
        "made.py",
        "trace.log",
    ]


@pytest.mark.parametrize(
    "tool, arguments",
    [
        ("grep", {"pattern": "(a+)+$"}),
        ("grep", {"pattern": "((a{999}){999}){999}"}),
        ("grep", {"pattern": "(?<=a)("}),
        ("glob", {"pattern": "*a" * 40 + "b"}),
        ("glob", {"pattern": "**/" * 200 + "b"}),
        ("glob", {"pattern": "{a,b}" * 40}),
        ("replace_in_files", {"pattern": "(a|aa)+$", "replacement": "", "regex": True}),
    ],
)
async def test_a_pathological_pattern_cannot_hang(use, folder, tool, arguments, capfd):
    (folder / ("a" * 200)).write_text("a" * 50_000 + "!")
    (folder / ".gitignore").write_text("*a" * 40 + "b\n")
    assert re.search("^No |^Changed 0|not valid|alternatives", (await use(tool, **arguments)).text)
    assert capfd.readouterr().err == ""


async def test_many_matches_come_in_pages(use, folder):
    (folder / "many.txt").write_text("hit\n" * 3000)
    lines, offset = [], 0
    while offset is not None:
        page = (await use("grep", pattern="hit", offset=offset)).text
        offset = (found := re.search(r"offset=(\d+)", page)) and int(found[1])
        lines += re.findall(r"many.txt:(\d+)", page)
    assert lines == [str(n) for n in range(1, 3001)]


async def test_a_dry_run_reports_and_needs_no_write_permission(builtins, use, folder):
    arguments = {"pattern": "needle", "replacement": "pin", "glob": "*.py"}
    cautious = await builtins()
    assert (
        "Would change 2 files"
        in (await cautious("replace_in_files", **arguments, dry_run=True)).text
    )
    assert (await cautious("replace_in_files", **arguments)).is_error
    assert (folder / "src/deep/made.py").read_text() == "needle"
    await use("replace_in_files", **arguments)
    assert [(folder / name).read_text() for name in ("src/deep/made.py", "src/made.py")] == [
        "pin",
        "needle",
    ]
