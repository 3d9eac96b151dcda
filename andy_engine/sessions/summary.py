"""A session at a glance: the one fold that its holder keeps up with what is stored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from andy_engine.journal import transcript
from andy_engine.journal.entries import (
    Arrived,
    ChildEntry,
    Configured,
    Entry,
    Reserved,
    RunTerms,
    innermost,
)
from andy_engine.journal.news import News, key_of
from andy_engine.journal.requests import PendingRequest
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.sessions.answers import receipt_of
from andy_engine.sessions.history import Parts, split
from andy_engine.stores.records import Batch, EntryRow, Heading, Receipt, Status, Tally
from andy_tools.support.text import one_line

K = TypeVar("K")
V = TypeVar("V")
_TOTALS_LAG_ENTRIES = 100
_label = lru_cache(maxsize=256)(one_line)


class Summary:
    """Its members are replaced and never changed, so a failed write can drop a shallow copy."""

    def __init__(self) -> None:
        self.length = 0
        self.run_status: Status = "idle"
        self.ending: StopReason | None = None
        """How the latest run ended, if nothing has been cleared since."""
        self.usage = NO_USAGE
        self.news = News()
        self.background: dict[str, bool] = {}
        """Children that may outlive a run, and whether each needs a process."""
        self.title = ""
        self.config = Configured(None, {})
        self.terms: RunTerms | None = None
        """The terms that the latest run began under."""
        self.has_open_run = False
        self.budget_since = 0
        self._spent_under_budget = NO_USAGE
        self.unsettled: dict[str | None, Reserved] = {}
        self.asked: dict[str, PendingRequest] = {}
        """The pending approvals and questions, by the key of their call."""
        self._tool_names: dict[str, str] = {}

    def copy(self) -> "Summary":
        vars(copy := object.__new__(Summary)).update(vars(self))
        return copy

    @property
    def status(self) -> Status:
        if any(self.background.values()):
            return "interrupted"
        return "awaiting_input" if self.background and not self.has_open_run else self.run_status

    @property
    def waits_for_person(self) -> bool:
        asking = (request.origin[:1] for request in self.asked.values())
        return any(not origin or origin[0] not in self.background for origin in asking)

    @property
    def frees_a_call(self) -> bool:
        return not self.news.fresh.isdisjoint(self._tool_names)

    @property
    def is_roused(self) -> bool:
        """Something has arrived that calls for a new run."""
        waking = (each for each in self.news.unheard.values() if each.wakes)
        return not self.waits_for_person and any(key_of(a) not in self._tool_names for a in waking)

    @property
    def alarm(self) -> float | None:
        """When the session next needs a process. Infinite if only a result can say."""
        if self.news.unheard and (self.frees_a_call or self.is_roused):
            return 0
        times = [self.news.next_due, *(request.due for request in self.asked.values())]
        return min((time for time in times if time is not None), default=None)

    def spent_under(self, budget: object) -> tuple[int, Usage]:
        """Where the stored budget became `budget`, and what the session has spent since."""
        if budget != self.config.options.get("budget"):
            return self.length, NO_USAGE
        return self.budget_since, self._spent_under_budget

    def apply(self, entry: Entry) -> None:
        inner = innermost(entry) if entry.kind == "child" else entry
        if inner.kind == "spent":
            self.usage += inner.usage
            if self.config.options.get("budget"):
                self._spent_under_budget += inner.usage
            if inner.settles is not None:
                self.unsettled = _without(self.unsettled, inner.settles)
        elif inner.kind == "assistant":
            self._tool_names = self._tool_names | {c.key: c.name for c in inner.tool_calls}
        elif inner.kind == "tool":
            self._tool_names = _without(self._tool_names, inner.call_key)
            self.asked = _without(self.asked, inner.call_key)
            if inner.result.outcome_unknown:
                self.news = self.news.after(entry)
        elif inner.kind not in ("turn_started", "call_started"):
            self._apply_rare(entry, inner)
        self.length += 1

    def batch(self, entries: Sequence[Entry], times: Sequence[float]) -> Batch:
        """Apply the entries, and make their rows. Raises ValueError for one that is unreadable."""
        first_ref, before, heading, rows = self.length, self.asked, self._heading, []
        receipts: list[Receipt] = []
        for entry, at in zip(entries, times, strict=True):
            if entry.kind in ("turn_started", "call_started"):
                self.length += 1
                rows.append(EntryRow(at, transcript.encode(entry)))
            else:
                if self.asked and (inner := innermost(entry)).kind == "answered":
                    answered = (r for r in self.asked.values() if r.id == inner.request_id)
                    receipts += [receipt_of(request, inner, self.length) for request in answered]
                if entry.kind == "arrived" and _is_timer(entry):  # a result may still race it
                    receipts.append(Receipt(f"result:{key_of(entry)}", "", "", 0))
                rows.append(self._row(entry, at))
        requests: dict[str, tuple[str, str] | None] = {}
        if self.asked is not before:
            requests = dict.fromkeys(before.keys() - self.asked.keys())
            for key, request in self.asked.items():
                if before.get(key) is not request:
                    requests[key] = request.id, transcript.encode(request)
        if first_ref and heading == self._heading:
            return Batch(first_ref, rows, None, requests, receipts=receipts)
        folder, config = self.config.options.get("working_directory"), self.config
        about = self.status, self.title, config.agent, folder, transcript.encode(config)
        cost = None if self.usage.cost is None else float(self.usage.cost)
        totals = self.ending and self.ending.value, int(self.usage.total_tokens), cost
        changed = Heading(*about, self.alarm, *totals)
        return Batch(first_ref, rows, changed, requests, receipts=receipts)

    def _row(self, entry: Entry, at: float) -> EntryRow:
        tally: Tally | None = None
        parts: Parts = ()
        inner, label = innermost(entry), None
        if inner.kind == "spent":
            tally, label = "spent", inner.model
        elif inner.kind == "tool":
            tally = "failed_tool" if inner.result.is_error else "tool"
            label = _label(self._tool_names.get(inner.call_key, ""), 64)
        self.apply(entry)
        if inner.kind in ("tool", "user", "arrived", "requested"):
            entry, parts = split(entry)
        data = transcript.encode(entry)
        if not _is_surely_readable(entry):
            transcript.decode([data])
        return EntryRow(at, data, tally, label, parts)

    @property
    def _heading(self) -> object:
        is_plain = not (self.background or self.asked or self.news.jobs or self.news.unheard)
        waiting = is_plain or (self.status, self.alarm)
        is_going = self.run_status == "interrupted"
        totals = self.length // _TOTALS_LAG_ENTRIES if is_going else (self.ending, self.usage)
        return self.run_status, self.title, self.config, waiting, totals

    def _apply_rare(self, entry: Entry, inner: Entry) -> None:
        self.news = self.news.after(entry)
        if self.background or entry.kind == "marked":
            self._follow_background(entry, inner)
        if inner.kind == "reserved":
            self.unsettled = self.unsettled | {inner.key: inner}
        elif inner.kind == "request":
            self.asked = self.asked | {inner.call_key: _as_asked(entry)}
        elif inner.kind == "call_revised":
            self._tool_names = self._tool_names | {inner.call_key: inner.name}
        elif inner.kind == "answered":
            self.asked = {k: r for k, r in self.asked.items() if r.id != inner.request_id}
            self.run_status = "interrupted" if self.has_open_run else self.run_status
        elif entry.kind in ("run_started", "run_resumed"):
            self.run_status = "interrupted"  # reported as running while its claim is held
            self.has_open_run |= entry.kind == "run_resumed"
            self.ending = None
        elif entry.kind == "run_suspended" and entry.stop_reason is StopReason.AWAITING_INPUT:
            self.run_status = "awaiting_input"
        elif entry.kind == "run_ended":
            self.run_status, self.has_open_run, self.ending = "idle", False, entry.stop_reason
        elif entry.kind == "cleared":
            self.ending = None
        elif entry.kind == "woken":
            self.has_open_run = True
        elif entry.kind == "user":
            self.title = self.title or one_line(entry.text, 80)
            self.has_open_run = self.terms is not None
        elif entry.kind == "run_terms":
            self.terms = entry
        elif entry.kind == "configured":
            if entry.options.get("budget") != self.config.options.get("budget"):
                self.budget_since, self._spent_under_budget = self.length, NO_USAGE
            self.config = entry

    def _follow_background(self, entry: Entry, inner: Entry) -> None:
        if entry.kind == "marked" and entry.mark == "background":
            self.background = self.background | {entry.child: True}
        elif entry.kind == "received":
            self.background = _without(self.background, entry.child)
        elif entry.kind == "child" and entry.child in self.background:
            own = entry.entry
            if own.kind == "run_suspended" and own.stop_reason is StopReason.AWAITING_INPUT:
                self.background = self.background | {entry.child: False}
            elif own.kind in ("run_resumed", "run_ended") or inner.kind == "answered":
                self.background = self.background | {entry.child: True}


def _is_timer(arrived: Arrived) -> bool:
    message = arrived.message
    is_due = arrived.id.startswith("due:")
    return is_due and message.kind == "tool" and not message.result.outcome_unknown


def _is_surely_readable(entry: Entry) -> bool:
    """The commonest entries hold nothing of a tool's or a provider's own making."""
    if entry.kind == "assistant":
        has_own = entry.extras or entry.parts or any(call.extras for call in entry.tool_calls)
        return entry.finish == "stop" and not has_own
    if entry.kind == "tool":
        return not (entry.result.metadata or entry.result.images or entry.result.files)
    return entry.kind == "spent"  # a count's type can be mended


def _without(table: dict[K, V], key: K) -> dict[K, V]:
    return {k: value for k, value in table.items() if k != key} if key in table else table


def _as_asked(entry: Entry) -> PendingRequest:
    if isinstance(entry, ChildEntry):
        inner = _as_asked(entry.entry)
        return replace(inner, origin=(entry.child, *inner.origin))
    assert isinstance(entry, PendingRequest)
    return entry
