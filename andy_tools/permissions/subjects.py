"""Whether a rule's subject covers a path, a command or a URL.

A rule that allows is read narrowly, and one that denies or asks is read broadly.
"""

import os
import shlex
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePath

from yarl import URL

from andy_tools.support.globs import has_wildcard, matches


def allows_path(subject: str, real: Path, folder: Path) -> bool:
    if _is_bare_name(subject):
        return real.is_relative_to(folder) and matches(
            ["**", subject.rstrip("/"), "**"], real.relative_to(folder).parts
        )
    base, rest = _anchored(subject, folder)
    if subject.startswith(("/", "~")):  # a link inside the folder is not the host's own choice
        base = Path(os.path.realpath(base))
    return real.is_relative_to(base) and matches(rest, real.relative_to(base).parts)


def restricts_path(subject: str, spellings: Sequence[Path], folder: Path) -> bool:
    """Ignores letter case, as many file systems do, and holds for a link and for its target."""
    if _is_bare_name(subject):
        parts = (
            p.relative_to(folder).parts if p.is_relative_to(folder) else p.parts for p in spellings
        )
        if any(matches(_folded(["**", subject.rstrip("/"), "**"]), _folded(p)) for p in parts):
            return True
    base, rest = _anchored(subject, folder)
    for start in {_folded(base.parts), _folded(Path(os.path.realpath(base)).parts)}:
        for parts_of_path in (_folded(path.parts) for path in spellings):
            head, tail = parts_of_path[: len(start)], parts_of_path[len(start) :]
            if head == start and matches(_folded([*rest, "**"]), tail):
                return True
    return False


def allows_command(subject: str, words: Sequence[str]) -> bool:
    pattern = _words(subject)
    return matches([*pattern, "*"] if pattern[-1].endswith("*") else pattern, words, "*")


def restricts_command(
    subject: str, words: Sequence[str], *, skipping_options: bool = False
) -> bool:
    """As a prefix, by the program's base name. `skipping_options` also finds `git -C x push`."""
    program, *rest = _words(subject)
    if skipping_options:
        rest = [item for word in rest for item in ("*", word)]
    pattern = [PurePath(program).name.lower() or program, *rest, "*"]
    return bool(words) and matches(pattern, [PurePath(words[0]).name.lower(), *words[1:]], "*")


def covers_url(subject: str, url: URL) -> bool:
    """`subject` is `[scheme://]host[:port][/path]`. A wildcard stays within its part."""
    if subject == "*":
        return True
    scheme, _, rest = subject.rpartition("://")
    address, slash, path = rest.partition("/")
    host, colon, port = address.rpartition(":")
    if not colon or port.endswith("]"):
        host, port = address, "*"
    host = host.strip("[]").lower().rstrip(".")
    spellings = ((name or "").lower().rstrip(".") for name in (url.host, url.raw_host))
    real_path = os.path.normpath("/" + url.path.lstrip("/"))
    return (
        scheme.lower() in ("", "*", url.scheme)
        and any(fnmatchcase(spelling, host) for spelling in spellings)
        and fnmatchcase(str(url.port), port)
        and (not path or any(fnmatchcase(real_path + end, slash + path) for end in ("", "/")))
    )


def restricts_url(subject: str, url: URL) -> bool:
    """A path also covers what is below it."""
    return covers_url(subject, url) or covers_url(subject.rstrip("/") + "/*", url)


def _is_bare_name(subject: str) -> bool:
    """As in .gitignore, a pattern with no inner slash applies at any depth."""
    return "/" not in subject.rstrip("/") and subject.rstrip("/") not in ("", ".", "..", "~")


def _anchored(subject: str, folder: Path) -> tuple[Path, list[str]]:
    """The literal folder that a pattern starts from, and the rest. A plain path covers its tree."""
    parts = PurePath(os.path.expanduser(subject)).parts  # noqa: PTH111
    literal = list(takewhile(lambda part: not has_wildcard(part), parts))
    return Path(os.path.normpath(folder.joinpath(*literal))), list(parts[len(literal) :]) or ["**"]


def _folded(parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", part).lower() for part in parts)


def _words(subject: str) -> list[str]:
    try:
        return shlex.split(subject) or [subject]
    except ValueError:
        return subject.split()
