"""`/sessions`: a numbered list, and the ways to open, begin and export one."""

import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from pathlib import Path

from andy_engine.cli.chat import Chat
from andy_engine.cli.choices import UsageError
from andy_engine.cli.desk import Desk
from andy_engine.cli.own_commands import Commands, path_in, save
from andy_engine.cli.showing import brief, short_path
from andy_engine.sessions import Session, SessionInfo

_LISTED = 30
_USAGE = "[all|new [FOLDER]|resume N|export N]"
_LONGEST_NUMBER = 3  # anything longer is the start of an id

Pick = Callable[[Sequence[str]], Awaitable[str | None]]
Export = Callable[[Chat, Session, str], Awaitable[str]]


class SessionList:
    """A number means that row of the list that was last shown."""

    def __init__(self, desk: Desk, pick: Pick | None = None, export: Export = save) -> None:
        self._desk, self._pick, self._export = desk, pick, export
        self._shown: Sequence[SessionInfo] = ()

    def register(self, commands: Commands) -> None:
        @commands.add("sessions", _USAGE, self._arguments)
        async def sessions(chat: Chat, argument: str) -> str:
            """List this folder's sessions, or open, begin or export one."""
            verb, _, rest = argument.partition(" ")
            which, _, more = rest.strip().partition(" ")
            if verb == "new":
                await self._desk.open(path_in(chat, rest).resolve())
            elif verb in ("", "all") or (verb == "resume" and not which):
                return await self._list(chat, is_everywhere=verb == "all")
            elif verb == "resume":
                await self._resume(chat, await self._named(chat, which))
            elif verb == "export" and which:
                known = (await self._named(chat, which)).id
                session = await chat.workspace.container.sessions().get(known)
                return await self._export(chat, session, more.strip())
            else:
                raise UsageError(f"Use /sessions {_USAGE}. N is a row's number, or an id.")
            return ""

    async def _list(self, chat: Chat, *, is_everywhere: bool) -> str:
        self._shown = found = await self._used(chat, is_everywhere)
        lines = [
            _line(number, info, info.id == chat.session.id, info.folder != str(chat.folder))
            for number, info in enumerate(found, 1)
        ]
        if not lines:
            return "There are none." if is_everywhere else "There are none here. Try /sessions all."
        if self._pick is None:
            return "\n".join([*lines, "Open one with /sessions resume N."])
        if (line := await self._pick(lines)) is not None:
            await self._resume(chat, found[lines.index(line)])
        return ""

    async def _resume(self, chat: Chat, info: SessionInfo) -> None:
        await self._desk.open(Path(info.folder or chat.folder), info.id)

    async def _named(self, chat: Chat, which: str) -> SessionInfo:
        if not (which.isdecimal() and len(which) <= _LONGEST_NUMBER):
            return await chat.workspace.container.sessions().find(which)
        listed = self._shown or await self._used(chat)
        if not 1 <= int(which) <= len(listed):
            raise UsageError(f"There is no row {which}. /sessions lists them.")
        return listed[int(which) - 1]

    async def _arguments(self, session: Session) -> list[str]:
        chat = self._desk.chat_of(session)
        ids = [info.id[:8] for info in await self._used(chat)]
        return ["all", "new", *(f"{verb} {id}" for verb in ("resume", "export") for id in ids)]

    async def _used(self, chat: Chat, is_everywhere: bool = False) -> Sequence[SessionInfo]:
        """Also those that are open in other folders, since a closed tab may have work going."""
        folder = None if is_everywhere else chat.folder
        found = await chat.workspace.container.sessions().list(20 * _LISTED, folder=folder)
        others = [await other.session.info() for other in self._desk.chats]
        used = {info.id: info for info in [*others, *found] if info.title}
        return sorted(used.values(), key=lambda info: -info.updated)[:_LISTED]


def _line(number: int, info: SessionInfo, is_current: bool, has_folder: bool) -> str:
    state = {"idle": "", "interrupted": "(unfinished) "}.get(info.status, f"({info.status}) ")
    folder = f"{short_path(Path(info.folder or ''))}  " * has_folder
    about = brief(f"{state}{folder}{info.title}", 200)
    return (
        f"{number:>2}  {info.id[:8]} {'*' if is_current else ' '} {_age(info.updated):<10}  {about}"
    )


def _age(then: float) -> str:
    minutes = int(time.time() - then) // 60
    if minutes >= 24 * 60:
        return f"{datetime.fromtimestamp(then):%Y-%m-%d}"
    return (
        f"{minutes // 60} h ago"
        if minutes >= 60
        else f"{minutes} min ago"
        if minutes > 0
        else "just now"
    )
