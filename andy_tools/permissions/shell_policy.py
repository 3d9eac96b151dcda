"""Judging a shell command, segment by segment."""

import glob
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice
from os.path import realpath
from pathlib import Path, PurePath

from andy_tools.access import Access
from andy_tools.permissions import subjects
from andy_tools.permissions.confinement import escapes, possible_paths
from andy_tools.permissions.policy import Policy
from andy_tools.permissions.prefixes import prefix_of
from andy_tools.permissions.read_only import may_read_unnamed_files, reading_of
from andy_tools.permissions.read_only_places import has_only_links, is_own_repository
from andy_tools.permissions.reading import SOME_NAME
from andy_tools.permissions.rulings import Ruling
from andy_tools.permissions.shell_syntax import Analysis, Segment, Word, analyse
from andy_tools.support.text import one_line

_FILE_TOOLS = ("read_file", "write_file", "edit_file")
_MAX_MATCHES = 1000
_MAX_FOLDERS = 8
_MAX_NESTING = 3
# Programs whose real work is another command, in their arguments or on their input.
_WRAPPERS = frozenset(
    """. alias bash builtin busybox chroot command coproc dash doas env eval exec fish flock hash
    ionice ksh nice nohup parallel setsid sh source stdbuf strace su sudo taskset time timeout
    trap watch xargs zsh""".split()  # noqa: SIM905
)
_FIND_ACTIONS = {
    "-delete",
    "-exec",
    "-execdir",
    "-fls",
    "-fprint",
    "-fprint0",
    "-fprintf",
    "-ok",
    "-okdir",
}


def judge_command(policy: Policy, command: str) -> list[Ruling]:
    shown = f"run {one_line(command, 200)}"
    if not policy.permissions.processes:
        return [Ruling("deny", shown, "processes are switched off")]
    allows_all = policy.is_allowed_by_name or "*" in policy.allowing(policy.tool)
    if allows_all and not any(policy.restricting(policy.tool, *_FILE_TOOLS)):
        return []
    judge = _Judge(policy, analysis := analyse(command))
    rulings = list(judge.restrictions())
    if unknown := analysis.unknown or judge.unclear:
        rule = None if allows_all else policy.tool
        rulings.append(Ruling("ask", shown, f"it cannot be analysed ({unknown})", rule))
    elif not allows_all:
        is_confined = policy.permissions.edit_mode == "auto" and judge.is_confined()
        rulings += (
            replace(r, is_confined=r.is_confined and is_confined) for r in judge.unallowed()
        )
    elif any(map(_is_wrapper, analysis.segments)):
        rulings.append(Ruling("ask", shown, "it runs a command that the rules cannot see"))
    return list(dict.fromkeys(rulings))


class _Judge:
    def __init__(self, policy: Policy, analysis: Analysis) -> None:
        self._policy = policy
        self._analysis = analysis
        self._has_path_rules = any(policy.restricting(*_FILE_TOOLS))
        self._hides_files = any(policy.restricting("read_file"))
        self.unclear: str | None = None
        # Whether a `cd` takes effect depends on what runs, so paths are judged from every folder.
        self._folders = [policy.folder]
        for program, *rest in (segment.argv for segment in analysis.segments):
            if program == "find" and _FIND_ACTIONS & set(rest):
                self.unclear = "a find that acts"
            elif program in ("cd", "pushd", "popd"):
                is_plain = (
                    len(rest) == 1 and not set("*?") & set(rest[0]) and rest[0][:1] not in "-+"
                )
                if (
                    is_plain
                    and ".." not in PurePath(rest[0]).parts
                    and len(self._folders) < _MAX_FOLDERS
                ):
                    entered = [folder / rest[0] for folder in self._folders]
                    self._folders = list(dict.fromkeys([*self._folders, *entered]))
                else:
                    self.unclear = "a change of folder that cannot be followed"

    def restrictions(self) -> Iterator[Ruling]:
        """What the deny and ask rules say, however the command is dressed up."""
        rules = list(self._policy.restricting(self._policy.tool))
        for argv in _all_commands(self._analysis.segments, _MAX_NESTING) if rules else ():
            for verdict, rule, subject in rules:
                if subjects.restricts_command(subject, argv):
                    yield Ruling(verdict, _shown(argv), f"the rule {rule.text} covers it")
                elif subjects.restricts_command(subject, argv, skipping_options=True):
                    yield Ruling("ask", _shown(argv), f"the rule {rule.text} may cover it")
        if self._has_path_rules:
            for segment in self._analysis.segments:
                yield from self._restricted_paths(segment)
            for text, is_written in self._analysis.redirects:
                yield from (r for r in self._paths(text, is_written) if r.rule is None)

    def _restricted_paths(self, segment: Segment) -> Iterator[Ruling]:
        """Any word might be a path, and a program that is not known to only read might write it."""
        argv = [a for w in segment.words for a in ([SOME_NAME] * 2 if w.pattern else [w.text])]
        shown, reading = _shown(segment.argv), reading_of(argv)
        expanded = [
            self._expand(word, folder) for word in segment.words[1:] for folder in self._folders
        ]
        if None in expanded or (self._hides_files and may_read_unnamed_files(segment.argv)):
            yield Ruling("ask", shown, "it may reach a path that a rule covers")
        texts = list(dict.fromkeys(text for found in expanded for text in found or ()))
        for text in [*texts, *(text.partition("=")[2] for text in texts if "=" in text)]:
            yield from (ruling for ruling in self._paths(text, False) if ruling.rule is None)
            if reading is None and any(r.rule is None for r in self._paths(text, True)):
                yield Ruling("ask", shown, "it may change a path that a rule covers")

    def unallowed(self) -> Iterator[Ruling]:
        allowing = self._policy.allowing(self._policy.tool)
        for segment in self._analysis.segments:
            words, is_wrapper = [*segment.assignments, *segment.argv], _is_wrapper(segment)
            # `env *` would allow everything, so a wrapper needs a rule that says more.
            usable = [s for s in allowing if not (is_wrapper and s.rstrip(" *") == words[0])]
            if not any(subjects.allows_command(s, words) for s in usable) and not self._only_reads(
                segment
            ):
                rule = f"{self._policy.tool}({_literal(words)})"
                is_exact = (
                    not is_wrapper
                    and len(self._folders) == 1
                    and not any(w.pattern for w in segment.words)
                )
                prefix = self._prefix_rule(segment)
                yield Ruling(
                    "ask", _shown(words), "no rule allows it", rule, is_exact, True, prefix
                )
        for text, is_written in self._analysis.redirects:
            yield from self._paths(text, is_written)

    def _prefix_rule(self, segment: Segment) -> str | None:
        prefix = prefix_of(segment.argv)
        if not prefix or any(word.pattern for word in segment.words[: len(prefix)]):
            return None
        return f"{self._policy.tool}({_literal([*segment.assignments, *prefix])} *)"

    def is_confined(self) -> bool:
        """Any word might be a path that is written, so each is judged as one."""
        if not self._policy.is_trusted:
            return False
        texts = [text for text, _ in self._analysis.redirects]
        for segment in self._analysis.segments:
            has_pattern = any(word.pattern for word in segment.words)
            if has_pattern or segment.assignments or _is_wrapper(segment) or escapes(segment.argv):
                return False
            texts += (path for word in segment.argv for path in possible_paths(word))
        return (
            len(texts) <= _MAX_MATCHES
            and all(ruling.is_confined for text in texts for ruling in self._paths(text, True))
            and all(
                (folder / text).resolve().is_relative_to(self._policy.folder)
                for text in texts
                for folder in self._folders
            )
        )

    def _only_reads(self, segment: Segment) -> bool:
        if segment.assignments:
            return False
        if segment.argv[0] == "cd":
            return not any(self._paths(segment.argv[1], False))
        return self._policy.is_trusted and all(
            self._only_reads_in(folder, segment) for folder in self._folders
        )

    def _only_reads_in(self, folder: Path, segment: Segment) -> bool:
        argv, matches = list[str](), list[str]()
        for word in segment.words:
            if (names := self._expand(word, folder)) is None:
                return False
            argv += names if len(names) == 1 else [SOME_NAME, SOME_NAME]
            matches += names if len(names) > 1 else []
        if (reading := reading_of(argv)) is None:
            return False
        if (start := reading.git_folder) is not None and (
            SOME_NAME in start
            or (matches and start != ".")
            or not is_own_repository(folder / start, self._policy.folder)
        ):
            return False
        named = [path for path in reading.paths if SOME_NAME not in path]
        paths = [folder / path for path in (*named, *(matches if reading.paths else ()))]
        return all(map(self._is_readable, paths)) and (
            not reading.follows_links or has_only_links(paths, self._is_readable)
        )

    def _is_readable(self, path: Path | str) -> bool:
        return self._policy.path(Access("read", str(path)), by_shell=True) is None

    def _paths(self, text: str, is_written: bool) -> Iterator[Ruling]:
        for folder in self._folders:
            path = folder / text
            written = (
                str(path.relative_to(self._policy.folder))
                if path.is_relative_to(self._policy.folder)
                else str(path)
            )
            access = Access(
                "write" if is_written else "read", f"./{written}" if written[:1] == "~" else written
            )
            if ruling := self._policy.path(access, by_shell=True):
                yield ruling

    def _expand(self, word: Word, folder: Path) -> list[str] | None:
        """What the shell will make of a word in that folder, or None if that is uncertain."""
        if word.pattern is None:
            return [word.text]
        root = self._policy.folder
        inner = PurePath(word.pattern.removeprefix(f"{glob.escape(str(root))}/"))
        may_climb = any(part[0] == "." and fnmatchcase("..", part) for part in inner.parts)
        if may_climb or inner.is_absolute() or not Path(realpath(folder)).is_relative_to(root):
            return None
        names = glob.iglob(word.pattern, root_dir=folder)  # noqa: PTH207 (hides dotfiles)
        found = list(islice(names, _MAX_MATCHES + 1))
        if len(found) > _MAX_MATCHES or any(name.startswith("-") for name in found):
            return None
        return sorted(found) or [word.text]


def _is_wrapper(segment: Segment) -> bool:
    return PurePath(segment.argv[0]).name in _WRAPPERS


def _all_commands(segments: Sequence[Segment], depth: int) -> Iterator[list[str]]:
    """Each segment, and each command that a wrapper in it might run."""
    for segment in segments:
        yield (argv := segment.argv)
        if depth and (_is_wrapper(segment) or argv[0] == "find"):
            for place, word in enumerate(argv[1:50], 1):
                yield argv[place:]
                if " " in word:
                    yield from _all_commands(analyse(word).segments, depth - 1)


def _literal(words: Sequence[str]) -> str:
    return shlex.join(map(glob.escape, words))


def _shown(words: Sequence[str]) -> str:
    return f"run {one_line(shlex.join(words), 200)}"
