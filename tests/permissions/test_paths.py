"""One path policy for every file tool."""

import ast
import asyncio
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from andy_engine import AndyContainer, Settings


def snapshot(folder):
    return {
        p: os.readlink(p) if p.is_symlink() else p.is_dir() or p.read_bytes()
        for p in folder.rglob("*")
    }


STEPS = [
    "..",
    "..",
    ".",
    "sub",
    "a",
    "b",
    "c",
    "outside",
    "work",
    "work-twin",
    "marker.txt",
    "in.txt",
    "new",
    "{root}",
]
paths = st.lists(st.sampled_from(STEPS), min_size=1, max_size=5).map("/".join)


@settings(max_examples=150)
@given(
    links=st.dictionaries(
        st.sampled_from(["a", "b", "sub/c"]),
        paths | st.sampled_from(["../outside", "../outside/marker.txt", "../outside/new"]),
    ),
    tried=st.lists(st.tuples(paths, paths), min_size=1, max_size=3),
)
def test_no_path_is_read_or_written_outside_the_boundary(links, tried):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve() / "top"
        (root / "work/sub").mkdir(parents=True)
        (root / "work/in.txt").write_text("inner text")
        for sibling in ("outside", "work-twin"):
            (root / sibling).mkdir()
            (root / sibling / "marker.txt").write_text("SECRET text")
            (root / sibling / "SECRET-name").write_text("")
        for link, target in links.items():
            (root / "work" / link).symlink_to(target.format(root=root))

        def outside():
            return {
                p: content
                for p, content in snapshot(root.parent).items()
                if not p.is_relative_to(root / "work")
            }

        async def try_everything():
            chosen = Settings(
                builtin_tools=True,
                working_directory=root / "work",
                permissions={"allow": ["*"], "trusted": True},
            )
            executor = AndyContainer(settings=chosen).tool_executor()
            for path, other in ([text.format(root=root) for text in pair] for pair in tried):
                for tool, arguments in [
                    ("read_file", {"path": path}),
                    ("list_directory", {"path": path}),
                    ("glob", {"path": path, "pattern": "*"}),
                    ("glob", {"pattern": f"{path}/*"}),
                    ("grep", {"path": path, "pattern": "text"}),
                    ("edit_file", {"path": path, "old_text": "SECRET test", "new_text": ""}),
                    ("replace_in_files", {"path": path, "pattern": "text", "replacement": "text!"}),
                    ("copy_file", {"source": path, "destination": other, "overwrite": True}),
                    ("move_file", {"source": path, "destination": other, "overwrite": True}),
                    ("grep", {"pattern": "text"}),
                    ("write_file", {"path": other, "content": "written"}),
                    ("delete_file", {"path": path}),
                ]:
                    assert "SECRET" not in (await executor.execute(tool, arguments)).text
            executor.close()

        before = outside()
        asyncio.run(try_everything())
        assert outside() == before


@pytest.mark.parametrize(
    "rule",
    [
        "read_file(private.txt)",
        "*(**/PRIVATE.*)",
        "read_file(./notes/private.txt)",
        "read_file({folder}/notes/p*)",
    ],
)
async def test_a_denied_file_is_out_of_every_tool_s_reach(builtins, folder, rule):
    (folder / "notes").mkdir()
    (folder / "notes/private.txt").write_text("private marker")
    (folder / "notes/open.txt").write_text("open marker")
    (folder / "notes/alias.txt").symlink_to("private.txt")
    (folder / "notes/escape.txt").symlink_to("../../outside/marker.txt")
    use = await builtins(allow=["*"], deny=[rule.format(folder=folder)])
    assert (
        await use("grep", pattern="marker")
    ).text == "notes/open.txt:1:open marker\n[3 left out by the permission rules.]"
    assert (
        "private"
        not in (await use("glob", pattern="*")).text
        + (await use("list_directory", path="notes")).text
    )
    await use("replace_in_files", pattern="marker", replacement="gone")
    for tool, arguments in [
        ("read_file", {"path": "notes/alias.txt"}),
        ("read_file", {"path": "notes/escape.txt"}),
        ("copy_file", {"source": "notes/private.txt", "destination": "copy"}),
        ("move_file", {"source": "notes/private.txt", "destination": "moved"}),
        ("move_file", {"source": "notes", "destination": "moved"}),
        ("write_file", {"path": "notes/private.txt", "content": ""}),
    ]:
        assert (await use(tool, **arguments)).is_error
    assert (folder / "notes/alias.txt").read_text() + (
        folder / "notes/escape.txt"
    ).read_text() == "private markeroutside marker\n"


READ, WRITE = ("read_file", {}), ("write_file", {"content": "x"})
OUT = "../outside/marker.txt"


@pytest.mark.parametrize(
    "permissions, action, path, runs",
    [
        ({}, READ, "src/a.txt", True),
        ({}, READ, OUT, False),
        ({}, WRITE, "src/a.txt", False),
        ({"allow": ["read_file", "read_file(**)", "read_file(*.txt)"]}, READ, OUT, False),
        ({"allow": ["read_file(../outside/**)"]}, READ, OUT, True),
        ({"allow": ["read_file(link/**)"]}, READ, "link/marker.txt", False),
        ({"allowed_paths": ["../outside"]}, READ, "link/marker.txt", True),
        ({"allowed_paths": ["../outside"], "trusted": True}, WRITE, OUT, False),
        ({"allowed_paths": ["../outside"], "allow": ["write_file"]}, WRITE, OUT, True),
        ({"allow": ["write_file(src/**)"]}, WRITE, "src/deep/b.txt", True),
        ({"allow": ["write_file(src/**)"]}, WRITE, "b.txt", False),
        ({"allow": ["write_file(src/*.txt)"]}, WRITE, "src/deep/b.txt", False),
        ({"allow": ["*"], "ask": ["read_file(src/)"]}, READ, "src/a.txt", False),
        ({"allow": ["*"], "deny": ["edit_file(src/**)"]}, WRITE, "src/a.txt", False),
        ({"deny": ["write_file(src/**)"]}, READ, "src/a.txt", True),
        ({"trusted": True}, WRITE, "src/a.txt", True),
        ({"trusted": True}, ("delete_file", {}), "src/a.txt", False),
        ({"trusted": True, "edit_mode": "always-ask"}, WRITE, "src/a.txt", False),
        ({"edit_mode": "accept-edits"}, WRITE, "src/a.txt", False),
        *(
            ({"trusted": True, "allow": ["write_file", "write_file(**)"]}, WRITE, path, False)
            for path in (
                ".git/hooks/pre-commit",
                "src/.GitHub/ci.yml",
                ".envrc",
                "andy.toml",
                ".env",
                "hooks/x",
            )
        ),
        ({"allow": ["write_file(.github/**)"]}, WRITE, ".github/ci.yml", True),
        ({}, READ, "bad\0path", False),
    ],
)
async def test_verdict(builtins, folder, permissions, action, path, runs):
    (folder / "src").mkdir()
    (folder / "src/a.txt").write_text("a")
    (folder / "link").symlink_to("../outside")
    (folder / "hooks").symlink_to(".git/hooks")
    result = await (await builtins(**permissions))(action[0], path=path, **action[1])
    assert (not result.is_error, "refused" not in result.text) == (runs, runs)


async def test_a_copy_is_a_read_and_a_write_judged_apart(builtins, folder):
    use = await builtins(allow=["read_file(../outside/**)", "write_file(out/**)"])
    assert not (await use("copy_file", source=OUT, destination="out/a")).is_error
    assert (await use("copy_file", source="out/a", destination="../outside/b")).is_error
    assert (await use("copy_file", source=OUT, destination="a")).is_error


@pytest.mark.parametrize(
    "tool, arguments",
    [
        ("write_file", {"path": "a [1].txt", "content": ""}),
        ("read_file", {"path": OUT}),
        ("write_file", {"path": ".envrc", "content": ""}),
        ("run_shell", {"command": "echo 'a b' > out"}),
    ],
)
async def test_with_nobody_to_ask_the_refusal_names_rules_that_would_allow_it(
    builtins, tool, arguments
):
    refusal = (await (await builtins())(tool, **arguments)).text
    rules = ast.literal_eval(refusal.partition("Permissions(allow=")[2].removesuffix(")."))
    assert (
        "nobody to ask" in refusal
        and not (await (await builtins(allow=rules))(tool, **arguments)).is_error
    )


@pytest.mark.parametrize(
    "rule, tool, arguments",
    [
        ("read_file", "grep", {"pattern": "a"}),
        ("write_file", "copy_file", {"source": "a", "destination": "b"}),
        ("edit_file", "replace_in_files", {"pattern": "a", "replacement": "b"}),
    ],
)
async def test_denying_a_plain_tool_by_name_covers_those_that_do_the_same(
    builtins, folder, rule, tool, arguments
):
    (folder / "a").write_text("a")
    assert "refused" in (await (await builtins(trusted=True, deny=[rule]))(tool, **arguments)).text
