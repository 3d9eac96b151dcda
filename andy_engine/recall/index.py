"""The search engine, behind the few things that ranking asks of one."""

import sqlite3
import weakref
from collections.abc import Iterable, Sequence
from typing import Protocol

from andy_engine.recall.passages import Passage
from andy_engine.recall.words import TOKENIZER, quoted, spaced

SPEECH = ("user", "assistant", "refused")
NEIGHBOURS = ((1, 0.65), (-1, 0.45), (2, 0.4), (-2, 0.3))


class TextIndex(Protocol):
    """Its methods block. A phrase is folded text. With `is_stem` it matches a word's start."""

    def count(self, phrase: str, limit: int, is_stem: bool = False) -> int:
        """How many passages hold it, up to `limit`."""

    def newest(self, phrases: Sequence[str], limit: int) -> list[int]:
        """The passages that hold all of `phrases`, newest first."""

    def scores(self, phrase: str, is_stem: bool = False) -> list[tuple[int, float]]:
        """Every passage that holds it, with its BM25 score."""

    def neighbours(self, number: int) -> Iterable[tuple[int, float]]:
        """The passages that one which was scored lends its words to, each with a share."""

    def passages(self, numbers: Sequence[int]) -> dict[int, Passage]:
        """Those of them that may be shown."""


class MemoryWords:
    """FTS5 in memory. It keeps no text, since the journal has that."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute(
            f"""CREATE VIRTUAL TABLE p USING fts5(t, content='', tokenize="{TOKENIZER}")"""
        )

    def add(self, passages: Iterable[tuple[int, str]]) -> None:
        rows = ((number, spaced(text)) for number, text in passages)
        with self._db:
            self._db.executemany("INSERT INTO p(rowid, t) VALUES (?, ?)", rows)

    def count(self, phrase: str, limit: int, is_stem: bool = False) -> int:
        query = "SELECT count(*) FROM (SELECT 1 FROM p WHERE p MATCH ? LIMIT ?)"
        return int(self._db.execute(query, (quoted(phrase, is_stem), limit)).fetchone()[0])

    def newest(self, phrases: Sequence[str], limit: int) -> list[int]:
        query = "SELECT rowid FROM p WHERE p MATCH ? ORDER BY rowid DESC LIMIT ?"
        match = " ".join(quoted(phrase, False) for phrase in phrases)
        return [number for (number,) in self._db.execute(query, (match, limit)).fetchall()]

    def scores(self, phrase: str, is_stem: bool = False) -> list[tuple[int, float]]:
        query = "SELECT rowid, -bm25(p) FROM p WHERE p MATCH ?"
        return self._db.execute(query, (quoted(phrase, is_stem),)).fetchall()
