"""The commands that both terminals add, or that do more in one."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from andy_engine.cli import programs, system_prompt
from andy_engine.cli.chat import Chat
from andy_engine.cli.choices import UsageError
from andy_engine.cli.completion import arguments_of
from andy_engine.cli.desk import Desk
from andy_engine.cli.rows import Folded
from andy_engine.cli.showing import brief, is_users_mistake
from andy_engine.cli.workspace import Workspace
from andy_engine.sessions import Expansion, Session
from andy_tools import Refuse

Output = str | Expansion | Refuse | None
Handler = Callable[[Chat, str], Awaitable[Output]]
LOG_LEVELS = ("quiet", "default", "verbose")
_FORMATS: dict[str, Any] = {"json": "json", "full": "full-markdown"}
_HISTORY_LINES = 50


class Commands:
    """One workspace's commands, with handlers that take a chat."""

    def __init__(self, desk: Desk, workspace: Workspace) -> None:
        self._desk, self._registry = desk, workspace.container.sessions().commands
        self._known = dict(self._registry.all())  # each listing looks through the saved prompts

    def add(
        self,
        name: str,
        usage: str | None = None,
        complete: Callable[[Session], Any] | None = None,
        also: str = "",
    ) -> Callable[[Handler], None]:
        """The handler's docstring is its help. What is not given stays as it was.

        `also` is one more argument than it took before.
        """

        def register(handler: Handler) -> None:
            async def handle(session: Session, argument: str) -> Output:
                try:
                    return await handler(self._desk.chat_of(session), argument.strip())
                except Exception as error:
                    if not (is_users_mistake(error) or isinstance(error, LookupError | OSError)):
                        raise
                    return Refuse(str(error))

            async def arguments(session: Session) -> list[str]:
                return [*(await arguments_of(old, session) if old else ()), *[also] * bool(also)]

            old = self._known.get(name)
            hint = f"{old.usage if old else ''} {f'[{also}]' * bool(also)}".strip()
            self._registry.register(
                name,
                handle,
                handler.__doc__ or (old.description if old else ""),
                complete or arguments,
                usage=hint if usage is None else usage,
            )
            if found := self._registry.match(f"/{name}"):
                self._known[name] = found[0]

        return register

    def present(self, name: str) -> Handler:
        """The command as it is now, for one that will replace it to fall back on."""
        command = self._known[name]
        return lambda chat, argument: chat.answer(command, argument)


def register(commands: Commands, desk: Desk) -> None:
    plain_think, plain_mcp = commands.present("think"), commands.present("mcp")

    @commands.add("exit")
    async def leave(_: Chat, __: str) -> None:
        """Leave."""
        desk.front.leave()

    @commands.add(
        "open", "FILE", lambda s: sorted(p.name for p in desk.chat_of(s).folder.iterdir())
    )
    async def open_file(chat: Chat, name: str) -> str:
        """Open a file in your editor."""
        if not name:
            return "Name a file, as in /open README.md."
        async with desk.front.handed_over():
            await programs.edit(path_in(chat, name))
        return ""

    @commands.add("shell", "[COMMAND]")
    async def shell(chat: Chat, command: str) -> None:
        """Run a command yourself. The agent sees its output."""
        async with desk.front.handed_over():
            code, shown = await programs.shell(command, chat.folder)
        if command:
            chat.attached.append(
                f"[I ran `{command}`. It exited with {code}, and showed:\n{shown}]"
            )
            title = f"Exited with {code}. The output goes with your next message."
            chat.transcript.add(Folded(title, shown))

    @commands.add("resume")
    async def resume(chat: Chat, _: str) -> str:
        """Carry on a run that was cut short."""
        result = await chat.session.resume() or await chat.session.retry()
        return "There is nothing to carry on." if result is None else ""

    @commands.add("export", "[full|json] [FILE]", lambda _: ["full", "json"])
    async def export(chat: Chat, argument: str) -> str:
        """Save the conversation to a file."""
        return await save(chat, chat.session, argument)

    @commands.add("think", also="--save")
    async def think(chat: Chat, argument: str) -> Output:
        level = " ".join(word for word in argument.lower().split() if word != "--save")
        output = await plain_think(chat, level)
        if "--save" not in argument.lower().split() or isinstance(output, Refuse):
            return output
        from andy_engine.cli.configuration import save_thinking

        await chat.refresh()
        chosen = None if level == "default" else level or chat.thinking or None
        return await save_thinking(chat.workspace, chat.instance, chosen)

    @commands.add("mcp")
    async def mcp(chat: Chat, argument: str) -> Output:
        if argument == "reload":
            await chat.workspace.reload_servers()
        return await plain_mcp(chat, "" if argument == "reload" else argument)

    @commands.add("system", "[edit]", lambda _: ["edit"])
    async def system(chat: Chat, verb: str) -> str:
        """Show the system prompt, or edit your own."""
        launch, prompt = chat.workspace.launch, (await chat.session.options()).get("system_prompt")
        if not verb:
            return prompt if isinstance(prompt, str) else "This agent's prompt is not stored."
        if verb != "edit":
            raise UsageError("Use /system, or /system edit.")
        if not system_prompt.is_ours(prompt):
            raise UsageError("This agent's prompt comes from the program that defines it.")
        if not (file := system_prompt.file_in(launch.config_directory)).exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{system_prompt.SHIPPED}\n", "utf-8")
        async with desk.front.handed_over():
            await programs.edit(file)
        await chat.session.configure(system_prompt=await launch.system_prompt(chat.folder))
        return f"From your next message on, and in new sessions, the prompt is {file}."

    @commands.add("log-level", f"[{'|'.join(LOG_LEVELS)}]", lambda _: LOG_LEVELS)
    async def log_level(_: Chat, level: str) -> str:
        """Show or set how much of the agent's work you see."""
        if level.lower() not in ("", *LOG_LEVELS):
            raise UsageError(f"The levels are {', '.join(LOG_LEVELS)}.")
        desk.log_level = level.lower() or desk.log_level
        desk.front.redraw()
        return f"Log level: {desk.log_level}."

    @commands.add("history", "[all]", lambda _: ["all"])
    async def history(chat: Chat, scope: str) -> str:
        """List what was said in this session, a line for each message."""
        said = [each for each in (await chat.session.messages()).values() if each.text.strip()]
        lines = [
            f"{number:>4}  {'you ' if each.kind == 'user' else 'andy'}  {brief(each.text, 64)}"
            for number, each in enumerate(said, 1)
        ]
        return "\n".join(lines if scope else lines[-_HISTORY_LINES:]) or "Nothing has been said."


def path_in(chat: Chat, name: str) -> Path:
    return chat.folder / Path(name.strip().removeprefix("@").strip("\"'")).expanduser()


async def save(chat: Chat, session: Session, argument: str) -> str:
    detail, _, rest = argument.partition(" ")
    text = await session.export(_FORMATS.get(detail, "markdown"))
    name = (rest if detail in _FORMATS else argument) or export_name(detail == "json")
    try:
        with (file := path_in(chat, name)).open("x", encoding="utf-8") as opened:
            opened.write(text)
    except FileExistsError:
        return f"{file} exists. Choose another name."
    return f"Saved {file}"


def export_name(is_json: bool) -> str:
    return f"andy-{datetime.now():%Y-%m-%d-%H%M%S}.{'json' if is_json else 'md'}"
