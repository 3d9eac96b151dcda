"""Judging a shell command, segment by segment."""

import glob
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath

from andy_tools.access import Access
from andy_tools.permissions import subjects
from andy_tools.permissions.confinement import escapes, possible_paths
from andy_tools.permissions.policy import Policy
from andy_tools.permissions.prefixes import prefix_of
from andy_tools.permissions.read_only import may_read_unnamed_files, reading_of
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
                    self._folders += [folder / rest[0] for folder in self._folders]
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
        shown, reading = _shown(segment.argv), reading_of(segment.argv)
        expanded = [self._expand(word) for word in segment.words[1:]]
        if None in expanded or (self._hides_files and may_read_unnamed_files(segment.argv)):
            yield Ruling("ask", shown, "it may reach a path that a rule covers")
        texts = [text for found in expanded for text in found or ()]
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
        program, expanded = segment.argv[0], [self._expand(word) for word in segment.words]
        if segment.assignments or None in expanded:
            return False
        argv = [text for texts in expanded for text in texts or ()]
        if program == "cd":
            return not any(self._paths(argv[1], False))
        reading = reading_of(argv) if self._policy.is_trusted else None
        if reading is None:
            return False
        if program == "git" and not self._is_own_repository():
            return False
        return not any(ruling for path in reading.paths for ruling in self._paths(path, False))

    def _is_own_repository(self) -> bool:
        """git obeys the config of a bare repository, and reads all of an enclosing one."""
        folder = self._policy.folder
        is_enclosed = not (folder / ".git").exists() and any(
            (p / ".git").exists() for p in folder.parents
        )
        return len(self._folders) == 1 and not (folder / "HEAD").exists() and not is_enclosed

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

    def _expand(self, word: Word) -> list[str] | None:
        """What the shell will make of a word, or None if that is uncertain."""
        if word.pattern is None:
            return [word.text]
        parts = Path(word.pattern).parts
        if len(self._folders) > 1 or word.pattern[0] == "/" or any(p[0] == "." for p in parts):
            return None
        names = glob.iglob(word.pattern, root_dir=self._policy.folder)  # noqa: PTH207 (hides dotfiles)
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
