"""A reply's text and reasoning, as blocks that begin, grow and end."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from andy_engine.events import types as events
from andy_engine.journal.identity import new_id
from andy_engine.web.waiting import result_of

Kind = Literal["text", "reasoning"]


class Piece(NamedTuple):
    stage: Literal["start", "delta", "end", "discard"]
    """After "discard", nothing that was shown of the reply is true."""
    kind: Kind
    id: str
    text: str = ""


class Draft:
    """Deltas can be missed or withdrawn, so the stored reply has the last word."""

    def __init__(self) -> None:
        self.last_id = ""
        """The id of the latest whole reply, which its block of text has too."""
        self._begin()

    def follow(self, event: events.Event) -> Iterator[Piece]:
        match event:
            case events.ReasoningDelta():
                yield from self._think(event.text)
            case events.TextDelta():
                yield from self._write(event.text)
            case events.ModelReplied(message=reply):
                if not reply.text.startswith(self._text):
                    yield from self.discard()
                yield from self._think("" if self._has_thought else reply.reasoning)
                yield from self._write(reply.text[len(self._text) :])
                yield from self._close()
                self.last_id = self._id
                self._begin()
            case _ if isinstance(event, events.AttemptDiscarded) or result_of(event):
                yield from self.discard()

    def discard(self) -> Iterator[Piece]:
        yield from self._close()
        if self._text or self._has_thought:
            yield Piece("discard", "text" if self._text else "reasoning", self._id)
        self._begin()

    def _begin(self) -> None:
        self._id, self._text, self._thought_id, self._has_thought = new_id(), "", "", False

    def _think(self, text: str) -> Iterator[Piece]:
        if text:
            if not self._thought_id:
                self._thought_id, self._has_thought = new_id(), True
                yield Piece("start", "reasoning", self._thought_id)
            yield Piece("delta", "reasoning", self._thought_id, text)

    def _write(self, text: str) -> Iterator[Piece]:
        if text:
            yield from self._end_thought()
            if not self._text:
                yield Piece("start", "text", self._id)
            self._text += text
            yield Piece("delta", "text", self._id, text)

    def _end_thought(self) -> Iterator[Piece]:
        if self._thought_id:
            yield Piece("end", "reasoning", self._thought_id)
            self._thought_id = ""

    def _close(self) -> Iterator[Piece]:
        yield from self._end_thought()
        if self._text:
            yield Piece("end", "text", self._id)
