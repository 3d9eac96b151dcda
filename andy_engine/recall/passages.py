"""The journal's readable entries, cut into pieces of a size to search and to quote."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from andy_engine.context.reading import readable
from andy_engine.journal.entries import CallRevised, Entry, RunResumed, RunStarted
from andy_engine.journal.messages import AssistantMessage, Notice, ToolMessage
from andy_engine.recall.words import unescaped
from andy_tools.support.text import one_line

_LABEL = re.compile(r"\[(?=\s*ref\s)", re.I)
_PASSAGE_CHARS = 500
_OVERLAP_CHARS = 120  # so that a phrase on a boundary is whole in one of the two


class Passage(NamedTuple):
    ref: int
    start: int
    end: int
    whole: str
    """The entry's text."""
    speaker: str
    kind: str
    time: float | None
    """When its run started or resumed."""

    @property
    def text(self) -> str:
        return self.whole[self.start : self.end]

    @property
    def quotation(self) -> str:
        """It cannot pass for the label of another."""
        return _LABEL.sub("(", unescaped(self.text))

    def when(self, form: str) -> str:
        return "" if self.time is None else datetime.fromtimestamp(self.time, UTC).strftime(form)


class Passages:
    """A fold that leaves out `tool`'s own calls and answers, which would echo."""

    def __init__(self, start: int, tool: str) -> None:
        self.all: list[Passage] = []
        self.refused: set[int] = set()
        """The refs of answers that a hook sent back."""
        self._seen = start
        self._tool = tool
        self._names: dict[str, str] = {}
        self._time: float | None = None
        self._last_reply = -1

    def catch_up(self, entries: Sequence[Entry], end: int) -> None:
        for ref in range(self._seen, end):
            if (entry := entries[ref]).kind not in ("turn_started", "spent", "call_started"):
                self.all += self._apply(entry, ref)
        self._seen = max(end, self._seen)

    def _apply(self, entry: Entry, ref: int) -> Iterator[Passage]:
        speaker, text = readable(entry) or ("", "")
        match entry:
            case RunStarted() | RunResumed():
                self._time = entry.timestamp
            case AssistantMessage():
                self._names, self._last_reply = {c.key: c.name for c in entry.tool_calls}, ref
                if set(self._names.values()) == {self._tool}:
                    text = entry.text
            case CallRevised():
                self._names[entry.call_key] = entry.name
            case ToolMessage():
                name = self._names.get(entry.call_key, "")
                speaker, text = f"tool result of {label(name)}", "" if name == self._tool else text
            case Notice(topic="answer_refused"):
                self.refused.update(range(self._last_reply, ref))  # a typed one is a call
        return (Passage(ref, *span, text, speaker, entry.kind, self._time) for span in _spans(text))


def label(name: str) -> str:
    return one_line(name, 64).replace("]", ")")


def _spans(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    while len(text) - start > _PASSAGE_CHARS + 2 * _OVERLAP_CHARS:
        cut = _after_word(text, start + _PASSAGE_CHARS)
        yield start, _after_word(text, cut + _OVERLAP_CHARS)
        start = cut
    if text:
        yield start, len(text)


def _after_word(text: str, place: int) -> int:
    return text.find(" ", place, place + _OVERLAP_CHARS // 2) + 1 or place
