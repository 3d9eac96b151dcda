"""The folder that a session works in."""

import asyncio
import os
import re
import shutil
import subprocess
from itertools import islice
from pathlib import Path

from andy_engine.commands.services import CommandServices, Table, counted
from andy_engine.sessions import Expansion, Session
from andy_tools.support.text_files import file_named

MAX_DIFF_LINES = 400
_MAX_UNTRACKED = 50
_MAX_LINE_CHARS = 2000
_INIT = (
    "Explore this project, then write {file} for an agent that will work in it. Put down what a "
    "listing does not show: the commands that build and test it, the design that takes several "
    "files to see, and conventions with their reasons. Keep it short. If the file exists, keep its "
    "words and add only what is missing."
)


def register(table: Table, services: CommandServices) -> None:
    @table.add("init", is_prompt=True)
    async def init(session: Session, _: str) -> Expansion:
        """Have the agent write this project's AGENTS.md."""
        file = file_named(await services.folder(session), "AGENTS.md")
        return Expansion(_INIT.format(file=file.name if file else "AGENTS.md"))

    @table.add("diff", ["--staged"], usage="[PATH|--staged]")
    async def diff(session: Session, path: str) -> str:
        """Show what is not committed, for a path or for everything."""
        folder, is_trusted = await services.folder(session), await services.is_trusted(session)
        return await asyncio.to_thread(_diff, folder, path, is_trusted)


def _diff(folder: Path, argument: str, is_trusted: bool) -> str:
    if shutil.which("git") is None:
        raise ValueError("git is not installed, and /diff needs it.")
    if not (top := _git(folder, "rev-parse", "--show-toplevel")):
        raise ValueError("This folder is not in a git repository.")
    is_staged = argument == "--staged"
    paths = [] if is_staged or not argument else [_path(folder, argument)]
    if paths and not Path(os.path.normpath(folder / paths[0])).is_relative_to(top[0]):
        raise ValueError(f"{argument} is outside the repository.")
    has_base = not is_staged and _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    if has_base and not is_trusted and _has_own_filters(folder):
        raise ValueError(
            "This repository defines filters, which are programs that git would run for a diff. "
            "Trust the folder with `andy trust`, or use /diff --staged."
        )
    diff = ["diff", "--no-ext-diff", "--no-textconv", "--no-color"]
    diff += [] if is_trusted else ["--ignore-submodules=dirty"]  # each has a config of its own
    diff += ["HEAD" if has_base else "--staged"]
    if lines := _git(folder, *diff, "--", *paths):
        title = _title(is_staged, "".join(_git(folder, *diff, "--shortstat", "--", *paths)))
        cut = f"[Cut at {MAX_DIFF_LINES} lines. Name a path, or use git.]"
        lines = [title, *_within(lines, MAX_DIFF_LINES, cut)]
    if not is_staged:
        new = _git(folder, "ls-files", "--others", "--exclude-standard", "--", *paths)
        cut = f"[Cut at {_MAX_UNTRACKED} untracked files.]"
        lines += _within([f"Untracked: {name}" for name in new], _MAX_UNTRACKED, cut)
    return "\n".join(lines) or ("Nothing is staged." if is_staged else _why_empty(folder, paths))


def _has_own_filters(folder: Path) -> bool:
    found = _git(folder, "config", "--show-scope", "--name-only", "--get-regexp", r"^filter\.")
    return any(not line.startswith(("global", "system")) for line in found)


def _path(folder: Path, typed: str) -> str:
    """As it was typed if there is such a file, and else without a completion's `@` and quotes."""
    bare = Path(typed.removeprefix("@").strip("\"'")).expanduser()
    return typed if os.path.lexists(folder / typed) else str(bare)


def _title(is_staged: bool, summary: str) -> str:
    counts = {what: int(n) for n, what in re.findall(r"(\d+) (file|insertion|deletion)", summary)}
    files, what = counted(counts.get("file", 0), "file"), "Staged" if is_staged else "Uncommitted"
    return f"{what}: {files}, +{counts.get('insertion', 0):,} -{counts.get('deletion', 0):,}"


def _within(lines: list[str], limit: int, cut: str) -> list[str]:
    return [*lines[:limit], cut] if len(lines) > limit else lines


def _why_empty(folder: Path, paths: list[str]) -> str:
    """git says nothing of a path that it does not know, as of one that has not changed."""
    if not paths or _git(folder, "ls-files", "--", *paths):
        return "Nothing has changed."
    if _git(folder, "check-ignore", "--", *paths):
        return f"git ignores {paths[0]}."
    return "Nothing has changed." if (folder / paths[0]).exists() else f"There is no {paths[0]}."


def _git(folder: Path, *arguments: str) -> list[str]:
    # A bare repository inside a clone could otherwise bring a config that names programs to run.
    precautions = "-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit"
    command = ["git", *precautions, "-c", "core.quotePath=false", *arguments]
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
        errors="replace",
    ) as git:
        assert git.stdout is not None
        lines = [line.rstrip("\n") for line in islice(git.stdout, MAX_DIFF_LINES + 1)]
        git.kill()
    return [line[:_MAX_LINE_CHARS] + "…" * (len(line) > _MAX_LINE_CHARS) for line in lines]
