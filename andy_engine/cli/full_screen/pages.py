"""What a tab can hold. A page only shows its session's work, so closing one stops nothing."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from rich.syntax import Syntax
from rich.text import Text

from andy_engine.cli.chat import Chat
from andy_engine.cli.full_screen.aside import SideThread
from andy_engine.cli.full_screen.view import Place
from andy_engine.cli.rows import Note, Printed, Row, Styled
from andy_engine.cli.showing import brief, short_path, visible
from andy_engine.cli.stand_ins import NO_MODEL
from andy_engine.cli.status import banner
from andy_engine.sessions import TaskInfo

_TITLE_CHARS = 22
_ATTACHED_CHARS = 8192
_MAX_FILE_BYTES, _MAX_COLOURED_CHARS, _MAX_LINE_CHARS = 2_000_000, 200_000, 5000
_LINES_A_ROW = 50
MARKS = {"running": "●", "awaiting_input": "?", "finished": "✓", "failed": "✗", "stopped": "✗"}


class Page:
    has_composer = False

    def __init__(self, chat: Chat, subject: object, rows: Sequence[Row]) -> None:
        self.chat, self.subject, self.place = chat, subject, Place(rows)
        self.draft = ""

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def hint(self) -> str:
        raise NotImplementedError

    @property
    def task(self) -> TaskInfo | None:
        return next((task for task in self.chat.tasks if task.id == self.subject), None)

    @property
    def queued(self) -> Sequence[str]:
        return ()

    def send(self, text: str) -> bool:
        """False if it cannot be taken now."""
        return False

    def stop(self) -> None:
        if (task := self.task) is not None:
            self.chat.spawn(self.chat.session.tasks.stop(task.id))


class SessionPage(Page):
    has_composer = True

    def __init__(self, chat: Chat) -> None:
        super().__init__(chat, None, chat.transcript.rows)
        self.aside: SideThread | None = None
        self._banner = Styled(Text())
        chat.transcript.rows.insert(0, self._banner)
        self.draw_banner()

    def draw_banner(self) -> None:
        launch = self.chat.workspace.launch
        lines = [] if launch.choices.no_banner else [banner(self.chat)]
        lines += [Text(f"F8 adds a model. {NO_MODEL}", "yellow")] * (not launch.has_model)
        self._banner.text = Text("\n").join(lines)
        self.chat.transcript.changed(self._banner, is_done=True)

    @property
    def title(self) -> str:
        name = brief(self.chat.title or self.chat.folder.name or "/", _TITLE_CHARS)
        return "● " * self.chat.record.is_running + name

    @property
    def hint(self) -> str:
        if self.aside is not None:
            return f"A side question. Esc {'stops it' if self.aside.is_answering else 'returns'}."
        if self.chat.record.is_running:
            return "What you send joins the run."
        return "A message, / for commands, or @ for a file"

    def send(self, text: str) -> bool:
        if self.aside is None:
            self.chat.send(text)
        elif self.aside.is_answering:
            return False
        else:
            self.aside.ask(text)
        return True

    def stop(self) -> None:
        if self.aside is None:
            self.chat.spawn(self.chat.stop())
        elif self.aside.is_answering:
            self.aside.stop()
        else:
            self.aside = None


class ChildPage(Page):
    def __init__(self, chat: Chat, origin: tuple[str, ...]) -> None:
        self._worker, self._transcript = chat.record.children[origin]
        super().__init__(chat, "/".join(origin), self._transcript.rows)
        self.has_composer = len(origin) == 1  # a grandchild hears only from its parent

    @property
    def title(self) -> str:
        mark = {"": "●", "completed": "✓"}.get(self._worker.ending, "✗")
        return f"{mark} {brief(str(self.subject), _TITLE_CHARS)}"

    @property
    def hint(self) -> str:
        if not self.has_composer:
            return "F4 closes this tab."
        working = " Esc stops it. Closing the tab does not." * (not self._worker.ending)
        return f"A message for this agent.{working}"

    @property
    def queued(self) -> Sequence[str]:
        return list(self._transcript.typed_as)

    def send(self, text: str) -> bool:
        async def deliver() -> None:
            try:
                await self.chat.session.children.send(str(self.subject), text)
            except Exception as error:
                self._transcript.typed_as.pop(text, None)
                self._transcript.say(f"Not sent: {text}\n{error}", "red")

        self._transcript.typed_as[text] = text
        self.chat.say(f"You wrote to {self.subject}.", "dim")
        self.chat.spawn(deliver())
        return True


class OutputPage(Page):
    def __init__(self, chat: Chat, task_id: str, command: str, rows: Sequence[Row]) -> None:
        super().__init__(chat, task_id, rows)
        self._command = command

    @property
    def title(self) -> str:
        mark = MARKS[task.status] if (task := self.task) else "$"
        return f"{mark} {brief(self._command, _TITLE_CHARS)}"

    @property
    def hint(self) -> str:
        task = self.task
        state = "" if task is None else f"Exited with {task.exit_code} · "
        state = "x kills it · " if task is not None and task.status == "running" else state
        return f"{state}c adds its end to your next message · F4 closes"

    def attach(self) -> None:
        text = "\n".join(row.text for row in self.place.rows if isinstance(row, Printed))
        self.chat.attached.append(f"[The output of `{self._command}`:\n{text[-_ATTACHED_CHARS:]}]")


class FilePage(Page):
    def __init__(self, chat: Chat, path: Path) -> None:
        super().__init__(chat, path, [])
        self.path, self.place.top = path, (0, 0)

    @property
    def title(self) -> str:
        return brief(self.path.name, _TITLE_CHARS)

    @property
    def hint(self) -> str:
        return f"e edits · F4 closes · {short_path(self.path)}"

    async def load(self) -> None:
        try:
            self.place.rows = await asyncio.to_thread(_file_rows, self.path)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            self.place.rows = [Note(f"{self.path} cannot be shown: {reason}.", "yellow")]


def _file_rows(path: Path) -> list[Row]:
    if path.stat().st_size > _MAX_FILE_BYTES or not path.is_file():
        raise ValueError("it is not a plain file of up to 2 MB")
    if "\0" in (text := path.read_text("utf-8-sig", errors="replace")):
        raise ValueError("it is not text")
    text = visible(text).expandtabs(4)
    lexer = Syntax.guess_lexer(path.name) if len(text) <= _MAX_COLOURED_CHARS else "text"
    lines = Syntax("", lexer, theme="ansi_dark").highlight(text).split("\n")
    width = len(str(len(lines)))
    for line in lines:
        line.truncate(_MAX_LINE_CHARS, overflow="ellipsis")
    numbered = [Text.assemble((f"{n:>{width}} ", "dim"), line) for n, line in enumerate(lines, 1)]
    starts = range(0, len(numbered), _LINES_A_ROW)
    return [Styled(Text("\n").join(numbered[start : start + _LINES_A_ROW])) for start in starts]
