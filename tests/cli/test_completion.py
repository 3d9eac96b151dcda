"""What is offered for the text that is being typed."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.terminals import piloted


@pytest.mark.usefixtures("git")
async def test_git_lists_the_files_once_for_each_mention(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    (programs := tmp_path / "programs").mkdir()
    (git := programs / "git").write_text(
        f'#!/bin/sh\necho "$@" >> {programs}/calls\nexec {shutil.which("git")} "$@"\n'
    )
    git.chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=":")
    monkeypatch.setenv("ANDY_LOCAL_FILES", "true")  # so that what a launch sets is undone
    monkeypatch.setenv("ANDY_CONFIG_DIRECTORY", str(tmp_path / "config"))
    monkeypatch.setenv("ANDY_MODEL", "openai/m")
    Path("src").mkdir()
    for name in ("loader.py", "login.py", "long.py"):
        Path("src", name).touch()
    async with piloted() as andy:
        await andy.sees("@ for a file")
        await andy.type("@lo")
        await andy.sees("src/login.py")
        await andy.type("a")
        await andy.loses("src/login.py")
        assert (programs / "calls").read_text().count("ls-files") == 1

        Path("src/later.py").touch()
        await andy.press("tab", sees="@src/loader.py")
        await andy.loses("▸")
        await andy.type("@lat")
        await andy.sees("src/later.py")
