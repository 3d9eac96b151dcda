"""Finding the program that a manifest's command names, and refusing what no hash would cover."""

import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path


def program_of(command: Sequence[str], files: Collection[str]) -> Path:
    """Relative if it is one of the plugin's `files`. ValueError says why it cannot be approved."""
    program, *arguments = command
    paths = [os.path.normpath(word.rpartition("=")[2]) for word in arguments]
    for path in paths:
        if Path(path).is_absolute() or Path(path).parts[:1] == ("..",):
            raise ValueError(
                f"{path!r} is outside the plugin, so its hash cannot cover it. "
                "Move it in, or pass it in the settings"
            )
    if (own := os.path.normpath(program)) in files:
        return Path(own)
    is_elsewhere = Path(program).is_absolute() or "/" not in program
    if not is_elsewhere or (found := shutil.which(program)) is None:
        raise ValueError(f"there is no program {program!r}. Build or install it first")
    if not any(path in files for path in paths):
        raise ValueError(
            f"it gives {program!r} none of the plugin's files, so the hash would not cover what "
            "runs. Name the plugin's own script, or configure this as an MCP server"
        )
    return Path(found).absolute()  # a link is kept, since a virtual environment is found by it
