"""Commands that only read, and the paths that they read.

Only listed options count, because most of these programs also have one that writes, runs another
program or follows links.
"""

import getopt
import re
from collections.abc import Sequence
from pathlib import PurePath

from andy_tools.permissions.read_only_git import PRINTERS, git_reading
from andy_tools.permissions.read_only_scripts import only_prints
from andy_tools.permissions.reading import Reading
from andy_tools.support.frozen import frozen

_DIGITS = "0123456789"


@frozen
class _Program:
    short: str
    """As for getopt: a colon follows a letter that takes a value."""
    long: str = ""
    """Names apart by spaces; `=` follows one that takes a value."""


_SEARCH = """after-context= before-context= count files-with-matches files-without-match
    fixed-strings ignore-case invert-match line-number max-count= no-filename only-matching quiet
    with-filename word-regexp"""
_GREP = _Program(
    f"A:aB:bC:cEe:FHhIiLlm:noPqRrsvwx{_DIGITS}",
    f"{_SEARCH} binary-files= color exclude= exclude-dir= extended-regexp include= recursive",
)
_PROGRAMS = {
    **dict.fromkeys(("egrep", "fgrep", "grep"), _GREP),
    **dict.fromkeys(("md5sum", "rev", "sha1sum", "sha256sum", "tac"), _Program("")),
    "cat": _Program("AbEensTtv", "number"),
    "cmp": _Program("ls"),
    "column": _Program("s:t"),
    "comm": _Program("123"),
    "cut": _Program("b:c:d:f:s"),
    "diff": _Program("BbiNqrU:uwx:y", "brief color exclude= recursive unified"),
    "du": _Program("abcd:hkmsx", "exclude= max-depth="),
    "file": _Program("bi", "brief mime mime-type"),
    "head": _Program(f"c:n:qv{_DIGITS}", "bytes= lines="),
    "hexdump": _Program("Ccn:s:"),
    "ls": _Program("1AaCdFGghilnopRrSstUX", "all almost-all color group-directories-first"),
    "nl": _Program("b:n:s:v:w:"),
    "od": _Program("A:abcj:N:t:x"),
    "paste": _Program("d:s"),
    "pwd": _Program("LP"),
    "readlink": _Program("ef"),
    "realpath": _Program("e"),
    "rg": _Program(
        "A:aB:C:ce:Fg:HIilM:m:NnoPqr:SsT:t:Uuvwx",
        f"""{_SEARCH} case-sensitive color= column context= count-matches files glob= heading
        hidden iglob= json max-columns= max-depth= multiline no-heading no-ignore no-line-number
        no-messages pcre2 smart-case sort= stats type= type-not= vimgrep""",
    ),
    "sort": _Program("bdfghk:nrst:uV", "numeric-sort reverse unique"),
    "stat": _Program("c:", "format="),
    "tail": _Program(f"c:n:qv{_DIGITS}", "bytes= lines="),
    "uniq": _Program("cdiu"),
    "wc": _Program("cLlmw", "bytes lines words"),
}
_INTERPRETERS = {
    "awk": _Program("F:v:"),
    "jq": _Program("CceMnRrSs", "compact-output raw-output slurp sort-keys"),
    "sed": _Program("Ee:nr", "quiet"),
}
# These take no path. Each pattern is for the arguments, with a space after each.
_ASK_THE_SYSTEM = {
    **dict.fromkeys(("basename", "dirname", "echo", "false", "tr", "true"), "(?s).*"),
    **dict.fromkeys(("hostname", "id", "nproc", "whoami"), ""),
    **dict.fromkeys(("type", "which"), r"(-a )?(\w[\w.+-]* )+"),
    "command": r"-v (\w[\w.+-]* )+",
    "date": r"(-u )?(-I\w* )?",
    "uname": "(-[amrs]+ )*",
}
_FIND_TESTS = re.compile(r"-(i?(name|path|regex|wholename)|(max|min)depth|m(min|time)|size|type)")
_FIND_FLAGS = re.compile(r"[!()]|-(a|and|empty|executable|ls|not|o|or|print0?|prune|quit)")
_WALKERS = ("du", "egrep", "fgrep", "find", "grep", "ls", "rg", "tree")


def reading_of(argv: Sequence[str]) -> Reading | None:
    """What the command reads, or None if it might do more than read."""
    program, *arguments = argv
    if program == "date" and arguments and arguments[-1].startswith("+"):
        arguments.pop()  # a format; any other word would set the clock
    if (pattern := _ASK_THE_SYSTEM.get(program)) is not None:
        joined = "".join(f"{word.replace(' ', '?')} " for word in arguments)
        return Reading(()) if re.fullmatch(pattern, joined) else None
    if program in _INTERPRETERS:
        return _with_script(program, arguments)
    if program in _PROGRAMS:
        return _with_options(program, arguments)
    return _OWN_SYNTAX[program](arguments) if program in _OWN_SYNTAX else None


def may_read_unnamed_files(argv: Sequence[str]) -> bool:
    """With an option that is not listed, a program that can walk a tree is taken to do so."""
    if (reading := reading_of(argv)) is not None:
        return reading.is_recursive
    program = PurePath(argv[0]).name
    if program == "git":
        return bool(PRINTERS.intersection(argv))
    return program in _WALKERS or any(word.startswith("--files0") for word in argv)


def _parsed(
    known: _Program, arguments: list[str], *, permutes: bool
) -> tuple[list[tuple[str, str]], list[str]] | None:
    """The options with their values, and the other words."""
    names = {f"--{name.rstrip('=')}" for name in known.long.split()} | {"--"}
    # getopt accepts abbreviations, which the real program may read as another option.
    if any(word.startswith("--") and word.partition("=")[0] not in names for word in arguments):
        return None
    if "color" in known.long.split() and "--" not in arguments:  # getopt has no optional values
        arguments = [re.sub(r"\A--color=\w+\Z", "--color", word) for word in arguments]
    try:
        parse = getopt.gnu_getopt if permutes else getopt.getopt
        return parse(arguments, known.short, known.long.split())
    except getopt.GetoptError:
        return None


def _with_options(program: str, arguments: list[str]) -> Reading | None:
    if (parsed := _parsed(known := _PROGRAMS[program], arguments, permutes=True)) is None:
        return None
    options, paths = {option for option, _ in parsed[0]}, parsed[1]
    if (known is _GREP or program == "rg") and not options & {"-e", "--files"}:
        paths = paths[1:]  # the pattern
    if program == "uniq" and len(paths) > 1:  # the second is an output file
        return None
    if program == "diff" or (known is _GREP and "-R" in options):
        return Reading(paths or ["."], is_recursive=True, follows_links=True)
    recursing = {"-r", "--recursive"} if known is _GREP else {"-R"}
    return Reading(paths, program in ("du", "rg") or bool(options & recursing))


def _with_script(program: str, arguments: list[str]) -> Reading | None:
    """Options must come first, since versions differ on what a later one means."""
    if (parsed := _parsed(_INTERPRETERS[program], arguments, permutes=False)) is None:
        return None
    options, words = parsed
    if any(word.startswith("-") for word in words):
        return None
    scripts = [value for option, value in options if (program, option) == ("sed", "-e")]
    scripts, paths = (scripts, words) if scripts else (words[:1], words[1:])
    return Reading(paths) if all(only_prints(program, script) for script in scripts) else None


def _find(arguments: list[str]) -> Reading | None:
    count = next(
        (i for i, word in enumerate(arguments) if word.startswith(("-", "!", "("))), len(arguments)
    )
    paths, expression = arguments[:count], iter(arguments[count:])
    for word in expression:
        if word == "-newer":
            paths.append(next(expression, ""))
        elif _FIND_TESTS.fullmatch(word) or word in ("-perm", "-printf"):
            next(expression, None)
        elif not _FIND_FLAGS.fullmatch(word):
            return None
    return Reading(paths, is_recursive=True)


def _printf(arguments: list[str]) -> Reading | None:
    """bash's `-v` and `%n` set variables, such as PATH."""
    form = "".join(arguments[1:2] if arguments[:1] == ["--"] else arguments[:1])
    is_plain = re.fullmatch(r"(?!-v)([^%\0]|%[-\d.]*[ds%])*", form)
    return Reading(()) if is_plain else None


def _test(arguments: list[str]) -> Reading | None:
    *operators, path = arguments or [""]
    is_plain = operators[:-1] in ([], ["!"]) and re.fullmatch(
        "-[deLfrswx]", "".join(operators[-1:])
    )
    return Reading([path]) if is_plain else None


def _tree(arguments: list[str]) -> Reading | None:
    """Not getopt's syntax: `-Lo 2 x` writes x. So values are judged as paths too."""
    known = r"-[adfFhiILPs]+|--(dirsfirst|gitignore|noreport|prune)|(?!-).*"
    if not all(re.fullmatch(known, word) for word in arguments):
        return None
    return Reading([word for word in arguments if not word.startswith("-")], is_recursive=True)


def _xxd(arguments: list[str]) -> Reading | None:
    """A second file is written."""
    while len(arguments) > 1 and arguments[0] in ("-c", "-l", "-s") and arguments[1].isdigit():
        arguments = arguments[2:]
    return None if arguments[1:] or "".join(arguments).startswith("-") else Reading(arguments)


_OWN_SYNTAX = {
    "find": _find,
    "git": git_reading,
    "printf": _printf,
    "test": _test,
    "tree": _tree,
    "xxd": _xxd,
}
