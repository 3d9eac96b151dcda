"""Finding and reading saved prompts."""

import os
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from andy_engine.sessions.commands import NAME
from andy_tools.skills.arguments import names_of, usage_of
from andy_tools.skills.reading import read_document
from andy_tools.support.frozen import frozen
from andy_tools.support.text import clean, one_line

_MAX_DEPTH = 8
_MAX_ENTRIES = 10_000
_UNDERSTOOD = {"description", "argument-hint", "arguments"}


@frozen
class SavedPrompt:
    file: Path
    description: str
    usage: str
    names: tuple[str, ...]
    body: str
    ignored: tuple[str, ...]


class SavedPrompts:
    """A palette lists them at every key, so a file is read again only when it has changed."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._known: dict[tuple[object, ...], SavedPrompt | str] = {}

    def find(self, taken: Container[str]) -> tuple[dict[str, SavedPrompt], list[str]]:
        """By name, and a line for each file that was skipped."""
        found, skipped = dict[str, SavedPrompt](), list[str]()
        before, known = self._known, dict[tuple[object, ...], SavedPrompt | str]()
        for name, path, stat in (f for folder in self._folders for f in _files(folder, skipped)):
            if name in taken or name in found:
                nearer = found[name].file if name in found else f"/{name}"
                skipped.append(f"{path}: it is shadowed by {nearer}.")
            elif not re.fullmatch(NAME, name):
                skipped.append(f"{path}: a name has only letters, digits, `-`, `_` and `.`.")
            else:
                key = path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
                known[key] = saved = before.get(key) or _read(Path(path))
                if isinstance(saved, str):
                    skipped.append(saved)
                else:
                    found[name] = saved
        self._known = known
        return found, skipped


def _files(root: Path, problems: list[str]) -> Iterator[tuple[str, str, os.stat_result]]:
    """Each Markdown file, with the name that its folders give it."""
    waiting, count = [(str(root), "")] if os.path.isdir(root) else [], 0  # noqa: PTH112
    for folder, prefix in waiting:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            problems.append(f"{folder}: it cannot be read ({error.strerror}).")
            continue
        if (count := count + len(entries)) > _MAX_ENTRIES:
            problems.append(f"{folder}: {root} has over {_MAX_ENTRIES:,} files.")
            return
        for entry in (entry for entry in entries if entry.name[0] != "."):
            name, path = prefix + entry.name.lower(), entry.path
            try:
                if not (entry.is_dir() or name.endswith(".md")):
                    continue
                if entry.is_symlink() and not Path(path).resolve().is_relative_to(root.resolve()):
                    problems.append(f"{path}: it is a link that leads out of its folder.")
                elif not entry.is_dir():
                    yield name.removesuffix(".md"), path, entry.stat()
                elif entry.is_symlink() and Path(folder).resolve().is_relative_to(
                    Path(path).resolve()
                ):
                    problems.append(f"{path}: it is a link to a folder that holds it.")
                elif prefix.count(":") < _MAX_DEPTH:
                    waiting.append((path, f"{name}:"))
                else:
                    problems.append(f"{path}: it is over {_MAX_DEPTH} folders deep.")
            except OSError as error:
                problems.append(f"{path}: it cannot be read ({error.strerror}).")


def _read(file: Path) -> SavedPrompt | str:
    """The prompt in that file, or why it cannot be used."""
    try:
        header, body = read_document(file, needs_header=False)
    except ValueError as problem:
        return str(problem)
    if not body:
        return f"{file}: it is empty."
    description = header.get("description")
    text = description if description and isinstance(description, str) else body.lstrip("# ")
    ignored = tuple(sorted(header.keys() - _UNDERSTOOD))
    return SavedPrompt(
        file, one_line(text, 100), usage_of(header), names_of(header), clean(body), ignored
    )
