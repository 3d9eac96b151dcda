"""The journal's readable entries, cut into pieces of a size to search and to quote."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from andy_engine.context.reading import readable
from andy_engine.journal.entries import CallRevised, Entry, RunResumed, RunStarted
from andy_engine.journal.messages import AssistantMessage, Notice, ToolMessage
from andy_engine.recall.words import unescaped
from andy_tools.support.text import one_line

_LABEL = re.compile(r"\[(?=\s*(ref\s|another conversation))", re.I)
_PASSAGE_CHARS = 500
_OVERLAP_CHARS = 120  # so that a phrase on a boundary is whole in one of the two


class Passage(NamedTuple):
    ref: int
    start: int
    end: int
    source: str
    """The entry's text, from `base` on."""
    speaker: str
    kind: str
    time: float | None
    """When its run started or resumed."""
    is_part: bool
    base: int = 0

    @property
    def text(self) -> str:
        return self.source[self.start - self.base : self.end - self.base]

    @property
    def quotation(self) -> str:
        """It cannot pass for the label of another."""
        return _LABEL.sub("(", unescaped(self.text))

    @property
    def place(self) -> str:
        """Only this conversation's entries have a ref that the model can use."""
        return f"ref {self.ref}" if self.ref >= 0 else "another conversation"

    def when(self, form: str) -> str:
        return "" if self.time is None else datetime.fromtimestamp(self.time, UTC).strftime(form)


@dataclass
class Cutter:
    """A fold that leaves out `tool`'s own calls and answers, which would echo."""

    tool: str
    names: dict[str, str] = field(default_factory=dict)
    time: float | None = None
    last_reply: int = -1

    def refused_by(self, entry: Entry, ref: int) -> range:
        """The refs of an answer that a hook sent back. A typed one is a call and its result."""
        is_refusal = isinstance(entry, Notice) and entry.topic == "answer_refused"
        return range(self.last_reply if is_refusal else ref, ref)

    def cut(self, entry: Entry, ref: int) -> list[Passage]:
        if entry.kind in ("turn_started", "spent", "call_started"):
            return []
        speaker, text = readable(entry) or ("", "")
        match entry:
            case RunStarted() | RunResumed():
                self.time = entry.timestamp
            case AssistantMessage():
                self.names, self.last_reply = {c.key: c.name for c in entry.tool_calls}, ref
                if set(self.names.values()) == {self.tool}:
                    text = entry.text
            case CallRevised():
                self.names[entry.call_key] = entry.name
            case ToolMessage():
                name = self.names.get(entry.call_key, "")
                speaker, text = f"tool result of {label(name)}", "" if name == self.tool else text
        spans = list(_spans(text))
        about = text, speaker, entry.kind, self.time, len(spans) > 1
        return [Passage(ref, start, end, *about) for start, end in spans]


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
