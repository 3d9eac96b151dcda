"""A project's AGENTS.md or CLAUDE.md files, and the files that they import."""

import asyncio
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from andy_engine.runtime.hooks import RunInfo
from andy_engine.runtime.options import SystemPrompt, followed_by
from andy_tools.calls import resolved
from andy_tools.context import ToolContext
from andy_tools.executor import ToolExecutor, permissions_of
from andy_tools.permissions.rules import parse_rule
from andy_tools.support.markdown import without_fenced_code
from andy_tools.support.places import project_folders
from andy_tools.support.text import clean
from andy_tools.support.text_files import file_named, read_text

MAX_FILE_CHARS = 32_000
MAX_IMPORTED_CHARS = 100_000
MAX_IMPORTS = 50
MAX_HOPS = 5
_MAX_FILE_BYTES = 2_000_000
_NOT_PROSE = re.compile(r"(?<!`)(`+)[^`\n].*?\1|<!--[\s\S]*?(?:-->|\Z)")
_IMPORT = re.compile(r"(?<![^\s(\[*_])@((?:\\ |[^\s#])+)")


def with_instructions(prompt: SystemPrompt, start: Path, executor: ToolExecutor) -> SystemPrompt:
    """Imports wait for a run, since only then are all the rules that cover them known."""
    folders = project_folders(start)
    own = dict(_own_files(folders))
    if not any(any(_imports(file, text)) for file, text in own.items()):
        return followed_by(prompt, *(_section(f, text, folders[-1]) for f, text in own.items()))

    async def for_run(run: RunInfo) -> str:
        refusal = partial(_refusal, executor, run, folders[0])
        files = await asyncio.to_thread(_with_imports, own, refusal)
        whole = followed_by(prompt, *(_section(f, text, folders[-1]) for f, text in files.items()))
        return whole if isinstance(whole, str) else await resolved(whole(run))

    return for_run


def _own_files(folders: list[Path]) -> Iterator[tuple[Path, str]]:
    """Each AGENTS.md, or else CLAUDE.md, from the root down, so that the nearest comes last."""
    for folder in reversed(folders):
        if file := file_named(folder, "AGENTS.md") or file_named(folder, "CLAUDE.md"):
            is_inside = file.resolve().is_relative_to(folders[-1])
            link = "[Left out: it is a link that leads out of the project.]"
            yield file, _text(file) if is_inside else link


def _with_imports(
    own: Mapping[Path, str], refusal: Callable[[Path], str | None]
) -> dict[Path, str]:
    """Each file once, followed by what it imports."""
    files, seen = dict[Path, str](), {os.path.realpath(file) for file in own}
    room, count = MAX_IMPORTED_CHARS, 0

    def follow(importer: Path, hops: int) -> None:
        nonlocal room, count
        for file in _imports(importer, files[importer]):
            if (real := os.path.realpath(file)) in seen or count > MAX_IMPORTS:
                continue
            seen.add(real)
            count += 1
            if count > MAX_IMPORTS:
                files[file] = f"[Left out, as is any import after the first {MAX_IMPORTS}.]"
            elif hops > MAX_HOPS or room <= 0:
                files[file] = "[Left out: the imports are too deep or too long.]"
            elif cause := refusal(file):
                files[file] = f"[Left out: {cause}.]"
            else:
                files[file] = _text(file, min(room, MAX_FILE_CHARS))
                room -= len(files[file])
                follow(file, hops + 1)

    for file, text in own.items():
        files[file] = text
        follow(file, 1)
    return files


def _imports(importer: Path, text: str) -> Iterator[Path]:
    """An `@name` that is no file is a mention."""
    for found in _IMPORT.finditer(_NOT_PROSE.sub(" ", without_fenced_code(text))):
        name = found[1].replace("\\ ", " ").rstrip(".,;:!?)]*_")
        path = os.path.normpath(importer.parent / os.path.expanduser(name))  # noqa: PTH111
        if os.path.isfile(path):  # noqa: PTH113 (these never raise)
            yield Path(path)


def _refusal(executor: ToolExecutor, run: RunInfo, folder: Path, file: Path) -> str | None:
    """What stands in the way of `read_file`. Nobody is asked: the model can try the tool."""
    from andy_tools.builtin.files import read_file

    permissions = permissions_of(executor).plus(run._permissions)
    for rule in map(parse_rule, (*permissions.deny, *permissions.ask)):
        if rule.subject is None and rule.names(read_file.name):
            return f"the rule {rule.text} covers it"
    context = ToolContext(working_directory=folder, owner=run.owner)
    clearance = executor._gate.clearance(read_file, context, permissions, {"path": str(file)})
    return next((ruling.cause for ruling in clearance.rulings), None)


def _text(file: Path, limit: int = MAX_FILE_CHARS) -> str:
    try:
        text = read_text(file, _MAX_FILE_BYTES).strip()
    except ValueError as problem:
        return f"[Left out: {problem}.]"
    if "\0" in text and file.suffix.lower() != ".md":
        return "[Left out: it is not text.]"
    cut = "\n[Cut here. Read the file for the rest.]" if len(text) > limit else ""
    return clean(text[:limit]) + cut


def _section(file: Path, text: str, root: Path) -> str:
    shown = file.relative_to(root) if file.is_relative_to(root) else file
    return text and f"Project instructions from {shown}:\n\n{text}"
