"""Reading a SKILL.md and the files beside it. Each ValueError gives the place and the cause."""

import asyncio
import os
import posixpath
import re
from functools import partial
from pathlib import Path
from typing import Any

from andy_tools.context import ToolContext
from andy_tools.results import ToolError, ToolResult
from andy_tools.skills.arguments import names_of, usage_of
from andy_tools.skills.skill import Skill
from andy_tools.support.text import clean, one_line
from andy_tools.support.text_files import read_text

MAX_FILE_BYTES = 500_000
MAX_HEADER_CHARS = 10_000
MAX_COMPANIONS = 200
MAX_DESCRIPTION_CHARS = 1024
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_PROSE = re.compile(
    r"^((?:description|argument-hint):[ \t]+)([^\s\"'|>].*(?:\n[ \t]+\S.*)*)", re.MULTILINE | re.I
)


def read_skill(file: Path) -> Skill:
    header, body = read_document(file)
    name, description = header.get("name") or file.parent.name, header.get("description")
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w .:-]{0,63}", name.strip()):
        raise ValueError(f"{file}, name: it must be 1 to 64 letters, digits or hyphens.")
    if not isinstance(description, str) or not description.strip():
        raise ValueError(f"{file}, description: add one that says when to use the skill.")
    if not body:
        raise ValueError(f"{file}: there are no instructions after the header.")
    return Skill(
        name=name.strip(),
        description=one_line(clean(description), MAX_DESCRIPTION_CHARS),
        source=str(file),
        for_model=str(header.get("disable-model-invocation")).lower()
        not in ("true", "yes", "on", "1"),
        _read=partial(_read, file),
        _file=file,
        _for_user=str(header.get("user-invocable")).lower() not in ("false", "no", "off", "0"),
        _usage=usage_of(header),
        _names=names_of(header),
        _takes_arguments="$ARGUMENTS" in body or bool(usage_of(header) or names_of(header)),
    )


def read_document(file: Path, *, needs_header: bool = True) -> tuple[dict[str, Any], str]:
    """The YAML header, with every value as text, and the Markdown after it."""
    try:
        text = read_text(file, MAX_FILE_BYTES)
    except ValueError as problem:
        raise ValueError(f"{file}: {problem}.") from None
    if (opening := _OPENING.match(text)) is None:
        if needs_header:
            raise ValueError(f"{file}, line 1: it must start with a header between --- lines.")
        return {}, text.strip()
    first_line = opening[0].count("\n")
    closing = _CLOSING.search(text, opening.end(), opening.end() + MAX_HEADER_CHARS)
    if closing is None:
        raise ValueError(f"{file}, line {first_line}: the header has no closing --- line.")
    header = _header(text[opening.end() : closing.start()], file, first_line)
    return header, text[closing.end() :].strip()


def _header(text: str, file: Path, first_line: int) -> dict[str, Any]:
    import yaml

    text = re.sub(r"(?m)^([\w-]+:)[\t\xa0]", r"\1 ", text)
    # People write "Use when: ..." and "posts to #sales" without quotes.
    text = _PROSE.sub(
        lambda found: "{}'{}'".format(found[1], found[2].strip().replace("'", "''")), text
    )
    try:
        header = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = first_line + 1 + getattr(getattr(error, "problem_mark", None), "line", 0)
        cause = getattr(error, "problem", None) or getattr(
            error, "reason", "it is nested too deeply"
        )
        raise ValueError(f"{file}, line {line}: the header is not valid YAML ({cause}).") from None
    if not isinstance(header, dict | None):
        raise ValueError(f"{file}, line {first_line + 1}: the header must be `key: value` lines.")
    return {str(key).lower().replace("_", "-"): value for key, value in (header or {}).items()}


def companions(file: Path) -> list[str]:
    """The skill's other files, but for hidden ones and links that lead out of its folder."""
    root, found = file.parent.resolve(), list[str]()
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(
            f for f in folders if f[0] != "." and f not in ("node_modules", "__pycache__")
        )
        for path in (Path(folder, name) for name in sorted(names) if name[0] != "."):
            if path != root / file.name and path.is_file() and _is_own(path.resolve(), root):
                found.append(path.relative_to(root).as_posix())
        if len(found) >= MAX_COMPANIONS:
            break
    return found[:MAX_COMPANIONS]


def _is_own(real: Path, root: Path) -> bool:
    return real.is_relative_to(root) and all(p[0] != "." for p in real.relative_to(root).parts)


async def _read(file: Path, _: ToolContext, path: str | None) -> ToolResult:
    try:
        return ToolResult(await asyncio.to_thread(_text, file, path))
    except ValueError as problem:
        raise ToolError(str(problem)) from None


def _text(file: Path, path: str | None) -> str:
    others = companions(file)
    listed = ", ".join(others) or "none"
    if path is None or path.lower() == "skill.md":
        body = read_document(file)[1]
        return (
            f"{body}\n\n[The skill's other files, in {file.parent}: {listed}]" if others else body
        )
    if (name := posixpath.normpath(path)) not in others:
        raise ValueError(f"The skill has no file {one_line(path, 200)!r}. It has: {listed}.")
    try:
        text = read_text(file.parent / name, MAX_FILE_BYTES)
    except ValueError as problem:
        raise ValueError(f"{name}: {problem}.") from None
    if "\0" in text:
        raise ValueError(f"{name} is not text.")
    return text
