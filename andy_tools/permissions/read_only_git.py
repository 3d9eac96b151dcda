"""git's inspecting commands.

Each word that starts with a dash must be a listed option, and each other word is judged as a path.
That holds whichever of them git takes for an option's value. Each command has its own list, since
git may read another's option as an abbreviation.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath

from andy_tools.permissions.reading import Reading
from andy_tools.support.frozen import frozen


@frozen
class _Command:
    options: str
    """Patterns apart by spaces."""
    names: str = ".*"
    """A pattern for its other words, joined by spaces. More of them might make it write."""
    lists_with: str = ""
    """Options with which any names only choose what is listed."""
    is_summary: bool = False
    """It shows nothing of what files hold."""


_DIFF = r"""-- -[abMpRsuwWz]+ -[MU]\d+ -[GS].* --(no-)?(color|patch|renames) --color=\w+
    --(num|short)?stat --stat=[\d,]+ --name-(only|status) --(cached|staged|check|summary|raw|quiet)
    --(diff-filter|unified|word-diff)=\w+ --(word-diff|color-words|exit-code|merge-base|relative)
    --ignore-(all-space|blank-lines|space-change) --no-(ext-diff|prefix|textconv)
    --(compact-summary|find-renames|function-context|histogram|minimal|patience)"""
_LOG = rf"""{_DIFF} -[Ein] -n?\d+ -L.* --(all|branches|remotes|tags|graph|oneline|reverse|follow)
    --(no-)?(merges|decorate) --(abbrev-commit|first-parent|left-right|count|parents|not|pretty)
    --(date|topo)-order --(format|pretty|date|decorate|max-count|skip)=.*
    --(after|author|before|committer|grep|since|until)(=.*)?"""
_FILTERS = "--list --contains --merged --no-merged --points-at"
_COMMANDS = {
    "blame": _Command(r"-- -[bCcelMnpstw]+ -L.* --(line-)?porcelain --date=.*"),
    "branch": _Command(
        f"-[arv]+ --(all|no-color|remotes|show-current|verbose) --(format|sort)=.* {_FILTERS}",
        names="",
        lists_with=_FILTERS,
        is_summary=True,
    ),
    "cat-file": _Command("-[epst]"),
    "check-ignore": _Command("-- -[qv]"),
    # Other keys may hold credentials from outside the folder.
    "config": _Command("--get --local", r"user\.(name|email)|(branch|core|remote)\.[\w./-]+"),
    "describe": _Command(r"--(all|always|dirty|exact-match|long|tags) --abbrev=\d+"),
    "diff": _Command(_DIFF),
    "diff-tree": _Command(f"{_DIFF} -r --no-commit-id"),
    "grep": _Command(
        r"""-- -[cEeFHhIiLlnoPpvWw]+ -[ABC]\d* --(cached|count|heading|untracked|no-color)
        --(files-with-matches|fixed-strings|ignore-case|line-number|name-only)"""
    ),
    "log": _Command(_LOG),
    "ls-files": _Command("-- -[cdimostuz]+ --(cached|deleted|exclude-standard|modified|others)"),
    "ls-tree": _Command("-- -[dlrt]+ --(full-tree|name-only)"),
    "merge-base": _Command("--is-ancestor", is_summary=True),
    "reflog": _Command(_LOG, r"(show ?)?(HEAD ?)?\d*"),
    "remote": _Command("-v --verbose", r"(get-url [\w-]+)?"),
    "rev-list": _Command(_LOG),
    "rev-parse": _Command(
        r"""-q --(abbrev-ref|all|git-dir|is-inside-work-tree|quiet|symbolic-full-name|verify)
        --short(=\d+)? --show-(prefix|toplevel)""",
        is_summary=True,
    ),
    "shortlog": _Command("-- -[ens]+ --(all|no-merges) --since=.*"),
    "show": _Command(_LOG),
    "show-ref": _Command("--(heads|tags|verify)", is_summary=True),
    "stash list": _Command(_LOG),
    "stash show": _Command(_DIFF),
    "status": _Command(
        r"""-- -[bsvz]+ -[bs]*u(all|no|normal)? --(branch|ignored|short|verbose)
        --porcelain(=v?\d)? --untracked-files(=\w+)?""",
        is_summary=True,
    ),
    "tag": _Command(rf"-l -n\d* --sort=.* {_FILTERS}", names="", lists_with=f"-l {_FILTERS}"),
    "worktree list": _Command("--porcelain", names="", is_summary=True),
}
PRINTERS = frozenset(
    "blame cat-file diff diff-tree grep log ls-files show status whatchanged".split()  # noqa: SIM905
)
_RUNS_GPG = re.compile(r"%[-+ ]?G|%\(\*?signature")


def git_reading(arguments: Sequence[str]) -> Reading | None:
    words, folder = list(arguments), PurePath()
    if words == ["--version"]:
        return Reading(())
    while words[:1] in (["--no-pager"], ["-P"], ["--no-optional-locks"], ["-C"]):
        if words.pop(0) == "-C" and words:
            folder /= words.pop(0)
    length = 2 if words[:1] in (["stash"], ["worktree"]) else 1
    name, rest = " ".join(words[:length]), words[length:]
    if (command := _COMMANDS.get(name)) is None or any(map(_RUNS_GPG.search, rest)):
        return None
    options = [word for word in rest if word.startswith("-")]
    names = [word for word in rest if not word.startswith("-")]
    if not all(re.fullmatch("|".join(command.options.split()), word) for word in options):
        return None
    is_listing = any(option in options for option in command.lists_with.split())
    if not (is_listing or re.fullmatch(command.names, " ".join(names))):
        return None
    if "--" in rest:  # what follows is a path, even with a dash
        names += rest[rest.index("--") + 1 :]
    shows_changes = name == "status" and any(re.match(r"-\w*v|--verbose", word) for word in options)
    names_content = any(":" in each for each in names)  # as `rev-parse HEAD:file` does
    return Reading(
        [str(folder / each) for each in ["", *names]],
        is_recursive=not command.is_summary or shows_changes or names_content,
        git_folder=str(folder),
    )
