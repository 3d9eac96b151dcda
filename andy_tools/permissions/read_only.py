"""Commands that only read, and the paths that they read.

Only listed options count, because most of these programs also have one that writes, runs another
program or follows links.
"""

import getopt
import re
from collections.abc import Sequence
from pathlib import PurePath

from andy_tools.support.frozen import frozen

_DIGITS = "0123456789"


@frozen
class Reading:
    paths: Sequence[str]
    is_recursive: bool = False


@frozen
class _Program:
    short: str
    """As for getopt: a colon follows a letter that takes a value."""
    long: str = ""
    """Names apart by spaces; `=` follows one that takes a value."""


_SEARCH = "count files-with-matches fixed-strings ignore-case invert-match line-number word-regexp"
_PROGRAMS = {
    "cat": _Program("AbEnsTv"),
    "cut": _Program("b:c:d:f:s"),
    "du": _Program("abcd:hkms", "max-depth="),
    "grep": _Program(
        "A:B:C:cEe:FHhIiLlm:noPqrsvwx", f"{_SEARCH} recursive include= exclude= exclude-dir="
    ),
    "head": _Program(f"c:n:qv{_DIGITS}", "bytes= lines="),
    "ls": _Program("1AaCdFhilnpRrSst", "all"),
    "nl": _Program("b:"),
    "pwd": _Program("LP"),
    "rg": _Program("A:B:C:ce:Fg:Hilm:NnoSst:vwx", f"{_SEARCH} files glob= hidden no-heading type="),
    "sort": _Program("bdfhk:nrst:uV"),
    "stat": _Program("c:"),
    "tail": _Program(f"c:n:qv{_DIGITS}", "bytes= lines="),
    "uniq": _Program("cdiu"),
    "wc": _Program("cLlmw"),
}
_TAKE_NO_PATHS = {"basename", "dirname", "echo", "false", "tr", "true"}
_FIND_TESTS = {
    "-iname",
    "-ipath",
    "-maxdepth",
    "-mindepth",
    "-mmin",
    "-mtime",
    "-name",
    "-path",
    "-size",
    "-type",
}
_FIND_FLAGS = {"!", "(", ")", "-a", "-empty", "-not", "-o", "-print", "-print0", "-prune"}
_GIT_COMMANDS = {"blame", "branch", "diff", "log", "ls-files", "rev-parse", "show", "status"}
_GIT_PRINTERS = (_GIT_COMMANDS - {"branch", "rev-parse"}) | {"cat-file", "grep", "whatchanged"}
_GIT_OPTION = re.compile(
    r"--|-[abnprsv]+|-[nU]?\d+|--(abbrev-ref|all|branch|cached|decorate|graph|name-only|name-status"
    r"|no-color|oneline|porcelain|short|show-current|staged|stat|(author|grep|max-count|since)=.*)"
)


def reading_of(argv: Sequence[str]) -> Reading | None:
    """What the command reads, or None if it might do more than read."""
    program, *arguments = argv
    if program in _TAKE_NO_PATHS:
        return Reading(())
    if program == "find":
        return _find(arguments)
    if program == "git":
        return _git(arguments)
    return _with_options(program, arguments) if program in _PROGRAMS else None


def may_read_unnamed_files(argv: Sequence[str]) -> bool:
    """With an option that is not listed, a program that can walk a tree is taken to do so."""
    if (reading := reading_of(argv)) is not None:
        return reading.is_recursive
    program = PurePath(argv[0]).name
    if program == "git":
        return bool(_GIT_PRINTERS.intersection(argv))
    names_a_list = any(word.startswith("--files0") for word in argv)
    return program in ("du", "find", "grep", "ls", "rg") or names_a_list


def _with_options(program: str, arguments: list[str]) -> Reading | None:
    known = _PROGRAMS[program]
    names = {f"--{name.rstrip('=')}" for name in known.long.split()} | {"--"}
    # getopt accepts abbreviations, which the real program may read as another option.
    if any(word.startswith("--") and word.partition("=")[0] not in names for word in arguments):
        return None
    try:
        parsed, paths = getopt.gnu_getopt(arguments, known.short, known.long.split())
    except getopt.GetoptError:
        return None
    options = {option for option, _ in parsed}
    if program in ("grep", "rg") and not options & {"-e", "--files"}:
        paths = paths[1:]  # the pattern
    if program == "uniq" and len(paths) > 1:  # the second is an output file
        return None
    recursing = {"grep": {"-r", "--recursive"}, "ls": {"-R"}}.get(program, set())
    return Reading(paths, program in ("du", "rg") or bool(options & recursing))


def _find(arguments: list[str]) -> Reading | None:
    count = next(
        (i for i, word in enumerate(arguments) if word.startswith(("-", "!", "("))), len(arguments)
    )
    expression = iter(arguments[count:])
    for word in expression:
        if word in _FIND_TESTS:
            next(expression, None)
        elif word not in _FIND_FLAGS:
            return None
    return Reading(arguments[:count], is_recursive=True)


def _git(arguments: list[str]) -> Reading | None:
    command, *rest = arguments or [""]
    names = [word for word in rest if not word.startswith("-")]
    if command not in _GIT_COMMANDS or (command == "branch" and names):
        return None
    if not all(_GIT_OPTION.fullmatch(word) for word in rest if word.startswith("-")):
        return None
    shows_changes = command == "status" and any(re.fullmatch(r"-\w*v\w*", word) for word in rest)
    names_content = any(":" in name for name in names)  # as `rev-parse HEAD:file` does
    is_summary = command in ("branch", "rev-parse", "status")
    return Reading(names, is_recursive=not is_summary or shows_changes or names_content)
