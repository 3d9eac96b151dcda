"""Tools for one file at a time."""

import difflib
import errno
import io
import os
import re
import shutil
import stat
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TextIO

from pydantic import Field

from andy_tools.access import Access
from andy_tools.attachments import MAX_IMAGE_BYTES, Image, checked
from andy_tools.builtin.common import MAX_OUTPUT_CHARS, cleared
from andy_tools.builtin.editable import EDITING, TextFile, open_regular
from andy_tools.builtin.edits import Edit
from andy_tools.context import ToolContext
from andy_tools.results import ToolError, ToolResult
from andy_tools.support.atomic import write_atomically
from andy_tools.support.text import clean, shorten
from andy_tools.support.text_files import detect, with_lf
from andy_tools.tool import Tool, tool

_BLOCK = 1 << 20
_MAX_LINES_COMPARED = 20_000
Position = Annotated[int, Field(ge=1)]


def edits(arguments: Mapping[str, Any]) -> list[Access]:
    return [Access("read", arguments["path"]), Access("write", arguments["path"])]


@tool(effect="read", _accesses=lambda a: [Access("read", a["path"])])
def read_file(
    context: ToolContext,
    path: str,
    start_line: Position = 1,
    end_line: Position | None = None,
    start_column: Position = 1,
) -> str | ToolResult:
    """Read a text file, or some of its lines, or look at an image."""
    if end_line is not None and end_line < start_line:
        raise ToolError("end_line comes before start_line.")
    with cleared(context, "read", path) as real, open_regular(real) as file:
        sample, size = file.read(_BLOCK), os.fstat(file.fileno()).st_size
        if (found := detect(sample)) is None or sample.startswith(b"\x89PNG"):
            try:
                image = checked(Image(sample + file.read(MAX_IMAGE_BYTES)))
            except ValueError:
                raise ToolError(
                    f"{path} is a binary file of {size:,} bytes, and no image that can be shown."
                ) from None
            return ToolResult(f"{path}: {image.media_type}, {size:,} bytes", images=[image])
        file.seek(len(found[0]))
        with io.TextIOWrapper(file, found[1], "replace") as lines:
            text = _text_from(lines, start_line, start_column)
    if not text:
        return "(The file is empty.)" if size <= len(found[0]) else "(The file ends before that.)"
    if end_line is not None:
        text = "".join(re.findall(r".*\n|.+", text)[: end_line - start_line + 1])
    if len(text) <= MAX_OUTPUT_CHARS:
        return text
    if shown := text[: text.rfind("\n", 0, MAX_OUTPUT_CHARS) + 1]:
        rest = f"start_line={start_line + shown.count(chr(10))}"
    else:
        shown = text[:MAX_OUTPUT_CHARS] + "\n"
        rest = f"start_line={start_line}, start_column={start_column + MAX_OUTPUT_CHARS}"
    return f"{shown}[Cut here; the file has {size:,} bytes. Read on with {rest}.]"


def _text_from(file: TextIO, line: int, column: int) -> str:
    """A little more than can be shown, from a place that may be far into a huge file."""
    text, lines_left, chars_left = "", line - 1, column - 1
    while lines_left and (block := file.read(_BLOCK)):
        passed = min(block.count("\n"), lines_left)
        lines_left -= passed
        text = "" if lines_left else block.split("\n", passed)[-1]
    while chars_left > len(text) and (block := file.read(_BLOCK)):
        chars_left, text = chars_left - len(text), block
    return (text[chars_left:] + file.read(MAX_OUTPUT_CHARS + 1))[: MAX_OUTPUT_CHARS + 1]


def _rewritten(real: Path, content: str) -> Edit:
    try:
        old = TextFile.load(real)
    except NotADirectoryError:
        raise
    except OSError as error:  # a new, binary or huge file has no style to keep
        return Edit(real, None, content.encode(), isinstance(error, FileNotFoundError))
    if not (old.raw or old.bom):
        return Edit(real, old, content.encode())
    return Edit(real, old, old.changed([(0, len(old.text), content.removeprefix("\ufeff"))]))


@tool(
    effect="idempotent",
    _accesses=lambda a: [Access("write", a["path"])],
    _plan=lambda _, real, a: [_rewritten(real, a["content"])],
)
def write_file(context: ToolContext, path: str, content: str) -> str:
    """Create a text file, or replace all of one. Missing folders are made."""
    with cleared(context, "write", path) as real, EDITING:
        edit = _rewritten(real, content)
        real.parent.mkdir(parents=True, exist_ok=True)
        edit.make(context)
    return f"Wrote {len(edit.after or b''):,} bytes to {path}."


def _edited(
    real: Path, path: str, old_text: str, new_text: str, replace_all: bool
) -> tuple[Edit, str]:
    """The edit, and what to tell the model of it."""
    file, old = TextFile.load(real), with_lf(old_text)
    changes = [(start, start + len(old), new_text) for start in occurrences(file.text, old)]
    if not changes:
        raise ToolError(f"old_text is not in {path}.{_nearest(file.text, old)}")
    if not replace_all and file.text.find(old, changes[0][0] + 1) >= 0:
        raise ToolError(
            f"old_text matches more than once in {path}. Include more of the text around it, "
            "or set replace_all."
        )
    line = file.text.count("\n", 0, changes[0][0]) + 1
    report = f"Edited {path}: {len(changes)} replaced, from line {line}."
    return Edit(real, file, file.changed(changes)), report


@tool(_accesses=edits, _plan=lambda _, real, a: [_edited(real, **a)[0]])
def edit_file(
    context: ToolContext,
    path: str,
    old_text: Annotated[str, Field(min_length=1)],
    new_text: str,
    replace_all: bool = False,
) -> str:
    """Replace `old_text`, which must match exactly and once, unless `replace_all` is set."""
    with cleared(context, "write", path) as real, EDITING:
        edit, report = _edited(real, path, old_text, new_text, replace_all)
        edit.make(context)
    return report


def occurrences(text: str, part: str) -> list[int]:
    places, place = [], text.find(part)
    while place >= 0:
        places.append(place)
        place = text.find(part, place + len(part))
    return places


def _nearest(text: str, wanted: str) -> str:
    lines, wanted_lines = text.split("\n", _MAX_LINES_COMPARED), wanted.split("\n")
    keys = [line.strip()[:120] for line in lines]
    anchor = max(wanted_lines, key=lambda line: len(line.strip()))
    words = set(re.findall(r"\w+", anchor))
    likely = sorted(set(keys), key=lambda key: (-len(words & set(re.findall(r"\w+", key))), key))[
        :500
    ]
    if not (close := difflib.get_close_matches(anchor.strip()[:120], likely, n=1, cutoff=0.4)):
        return " Read the file to see what it holds."
    start = max(keys.index(close[0]) - wanted_lines.index(anchor), 0)
    excerpt = shorten(clean("\n".join(lines[start : start + len(wanted_lines)])), 2000)
    return f" The nearest match starts at line {start + 1}:\n{excerpt}"


@tool(_accesses=lambda a: [Access("read", a["source"]), Access("write", a["destination"])])
def copy_file(context: ToolContext, source: str, destination: str, overwrite: bool = False) -> str:
    """Copy one file to a new path."""
    with (
        cleared(context, "read", source) as origin,
        open_regular(origin) as file,
        cleared(context, "write", destination) as target,
    ):
        _make_room(target, overwrite)
        mode = stat.S_IMODE(origin.stat().st_mode) & 0o777
        write_atomically(target, iter(partial(file.read, _BLOCK), b""), mode)
    return f"Copied {source} to {destination}."


def _moves(arguments: Mapping[str, Any]) -> list[Access]:
    source = arguments["source"]
    return [
        Access("read", source, False),
        Access("write", source, False),
        Access("write", arguments["destination"]),
    ]


@tool(_accesses=_moves)
def move_file(context: ToolContext, source: str, destination: str, overwrite: bool = False) -> str:
    """Move or rename one file."""
    with cleared(context, "write", source, follows_link=False) as origin:
        if _is_folder(origin):  # its files would escape the rules that name them
            raise OSError(errno.EISDIR, "It is a folder; move its files one by one")
    with cleared(context, "write", destination) as target:
        if origin.resolve() == target:
            raise OSError(errno.EINVAL, "It is the same file as the source")
        _make_room(target, overwrite)
        shutil.move(origin, target)
    return f"Moved {source} to {destination}."


def _make_room(target: Path, overwrite: bool) -> None:
    if target.is_dir():
        raise OSError(errno.EISDIR, "It is a folder; give the new file's whole path")
    if target.exists() and not overwrite:
        raise OSError(errno.EEXIST, "It exists; set overwrite to replace it")
    target.parent.mkdir(parents=True, exist_ok=True)


def _is_folder(real: Path) -> bool:
    return stat.S_ISDIR(real.lstat().st_mode)


@tool(
    effect="destructive",
    _accesses=lambda a: [Access("delete", a["path"], False)],
    _plan=lambda _, real, a: [] if _is_folder(real) else [Edit.deleting(real)],
)
def delete_file(context: ToolContext, path: str) -> str:
    """Delete one file, or an empty folder."""
    with cleared(context, "delete", path, follows_link=False) as real:
        if _is_folder(real):
            real.rmdir()
        else:
            Edit.deleting(real).make(context)
    return f"Deleted {path}."


TOOLS: list[Tool] = [read_file, write_file, edit_file, copy_file, move_file, delete_file]
