"""The commands that need a terminal, or that do more in one."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from andy_engine import AndyContainer
from andy_engine.cli import programs
from andy_engine.cli.screen import Screen
from andy_engine.cli.setup import Launch
from andy_engine.sessions import Expansion, Session
from andy_tools import Refuse


class OwnCommands:
    def __init__(
        self,
        setup: Launch,
        container: AndyContainer,
        screen: Screen,
        switch: Callable[[Session], Awaitable[None]],
        leave: Callable[[], None],
    ) -> None:
        self._setup, self._container, self._screen, self._switch = setup, container, screen, switch
        self._shell_output: list[str] = []
        commands = container.sessions().commands
        self._list_sessions = commands.all()["sessions"].handler
        commands.register("exit", lambda *_: leave(), "Leave.")
        commands.register("open", self._open, "Open a file in your editor.", self._files)
        commands.register(
            "shell", self._shell, "Run a command yourself. The agent sees its output."
        )
        commands.register("resume", self._resume, "Carry on a run that was cut short.")
        about = "Save the conversation: [full|json] [FILE]."
        commands.register("export", self._export, about, lambda _: ["full", "json"])
        about = "List sessions, `all`, `new` or `resume ID`."
        commands.register("sessions", self._sessions, about, self._session_arguments)

    def take_shell_output(self) -> str:
        text, self._shell_output = "".join(self._shell_output), []
        return text

    async def _folder(self, session: Session) -> Path:
        return Path((await self._container.sessions().find(session.id)).folder or ".")

    async def _files(self, session: Session) -> list[str]:
        return sorted(path.name for path in (await self._folder(session)).iterdir())

    async def _open(self, session: Session, name: str) -> str:
        if not name:
            return "Name a file, as in /open README.md."
        await programs.edit(await self._folder(session) / Path(name.strip("\"'")).expanduser())
        return ""

    async def _shell(self, session: Session, command: str) -> str:
        code, shown = await programs.shell(command, await self._folder(session))
        if not command:
            return ""
        self._shell_output.append(
            f"\n\n[I ran `{command}`. It exited with {code}, and showed:\n{shown}]"
        )
        return f"Exited with {code}. The output goes with your next message."

    async def _resume(self, session: Session, _: str) -> str:
        result = await session.resume()
        if result is not None and result.success:
            self._screen.markdown(result.response)
        return "There is nothing to carry on." if result is None else ""

    async def _export(self, session: Session, argument: str) -> str:
        detail, _, rest = argument.partition(" ")
        name = rest if detail in ("full", "json") else argument
        text = await session.export(
            "json" if detail == "json" else "full-markdown" if detail == "full" else "markdown"
        )
        default = f"andy-{datetime.now():%Y-%m-%d-%H%M%S}.{'json' if detail == 'json' else 'md'}"
        file = await self._folder(session) / Path(name.strip().strip("\"'") or default).expanduser()
        try:
            with file.open("x", encoding="utf-8") as opened:
                opened.write(text)
        except FileExistsError:
            return f"{file} exists. Choose another name."
        return f"Saved {file}"

    async def _session_arguments(self, session: Session) -> list[str]:
        found = await self._container.sessions().list(20, folder=await self._folder(session))
        return ["all", "new", *(f"resume {info.id[:8]}" for info in found if info.title)]

    async def _sessions(self, session: Session, argument: str) -> str | Expansion | Refuse | None:
        verb, _, prefix = argument.partition(" ")
        if verb not in ("new", "resume"):
            listed = self._list_sessions(session, argument)
            return await listed if inspect.isawaitable(listed) else listed
        if self._screen.is_running:
            return "A run is going. Stop it first."
        self._setup.choices = replace(
            self._setup.choices,
            continues=False,
            resume=prefix.strip() if verb == "resume" else None,
        )
        await self._switch(opened := await self._setup.session(self._container))
        self._shell_output.clear()
        return f"Now in session {opened.id[:8]}."
