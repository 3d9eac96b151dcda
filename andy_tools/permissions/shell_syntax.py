"""Splitting a shell command into segments that can be judged.

tree-sitter's grammar is not bash's own, so only a small, known part of it is believed. Anything
else is reported as unknown.
"""

import glob
import re
import shlex
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from andy_tools.support.frozen import frozen
from andy_tools.support.globs import has_wildcard

MAX_COMMAND_CHARS = 20_000
_SEQUENCES = {"program", "list", "pipeline", "subshell", "negated_command"}
_OPERATORS = {";", "&", "&&", "||", "|", "|&", "(", ")", "!"}
_STATEMENTS = {"command", "test_command", "redirected_statement"}
_KNOWN_PARTS = {*_SEQUENCES, *_OPERATORS, *_STATEMENTS, "file_redirect"}
_FILE_TEST = re.compile(r"""\[ +(! +)?(-[a-zL]) +(["']?)([\w./-]+)\3 +\]""")
_REDIRECTS = {">": True, ">>": True, ">|": True, "&>": True, "&>>": True, "<": False}
_CONTROL = re.compile(r"[^\t\n -~\xa0-\U0010ffff]|\\\n")
_SPECIAL = re.compile(r"[\s$`{}\[\]()<>|&;'\"\\]|(^|[=:])~")
# Within double quotes, a `$` that ends the string or one alternative of a pattern is itself.
_EXPANDS = re.compile(r'`|\$(?!"\Z|[|)]|\\\|)|\\\$')
# Braces with no comma or range are not expanded, as in git's `stash@{0}`.
_REVISION = re.compile(r"[\w./-]*@\{\w+\}[\w./^~-]*")


@frozen
class Word:
    text: str
    pattern: str | None = None
    """Set if the shell will expand it as a wildcard."""


@frozen
class Segment:
    assignments: tuple[str, ...]
    words: tuple[Word, ...]

    @property
    def argv(self) -> list[str]:
        return [word.text for word in self.words]


@dataclass(slots=True)
class Analysis:
    segments: list[Segment] = field(default_factory=list)
    """With unknown syntax, only those that could be made out."""
    redirects: list[tuple[str, bool]] = field(default_factory=list)
    """Each file, and whether it is written."""
    unknown: str | None = None


def analyse(command: str) -> Analysis:
    if len(command) > MAX_COMMAND_CHARS:
        return Analysis(unknown=f"over {MAX_COMMAND_CHARS:,} characters")
    return _Reader(command).read()


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


class _Reader:
    def __init__(self, command: str) -> None:
        self._source = command.encode(errors="replace")
        self._found = Analysis()
        if _CONTROL.search(command):
            self._give_up("a control character or a continued line")

    def read(self) -> Analysis:
        root = Parser(_bash()).parse(self._source).root_node
        margins = self._source[: root.start_byte] + self._source[root.end_byte :]
        if root.has_error or margins.strip(b" \t\n"):
            self._give_up("a syntax error")
        pending, room = [root], 3 * MAX_COMMAND_CHARS
        while pending:  # not recursive, because nesting is the model's to choose
            if (node := pending.pop()).type == "command":
                room -= len(self._text(node))  # a nested one is read once for each level
            if room < 0:
                self._give_up("too much nesting")
                break
            self._visit(node)
            pending += reversed(node.children)
        if not self._found.segments:
            self._give_up("no command")
        return self._found

    def _visit(self, node: Node) -> None:
        if node.type == "command":
            self._command(node)
        elif node.type == "test_command":
            self._file_test(node)
        elif node.type == "file_redirect":
            self._redirect(node)
        elif node.type in _SEQUENCES or node.type == "redirected_statement":
            self._check_gaps(node, b" \t\n" if node.type in _SEQUENCES else b" \t")
            for child in node.children:
                is_comment = (
                    child.type == "comment" and self._source[: child.start_byte][-1:] in b" \t\n"
                )
                if child.type not in _KNOWN_PARTS and not is_comment:
                    self._give_up(child.type.replace("_", " "))

    def _command(self, node: Node) -> None:
        self._check_gaps(node, b" \t")
        assignments, words = [], list[Word]()
        for before, child in zip([None, *node.children], node.children, strict=False):
            if child.type == "file_redirect":
                continue
            if before is not None and before.end_byte == child.start_byte:
                self._give_up("words that run together")
            if child.type == "variable_assignment":
                name, _, *value = child.children
                assignments.append(
                    f"{self._text(name)}={''.join(self._word(v).text for v in value)}"
                )
            else:
                words.append(
                    self._word(child.children[0] if child.type == "command_name" else child)
                )
        if not words or words[0].pattern:
            self._give_up("a program that is not spelt out")
        if words:
            self._found.segments.append(Segment(tuple(assignments), tuple(words)))

    def _file_test(self, node: Node) -> None:
        """`[ -f name ]`, as the `test` command that it is."""
        if (found := _FILE_TEST.fullmatch(self._text(node))) is None:
            self._give_up("test command")
            return
        words = ["test", *(["!"] if found[1] else []), found[2], found[4]]
        self._found.segments.append(Segment((), tuple(map(Word, words))))

    def _redirect(self, node: Node) -> None:
        self._check_gaps(node, b" \t")
        parts = [child for child in node.children if child.type != "file_descriptor"]
        operator, targets = parts[0].type, [self._word(part) for part in parts[1:]]
        is_plain = len(targets) == 1 and not targets[0].pattern
        descriptors = (self._text(c) for c in node.children if c.type == "file_descriptor")
        if not all(map(str.isdigit, descriptors)):
            self._give_up("an unusual redirection")
        if targets and operator in _REDIRECTS and targets[0].text != "/dev/null":
            self._found.redirects.append((targets[0].text, _REDIRECTS[operator]))
        if not (
            is_plain
            and (operator in _REDIRECTS or (operator == ">&" and targets[0].text in ("1", "2")))
        ):
            self._give_up("an unusual redirection")

    def _word(self, node: Node) -> Word:
        if _REVISION.fullmatch(self._text(node)):
            return Word(self._text(node))
        text, pattern, is_wildcard = "", "", False
        for part in node.children if node.type == "concatenation" else [node]:
            raw = self._text(part)
            unescaped = re.sub(r"\\.", "_", raw)
            if part.type in ("word", "number"):
                is_known = not _SPECIAL.search(unescaped) and not (
                    has_wildcard(unescaped) and "\\" in raw
                )
            else:
                is_literal = part.type == "string" and not _EXPANDS.search(raw)
                is_known = is_literal or part.type == "raw_string"
            try:
                (value,) = shlex.split(raw)
            except ValueError:
                value, is_known = raw, False
            if not is_known:
                self._give_up("an expansion or an unusual word")
            expands = part.type == "word" and has_wildcard(unescaped)
            text, pattern = text + value, pattern + (value if expands else glob.escape(value))
            is_wildcard |= expands
        return Word(text, pattern if is_wildcard else None)

    def _check_gaps(self, node: Node, allowed: bytes) -> None:
        for before, after in pairwise(node.children):
            if self._source[before.end_byte : after.start_byte].strip(allowed):
                self._give_up("text that the parser passed over")

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def _give_up(self, why: str) -> None:
        self._found.unknown = self._found.unknown or why
