"""Reading and changing text files so that every byte outside a change stays as it was."""

import difflib
import errno
import os
import re
import stat
import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, Self

from andy_tools.results import ToolError
from andy_tools.support.frozen import frozen
from andy_tools.support.text_files import detect, with_lf

MAX_TEXT_BYTES = 20_000_000
EDITING = threading.Lock()
"""Held from reading a file to writing it back, so that two agents' edits cannot lose one."""
Change = tuple[int, int, str]
_MAX_ALIGNED_LINES = 500
_NEWLINE = re.compile(r"\r\n|\r|\n")
# Windows has neither flag, so there the check before opening is the only one.
_CAREFULLY = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


def open_regular(path: Path) -> BinaryIO:
    """Never blocks on a FIFO or a device, and never follows a link put there since the gate."""
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "It is a folder; use list_directory")
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "It is not a regular file")
    return os.fdopen(os.open(path, os.O_RDONLY | _CAREFULLY), "rb")


@frozen
class TextFile:
    bom: bytes
    encoding: str
    raw: str
    """With its own line endings. Undecodable bytes are kept as surrogates."""

    @classmethod
    def load(cls, path: Path) -> Self:
        with open_regular(path) as file:
            data = file.read(MAX_TEXT_BYTES + 1)
        if len(data) > MAX_TEXT_BYTES:
            raise OSError(errno.EFBIG, f"It is over {MAX_TEXT_BYTES:,} bytes, too large to edit")
        if (found := detect(data)) is not None:
            bom, encoding = found
            try:
                return cls(bom, encoding, data[len(bom) :].decode(encoding, _errors(encoding)))
            except UnicodeDecodeError:
                pass
        raise OSError(errno.EILSEQ, "It is a binary file")

    @property
    def text(self) -> str:
        """With LF endings, as the model sees it. A change's positions refer to this."""
        return with_lf(self.raw)

    def holding(self, data: bytes) -> "TextFile":
        """The file once it holds `data`, which `changed` gave."""
        raw = data[len(self.bom) :].decode(self.encoding, _errors(self.encoding))
        return TextFile(self.bom, self.encoding, raw)

    def changed(self, changes: Sequence[Change]) -> bytes:
        """The file's new bytes. `changes` are in order and do not overlap."""
        pairs = [found.start() - n for n, found in enumerate(re.finditer("\r\n", self.raw))]
        usual = Counter(_NEWLINE.findall(self.raw, 0, 100_000)).most_common(1)
        pieces, done = list[str](), 0
        for start, end, new in changes:
            start, end = start + bisect_left(pairs, start), end + bisect_left(pairs, end)
            near = _NEWLINE.search(self.raw, start, end + 1000)
            ending = near[0] if near else usual[0][0] if usual else "\n"
            pieces += self.raw[done:start], _with_endings(with_lf(new), self.raw[start:end], ending)
            done = end
        try:
            return self.bom + "".join([*pieces, self.raw[done:]]).encode(
                self.encoding, _errors(self.encoding)
            )
        except UnicodeEncodeError as error:
            raise ToolError(
                f"The file is in {self.encoding}, which cannot hold "
                f"{error.object[error.start]!r}. Nothing was changed; a new file would be UTF-8."
            ) from None


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding in ("utf-8", "cp1252") else "surrogatepass"


def _with_endings(new: str, old: str, usual: str) -> str:
    """Give each line of `new` the ending of the line of `old` that it stands for."""
    endings, old_lines, lines = _NEWLINE.findall(old), _NEWLINE.split(old), new.split("\n")
    if len(set(endings)) < 2 or len(endings) > _MAX_ALIGNED_LINES:
        return new.replace("\n", Counter(endings).most_common(1)[0][0] if endings else usual)
    chosen = []
    for _, old_start, old_end, start, end in difflib.SequenceMatcher(
        None, old_lines, lines
    ).get_opcodes():
        places = (
            min(old_start + n, max(old_end - 1, old_start), len(endings) - 1)
            for n in range(end - start)
        )
        chosen += [endings[place] for place in places]
    return "".join(line + ending for line, ending in zip(lines, [*chosen[:-1], ""], strict=True))
