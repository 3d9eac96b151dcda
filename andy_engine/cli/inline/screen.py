"""Finished rows are printed, and scroll away. The rest sits above the prompt."""

import shutil

from rich.console import Console
from rich.text import Text

from andy_engine.cli import drawing, rows, showing
from andy_engine.cli.chat import Chat
from andy_engine.cli.desk import Desk
from andy_engine.cli.status import waiting_lines

_MAX_LIVE_LINES = 6
_MAX_RESUMED_ROWS = 60
_GREY = "fg:ansibrightblack"


class Screen:
    def __init__(self, console: Console, desk: Desk) -> None:
        self.console, self._desk = console, desk
        self._printed_blocks: dict[rows.Reply, int] = {}

    def say(self, text: str, style: str = "") -> None:
        self.console.print(Text(showing.visible(text), style))

    def print_earlier(self, chat: Chat) -> None:
        shown = [r for r in chat.transcript.rows if drawing.is_shown(r, self._desk.log_level)]
        if len(shown) > _MAX_RESUMED_ROWS:
            self.say("… /history lists what came before.", "dim")
        for row in shown[-_MAX_RESUMED_ROWS:]:
            self.print(row)

    def hear(self, chat: Chat, row: rows.Row) -> None:
        """Of a child, only its calls and its end are printed."""
        if isinstance(row, rows.Call):
            children = chat.record.children.items()
            origin = next((key for key, (_, own) in children if row in own.rows[-50:]), ())
            self.print(row, showing.whose(origin))
        elif isinstance(row, rows.Worker) or row in reversed(chat.transcript.rows):
            self.print(row)

    def print(self, row: rows.Row, whose: str = "") -> None:
        if isinstance(row, rows.Reply):
            for block in row.blocks[self._printed_blocks.pop(row, 0) :]:
                self._print_markdown(block)
                self.console.print()
            if not row.is_done:
                self._printed_blocks[row] = len(row.blocks)
        elif row.is_done and drawing.is_shown(row, self._desk.log_level):
            is_open = drawing.starts_open(row, self._desk.log_level)
            for part in drawing.parts(row, is_open=is_open):
                if isinstance(row, rows.Thought) and isinstance(part, Text) and not is_open:
                    part.append(". Ctrl-O shows them.")
                if isinstance(part, Text) and part.no_wrap:
                    part = Text.assemble((showing.visible(whose), "dim"), part)
                    part.truncate(self.console.width, overflow="ellipsis")
                self._print_markdown(part) if isinstance(part, str) else self.console.print(part)

    def live_lines(self, chat: Chat) -> list[tuple[str, str]]:
        """Each with its style."""
        width, height = shutil.get_terminal_size()
        reply = chat.transcript.reply
        draft = showing.visible(reply.draft[-_MAX_LIVE_LINES * width :] if reply else "")
        wrapped = Text(draft).wrap(self.console, max(width - 1, 1))[-_MAX_LIVE_LINES:]
        lines = [("", line.plain.rstrip()) for line in wrapped] if draft else []
        for note in [*self._work(chat), *waiting_lines(chat), _status(chat)]:
            (line := Text(note)).expand_tabs()
            line.truncate(max(width - 1, 2), overflow="ellipsis")
            lines.append((_GREY, line.plain))
        return lines[-max(height - 4, 1) :]

    def _print_markdown(self, text: str) -> None:
        """Without Rich's padding, which a narrower terminal would wrap into blank lines."""
        for segments in self.console.render_lines(drawing.markdown(text), pad=False):
            line = Text.assemble(*((each.text, each.style or "") for each in segments))
            line.rstrip()
            self.console.print(line)

    def _work(self, chat: Chat) -> list[str]:
        record = chat.record
        workers = [worker for worker, _ in record.children.values() if not worker.is_done]
        growing = [record.own.thought, *list(record.own.calls.values())[:3], *workers[:3]]
        lines = [
            line
            for row in filter(None, growing)
            for part in drawing.parts(row, is_open=False)
            for line in str(part).split("\n")
        ]
        if record.plan is not None and record.is_running:
            lines += showing.plan_lines(record.plan, _MAX_LIVE_LINES)
        return lines


def _status(chat: Chat) -> str:
    record = chat.record
    status = [f"window {record.window}", f"turn {record.turns}", f"context {record.context:,}"]
    status += [showing.spending(record.usage), "Esc stops" * record.is_running, chat.model]
    return showing.visible(" · ".join(filter(None, status)))
