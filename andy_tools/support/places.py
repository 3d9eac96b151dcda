"""Where a project and a user keep skills and instructions."""

import os
from pathlib import Path

_HOMES = (".andy", ".agents", ".claude")


def project_folders(start: Path) -> list[Path]:
    """From `start` up to the root of its repository. Outside a repository, `start` alone."""
    start = start.expanduser().resolve()
    upwards = [start, *start.parents]
    root = next((n for n, folder in enumerate(upwards) if (folder / ".git").exists()), 0)
    return upwards[: root + 1]


def usual_folders(start: Path, kind: str) -> list[Path]:
    """The project's, nearest first, then the user's. A project's link cannot lead out of it."""
    bases = project_folders(start)
    found = (base / home / kind for base in bases for home in _HOMES)
    inside = (f for f in found if Path(os.path.realpath(f)).is_relative_to(bases[-1]))
    return list(dict.fromkeys([*inside, *(Path.home() / home / kind for home in _HOMES)]))
