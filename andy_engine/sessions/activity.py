"""Where the tokens of stored sessions went: to which models, children and tools."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from andy_engine.delegation.aside import ASIDE
from andy_engine.journal import transcript
from andy_engine.journal.entries import Entry, Spent
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import NO_USAGE, Usage

_ENDINGS = {
    StopReason.COMPLETED: "completed",
    StopReason.CANCELLED: "stopped",
    StopReason.MAX_TURNS_EXCEEDED: "capped",
    StopReason.CONTINUATION_TOTAL_TURNS_EXCEEDED: "capped",
    StopReason.CONTINUATION_WINDOWS_EXCEEDED: "capped",
    StopReason.CONTINUATION_TIME_EXCEEDED: "capped",
    StopReason.TOKEN_BUDGET_EXCEEDED: "capped",
    StopReason.COST_BUDGET_EXCEEDED: "capped",
}


@dataclass
class ToolUse:
    calls: int = 0
    failures: int = 0
    chars: int = 0


@dataclass
class TypeUse:
    usage: Usage = NO_USAGE
    endings: Counter[str] = field(default_factory=Counter)


class Activity:
    def __init__(self) -> None:
        self.total = self.workers = self.aside = NO_USAGE
        self.requests = 0
        self.sessions: set[str] = set()
        self.by_model = defaultdict[str, Usage](Usage)
        self.by_day = defaultdict[str, Usage](Usage)
        self.by_tool = defaultdict[str, ToolUse](ToolUse)
        self.by_type = defaultdict[str, TypeUse](TypeUse)
        self._types: dict[tuple[str, ...], str] = {}
        """The type of each child, by its session and its path."""

    def add(self, rows: Sequence[Any]) -> None:
        for session, _, at, label, data, blob_bytes in rows:
            with suppress(transcript.TranscriptError):  # one damaged row must not hide the rest
                self._add((session,), transcript.decode([data])[0], at, label, blob_bytes or 0)

    def _add(self, path: tuple[str, ...], entry: Entry, at: float, label: str, apart: int) -> None:
        while entry.kind == "child":
            path, entry = (*path, entry.child), entry.entry
        if entry.kind == "delegated":
            self._types[(*path, entry.child)] = entry.type
        elif entry.kind == "spent" and entry.usage != NO_USAGE:
            self._add_charge(path, entry, at)
        elif entry.kind == "tool" and label is not None:
            use = self.by_tool[label]
            use.calls += 1
            use.failures += entry.result.is_error
            use.chars += len(entry.result.text) + apart
        # What comes before a session's first charge is a fork's past, which is the original's.
        elif entry.kind == "reported" and path[0] in self.sessions:
            self._of_type((*path, entry.child)).endings[
                _ENDINGS.get(entry.stop_reason, "failed")
            ] += 1

    def _add_charge(self, path: tuple[str, ...], spent: Spent, at: float) -> None:
        self.sessions.add(path[0])
        self.requests += 1
        self.total += spent.usage
        self.by_model[spent.model] += spent.usage
        self.by_day[f"{datetime.fromtimestamp(at):%Y-%m-%d}"] += spent.usage
        if spent.purpose == ASIDE:
            self.aside += spent.usage
        elif path[1:]:
            self.workers += spent.usage
            self._of_type(path).usage += spent.usage

    def _of_type(self, path: tuple[str, ...]) -> TypeUse:
        return self.by_type[self._types.get(path, "unknown")]
