"""A conversation as Markdown, with each result and each child's work under its call."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape

from andy_engine.context.reading import attachments_of
from andy_engine.journal.entries import (
    CallRevised,
    Checkpoint,
    ChildEntry,
    Cleared,
    Delegated,
    Entry,
    HandedOff,
    PlanRevised,
    Reminded,
    Reported,
    RunEnded,
)
from andy_engine.journal.messages import AssistantMessage, Notice, ToolMessage, UserMessage
from andy_engine.journal.sent import Requested
from andy_tools.attachments import File
from andy_tools.support.text import one_line, quoted


@dataclass
class _Section:
    """Text that is added to after later text has been written."""

    parts: "list[str | _Section]" = field(default_factory=list)
    title: str = ""
    """A section that has a title is folded."""

    def text(self) -> Iterator[str]:
        if self.title:
            yield f"<details>\n<summary>{escape(self.title)}</summary>"
        for part in self.parts:
            yield from [part] if isinstance(part, str) else part.text()
        if self.title:
            yield "</details>"


class Timeline:
    def __init__(self, *, is_full: bool, sender: str = "User") -> None:
        self._is_full, self._sender = is_full, sender
        self._section = _Section()
        self._calls: dict[str | None, _Section] = {}
        self._children = defaultdict[str, Timeline](
            lambda: Timeline(is_full=is_full, sender="Message")
        )
        self._stretches = deque[_Section]()
        """For a child, a section for each message that it has been sent and has not yet taken."""
        self._prompt, self._is_prompt_shown = "", False

    def text(self) -> Iterator[str]:
        return self._section.text()

    def start_here(self) -> None:
        self._section, self._is_prompt_shown = _Section(), False

    def add(self, entry: Entry) -> None:
        match entry:
            case UserMessage():
                self._section = self._stretches.popleft() if self._stretches else self._section
                self._write(f"## {self._sender}", quoted(entry.text + _marks(entry)))
            case Requested(prompt_kept=(head, tail)):
                old, self._is_prompt_shown = self._prompt, False
                self._prompt = old[:head] + entry.prompt + old[len(old) - tail :]
            case AssistantMessage():
                self._add_reply(entry)
            case CallRevised():
                line = f"- It ran as {code(f'{entry.name} {entry.arguments}')}"
                self._under(entry.call_key).append(line)
            case ToolMessage():
                self._under(entry.call_key).extend(self._outcome(entry))
            case Delegated():
                title = f"{entry.child} ({entry.type}): {one_line(entry.text, 80)}"
                self._under(entry.call_key).append(stretch := _Section(title=title))
                self._children[entry.child]._stretches.append(stretch)
            case ChildEntry():
                self._children[entry.child].add(entry.entry)
            case Reported(stop_reason="cancelled" | "error"):  # its messages are dropped
                self._children[entry.child]._stretches.clear()
            case _:
                self._write(*self._remarks(entry))

    def _write(self, *blocks: str) -> None:
        self._section.parts += blocks

    def _under(self, call_key: str | None) -> list[str | _Section]:
        return self._calls.get(call_key, self._section).parts

    def _add_reply(self, reply: AssistantMessage) -> None:
        if self._is_full and self._prompt and not self._is_prompt_shown:
            self._write("System prompt:", _fenced(self._prompt))
            self._is_prompt_shown = True
        if self._is_full and reply.reasoning:
            self._write("Reasoning:", _fenced(reply.reasoning))
        if reply.text.strip():
            mark = " (interrupted)" * (reply.finish == "interrupted")
            self._write(f"## Assistant{mark}", quoted(reply.text))
        for call in reply.tool_calls:
            if self._is_full:
                line = f"Called {code(call.name)} with:\n\n{_fenced(call.readable_arguments)}"
            else:
                line = f"- Called {code(f'{call.name} {call.readable_arguments}')}"
            self._calls[call.key] = _Section([line])
            self._section.parts.append(self._calls[call.key])

    def _outcome(self, message: ToolMessage) -> Iterator[str]:
        result = message.result
        if result.outcome_unknown:
            yield "  Its outcome is unknown: it may have taken effect."
        elif result.is_error and not self._is_full:
            yield "  It failed."
        if self._is_full:
            yield "Failed:" if result.is_error and not result.outcome_unknown else "Result:"
            yield _fenced(result.text + _marks(message))
        if isinstance(diff := result.metadata.get("diff"), str) and diff:
            yield _fenced(diff.removesuffix("\n"), "diff")

    def _remarks(self, entry: Entry) -> Iterator[str]:
        match entry:
            case Checkpoint():
                yield "*The context was compressed here.*"
                yield from [_fenced(entry.text)] * self._is_full
            case Cleared():
                yield "*The context was cleared here.*"
            case HandedOff():
                yield f"*The conversation was handed to {code(entry.to)}.*"
            case RunEnded() if entry.stop_reason != "completed":
                yield f"*The run stopped: {entry.stop_reason}.*"
            case Notice() | Reminded() if self._is_full:
                yield from ("Notice:", _fenced(entry.text))
            case Notice(topic="report"):
                yield quoted(entry.text)
            case PlanRevised() if self._is_full:
                yield from ("Plan:", _fenced(str(entry.plan)))


def code(text: str, limit: int = 160) -> str:
    return "`" + one_line(text, limit).replace("`", "'") + "`"


def _marks(entry: Entry) -> str:
    return "".join(
        f"[file {code(each.name or each.media_type)}]" if isinstance(each, File) else "[image]"
        for each in attachments_of(entry)
    )


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
    return f"{fence}{language}\n{text}\n{fence}"
