"""Commands that no reviewer may approve, whatever paths they name."""

import re
from collections.abc import Sequence, Set
from pathlib import PurePath

_REACH_OUT = frozenset(
    """aria2c aws az curl dig docker ftp gcloud gh gsutil host http kubectl mail nc ncat netcat npx
    nslookup ping podman rclone rsync scp sendmail sftp socat ssh telnet twine uvx wget
    crontab kill killall mount pkill reboot shutdown systemctl""".split()  # noqa: SIM905
)
_TAKE_PROGRAMS = frozenset("awk csh gawk mawk osascript pwsh tcsh".split())  # noqa: SIM905
_INTERPRETER = re.compile(r"(python|pypy|node|deno|bun|perl|ruby|php|lua|Rscript)[\d.]*")
_VERBS: dict[str, Set[str]] = {
    "git": {"push", "pull", "fetch", "clone", "remote", "submodule", "ls-remote", "send-email"}
    | {"config", "-c", "clean"},
    **dict.fromkeys(
        ("npm", "pnpm", "yarn", "pip", "pip3", "uv", "poetry", "cargo", "gem", "go"),
        frozenset(
            {"publish", "upload", "push", "install", "i", "add", "get", "download", "exec", "dlx"}
        ),
    ),
}


def escapes(argv: Sequence[str]) -> bool:
    """It leaves the machine, deletes a tree, or runs code that is in its arguments."""
    program, rest = PurePath(argv[0]).name.lower(), argv[1:]
    if program in _REACH_OUT | _TAKE_PROGRAMS or any(re.search(r"://|^\S+@\S+:", w) for w in rest):
        return True
    if program == "rm":
        return any(re.match(r"-[^-]*[rR]|--r", word) for word in rest)
    if _INTERPRETER.fullmatch(program):
        is_inline = any(re.match(r"-$|-[A-Za-z]*[ceEpr]|(--)?(eval|print)", w) for w in rest[:3])
        return is_inline or not rest or "pip" in rest
    # A wrapper that we do not know, as in `uv run curl`.
    is_wrapping = any(word in _REACH_OUT - {"host", "http", "mail"} for word in rest)
    return is_wrapping or bool(_VERBS.get(program, set()) & set(rest))


def possible_paths(word: str) -> set[str]:
    """The word, and each part that a program might take for a path, as in `--out=/etc/x`."""
    parts = {word, *re.split(r"[\s=,:;@'\"(){}]+", word)}
    if word.startswith("-"):
        parts |= {word[2:], *re.findall(r"[/.~].*", word)}
    # Only a shell expands `~`, but a program may be as helpful.
    return {"/" if part.startswith("~") else part for part in parts if part}
