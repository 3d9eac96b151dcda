"""Usage over every stored session."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from andy_engine.journal import transcript
from andy_engine.journal.entries import Entry, Spent, innermost
from andy_engine.journal.usage import NO_USAGE, Usage

Period = Literal["hour", "day", "week", "month"]
FORMATS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


@dataclass(slots=True)
class ToolCount:
    """How often one tool was called, and how many of those calls failed."""

    calls: int = 0
    failures: int = 0


@dataclass(slots=True)
class Statistics:
    """What stored sessions have used, as `Sessions.statistics` adds it up."""

    total: Usage = NO_USAGE
    by_period: dict[str, Usage] = field(default_factory=dict)
    """By the hour, day, week or month in UTC, such as `2026-03-14`, the earliest first."""
    by_model: dict[str, Usage] = field(default_factory=dict)
    by_agent: dict[str, Usage] = field(default_factory=dict)
    """By the name of the session's agent definition, or "default"."""
    by_tool: dict[str, ToolCount] = field(default_factory=dict)


def add_up(found: Statistics, rows: Sequence[Any], period: Period) -> None:
    for _, _, at, tally, label, agent, data in rows:
        if tally != "spent":
            count = found.by_tool.setdefault(label, ToolCount())
            count.calls += 1
            count.failures += tally == "failed_tool"
        elif isinstance(spent := _readable(data), Spent):
            found.total += spent.usage
            when = datetime.fromtimestamp(at, UTC).strftime(FORMATS[period])
            for table, key in (
                (found.by_period, when),
                (found.by_model, label),
                (found.by_agent, agent or "default"),
            ):
                table[key] = table.get(key, NO_USAGE) + spent.usage


def _readable(data: str) -> Entry | None:
    """One damaged row must not cost everyone their statistics."""
    with suppress(transcript.TranscriptError):
        return innermost(transcript.decode([data])[0])
    return None
