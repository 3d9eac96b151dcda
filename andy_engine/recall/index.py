"""The search engine, behind the few things that ranking asks of one."""

import sqlite3
import weakref
from collections.abc import Iterable, Sequence
from typing import Protocol

from andy_engine.recall.words import spaced

_TOKENIZER = "porter unicode61 categories 'L* N* Co M*'"


class TextIndex(Protocol):
    """Its methods block. A phrase is folded text. With `is_stem` it matches a word's start."""

    def add(self, passages: Iterable[tuple[int, str]]) -> None: ...

    def count(self, phrase: str, limit: int, is_stem: bool = False) -> int:
        """How many passages hold it, up to `limit`."""

    def newest(self, phrases: Sequence[str], limit: int) -> list[int]:
        """The passages that hold all of `phrases`, newest first."""

    def scores(self, phrase: str, is_stem: bool = False) -> list[tuple[int, float]]:
        """Every passage that holds it, with its BM25 score."""


class SqliteIndex:
    """FTS5 in memory. It keeps no text, since the journal has that."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute(
            f"""CREATE VIRTUAL TABLE p USING fts5(t, content='', tokenize="{_TOKENIZER}")"""
        )

    def add(self, passages: Iterable[tuple[int, str]]) -> None:
        rows = ((number, spaced(text)) for number, text in passages)
        with self._db:
            self._db.executemany("INSERT INTO p(rowid, t) VALUES (?, ?)", rows)

    def count(self, phrase: str, limit: int, is_stem: bool = False) -> int:
        query = "SELECT count(*) FROM (SELECT 1 FROM p WHERE p MATCH ? LIMIT ?)"
        return int(self._db.execute(query, (_quoted(phrase, is_stem), limit)).fetchone()[0])

    def newest(self, phrases: Sequence[str], limit: int) -> list[int]:
        query = "SELECT rowid FROM p WHERE p MATCH ? ORDER BY rowid DESC LIMIT ?"
        match = " ".join(_quoted(phrase, False) for phrase in phrases)
        return [number for (number,) in self._db.execute(query, (match, limit)).fetchall()]

    def scores(self, phrase: str, is_stem: bool = False) -> list[tuple[int, float]]:
        query = "SELECT rowid, -bm25(p) FROM p WHERE p MATCH ?"
        return self._db.execute(query, (_quoted(phrase, is_stem),)).fetchall()


def _quoted(phrase: str, is_stem: bool) -> str:
    """So that nothing in it is FTS5's syntax."""
    return '"{}"{}'.format(spaced(phrase).replace('"', " "), "*" * is_stem)
