"""Tools for many files at once. Patterns run on RE2, so none can take more than linear time."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import re2
from pydantic import Field

from andy_tools.access import Access
from andy_tools.builtin.common import MAX_OUTPUT_CHARS, clearance_of, cleared
from andy_tools.builtin.editable import EDITING, MAX_TEXT_BYTES, Change, TextFile, open_regular
from andy_tools.builtin.edits import Edit
from andy_tools.builtin.files import occurrences
from andy_tools.builtin.walk import Walk, entries_of
from andy_tools.context import ToolContext
from andy_tools.permissions.clearance import Clearance
from andy_tools.results import ToolError
from andy_tools.support.text import one_line
from andy_tools.support.text_files import detect, with_lf
from andy_tools.tool import Tool, tool

_MAX_LINE_BYTES = 300
_MAX_CHANGES = 50_000
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}
Pattern = Annotated[str, Field(min_length=1, max_length=2000)]
Offset = Annotated[int, Field(ge=0)]


def _reads(arguments: Mapping[str, Any]) -> list[Access]:
    return [Access("read", arguments["path"])]


@tool(effect="read", _accesses=_reads)
def list_directory(context: ToolContext, path: str = ".", offset: Offset = 0) -> str:
    """List the files and folders in a directory."""
    with cleared(context, "read", path) as real:
        walk = Walk(clearance_of(context), real, None)
        names = (
            entry.name + "/" * entry.is_dir(follow_symlinks=False)
            for entry in entries_of(real)
            if walk.allows(Access("read", entry.path, follows_link=False))
        )
        return _page(names, offset, walk, "The folder is empty.")


@tool(effect="read", _accesses=_reads)
def glob(context: ToolContext, pattern: Pattern, path: str = ".", offset: Offset = 0) -> str:
    """Find files, such as `*.py` (at any depth) or `src/**/*.{js,ts}`. Honours .gitignore."""
    with cleared(context, "read", path) as real:
        walk = Walk(clearance_of(context), real, pattern)
        return _page((name for name, _ in walk), offset, walk, "No file matches.")


@tool(effect="read", _accesses=_reads)
def grep(
    context: ToolContext,
    pattern: Pattern,
    path: str = ".",
    glob: Pattern | None = None,
    context_lines: Annotated[int, Field(ge=0, le=50)] = 0,
    ignore_case: bool = False,
    offset: Offset = 0,
) -> str:
    """Search the lines of files for a regular expression. Honours .gitignore."""
    expression = _compile(f"(?m{'i' * ignore_case}){pattern}".encode(), within_lines=True)
    with cleared(context, "read", path) as real:
        walk = Walk(clearance_of(context), real, glob)
        lines = (
            line
            for name, file in walk
            for line in _grep(name, file, expression, context_lines, walk)
        )
        return _page(lines, offset, walk, "No line matches.")


def _grep(name: str, path: Path, expression: Any, around: int, walk: Walk) -> Iterator[str]:
    data = b""
    with suppress(OSError), open_regular(path) as file:
        if (found := detect(sample := file.read(65_536))) is not None:
            data = sample + file.read(MAX_TEXT_BYTES)
            bom, encoding = detect(data) or found
            if file.read(1):
                yield f"[{name}: cut at {MAX_TEXT_BYTES:,} bytes. Use run_shell for the rest.]"
            data = with_lf(data[len(bom) :].decode(encoding, "replace")).encode()
    if not data or not expression.search(data):
        return
    lines, unshown, after = data.removesuffix(b"\n").split(b"\n"), 0, -1
    for number, line in enumerate(lines):
        if walk.is_late:
            return
        if match := expression.search(line):
            first = max(number - around, unshown)
            if around and 0 < unshown < first:
                yield "--"
            yield from (f"{name}-{n + 1}-{_excerpt(lines[n], 0)}" for n in range(first, number))
            yield f"{name}:{number + 1}:{_excerpt(line, match.start())}"
            unshown, after = number + 1, number + around
        elif number <= after:
            yield f"{name}-{number + 1}-{_excerpt(line, 0)}"
            unshown = number + 1


def _excerpt(line: bytes, place: int) -> str:
    start = max(place - _MAX_LINE_BYTES // 3, 0) if len(line) > _MAX_LINE_BYTES else 0
    text = line[start : start + _MAX_LINE_BYTES].decode(errors="ignore")
    return "…" * (start > 0) + text + "…" * (start + _MAX_LINE_BYTES < len(line))


def _replaces(arguments: Mapping[str, Any]) -> list[Access]:
    return _reads(arguments) + (
        [] if arguments["dry_run"] else [Access("write", arguments["path"])]
    )


def _plan(clearance: Clearance, real: Path, a: Mapping[str, Any]) -> list[Edit]:
    if a["dry_run"]:
        return []
    walk, expression = Walk(clearance, real, a["glob"]), _expression(a["pattern"], a["regex"])
    return _replaced(walk, a["pattern"], a["replacement"], expression, dry_run=False)[0]


@tool(_accesses=_replaces, _plan=_plan)
def replace_in_files(
    context: ToolContext,
    pattern: Pattern,
    replacement: str,
    path: str = ".",
    glob: Pattern | None = None,
    regex: bool = False,
    dry_run: bool = False,
) -> str:
    r"""Replace text in many files. With `regex`, `\1` is a group. `dry_run` only reports."""
    expression = _expression(pattern, regex)
    with cleared(context, "read", path) as real:
        walk = Walk(clearance_of(context), real, glob)
        edits, report = _replaced(walk, pattern, replacement, expression, dry_run)
        if not dry_run:
            _write_all(edits, walk, context)
    heading = f"{'Would change' if dry_run else 'Changed'} {len(edits)} files."
    return _page([heading, *report], None, walk, "")


def _expression(pattern: str, regex: bool) -> Any:
    return _compile(f"(?m){pattern}", within_lines=False) if regex else None


def _replaced(
    walk: Walk, pattern: str, replacement: str, expression: Any, dry_run: bool
) -> tuple[list[Edit], list[str]]:
    """The edits, and a line for the model on each."""
    edits, report = dict[Path, Edit](), []
    for name, target in walk:
        with suppress(OSError):  # binary and huge files are passed over
            file = TextFile.load(target)
            changes = (
                [] if target in edits else _changes(file.text, pattern, replacement, expression)
            )
            if changes and (dry_run or walk.allows(Access("write", str(target)))):
                edits[target] = Edit(target, file, file.changed(changes))
                start, end, new = changes[0]
                example = f"{one_line(file.text[start:end], 60)!r} -> {one_line(new, 60)!r}"
                report.append(f"{name}: {len(changes)}, such as {example}")
    if walk.is_late:
        raise ToolError("There are too many files, and nothing was changed. Narrow the path.")
    return list(edits.values()), report


def _write_all(edits: list[Edit], walk: Walk, context: ToolContext) -> None:
    with EDITING:
        for edit in edits:
            if not os.access(edit.path, os.W_OK) or TextFile.load(edit.path) != edit.before:
                name = walk.shown(edit.path)
                raise ToolError(f"{name} is read-only or has just changed. Nothing was changed.")
        for edit in edits:
            edit.make(context)
            context.keep_output(f"Changed {walk.shown(edit.path)}\n")


def _changes(text: str, pattern: str, replacement: str, expression: Any) -> list[Change]:
    changes: list[Change] = []
    if expression is None:
        literal = with_lf(pattern)
        changes = [
            (start, start + len(literal), replacement) for start in occurrences(text, literal)
        ]
    else:
        # Undecodable bytes become one `?` each, which keeps every position.
        for match in expression.finditer(text.encode(errors="replace").decode()):
            changes.append((match.start(), match.end(), _expanded(replacement, match)))
            if len(changes) > _MAX_CHANGES:
                break
    if len(changes) > _MAX_CHANGES or sum(len(new) for _, _, new in changes) > MAX_TEXT_BYTES:
        raise ToolError("The change to one file is too large, and nothing was changed.")
    return changes


def _expanded(template: str, match: Any) -> str:
    """RE2's own `expand` garbles text that is not ASCII."""

    def fill(escape: re.Match[str]) -> str:
        if (name := escape[1] or escape[2]) is None:
            return _ESCAPES[escape[3]]
        try:
            return match.group(int(name) if name.isdigit() else name) or ""
        except IndexError:
            raise ToolError(f"The pattern has no group {name}, and nothing was changed.") from None

    return re.sub(r"\\(?:(\d)|g<(\w+)>|([nt\\]))", fill, template)


def _compile(pattern: str | bytes, *, within_lines: bool) -> Any:
    options = re2.Options()
    options.log_errors, options.never_nl = False, within_lines
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = (
            error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        )
        raise ToolError(
            f"The pattern is not valid: {reason}. Lookaround and backreferences are not supported."
        ) from None


def _page(lines: Iterable[str], offset: int | None, walk: Walk, if_none: str) -> str:
    shown, room = list[str](), MAX_OUTPUT_CHARS
    for number, line in enumerate(lines):
        if number >= (offset or 0):
            if (room := room - len(line) - 1) < 0:
                shown.append(
                    "[Cut here." + ("]" if offset is None else f" Go on with offset={number}.]")
                )
                break
            shown.append(line)
    return "\n".join([*(shown or [if_none]), *walk.notes])


TOOLS: list[Tool] = [list_directory, glob, grep, replace_in_files]
