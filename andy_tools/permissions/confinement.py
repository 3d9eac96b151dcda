"""Commands that no reviewer may approve, whatever paths they name."""

import re
from collections.abc import Sequence
from pathlib import PurePath

_REACH_OUT = frozenset(
    """aria2c aws az curl dig docker ftp gcloud gh gsutil host http kubectl mail nc ncat netcat npx
    nslookup ping podman rclone rsync scp sendmail sftp socat ssh telnet twine uvx wget
    crontab kill killall mount pkill reboot shutdown systemctl""".split()  # noqa: SIM905
)
_TAKE_PROGRAMS = frozenset("awk csh gawk mawk osascript pwsh tcsh".split())  # noqa: SIM905
_INTERPRETER = re.compile(r"(python|pypy|node|deno|bun|perl|ruby|php|lua|rscript)[\d.]*")
_SHELLS = frozenset("bash dash env eval fish ksh sh sudo xargs zsh".split())  # noqa: SIM905
_GIT_VERB = re.compile(
    r"-c|clean|clone|config|fetch|lfs|(ls-)?remote|pull|push|send-email|submodule"
)
_INSTALLER = re.compile(r"(npm|pnpm|yarn|pipx?|uv|poetry|cargo|gem|go|conda|apt(-get)?|brew)[\d.]*")
_INSTALLER_VERB = re.compile(
    r"add|ci|dlx|download|exec|fetch|get|i|install|lock|publish|push|sync|up(date|grade|load)"
)
_MAX_WORDS = 200


def escapes(argv: Sequence[str]) -> bool:
    """It leaves the machine, deletes a tree, or runs code that is in its arguments or its input.

    Any word may begin a command, as in `uv run rm -rf src`.
    """
    if len(argv) > _MAX_WORDS or any(re.search(r"://|^\S+@\S+:", word) for word in argv):
        return True
    return any(
        _begins_escape(PurePath(word).name.lower(), argv[n + 1 :]) for n, word in enumerate(argv)
    )


def _begins_escape(program: str, rest: Sequence[str]) -> bool:
    if program == "rm":
        return any(re.match(r"-[^-]*[rR]|--r", word) for word in rest)
    if program == "sed":  # only a plain substitution or a print, since a script can run commands
        scripts = [word for word in rest if word[:1] != "-"][:1]
        return not all(
            re.fullmatch(r"s(\W)((?!\1).)*\1((?!\1).)*\1[gi\d]*|[\d,$]*[pd]", s) for s in scripts
        ) or any(not re.fullmatch(r"-[inrE]+", word) for word in rest if word[:1] == "-")
    if _INTERPRETER.fullmatch(program):  # only a script or a module, named first
        return not rest or rest[0] == "eval" or (rest[0][:1] == "-" and rest[0] != "-m")
    if _INSTALLER.fullmatch(program):
        return not rest or any(map(_INSTALLER_VERB.fullmatch, rest))
    if program == "git":
        return any(map(_GIT_VERB.fullmatch, rest))
    return program in _REACH_OUT | _TAKE_PROGRAMS | _SHELLS


def possible_paths(word: str) -> set[str]:
    """The word, and each part that a program might take for a path, as in `--out=/etc/x`."""
    parts = {word, *re.split(r"[\s=,:;@'\"(){}]+", word)}
    if word.startswith("-"):
        parts |= {word[2:], *re.findall(r"[/.~].*", word)}
    # Only a shell expands `~`, but a program may be as helpful.
    return {"/" if part.startswith("~") else part for part in parts if part}
