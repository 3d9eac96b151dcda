"""Where a project and a user keep skills and instructions."""

import os
from pathlib import Path

from andy_tools.support.text import clean
from andy_tools.support.text_files import file_named, read_text

MAX_INSTRUCTION_CHARS = 32_000
_MAX_INSTRUCTION_BYTES = 2_000_000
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


def project_instructions(start: Path) -> str:
    """Each AGENTS.md, or else CLAUDE.md, from the root down, so that the nearest comes last."""
    folders, sections = project_folders(start), []
    for folder in reversed(folders):
        if (file := file_named(folder, "AGENTS.md") or file_named(folder, "CLAUDE.md")) is None:
            continue
        try:
            if not file.resolve().is_relative_to(folders[-1]):
                raise ValueError("it is a link that leads out of the project")
            text = clean(read_text(file, _MAX_INSTRUCTION_BYTES)).strip()
        except ValueError as problem:
            text = f"[Left out: {problem}.]"
        if len(text) > MAX_INSTRUCTION_CHARS:
            text = f"{text[:MAX_INSTRUCTION_CHARS]}\n[Cut here. Read the file for the rest.]"
        if text:
            sections.append(f"Project instructions from {file.relative_to(folders[-1])}:\n\n{text}")
    return "\n\n".join(sections)
