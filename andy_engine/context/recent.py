"""A list that keeps only its end, so that a fold does not grow with the journal."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

from andy_tools.support.frozen import frozen

_MAX_CHARS = 200_000


class Placed(Protocol):
    @property
    def ref(self) -> int: ...


T = TypeVar("T", bound=Placed)


@frozen
class Said:
    ref: int
    text: str


class Recent(Generic[T]):
    """Its length counts what it has dropped, which a listing reports as left to `recall`."""

    def __init__(self, limit: int) -> None:
        self.kept: list[T] = []
        self.dropped = 0
        self._limit = limit
        self._chars = 0

    def __len__(self) -> int:
        return self.dropped + len(self.kept)

    def __reversed__(self) -> Iterator[T]:
        return reversed(self.kept)

    def append(self, item: T) -> None:
        self.kept.append(item)
        self._chars += _chars_of(item)
        while len(self.kept) > (self._limit if self._chars <= _MAX_CHARS else 1):
            self._chars -= _chars_of(self.kept.pop(0))
            self.dropped += 1

    def before(self, ref: int) -> "Recent[T]":
        return self._part(0, bisect_left(self.kept, ref, key=lambda item: item.ref))

    def last(self, count: int) -> "Recent[T]":
        return self._part(max(len(self.kept) - count, 0), len(self.kept))

    def _part(self, start: int, end: int) -> "Recent[T]":
        part: Recent[T] = Recent(self._limit)
        part.kept, part.dropped = self.kept[start:end], self.dropped + start
        return part


def _chars_of(item: object) -> int:
    """No listing shows much more of one row than this counts."""
    return min(len(item.text), _MAX_CHARS // 10) if isinstance(item, Said) else 0
