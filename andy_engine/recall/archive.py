"""The hidden part of one conversation, indexed as it leaves the view."""

import heapq
import threading
from collections.abc import Container, Iterator, Mapping, Sequence

from andy_engine.journal.entries import Entry
from andy_engine.recall import ranking
from andy_engine.recall.embeddings import Vectors
from andy_engine.recall.index import SqliteIndex, TextIndex
from andy_engine.recall.passages import Passage, Passages
from andy_engine.recall.words import folded

_SPEECH = ("user", "assistant")
_NEIGHBOURS = ((1, 0.65), (-1, 0.45), (2, 0.4), (-2, 0.3))
_WEAKEST = 0.12  # of the best score
_MEANING_SHARE = 0.5  # of the best score by words, for the passage that is nearest in meaning


class Archive:
    """Its methods block, and may be called from any thread."""

    def __init__(self, start: int, tool: str) -> None:
        self.passages = Passages(start, tool)
        self.hidden: list[int] = []
        """The numbers of the indexed passages, in the order that they were hidden."""
        self.vectors = Vectors()
        self._index: TextIndex = SqliteIndex()
        self._in_view: set[int] = set()
        self._lock = threading.Lock()

    def catch_up(self, entries: Sequence[Entry], end: int, left_out: Container[int]) -> None:
        """`left_out` are the refs that the model sees whole, or must never see."""
        with self._lock:
            passages, known = self.passages.all, len(self.passages.all)
            self.passages.catch_up(entries, end)
            waiting = [*sorted(self._in_view), *range(known, len(passages))]
            self._in_view = {n for n in waiting if passages[n].ref in left_out}
            leaving = [n for n in waiting if n not in self._in_view]
            self._index.add((n, folded(passages[n].text)) for n in leaving)
            self.hidden += leaving

    def search(self, query: str, nearness: Mapping[int, float]) -> list[Passage]:
        """The best first, and before all others those that hold the query exactly."""
        query, passages = " ".join(folded(query).split()), self.passages.all
        with self._lock:
            scores = ranking.scored(self._index, query, self._neighbours)
            with_phrase = (
                self._index.newest([query], ranking.MAX_RESULTS) if len(query) < 500 else []
            )
        best = max(scores.values(), default=1.0)
        for number, near in nearness.items():
            scores[number] = scores.get(number, 0) + best * _MEANING_SHARE * near
        for number in with_phrase:
            is_exact = query in " ".join(folded(passages[number].text).split())
            scores[number] = best * (4 if is_exact else 2) + scores.get(number, 0) * (not is_exact)
        strong = ((score, n) for n, score in scores.items() if score >= best * _WEAKEST)
        return [passages[number] for _, number in heapq.nlargest(ranking.MAX_RESULTS, strong)]

    def _neighbours(self, number: int) -> Iterator[tuple[int, float]]:
        passages = self.passages.all
        for step, share in _NEIGHBOURS if passages[number].kind in _SPEECH else ():
            other = number + step
            is_hidden = 0 <= other < len(passages) and other not in self._in_view
            if is_hidden and passages[other].kind in _SPEECH:
                yield other, share
