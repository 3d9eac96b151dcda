"""The text that stands in for everything before a cut. Code writes it, so it cannot drift."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from andy_engine.context.digest import CallRecord, Digest, Said
from andy_engine.context.view import head_and_tail
from andy_engine.journal.plan import Plan
from andy_tools.support.frozen import frozen
from andy_tools.support.text import one_line, shorten

_HEADING = (
    "[Checkpoint] Earlier messages were replaced by this record. `recall` fetches any of them."
)
_REMAINING = (
    "## What remains\n"
    "Carry on from where this record and the messages after it end. The calls shown have "
    "already run: do not repeat them. When the request is met, give your final answer."
)


@frozen(kw_only=True)
class AgentCheckpointContext:
    """What a `checkpoint_factory` writes from."""

    objective: str
    corrections: tuple[str, ...]
    calls: tuple[CallRecord, ...]
    """Every call of this run so far."""
    plan: Plan | None
    notes: tuple[str, ...]
    working_directory: Path
    window_number: int
    total_turns: int
    default_text: str
    """What Andy would write, without the user's words, which it always puts first."""


class _Rows(Protocol):
    def __len__(self) -> int: ...

    def __reversed__(self) -> Iterator[Any]: ...


@frozen
class _Section:
    title: str
    rows: _Rows
    show: Callable[[Any], str] = str
    weight: int = 1

    def render(self, limit: int) -> str:
        """The newest rows that fit, and a count of the others."""
        if not self.rows:
            return ""
        title = f"## {self.title}\n"
        omitted = f"({len(self.rows)} older, left to recall)\n"
        room, shown = limit - len(title) - len(omitted) - 1, list[str]()
        if room < 0:
            return ""
        for row in reversed(self.rows):
            line = self.show(row) + "\n"
            if len(line) > room:
                if not shown and room > 40:
                    shown.append(shorten(line, room - 1) + "\n")
                break
            room -= len(line)
            shown.append(line)
        left = len(self.rows) - len(shown)
        count = f"({left} older, left to recall)\n" if left else ""
        return title + count + "".join(reversed(shown)) + "\n"


@frozen(kw_only=True)
class Situation:
    """What a record says beyond the digest."""

    plan: Plan | None
    summary: str
    state: str
    unread: Sequence[tuple[int, str]]
    """Results that the cut takes away before the model has seen them, by ref."""
    unfinished: str
    """Cut-off text that the cut takes away, and that the model must continue."""


def user_words(digest: Digest, keep_from: int) -> str:
    """The request and its corrections, verbatim. No limit cuts these."""
    first = "Previous request, now ended" if digest.has_ended else "Objective"
    sections = [
        f"## {'Later message from the user' if number else first}\n{said.text}\n\n"
        for number, said in enumerate(digest.requests)
        if said.ref < keep_from
    ]
    return f"{_HEADING}\n\n{''.join(sections)}"


def record(digest: Digest, now: Situation, limit: int) -> str:
    """Everything but the user's words, in at most `limit` characters."""
    closing = "" if digest.has_ended else f"## State\n{now.state}\n\n{_REMAINING}"
    if now.unfinished:
        closing += f"\n\n## The end of your cut-off reply\n…{now.unfinished[-limit // 5 - 1 :]}"
    notes = [f"{number}. {text}" for number, text in digest.notes.items()]
    unread = [
        f"[ref {ref}] {head_and_tail(text, limit // 5 // len(now.unread), ref)}"
        for ref, text in now.unread
    ]
    sections = [
        _Section("Earlier conversation", digest.earlier, _show_said, weight=3),
        _Section("Summary", [now.summary] if now.summary else [], weight=8),
        _Section("Plan", [now.plan] if now.plan and now.plan.items else [], weight=8),
        _Section("Your notes", notes, weight=24),
        _Section("Completed side effects: never repeat these", digest.side_effects, weight=6),
        _Section("Files touched", digest.files.items(), lambda file: "- {} ({})".format(*file)),
        _Section("Failed calls", digest.failures, weight=2),
        _Section("Completed reads and their outcomes", digest.reads, weight=2),
        _Section("Your remarks so far", digest.remarks, _show_said),
        _Section("Notices that still hold", [] if digest.has_ended else digest.notices, weight=3),
        _Section("Results of your latest calls", unread, weight=10),
    ]
    return shorten("".join(_share(sections, limit - len(closing))) + closing, limit)


def work_so_far(digest: Digest, limit: int = 4000) -> str:
    """The response of a run that was stopped before the model could answer."""
    remarks = _Section("What the model said", digest.remarks, lambda said: said.text)
    return "".join(_share([remarks, _Section("Work so far", digest.calls)], limit)).strip()


def _share(sections: Sequence[_Section], limit: int) -> list[str]:
    """Divide `limit` by weight, handing what a short section leaves to the longer ones."""
    texts = [section.render(limit) for section in sections]
    weight = sum(section.weight for section in sections)
    for place in sorted(range(len(texts)), key=lambda i: len(texts[i]) / sections[i].weight):
        section = sections[place]
        if len(texts[place]) > (share := limit * section.weight // weight):
            texts[place] = section.render(share)
        limit -= len(texts[place])
        weight -= section.weight
    return texts


def _show_said(said: Said) -> str:
    excerpt = one_line(said.text, 600 if said.speaker == "User" else 300)
    return f"- [ref {said.ref}] {said.speaker}: {excerpt}"
