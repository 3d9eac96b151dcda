"""Search by meaning, for a host that gives an embedder."""

import heapq
import math
from array import array
from collections.abc import Iterable, Sequence
from operator import mul

MAX_VECTORS = 10_000  # each search reads them all
_NEAREST = 40


class Vectors:
    def __init__(self) -> None:
        self.count = 0
        """How many of the hidden passages have been dealt with."""
        self._by_passage: dict[int, array[float]] = {}

    def add(self, numbers: Iterable[int], vectors: Iterable[Sequence[float]]) -> None:
        self._by_passage.update(zip(numbers, map(_unit, vectors), strict=True))
        while len(self._by_passage) > MAX_VECTORS:
            del self._by_passage[next(iter(self._by_passage))]

    def nearness(self, vector: Sequence[float]) -> dict[int, float]:
        """Score the passages nearest to `vector`: 1 for the first, and 0 for an average one."""
        wanted = _unit(vector)
        cosines = [(sum(map(mul, wanted, v)), n) for n, v in [*self._by_passage.items()]]
        nearest = heapq.nlargest(_NEAREST, cosines)
        usual = sum(cosine for cosine, _ in cosines) / len(cosines) if len(cosines) > 1 else 0
        return {
            n: (cosine - usual) / (nearest[0][0] - usual) for cosine, n in nearest if cosine > usual
        }


def _unit(vector: Sequence[float]) -> "array[float]":
    length = math.hypot(*vector) or 1
    return array("f", [part / length for part in vector])
