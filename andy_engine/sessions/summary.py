"""What the store keeps beside a journal, so that listing need not read it."""

from collections.abc import Sequence
from dataclasses import replace

from andy_engine.journal import transcript
from andy_engine.journal.entries import ChildEntry, Configured, Entry, Spent, innermost
from andy_engine.journal.messages import ToolMessage
from andy_engine.journal.requests import PendingRequest
from andy_engine.journal.stop_reason import StopReason
from andy_engine.stores.records import Batch, EntryRow, Status
from andy_tools.support.text import one_line


class Summary:
    """The fold behind a session's row and its statistics."""

    def __init__(self) -> None:
        self.status: Status = "idle"
        self.title = ""
        self.config = Configured(None, {})
        self.offered: tuple[str, ...] | None = None
        self.asked: dict[str, PendingRequest] = {}
        """By call."""
        self._tool_names: dict[str, str] = {}

    def apply(self, entry: Entry) -> None:
        inner = innermost(entry)
        if inner.kind == "request":
            self.asked = self.asked | {inner.call_key: _as_asked(entry)}
        elif self.asked and inner.kind == "answered":
            self.asked = {k: r for k, r in self.asked.items() if r.id != inner.request_id}
        elif self.asked and inner.kind == "tool":
            self.asked = {k: r for k, r in self.asked.items() if k != inner.call_key}
        if inner.kind == "assistant":
            self._tool_names = self._tool_names | {
                c.key: one_line(c.name, 64) for c in inner.tool_calls
            }
        elif inner.kind == "call_revised":
            self._tool_names = self._tool_names | {inner.call_key: one_line(inner.name, 64)}
        elif inner.kind == "tool":  # replaced, not changed: a failed write drops a copy
            self._tool_names = {k: n for k, n in self._tool_names.items() if k != inner.call_key}
        elif entry.kind in ("run_started", "run_resumed") or inner.kind == "answered":
            self.status = "interrupted"  # reported as running for as long as its claim is held
        elif entry.kind == "run_suspended" and entry.stop_reason is StopReason.AWAITING_INPUT:
            self.status = "awaiting_input"
        elif entry.kind == "run_ended":
            self.status = "idle"
        elif entry.kind == "user":
            self.title = self.title or one_line(entry.text, 80)
        elif entry.kind == "run_terms":
            self.offered = entry.offered
        elif entry.kind == "configured":
            self.config = entry

    def batch(
        self,
        entries: Sequence[Entry],
        times: Sequence[float],
        first_ref: int,
        delivered: Sequence[str] = (),
    ) -> Batch:
        rows, before = [], self.asked
        for entry, at in zip(entries, times, strict=True):
            inner = innermost(entry)
            name = self._tool_names.get(getattr(inner, "call_key", ""), "")
            self.apply(entry)
            row = EntryRow(at, transcript.encode(entry))
            if isinstance(inner, Spent):
                row = row._replace(tally="spent", label=inner.model)
            elif isinstance(inner, ToolMessage):
                row = row._replace(
                    tally="failed_tool" if inner.result.is_error else "tool", label=name
                )
            rows.append(row)
        return Batch(
            first_ref=first_ref,
            rows=rows,
            status=self.status,
            title=self.title,
            agent=self.config.agent,
            folder=self.config.options.get("working_directory"),
            configuration=transcript.encode(self.config),
            delivered=delivered,
            requests=dict.fromkeys(before.keys() - self.asked.keys())
            | {
                key: (request.id, transcript.encode(request))
                for key, request in self.asked.items()
                if before.get(key) is not request
            },
        )


def _as_asked(entry: Entry) -> PendingRequest:
    if isinstance(entry, ChildEntry):
        inner = _as_asked(entry.entry)
        return replace(inner, origin=(entry.child, *inner.origin))
    assert isinstance(entry, PendingRequest)
    return entry
