"""An editing call's changes as values, so that the same ones are shown, made and recorded."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from andy_tools.access import Access
from andy_tools.arguments import ArgumentError
from andy_tools.builtin.common import clearance_of
from andy_tools.builtin.diffs import Comparison, unified
from andy_tools.builtin.editable import TextFile
from andy_tools.context import ToolContext, state_of
from andy_tools.permissions.clearance import Clearance
from andy_tools.results import ToolError
from andy_tools.support.atomic import write_atomically
from andy_tools.support.frozen import frozen
from andy_tools.support.text import SHORTEST_SECRET, clean, redact
from andy_tools.support.text_files import decode_file, with_lf
from andy_tools.tool import Tool

_MAX_PREVIEW_CHARS = 100_000
_MAX_RECORDED_CHARS = 4000
_NOT_TEXT = "[What it held is not shown: it is binary, very large, unreadable or a link.]"
Arguments = Mapping[str, Any]


@frozen
class Edit:
    path: Path
    before: TextFile | None
    """None if there is no file, or it cannot be read as text."""
    after: bytes | None
    """None deletes it."""
    is_new: bool = False

    @classmethod
    def deleting(cls, path: Path) -> Self:
        with suppress(OSError):
            return cls(path, TextFile.load(path), None)
        path.lstat()  # raises if it is missing
        return cls(path, None, None)

    def make(self, context: ToolContext) -> None:
        if self.after is None:
            self.path.unlink()
        else:
            write_atomically(self.path, self.after)
        state_of(context).edits.made.append(self)

    @property
    def old_text(self) -> str:
        return "" if self.before is None else self.before.text

    @property
    def new_text(self) -> str:
        data, old = self.after or b"", self.before
        if old is None or not (old.raw or old.bom):
            return with_lf(decode_file(data))
        return old.holding(data).text

    @property
    def is_opaque(self) -> bool:
        return self.before is None and not self.is_new


class Edits:
    """What one call would change, and what it has changed. Its methods block."""

    def __init__(
        self, tool: Tool, clear: Callable[[Arguments], Clearance], secrets: Sequence[str]
    ) -> None:
        self._tool = tool
        self._clear = clear
        # A diff parts the lines of a secret that has several.
        lines = (line for secret in secrets for line in secret.splitlines())
        self._secrets = [*secrets, *(line for line in lines if len(line) >= SHORTEST_SECRET)]
        self.made: list[Edit] = []

    def planned(self, given: Arguments) -> list[Edit]:
        """What a person may be shown of a call with these arguments. Nothing if it would fail."""
        assert self._tool._plan is not None and self._tool.accesses is not None
        try:
            clearance = self._clear(arguments := self._tool.validate(given))
            target = clearance.path(self._tool.accesses(arguments)[-1])
            edits: Sequence[Edit] = self._tool._plan(clearance, target, arguments)
        except (ArgumentError, ToolError, OSError, ValueError):
            return []
        if not all(map(_is_possible, edits)):
            return []
        return [edit for edit in edits if not _is_hidden(edit, clearance)]

    def preview(self, edits: Iterable[Edit], folder: Path) -> str:
        return unified(_compared(edits, folder.resolve()), _MAX_PREVIEW_CHARS, self.safe)

    def record(self, context: ToolContext) -> tuple[list[Edit], str]:
        """What was made, and its diff. That outlasts the call, so it holds only old text that the
        call could have read."""
        clearance, made, self.made = clearance_of(context), self.made, []
        shown = [
            edit
            for edit in made
            if clearance.allows(_reading(edit)) or (edit.is_new and not _is_hidden(edit, clearance))
        ]
        files = _compared(shown, clearance.policy.folder)
        return shown, unified(files, _MAX_RECORDED_CHARS, self.safe)

    def safe(self, text: str) -> str:
        return redact(clean(text), self._secrets)


def _compared(edits: Iterable[Edit], folder: Path) -> Iterator[Comparison]:
    for edit in edits:
        name = str(edit.path.relative_to(folder) if edit.path.is_relative_to(folder) else edit.path)
        if edit.is_opaque:
            yield Comparison(name, "", edit.new_text, _NOT_TEXT)
        elif (old := edit.old_text) != (new := edit.new_text) or edit.is_new or edit.after is None:
            yield Comparison(name, old, new)


def _is_possible(edit: Edit) -> bool:
    if edit.is_new or edit.after is None:
        return True
    return edit.path.is_file() and os.access(edit.path, os.W_OK)


def _reading(edit: Edit) -> Access:
    return Access("read", str(edit.path), follows_link=False)


def _is_hidden(edit: Edit, clearance: Clearance) -> bool:
    ruling = clearance.policy.path(_reading(edit))
    return ruling is not None and ruling.verdict == "deny"
