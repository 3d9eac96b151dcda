"""One journal, and the folds that are kept up with it."""

import threading
from collections.abc import Iterable
from typing import Any, Protocol

from andy_engine.context.digest import Digest
from andy_engine.context.gauge import Gauges
from andy_engine.context.view import View
from andy_engine.journal.calls import Calls, check_arguments
from andy_engine.journal.entries import Entry, PlanRevised
from andy_engine.journal.plan import Plan
from andy_engine.journal.transcript import TranscriptError


class Sink(Protocol):
    """Makes a session's journal durable."""

    @property
    def is_leaving(self) -> bool:
        """This process is giving the run up, and another may resume it."""

    def note_append(self) -> None: ...

    async def commit(self) -> None: ...


class Conversation:
    def __init__(self, max_result_chars: int, entries: Iterable[Entry] = ()) -> None:
        self.entries: list[Entry] = []
        self.calls = Calls()
        self.view = View(max_result_chars)
        self.gauges = Gauges()
        self.plan: Plan | None = None
        self.memo: dict[object, Any] = {}
        self.sink: Sink | None = None
        self._digest: Digest | None = None
        self._lock = threading.Lock()  # a sync tool may rename the agent from its thread
        for place, entry in enumerate(entries):
            try:
                check_arguments(entry)
                self.append(entry)
            except ValueError as problem:
                raise TranscriptError(
                    f"The transcript is damaged at entry {place}: {problem}."
                ) from None

    def append(self, entry: Entry) -> None:
        with self._lock:
            self.calls.apply(entry)
            self.view.apply(entry, len(self.entries))
            self.gauges.apply(entry)
            if isinstance(entry, PlanRevised):
                self.plan = entry.plan
            if self.sink is not None:
                self.sink.note_append()
            self.entries.append(entry)

    def close_open_calls(self) -> None:
        """A crash, a pause or an export during a round leaves calls with no result."""
        for result in self.calls.interrupted():
            self.append(result)

    @property
    def digest(self) -> Digest:
        self._digest = self._digest or Digest()
        self._digest.catch_up(self.entries)
        return self._digest
