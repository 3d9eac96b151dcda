"""Every session and folder that one terminal has open."""

import asyncio
import signal
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from andy_engine.cli.chat import Chat
from andy_engine.cli.choices import UsageError
from andy_engine.cli.setup import Launch
from andy_engine.cli.showing import counted
from andy_engine.cli.workspace import Workspace
from andy_engine.sessions import Session
from andy_tools import PermissionRequest, Question, Refuse


class Front(Protocol):
    """A terminal, as far as what is shared needs one."""

    def add_commands(self, workspace: Workspace) -> None: ...

    async def show(self, chat: Chat) -> None:
        """Bring it to the front."""

    async def ask(self, chat: Chat | None, asked: PermissionRequest | Question) -> str | Refuse:
        """With no chat, it is a plugin that asks, perhaps before any session is open."""

    def handed_over(self) -> AbstractAsyncContextManager[object]:
        """While it is entered, another program has the terminal."""

    def redraw(self) -> None: ...

    def leave(self) -> None: ...


class Desk:
    def __init__(self, launch: Launch, front: Front) -> None:
        self.launch, self.front = launch, front
        self.log_level = str(launch.choices.log_level)
        self.chats: list[Chat] = []
        self.farewell = ""
        self.early_lines: list[str] = []
        """Those entered before the first session was open."""
        self._first = Workspace(launch)  # now, so that a mistake shows before the screen is taken
        self._workspaces: dict[Path, Workspace] = {}
        self._stack = AsyncExitStack()

    @property
    def data_directory(self) -> Path | None:
        return self._first.container.settings().data_directory

    async def start(self) -> Chat:
        """Opens the session that the flags ask for."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self.front.leave)
            self._stack.callback(loop.remove_signal_handler, number)
        workspace = await self._enter(self._first)
        choices = self.launch.choices
        if choices.resume == "":  # the person will pick one
            session = await self.launch.open(workspace.container, None)
        else:
            session = await self.launch.session(workspace.container)
        chat = await self._add(workspace, session)
        if choices.resume == "":
            chat.send("/sessions")
        elif not (choices.resume or choices.continues):
            await self._mention_unfinished(chat)
        for line in self.early_lines:
            chat.send(line)
        return chat

    async def open(self, folder: Path, known: str | None = None) -> Chat:
        """A new session in that folder, or the one with that id."""
        if (chat := next((c for c in self.chats if c.session.id == known), None)) is not None:
            await self.front.show(chat)
            return chat
        workspace = await self._workspace(folder)
        session = await workspace.launch.open(workspace.container, known)
        return await self._add(workspace, session)

    async def aclose(self) -> None:
        async with self._stack:
            for chat in self.chats:
                await chat.close()
                if await chat.session.messages():
                    self.farewell += f"Resume this session with: andy -r {chat.session.id[:8]}\n"

    async def reload_others(self, changed: Workspace) -> None:
        """The user's own files count in every folder."""
        if self.launch.choices.app is None:
            for workspace in set(self._workspaces.values()) - {changed}:
                await workspace.reload_settings()
        for chat in self.chats:
            chat.mark_stale()

    def chat_of(self, session: Session) -> Chat:
        return next(chat for chat in self.chats if chat.session.id == session.id)

    async def _workspace(self, folder: Path) -> Workspace:
        if (known := self._workspaces.get(folder)) is not None:
            return known
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder.")
        if self.launch.choices.app is not None:
            raise UsageError(f"With --app there is one folder. Start andy in {folder}.")
        choices = replace(self.launch.choices, trust=False)  # --trust was for the first folder
        return await self._enter(Workspace(Launch(choices, folder)))

    async def _enter(self, workspace: Workspace) -> Workspace:
        workspace.container.prompt.override(self._ask)
        await self._stack.enter_async_context(workspace.opened())
        # Hundreds of saved prompts take a while to read for the first time.
        await asyncio.to_thread(workspace.container.sessions().commands.all)
        self.front.add_commands(workspace)
        folder = workspace.container.settings().working_directory or workspace.launch.folder
        self._workspaces[folder.expanduser().resolve()] = workspace
        self._workspaces[workspace.launch.folder] = workspace
        return workspace

    async def _add(self, workspace: Workspace, session: Session) -> Chat:
        await (chat := Chat(workspace, session)).start()
        self.chats.append(chat)
        self._warn(chat)
        await self.front.show(chat)
        return chat

    def _warn(self, chat: Chat) -> None:
        launch, warn = chat.workspace.launch, partial(chat.say, style="yellow")
        for server in chat.workspace.container.mcp().status.values():
            if server.reason:
                warn(server.reason)
        if launch is not self.launch and (names := launch.ignored_files):
            warn(f"{', '.join(names)} had no effect. Run `andy trust` in {launch.folder}.")

    async def _mention_unfinished(self, chat: Chat) -> None:
        found = await chat.workspace.container.sessions().list(20, folder=chat.folder)
        if unfinished := sum(info.status == "interrupted" for info in found):
            count = counted(unfinished, "earlier session")
            chat.say(f"{count} here ended in the middle of a run. See /sessions.", "dim")

    async def _ask(self, asked: PermissionRequest | Question) -> str | Refuse:
        chat = next((c for c in self.chats if c.session.id == asked.context.session_id), None)
        return await self.front.ask(chat, asked)
