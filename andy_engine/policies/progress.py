"""Telling progress from going round in circles."""

import hashlib
import json
import zlib
from collections import Counter, deque
from collections.abc import Sequence

from andy_engine.journal.entries import CallStarted, HandedOff
from andy_engine.journal.messages import ToolCall
from andy_engine.policies.receipts import without_ids
from andy_tools.results import ToolResult, attachments_in

MAX_SAME_HANDOFFS = 3
_MAX_CHANGES = 2000  # an older one counts as new again
_MAX_READ_CHARS = 200_000
FinishedCall = tuple[ToolCall, CallStarted | None, ToolResult]


class Progress:
    """Counts how often the latest round, and the latest window, have been seen before."""

    def __init__(self, rolling_window: int) -> None:
        self._recent_rounds: deque[bytes] = deque(maxlen=rolling_window)
        self._window: list[bytes] = []
        self._windows: Counter[bytes] = Counter()
        self._changes: dict[bytes, None] = {}
        self.round_occurrences = 0
        """Of the latest round, itself included, among the recent ones."""
        self.window_repeats = 0

    def add_round(self, calls: Sequence[FinishedCall]) -> None:
        self.round_occurrences = 0
        if all(start is not None and start.polling for _, start, _ in calls):
            return
        prints = []
        for call, start, result in calls:
            request = _hash(call.name, _canonical(call.broken_arguments or call.arguments))
            is_change = start is not None and start.effect != "read" and not result.is_error
            if is_change and request not in self._changes:
                self._changes[request] = None
                if len(self._changes) > _MAX_CHANGES:
                    del self._changes[next(iter(self._changes))]
                self._recent_rounds.clear()
                self._windows.clear()
            images = (
                [each.data for each in attachments_in(result)]
                if result.images or result.files
                else ()
            )
            outcome = _canonical(result.text)
            if is_change and start is not None and not start.polling:
                outcome = without_ids(call.name, outcome)
            prints.append(_hash(request, str(result.is_error), outcome, *images))
        fingerprint = _hash(*sorted(prints))
        self._window.append(fingerprint)
        self._recent_rounds.append(fingerprint)
        self.round_occurrences = self._recent_rounds.count(fingerprint)

    def close_window(self) -> None:
        self.window_repeats = 0
        if self._window:
            fingerprint, self._window = _hash(*self._window), []
            self.window_repeats = self._windows[fingerprint]
            self._windows[fingerprint] += 1


class Handoffs:
    """Counts how often one agent has passed to another, since any did something new."""

    def __init__(self) -> None:
        self._passes: Counter[tuple[str | None, str]] = Counter()
        self._work: set[bytes] = set()
        self.call_key = ""

    @property
    def go_round(self) -> bool:
        return any(count >= MAX_SAME_HANDOFFS for count in self._passes.values())

    def add(self, handoff: HandedOff) -> None:
        self._passes[handoff.by, handoff.to] += 1
        self.call_key = handoff.call_key

    def add_call(self, call: ToolCall) -> None:
        work = _hash(call.name, _canonical(call.arguments))
        if call.key != self.call_key and work not in self._work:
            self._work.add(work)
            self._passes.clear()


def _canonical(text: str) -> str:
    """The same for JSON that differs only in key order and spacing."""
    if len(text) > _MAX_READ_CHARS:  # parsing it would hold up the event loop
        return f"{len(text)} {zlib.crc32(text.encode())}"
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return json.dumps(json.loads(text), sort_keys=True)
    except (ValueError, RecursionError):
        return text


def _hash(*parts: str | bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.digest()
