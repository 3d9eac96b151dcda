"""The hidden part of one conversation, indexed as it leaves the view."""

import asyncio
import threading
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple, Protocol

from andy_engine.journal.entries import Entry
from andy_engine.recall.embeddings import MAX_VECTORS, Vectors
from andy_engine.recall.index import NEIGHBOURS, SPEECH, MemoryWords
from andy_engine.recall.passages import Cutter, Passage
from andy_engine.recall.ranking import ranked
from andy_engine.recall.words import folded


class Reach(NamedTuple):
    """What a search covers."""

    end: int
    left_out: Set[int]
    """The refs that the model sees whole, or must never see."""
    other_sessions: bool = False


class Archive(Protocol):
    vectors: Vectors

    async def catch_up(self, reach: Reach) -> None: ...

    async def search(self, query: str, nearness: Mapping[int, float]) -> list[Passage]:
        """Within the reach that it last caught up with."""

    async def unembedded(self, limit: int) -> tuple[list[tuple[int, Passage]], int]:
        """The next passages that lack vectors, by number, and the new `vectors.count`."""


class MemoryArchive(MemoryWords):
    """For a conversation whose `entries`, from `first_ref` on, are all in memory."""

    def __init__(self, entries: Sequence[Entry], start: int, tool: str, first_ref: int = 0) -> None:
        super().__init__()
        self.vectors = Vectors()
        self._entries, self._first_ref, self._seen = entries, first_ref, start
        self._cutter = Cutter(tool)
        self._all: list[Passage] = []
        self._hidden: list[int] = []
        """The numbers of the indexed passages, in the order that they were hidden."""
        self._in_view: set[int] = set()
        self._refused: set[int] = set()
        self._lock = threading.Lock()

    async def catch_up(self, reach: Reach) -> None:
        await asyncio.to_thread(self._catch_up, reach)

    async def search(self, query: str, nearness: Mapping[int, float]) -> list[Passage]:
        def search() -> list[Passage]:
            with self._lock:
                return ranked(self, query, nearness)

        return await asyncio.to_thread(search)

    async def unembedded(self, limit: int) -> tuple[list[tuple[int, Passage]], int]:
        start = max(self.vectors.count, len(self._hidden) - MAX_VECTORS)
        numbers = self._hidden[start : start + limit]
        return [(number, self._all[number]) for number in numbers], start + len(numbers)

    def neighbours(self, number: int) -> Iterator[tuple[int, float]]:
        passages = self._all
        for step, share in NEIGHBOURS if passages[number].kind in SPEECH else ():
            other = number + step
            is_hidden = 0 <= other < len(passages) and other not in self._in_view
            if is_hidden and passages[other].kind in SPEECH:
                yield other, share

    def passages(self, numbers: Sequence[int]) -> dict[int, Passage]:
        found = {number: self._all[number] for number in numbers}
        return {
            n: p._replace(kind="refused") if p.ref in self._refused else p for n, p in found.items()
        }

    def _catch_up(self, reach: Reach) -> None:
        with self._lock:
            known = len(self._all)
            for ref in range(self._seen, reach.end):
                entry = self._entries[ref - self._first_ref]
                self._refused.update(self._cutter.refused_by(entry, ref))
                self._all += self._cutter.cut(entry, ref)
            self._seen = max(reach.end, self._seen)
            waiting = [*sorted(self._in_view), *range(known, len(self._all))]
            self._in_view = {n for n in waiting if self._all[n].ref in reach.left_out}
            leaving = [n for n in waiting if n not in self._in_view]
            self.add((n, folded(self._all[n].text)) for n in leaving)
            self._hidden += leaving
