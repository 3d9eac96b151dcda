"""Saved prompts and skills, typed as commands."""

import os
import re
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from andy_engine.commands.services import CommandServices, Table, telling, use_tool
from andy_engine.sessions import Command, Expansion, Session
from andy_engine.sessions.session import core_of
from andy_engine.settings import folders_of
from andy_tools.skills.reading import read_document
from andy_tools.support.frozen import frozen
from andy_tools.support.text import one_line

MAX_INCLUDES = 20
_ARGUMENT = r"\$(ARGUMENTS|[1-9](?!\d))"
_PART = re.compile(
    rf"{_ARGUMENT}|!`([^`\n]+)`|^!(?![\[`])(.+)$|(?<!\S)@(\S*[^\s.,;:!?)])", re.MULTILINE
)
_NAME = re.compile(r"[\w-]+")
_UNDERSTOOD = {"description", "argument-hint"}


@frozen
class _Saved:
    file: Path
    description: str
    body: str
    ignored: tuple[str, ...]


def register(table: Table, services: CommandServices) -> None:
    registry = table.sessions.commands
    folders = folders_of(services.settings, services.settings.saved_prompts, "commands")

    def find() -> tuple[dict[str, _Saved], list[str]]:
        found, skipped = dict[str, _Saved](), []
        for file in (f for folder in folders for f in sorted(folder.glob("*.[mM][dD]"))):
            if (name := file.stem.lower()) in registry._commands or name in found:
                nearer = found[name].file if name in found else f"/{name}"
                skipped.append(f"{file}: it is shadowed by {nearer}.")
            elif not _NAME.fullmatch(name):
                skipped.append(f"{file}: a name has only letters, digits, `-` and `_`.")
            elif not file.resolve().is_relative_to(file.parent.resolve()):
                skipped.append(f"{file}: it is a link that leads out of its folder.")
            else:
                try:
                    found[name] = _read(file)
                except ValueError as problem:
                    skipped.append(str(problem))
        return found, skipped

    def typeable() -> Iterator[Command[Session]]:
        async def load(name: str, _: Session, argument: str) -> Expansion:
            return Expansion(f"{await services.skills().read(name)}\n\n{argument}".strip())

        for skill in (skill for skill in services.skills() if _NAME.fullmatch(skill.name)):
            yield Command(skill.name.lower(), telling(partial(load, skill.name)), skill.description)
        for name, saved in find()[0].items():
            yield Command(name, telling(partial(_expand, saved.body)), saved.description)

    registry._saved = typeable

    @table.add("commands", lambda _: find()[0])
    async def commands(_: Session, name: str) -> str:
        """List the saved prompts and the files that were skipped, or show one."""
        found, skipped = find()
        if name:
            if (saved := found.get(name.removeprefix("/").lower())) is None:
                raise LookupError(f"There is no saved prompt {name!r}.")
            return f"{saved.file}\n\n{saved.body}"
        lines = (
            f"/{key}: {s.description}\n  {s.file}"
            + f" (ignores {', '.join(s.ignored)})" * bool(s.ignored)
            for key, s in found.items()
        )
        return (
            "\n".join([*lines, *(f"Skipped: {line}" for line in skipped)])
            or "There are no saved prompts."
        )


def _read(file: Path) -> _Saved:
    header, body = read_document(file, needs_header=False)
    if not body:
        raise ValueError(f"{file}: it is empty.")
    description = header.get("description")
    text = description if isinstance(description, str) else body
    return _Saved(file, one_line(text, 100), body, tuple(sorted(header.keys() - _UNDERSTOOD)))


async def _expand(body: str, session: Session, argument: str) -> Expansion:
    """In one pass, so that nothing in an argument, a file or an output is itself expanded."""
    try:
        words = shlex.split(argument)
    except ValueError:
        words = argument.split()
    values = {"ARGUMENTS": argument} | {str(n): "".join(words[n - 1 : n]) for n in range(1, 10)}
    if sum(not found[1] for found in _PART.finditer(body)) > MAX_INCLUDES:
        raise ValueError(f"A saved prompt may have {MAX_INCLUDES} files and shell lines.")

    pieces, files, place = [], [], 0
    folder = (await core_of(session).run_at_hand()).setup.working_directory
    for found in _PART.finditer(body):
        pieces.append(body[place : found.start()])
        place = found.end()
        if found[1]:
            pieces.append(values[found[1]])
        elif line := found[2] or found[3]:
            result = await use_tool(session, "run_shell", command=_quoted(line, values, words))
            if "exit_code" not in result.metadata:
                raise ValueError(f"The prompt was not sent. {result.text}")
            pieces.append(result.text.removesuffix("[exit code 0]").strip())
        else:
            pieces.append(f"@{(path := re.sub(_ARGUMENT, lambda m: values[m[1]], found[4]))}")
            if os.path.lexists(folder / os.path.expanduser(path)):  # noqa: PTH111 (else a mention)
                if (result := await use_tool(session, "read_file", path=path)).is_error:
                    raise ValueError(f"The prompt was not sent. {result.text}")
                files.append(f"{path}:\n{result.text}")
    unused = [] if re.search(_ARGUMENT, body) else [argument]
    return Expansion("\n\n".join(filter(None, ["".join(pieces) + body[place:], *unused, *files])))


def _quoted(line: str, values: dict[str, str], words: list[str]) -> str:
    """An argument stays text, whatever quotes are around its place."""
    quote = ""

    def fill(found: re.Match[str]) -> str:
        nonlocal quote
        if found[1] == "ARGUMENTS" and not quote:
            return shlex.join(words)
        if found[1]:
            return f"{quote}{shlex.quote(values[found[1]])}{quote}" if values[found[1]] else ""
        if quote == "'" and found[0] == "\\'":  # a backslash means nothing there
            quote = ""
        elif found[0] in "'\"" and quote in ("", found[0]):
            quote = "" if quote else found[0]
        return found[0]

    return re.sub(rf"{_ARGUMENT}|\\.|['\"]", fill, line)
