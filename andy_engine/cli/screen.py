"""What a conversation looks like. Finished lines scroll away; the rest sits above the prompt."""

import re
import shutil
from typing import Any

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, TableElement
from rich.table import Table
from rich.text import Text

from andy_engine import ContinuationProgress, Event, Plan, Usage
from andy_engine.cli import showing

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable(["entity", "reference"])  # one could spell a control code, the other hides a URL
_FENCE = re.compile(r"^\s*(```|~~~)", re.MULTILINE)
_BLOCK_END = re.compile(r"\n\n(?=[^\s\d]|\d+[^\d.)])")  # not inside a numbered list
_MAX_LIVE_LINES = 6
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class _WholeTable(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {"table_open": _WholeTable}


class Screen:
    def __init__(self, console: Console, level: str) -> None:
        self.console = console
        self._level = level
        self.reasoning = ""
        """Of the latest reply that had any."""
        self.begin(None, Usage())

    def begin(self, plan: Plan | None, usage: Usage) -> None:
        self.is_running = False
        self._plan, self._usage = plan, usage
        self._draft, self._thought, self._model = "", "", ""
        self._window, self._turns, self._context = 1, 0, 0
        self._tools: dict[str, str] = {}

    def say(self, text: str, style: str = "") -> None:
        self.console.print(Text(showing.visible(text), style))

    def diff(self, text: str) -> None:
        lines = showing.visible(text).splitlines()
        self.console.print(
            Text("\n").join(Text(line, _DIFF_STYLES.get(line[:1], "")) for line in lines)
        )

    def markdown(self, text: str) -> None:
        if text.strip():
            rendered = _Markdown("", hyperlinks=False, code_theme="ansi_dark")
            rendered.parsed = _PARSER.parse(showing.visible(text))
            self.console.print(rendered)
            self.console.print()

    def hear(self, event: Event) -> None:
        if event.kind == "model_called" and event.usage is not None:
            self._usage += event.usage
            if event.purpose == "turn" and not event.origin:
                self._model, self._context = event.model, event.usage.total_tokens
        elif event.kind == "tool_started":
            self._tools[event.call.key] = f"{showing.whose(event.origin)}{event.call.name}"
        elif event.kind == "tool_progress":
            self._tools[event.call.key] = f"{event.call.name}: {event.message}"
        elif event.kind == "tool_called":
            self._tools.pop(event.call.key, None)
            if event.result.is_error or (
                self._level != "quiet" and event.call.name != "update_plan"
            ):
                line = showing.tool_line(event, is_verbose=self._level == "verbose")
                is_whole = self._level == "verbose" or event.result.is_error
                self.say(
                    line if is_whole else showing.brief(line, self.console.width),
                    "red" if event.result.is_error else "dim",
                )
        elif not event.origin:
            self._hear_own(event)

    def live_lines(self) -> list[tuple[str, str]]:
        """Each with its style."""
        width, height = shutil.get_terminal_size()
        draft = Text(showing.visible(self._draft[-_MAX_LIVE_LINES * width :])).wrap(
            self.console, max(width - 1, 1)
        )
        lines = [("", line.plain) for line in draft[-_MAX_LIVE_LINES:]] if self._draft else []
        notes = [f"Thinking… {len(self._thought.split())} words"] if self._thought else []
        notes += [f"… {name}" for name in list(self._tools.values())[:3]]
        if self._plan is not None and self.is_running:
            steps = showing.plan_lines(self._plan)
            done = max(next((n for n, s in enumerate(steps) if s[1] != "x"), len(steps)) - 1, 0)
            notes += steps[done if len(steps) > _MAX_LIVE_LINES else 0 :][:_MAX_LIVE_LINES]
        status = [
            f"window {self._window}",
            f"turn {self._turns}",
            f"context {self._context:,}",
            showing.spending(self._usage),
        ]
        status += filter(None, ["Esc stops" * self.is_running, self._model])
        lines += [
            ("fg:ansibrightblack", showing.brief(note, max(width - 1, 2)))
            for note in [*notes, " · ".join(status)]
        ]
        return lines[-max(height - 4, 1) :]

    def _hear_own(self, event: Event) -> None:
        if event.kind == "reasoning_delta":
            self._thought += event.text
        elif event.kind == "text_delta":
            self._fold_thought()
            self._draft += event.text
            if "\n" in self._draft[-len(event.text) - 6 :]:
                self._print_finished_blocks()
        elif event.kind == "model_replied":
            self._fold_thought()
            self.markdown(self._draft)
            self._draft, self._turns = "", self._turns + 1
        elif event.kind == "attempt_discarded":
            self._draft = self._thought = ""
            if event.retry_in is not None:
                self.say(f"That reply was dropped. Trying again: {event.error}", "yellow")
        elif event.kind == "message_added":
            self.say(f"› {showing.brief(event.message.text, 500)}", "bold")  # noqa: RUF001
        elif event.kind == "plan_changed":
            self._plan = event.plan
        elif isinstance(event, ContinuationProgress):
            self._progress(event)

    def _progress(self, event: ContinuationProgress) -> None:
        self._window, self._turns = event.window_number, event.total_turns
        self.is_running |= event.kind == "window_started"
        if event.kind == "checkpoint_created":
            self.say("Checkpoint written.", "dim")
        if (result := event.result) is not None:
            self.markdown(self._draft)
            self.is_running, self._draft, self._thought, self._tools = False, "", "", {}
            if not result.success:
                self.say(f"Stopped. {showing.ending(result)}", "yellow")

    def _fold_thought(self) -> None:
        if self._thought:
            self.reasoning, self._thought = self._thought, ""
            folded = f"Thought for {len(self.reasoning.split())} words. Ctrl-O shows them."
            self.say(self.reasoning if self._level == "verbose" else folded, "dim")

    def _print_finished_blocks(self) -> None:
        for found in reversed(list(_BLOCK_END.finditer(self._draft))):
            if len(_FENCE.findall(finished := self._draft[: found.start()])) % 2 == 0:
                self._draft = self._draft[found.end() :]
                return self.markdown(finished)


def previous(messages: Any, screen: Screen) -> None:
    """Where a resumed session left off."""
    for message in [m for m in messages if m.text.strip()][-2:]:
        if message.kind == "user":
            screen.say(f"› {showing.brief(message.text, 500)}", "bold")  # noqa: RUF001
        else:
            screen.markdown(message.text)
