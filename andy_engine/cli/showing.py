"""Text from models, tools and files, made fit for a terminal."""

import difflib
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from andy_engine import Plan, SimpleAgentResult, StoreError, ToolCall, ToolCalled, Usage
from andy_engine.cli.choices import UsageError
from andy_engine.sessions import Sessions
from andy_tools.mcp import McpError
from andy_tools.plugins import PluginError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR_OR_ERASURE = re.compile(r"\x1b\[[0-9;]*[mK]")
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]", "cancelled": "[-]"}


def can_draw() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM", "") not in ("", "dumb", "unknown")


def visible(text: str) -> str:
    """Control codes are written out, so that they are seen and not obeyed."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def as_printed(output: str) -> str:
    """A program's output without its colours, and with only the last state of a progress bar."""
    lines = _COLOUR_OR_ERASURE.sub("", output).split("\n")
    return visible("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def brief(text: str, limit: int) -> str:
    line = visible(" ".join(text[: 4 * limit].split()))
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def short_path(path: Path) -> str:
    home = Path.home()
    return visible(str("~" / path.relative_to(home) if path.is_relative_to(home) else path))


def is_users_mistake(error: BaseException) -> bool:
    return isinstance(
        error, UsageError | ValueError | ImportError | McpError | PluginError | StoreError
    )


def tool_line(event: ToolCalled, *, is_verbose: bool) -> str:
    result, given = event.result, json.loads(event.call.arguments)
    lines = result.text.strip().splitlines()
    outcome = (
        brief(result.text, 160) if result.is_error or len(lines) == 1 else f"{len(lines)} lines"
    )
    head = f"{whose(event.origin)}{'✗' if result.is_error else '✓'} {brief(event.call.name, 64)}"
    if is_verbose:
        return visible(f"{head} {event.call.arguments}\n{result.text.rstrip()}")
    return f"{head} {brief(_main_argument(given), 60)} → {outcome}"


def call_line(call: ToolCall) -> str:
    return (
        f"{brief(call.name, 64)} {brief(_main_argument(json.loads(call.arguments)), 200)}".strip()
    )


def whose(origin: tuple[str, ...]) -> str:
    return f"{'/'.join(origin)}: " if origin else ""


def plan_lines(plan: Plan, most: int | None = None) -> list[str]:
    """With `most`, those around the first step that is not done."""
    lines = [f"{_MARKS[item.status]} {brief(item.text, 200)}" for item in plan.items]
    if most is None:
        return lines
    done = next((n for n, item in enumerate(plan.items) if item.status != "completed"), len(lines))
    return lines[max(min(done - 1, len(lines) - most), 0) :][:most]


def spending(usage: Usage) -> str:
    return f"{usage.total_tokens:,} tokens" + (f", ${usage.cost:.4f}" if usage.cost else "")


def ending(result: SimpleAgentResult) -> str:
    cause = result.provider_error or result.error
    turns = counted(result.turn_count, "turn")
    return visible(
        f"{result.stop_reason}: {turns}, {spending(result.usage)}" + (f". {cause}" if cause else "")
    )


def _main_argument(given: Mapping[str, Any]) -> str:
    return next((value for value in given.values() if isinstance(value, str)), "")


def misspelt(line: str, sessions: Sessions) -> str | None:
    """Says so if the line starts like a command, and not like a path, but names none."""
    word = re.match(r"/([\w:.-]+)(?!\S)", line)
    if word is None or sessions.commands.match(line) or os.path.lexists(word[0]):
        return None
    nearest = difflib.get_close_matches(word[1], sessions.commands.all(), 1)
    return f"There is no command {word[0]}." + "".join(f" Did you mean /{n}?" for n in nearest)
