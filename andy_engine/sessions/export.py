"""A journal as text to keep or to read."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from andy_engine.context.reading import attachments_of
from andy_engine.journal import transcript
from andy_engine.journal.entries import CallRevised, Checkpoint, ChildEntry, Entry, RunEnded
from andy_engine.journal.messages import AssistantMessage, Notice, ToolMessage, UserMessage
from andy_tools.support.text import one_line

ExportFormat = Literal["json", "markdown", "full-markdown"]


def exported(session: str, entries: Sequence[Entry], format: ExportFormat) -> str:
    """Markdown has a line for each call. The full form adds results and reasoning."""
    if format == "json":
        return transcript.export(entries)
    if format not in ("markdown", "full-markdown"):
        raise ValueError("format must be 'json', 'markdown' or 'full-markdown'.")
    blocks = (block for entry in entries for block in _blocks(entry, format != "markdown"))
    return "\n\n".join([f"# Session {_code(session)}", *blocks]) + "\n"


def _blocks(entry: Entry, is_full: bool) -> Iterator[str]:
    match entry:
        case UserMessage():
            yield f"## User\n\n{_quoted(entry.text + _marks(entry))}"
        case AssistantMessage():
            if is_full and entry.reasoning:
                yield f"Reasoning:\n\n{_fenced(entry.reasoning)}"
            if entry.text.strip():
                yield f"## Assistant\n\n{_quoted(entry.text)}"
            for call in entry.tool_calls:
                if is_full:
                    yield f"Called {_code(call.name)} with:\n\n{_fenced(call.readable_arguments)}"
                else:
                    yield f"- Called {_code(f'{call.name} {call.readable_arguments}')}"
        case CallRevised():
            yield f"- It ran as {_code(f'{entry.name} {entry.arguments}')}"
        case ToolMessage(result=result) if is_full:
            text = result.text + _marks(entry)
            yield f"{'Failed' if result.is_error else 'Result'}:\n\n{_fenced(text)}"
        case Notice() | Checkpoint() if is_full:
            yield f"{entry.kind.title()}:\n\n{_fenced(entry.text)}"
        case ChildEntry() if is_full and (blocks := list(_blocks(entry.entry, True))):
            yield _quoted("\n\n".join([f"{_code(entry.child)}:", *blocks]))
        case RunEnded() if entry.stop_reason != "completed":
            yield f"*The run stopped: {entry.stop_reason}.*"


def _marks(entry: Entry) -> str:
    return "".join(f"[{type(each).__name__.lower()}]" for each in attachments_of(entry))


def _quoted(text: str) -> str:
    """A quotation, so that a heading or an open fence in a message cannot pass for ours."""
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())


def _fenced(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
    return f"{fence}\n{text}\n{fence}"


def _code(text: str) -> str:
    return "`" + one_line(text, 160).replace("`", "'") + "`"
