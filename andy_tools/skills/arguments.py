"""Filling the places for arguments in a skill or a saved prompt."""

import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from andy_tools.support.markdown import without_fenced_code
from andy_tools.support.text import one_line

_NOT_AN_AMOUNT = r"(?!\d|[.,]\d|[kKMB]\b)"
_ZERO = re.compile(rf"(?<!\\)\$0{_NOT_AN_AMOUNT}(?! *\}})")  # not awk's {print $0}
_FOLDER = "${CLAUDE_SKILL_DIR}"


def usage_of(header: Mapping[str, Any]) -> str:
    hint = header.get("argument-hint", "")
    return one_line(" ".join(map(str, hint)) if isinstance(hint, list) else str(hint), 100)


def names_of(header: Mapping[str, Any]) -> tuple[str, ...]:
    """What the header calls the arguments, in order."""
    given = header.get("arguments", "")
    names = given if isinstance(given, list) else str(given).replace(",", " ").split()
    are_names = all(isinstance(name, str) and name.isidentifier() for name in names)
    return tuple(names) if are_names else ()


class Arguments:
    """What was typed, as one text's places take it. Nothing that was typed is itself filled."""

    def __init__(
        self, body: str, typed: str, names: Sequence[str] = (), file: Path | None = None
    ) -> None:
        self.typed = typed
        try:
            self._words = shlex.split(typed)
        except ValueError:
            self._words = typed.split()
        # Some agents count from $1 and others from $0. In a block of code, $0 is a shell's.
        first = 0 if _ZERO.search(without_fenced_code(body)) else 1
        self._values = {"$ARGUMENTS": typed} | {f"${name}": "" for name in names}
        self._values |= {f"${name}": word for name, word in zip(names, self._words, strict=False)}
        for index, word in enumerate(self._words):
            self._values |= {f"${first + index}": word, f"$ARGUMENTS[{index}]": word}
        if file is not None:
            self._values[_FOLDER] = str(file.parent)
        named = "".join(rf"|\${name}\b" for name in names)
        numbered = rf"\$[{first}-9]{_NOT_AN_AMOUNT}"
        self._place = rf"(?:\$ARGUMENTS(?:\[\d+\])?|{numbered}|{re.escape(_FOLDER)}{named})"
        places = set(re.findall(rf"(?<!\\){self._place}", body)) - {_FOLDER}
        self.unplaced = "" if places & self._values.keys() else typed
        """What was typed, if the text has no place for it."""
        counted = takewhile(places.__contains__, (f"${number}" for number in range(first, 10)))
        self._in_prose = dict.fromkeys(counted, "") | self._values

    def in_prose(self, text: str) -> str:
        """With no argument, `$2` after a `$1` is left empty. A lone `$5` stays, as a price."""

        def fill(found: re.Match[str]) -> str:
            return found[2] if found[1] else self._in_prose.get(found[2], found[2])

        return re.sub(rf"(\\)?({self._place})", fill, text)

    def in_command(self, line: str) -> str:
        """An argument stays text, whatever quotes are around its place."""
        quote = ""

        def fill(found: re.Match[str]) -> str:
            nonlocal quote
            if found[1] == "$ARGUMENTS" and not quote:
                return shlex.join(self._words)
            if found[1]:
                if value := self._values.get(found[1]):
                    return f"{quote}{shlex.quote(value)}{quote}"
                return found[1] if value is None and quote == "'" else ""  # as in an awk program
            if quote == "'" and found[0] == "\\'":  # a backslash means nothing there
                quote = ""
            elif found[0] in "'\"" and quote in ("", found[0]):
                quote = "" if quote else found[0]
            return found[0]

        return re.sub(rf"({self._place})|\\.|['\"]", fill, line)
