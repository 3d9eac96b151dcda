"""What could follow the text that has been typed: a command, its arguments, or a path."""

import asyncio
import inspect
import os
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from andy_engine.cli.chat import Chat
from andy_engine.cli.git import git
from andy_engine.cli.showing import brief, visible
from andy_engine.sessions import Command, Session

MAX_SUGGESTIONS = 200
_MAX_FILES = 50_000
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|(\S*))\Z')


@dataclass(frozen=True)
class Suggestion:
    label: str
    text: str
    """Replaces the last `replaces` characters."""
    replaces: int
    about: str = ""


async def suggestions(chat: Chat, typed: str) -> list[Suggestion]:
    mention = _MENTION.search(typed[-1000:])
    begun = (mention[1] or mention[2] or "") if mention else ""
    if len(begun) < 2:
        chat.files = None  # so that the next mention finds what has been made since
    if mention:
        files = await _files(chat) if len(begun) > 1 and not begun.endswith("/") else []
        paths = await asyncio.to_thread(_paths_like, chat.folder, begun, files)
        return [Suggestion(path, _mention(path), len(mention[0])) for path in paths]
    if not typed.startswith("/") or "\n" in typed:
        return []
    name, space, rest = typed[1:].partition(" ")
    commands = chat.workspace.container.sessions().commands.all()
    if not space:
        starting = [each for each in commands if each.startswith(name.lower())]
        within = [each for each in commands if f":{name.lower()}" in each and each not in starting]
        return [
            Suggestion(
                brief(f"/{each} {commands[each].usage}", 40),
                f"/{each}",
                len(typed),
                brief(commands[each].description, 100),
            )
            for each in [*starting, *within][:MAX_SUGGESTIONS]
        ]
    if (command := commands.get(name.lower())) is None:
        return []
    arguments = await arguments_of(command, chat.session)
    fitting = (each for each in arguments if each.startswith(rest) and each == visible(each))
    return [Suggestion(each, each, len(rest)) for each in islice(fitting, MAX_SUGGESTIONS)]


async def arguments_of(command: Command[Session], session: Session) -> list[str]:
    offered = command.complete(session) if command.complete else ()
    return list(await offered if inspect.isawaitable(offered) else offered)


def usage_of(chat: Chat, typed: str) -> str:
    """A hint for the command whose arguments are being typed."""
    if " " not in typed or not (
        found := chat.workspace.container.sessions().commands.match(typed[:200])
    ):
        return ""
    return brief(f"/{found[0].name} {found[0].usage} · {found[0].description}", 300)


async def _files(chat: Chat) -> list[str]:
    """Listing a large project takes longer than typing a letter, so the letters share one list."""
    if chat.files is None:
        chat.files = asyncio.create_task(asyncio.to_thread(project_files, chat.folder))
    return await asyncio.shield(chat.files)


def _paths_like(folder: Path, typed: str, files: list[str]) -> list[str]:
    """The paths that start so, and then those of `files` that hold it anywhere."""
    parent, slash, start = typed.rpartition("/")
    try:
        with os.scandir(folder / os.path.expanduser(parent + slash)) as listing:  # noqa: PTH111
            found = sorted(
                f"{parent}{slash}{entry.name}{'/' * entry.is_dir()}"
                for entry in islice(listing, _MAX_FILES)
                if entry.name.lower().startswith(start.lower()) and (start or entry.name[0] != ".")
            )
    except (OSError, ValueError):
        found = []
    found += sorted((path for path in files if typed.lower() in path.lower()), key=len)
    fit = (path for path in dict.fromkeys(found) if path == brief(path, 1000))
    return list(islice(fit, MAX_SUGGESTIONS))


def project_files(folder: Path) -> list[str]:
    """What git does not ignore or, outside a repository, what is not hidden."""
    if (
        listed := git(folder, "ls-files", "--cached", "--others", "--exclude-standard")
    ) is not None:
        return listed[:_MAX_FILES]
    found: list[str] = []
    for place, folders, files in islice(os.walk(folder), 1000):
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "node_modules")
        found += (os.path.relpath(Path(place, name), folder) for name in files if name[0] != ".")
    return sorted(found[:_MAX_FILES])


def _mention(path: str) -> str:
    is_folder, quote = path.endswith("/"), '"' * (" " in path)
    return f"@{quote}{path}" if is_folder else f"@{quote}{path}{quote} "
