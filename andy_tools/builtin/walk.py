"""The files under a folder that git would not ignore and that the call may read."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from andy_tools.access import Access
from andy_tools.builtin.editable import TextFile
from andy_tools.permissions.clearance import Clearance
from andy_tools.results import ToolError
from andy_tools.support.globs import matches

MAX_SECONDS = 10
_MAX_ALTERNATIVES = 64
_MAX_IGNORE_RULES = 5000
Ignores = list[tuple[Path, GitIgnoreSpec]]


class Walk:
    def __init__(self, clearance: Clearance, root: Path, pattern: str | None) -> None:
        self._clearance = clearance
        self._root = root
        self._patterns = None if pattern is None else [_parts(p) for p in _alternatives(pattern)]
        self._deadline = time.monotonic() + MAX_SECONDS
        self._withheld = 0
        self._is_late = False

    def __iter__(self) -> Iterator[tuple[str, Path]]:
        """Each file's name for the model, and its real path. Links to folders are not entered."""
        if not self._root.is_dir():
            self._root.lstat()  # raises if it is missing
            yield self.shown(self._root), self._root
            return
        folder = self._clearance.policy.folder
        above = [parent for parent in reversed(self._root.parents) if parent.is_relative_to(folder)]
        pending = [(self._root, [found for parent in above for found in _ignores_in(parent)])]
        while pending and not self.is_late:
            directory, ignores = pending.pop()
            ignores, below = ignores + _ignores_in(directory), []
            for entry in entries_of(directory, quietly=True):
                path, is_folder = directory / entry.name, entry.is_dir(follow_symlinks=False)
                if self.is_late or entry.name == ".git" or _is_ignored(path, is_folder, ignores):
                    continue
                if is_folder:
                    below.append((path, ignores))
                elif self._is_wanted(path) and self.allows(access := Access("read", str(path))):
                    yield self.shown(path), access.resolve(folder)
            pending += reversed(below)

    @property
    def is_late(self) -> bool:
        self._is_late = self._is_late or time.monotonic() > self._deadline
        return self._is_late

    @property
    def notes(self) -> list[str]:
        withheld = (
            [f"[{self._withheld} left out by the permission rules.]"] if self._withheld else []
        )
        late = [f"[Cut after {MAX_SECONDS} s. Search a smaller folder.]"] if self._is_late else []
        return withheld + late

    def allows(self, access: Access) -> bool:
        self._withheld += not (is_allowed := self._clearance.allows(access))
        return is_allowed

    def shown(self, path: Path) -> str:
        folder = self._clearance.policy.folder
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    def _is_wanted(self, path: Path) -> bool:
        parts = path.relative_to(self._root).parts
        return self._patterns is None or any(matches(pattern, parts) for pattern in self._patterns)


def entries_of(directory: Path, *, quietly: bool = False) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        if quietly:
            return []
        raise


def _ignores_in(directory: Path) -> Ignores:
    lines, valid = list[str](), list[Any]()
    with suppress(OSError):
        lines = TextFile.load(directory / ".gitignore").text.split("\n")[:_MAX_IGNORE_RULES]
    for line in lines:
        with suppress(ValueError, re.error):  # git passes over a bad line too
            valid += GitIgnoreSpec.from_lines([line], backend="simple").patterns
    with suppress(Exception):  # RE2 matches in linear time, and refuses some patterns
        return [(directory, GitIgnoreSpec(valid, backend="re2"))] if valid else []
    return []


def _is_ignored(path: Path, is_folder: bool, ignores: Ignores) -> bool:
    for base, spec in reversed(ignores):
        name = os.fsencode(path.relative_to(base)).decode(errors="replace")
        if (verdict := spec.check_file(name + "/" * is_folder).include) is not None:
            return verdict
    return False


def _alternatives(pattern: str) -> list[str]:
    """`*.{js,ts}` is two patterns."""
    done, pending = [], [pattern]
    while pending:
        if (group := re.search(r"\{([^{}]*)\}", text := pending.pop())) is None:
            done.append(text)
        else:
            pending += [
                text[: group.start()] + item + text[group.end() :] for item in group[1].split(",")
            ]
        if len(done) + len(pending) > _MAX_ALTERNATIVES:
            raise ToolError(f"The pattern has over {_MAX_ALTERNATIVES} alternatives.")
    return done


def _parts(pattern: str) -> list[str]:
    """As in .gitignore, a pattern with no slash applies at any depth."""
    if pattern.startswith(("/", "~")) or ".." in pattern.split("/"):
        raise ToolError("A pattern is relative to `path`. Put the folder there.")
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    return parts if "/" in pattern else ["**", *parts]
