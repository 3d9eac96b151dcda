"""The commands that open a tab or a dialog here."""

import asyncio
from typing import Any

from andy_engine.cli.chat import Chat
from andy_engine.cli.completion import project_files
from andy_engine.cli.full_screen.aside import SideThread
from andy_engine.cli.full_screen.dialogs import Picker
from andy_engine.cli.full_screen.pages import ChildPage
from andy_engine.cli.full_screen.screen import MainScreen
from andy_engine.cli.own_commands import Commands, Output, path_in
from andy_engine.cli.rows import Said
from andy_tools import Refuse

KEYS = """\
Enter        Sends. During a run, the text joins it.
Alt+Enter    A new line. So are Ctrl+J, and a backslash and then Enter.
Esc          Stops the run, and gives back what it had not taken.
↑ ↓          Earlier input.
PgUp PgDn    Scroll. Ctrl+Home goes to the start, and Ctrl+End follows the end.
Tab          Completes. Otherwise it chooses a row, which Enter unfolds.
Ctrl+O       Unfolds the latest thinking.
Shift+Tab    The next edit mode.
F10          The next thinking level.
Ctrl+B       Moves what the run waits for to the background.
F3, F7       The session's panel, and its tasks.
F6, F4       Choose a tab, and close one. Ctrl+PgUp and Ctrl+PgDn also change tabs.
F8, F12      Settings, and export.
Ctrl+C       Copies a selection. Otherwise it stops the run, or clears the composer.
Ctrl+Z       Suspends.
Ctrl+D       Leaves."""


def register(commands: Commands, main: MainScreen) -> None:
    def edits_too(name: str, page: Any) -> None:
        plain = commands.present(name)

        @commands.add(name, also="edit")
        async def handle(chat: Chat, argument: str) -> Output:
            verb, _, rest = argument.partition(" ")
            if argument == "edit" or name == "providers":
                main.open_settings(chat, page)
            elif name == "agents" and verb == "open":
                if (origin := tuple(rest.strip().split("/"))) not in chat.record.children:
                    raise LookupError(f"There is no agent {rest!r}. /tasks lists them.")
                main.tabs.show(ChildPage(chat, origin))
            else:
                return await plain(chat, argument)
            return None

    for name, page in {"providers": "providers", "mcp": "servers", "agents": "agents"}.items():
        edits_too(name, page)

    @commands.add("keys")
    async def keys(_: Chat, __: str) -> str:
        """List the keys."""
        return KEYS

    @commands.add("open", "[FILE]")
    async def open_file(chat: Chat, name: str) -> None:
        """Show a file in a tab."""
        if not name:
            files = await asyncio.to_thread(project_files, chat.folder)
            if (file := await main.pick(Picker("Open a file", files))) is not None:
                await main.open_file(chat, chat.folder / file)
        else:
            await main.open_file(chat, path_in(chat, name))

    @commands.add("export")
    async def export(chat: Chat, argument: str) -> str:
        return await main.export(chat, chat.session, argument)

    @commands.add("btw", "[QUESTION]")
    async def btw(chat: Chat, question: str) -> Output:
        if not chat.title:
            return Refuse("There is nothing to ask about yet.")
        last = chat.transcript.rows[-1]
        if isinstance(last, Said) and last.text.startswith("/btw"):  # the thread shows it
            chat.transcript.rows.pop()
        main.tabs.homes[chat].aside = thread = SideThread(chat)
        if question:
            thread.ask(question)
        return None
