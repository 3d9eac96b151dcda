"""The folder that a session works in."""

import asyncio
import os
import subprocess
from itertools import islice
from pathlib import Path

from andy_engine.commands.services import CommandServices, Table
from andy_engine.sessions import Expansion, Session
from andy_tools.support.text_files import file_named

MAX_DIFF_LINES = 400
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
        return await asyncio.to_thread(_diff, await services.folder(session), path)


def _diff(folder: Path, argument: str) -> str:
    paths = [] if argument in ("", "--staged") else [argument]
    if not _git(folder, "rev-parse", "--git-dir"):
        raise ValueError("This folder is not in a git repository.")
    has_commit = argument != "--staged" and _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    flags = "--no-ext-diff", "--no-textconv", "--no-color"
    lines = _git(folder, "diff", *flags, "HEAD" if has_commit else "--staged", "--", *paths)
    lines += [
        f"Untracked: {name}"
        for name in _git(folder, "ls-files", "--others", "--exclude-standard", "--", *paths)
    ]
    if len(lines) > MAX_DIFF_LINES:
        lines[MAX_DIFF_LINES:] = [f"[Cut at {MAX_DIFF_LINES} lines. Name a path, or use git.]"]
    is_missing = paths and not (folder / argument).exists()
    return "\n".join(lines) or (
        f"There is no {argument}." if is_missing else "Nothing has changed."
    )


def _git(folder: Path, *arguments: str) -> list[str]:
    # A bare repository inside a clone could otherwise bring a config that names programs to run.
    precautions = "-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit"
    command = ["git", *precautions, *arguments]
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, "GIT_OPTIONAL_LOCKS": "0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        errors="replace",
    ) as git:
        assert git.stdout is not None
        lines = [line[:2000].rstrip("\n") for line in islice(git.stdout, MAX_DIFF_LINES + 1)]
        git.kill()
    return lines
