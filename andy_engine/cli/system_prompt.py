"""What the terminal tells its agent: the user's words or ours, and then where it is."""

import platform
from datetime import date
from pathlib import Path

from andy_engine.cli.choices import UsageError
from andy_engine.cli.git import changed_files, git
from andy_engine.cli.showing import brief
from andy_engine.cli.spelling import named

SHIPPED = (
    "You are Andy, an agent in the user's terminal. Your tools work in the current folder. "
    "Look before you change anything, and answer briefly."
)
_HEADING = "When this session was opened:"
_MAX_BYTES = 100_000
_MAX_CHANGES = 20


def file_in(config: Path) -> Path:
    return named(config, "SYSTEM.md")


def is_ours(prompt: object) -> bool:
    return isinstance(prompt, str) and (prompt == SHIPPED or f"\n\n{_HEADING}\n" in prompt)


def written(config: Path, folder: Path) -> str:
    facts = [
        f"Folder: {folder}",
        f"Date: {date.today():%A %Y-%m-%d}",
        f"System: {platform.system()} {platform.release()}, {platform.machine()}",
        *_git_state(folder),
    ]
    return "\n".join([f"{_users_words(file_in(config)) or SHIPPED}\n", _HEADING, *facts])


def _users_words(file: Path) -> str:
    if not file.is_file():
        return ""
    if file.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{file} is over {_MAX_BYTES:,} bytes. Shorten it.")
    try:
        return file.read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as problem:
        raise UsageError(f"{file} cannot be read as UTF-8 text: {problem}") from None


def _git_state(folder: Path) -> list[str]:
    if (branch := git(folder, "branch", "--show-current")) is None:
        return ["Git: this is no repository"]
    lines = [f"Git branch: {brief(''.join(branch), 100) or 'none'}"]
    if commits := git(folder, "log", "-3", "--no-show-signature", "--format=%h %s"):
        lines += ["Latest commits:", *(f"  {brief(commit, 100)}" for commit in commits)]
    if (changes := changed_files(folder)) is not None:
        lines.append(f"Files with uncommitted changes: {len(changes)}")
        lines += [f"  {brief(change, 150)}" for change in changes[:_MAX_CHANGES]]
    return lines
