"""Asking git about a folder that may not be trusted."""

import os
import subprocess
from pathlib import Path

# A repository's own config could otherwise name programs to run.
_PRECAUTIONS = ("core.fsmonitor=false", "safe.bareRepository=explicit", "protocol.allow=never")
_TIMEOUT_SECONDS = 2


def git(folder: Path, *arguments: str) -> list[str] | None:
    """Its lines, or None if git is absent, slow or unhappy."""
    settings = [part for each in (*_PRECAUTIONS, "core.quotePath=false") for part in ("-c", each)]
    try:
        return subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=True,
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None


def changed_files(folder: Path) -> list[str] | None:
    """None also for a repository that defines filters, since comparing files would run them."""
    settings = git(folder, "config", "--list", "--name-only", "--show-scope") or []
    if any("\tfilter." in line and not line.startswith(("global", "system")) for line in settings):
        return None
    return git(folder, "status", "--short", "--ignore-submodules=all")
