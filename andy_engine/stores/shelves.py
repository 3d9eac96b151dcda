"""The statements behind recall: each session's passages, and the search engine over them."""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

from andy_engine.recall.index import NEIGHBOURS, SPEECH
from andy_engine.recall.passages import Passage
from andy_engine.recall.words import folded, quoted, spaced
from andy_engine.stores.spaces import Space, within
from andy_engine.stores.sql import Sql

_PLACES = 1 << 32  # on one shelf
_EMPTIED_AT_ONCE = 500
_MAX_STALE = 200
_CLEARED = '{"kind":"cleared"}'
_NOT_IN_A_WORD = re.compile(r"[^\w\u0900-\u0eff\u1000-\u109f\u1780-\u17ff]+|_")
_ABOUT = "ref, start, start + chars, text, speaker, kind, at, is_part"


class Shelf(NamedTuple):
    id: int
    indexed_to: int
    cleared_at: int
    settled_to: int
    """A hook may yet refuse what comes after, so no other session is shown it."""
    passages: int
    chars: int
    state: str


class Addition(NamedTuple):
    """What indexing some more entries gave."""

    passages: Sequence[Passage]
    withdrawn: Sequence[int]
    refused: Sequence[int]
    """The refs of earlier passages that these entries take back, or mark."""
    shelf: Shelf


class Shelves:
    """One transaction. It may be tried again, so each method is repeatable."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def of(self, session: str) -> Shelf | None:
        query = f"SELECT {', '.join(Shelf._fields)} FROM andy_shelves WHERE session_id = ?"
        return (row := self._sql.one(query, session)) and Shelf(*row)

    def open(self, session: str) -> Shelf | None:
        """None if the session has been deleted."""
        if self._sql.one("SELECT 1 FROM andy_sessions WHERE id = ? FOR UPDATE", session):
            insert = "INSERT INTO andy_shelves (session_id) VALUES (?) ON CONFLICT DO NOTHING"
            self._sql.run(insert, session)
        return self.of(session)

    def add(self, before: Shelf, added: Addition, space: Space) -> bool:
        """False if another process has got there first."""
        if not self._sql.run(
            "UPDATE andy_shelves SET indexed_to = ?, cleared_at = ?, settled_to = ?, passages = ?,"
            " chars = ?, state = ? WHERE id = ? AND indexed_to = ? AND session_id IS NOT NULL",
            *(*added.shelf[1:], before.id, before.indexed_to),
        ).rowcount:
            return False
        scope = f"{_scope(before.id)} {_scope(space)}"
        rows = [
            (n, p.ref, p.kind, len(p.text), p.start, p.is_part, p.speaker, p.time, scope, p.text)
            for n, p in enumerate(added.passages, before.id * _PLACES + before.passages)
        ]
        insert = "INSERT INTO andy_passages VALUES {rows}"
        if self._sql.is_postgres:
            shape = f"({'?,' * 10} to_tsvector('english', ?) || ?::tsvector)"
            marked = " ".join(f"#{word}" for word in scope.split())  # no query can spell these
            self._sql.with_rows(insert, [(*r, _bare(folded(r[-1])), marked) for r in rows], shape)
        else:
            self._sql.with_rows(insert, [(*row, _differing_words(row[-1])) for row in rows])
        own = "WHERE id >= ? AND id < ? AND ref = ?"
        end = before.id * _PLACES + added.shelf.passages
        recent = max(end - len(rows) - 5000, before.id * _PLACES), end
        for ref in added.withdrawn:
            self._sql.run(f"DELETE FROM andy_passages {own}", *recent, ref)
        for ref in added.refused:
            self._sql.run(f"UPDATE andy_passages SET kind = 'refused' {own}", *recent, ref)
        return True

    def stale(self, space: Space) -> list[str]:
        """An owner's sessions that have entries yet to be indexed, the latest first."""
        where, values = within(space, "s.id")
        query = (
            "SELECT s.id FROM andy_sessions s LEFT JOIN andy_shelves ON session_id = s.id"
            f" WHERE {where} AND length > coalesce(indexed_to, 0) ORDER BY updated DESC LIMIT ?"
        )
        return [session for (session,) in self._sql.all(query, *values, _MAX_STALE)]

    def passages(self, shelf: Shelf, start: int, end: int) -> list[tuple[int, Passage]]:
        query = f"SELECT id, {_ABOUT} FROM andy_passages WHERE id >= ? AND id < ? ORDER BY id"
        rows = self._sql.all(query, shelf.id * _PLACES + start, shelf.id * _PLACES + end)
        return [(number, _passage(about)) for number, *about in rows]

    def index(self, own: Shelf, left_out: Set[int], space: Space | None) -> "StoredIndex":
        """Over one shelf or, with `space`, over all of an owner's."""
        shelves = [own]
        if space is not None:
            where, values = within(space, "s.id")
            query = (
                "SELECT h.id, indexed_to, cleared_at, settled_to, passages, chars, ''"
                " FROM andy_sessions s JOIN andy_shelves h ON h.session_id = s.id"
                f" WHERE {where} AND h.id <> ? AND NOT EXISTS (SELECT 1 FROM andy_entries e"
                " WHERE e.session_id = s.id AND e.ref >= indexed_to AND e.data = ?)"
            )
            shelves += [Shelf(*row) for row in self._sql.all(query, *values, own.id, _CLEARED)]
        return StoredIndex(self._sql, shelves, left_out, _scope(space or own.id))

    def empty_some(self) -> bool:
        """Take passages off the shelves of deleted sessions. False once there are none."""
        shelves = self._sql.all("SELECT id FROM andy_shelves WHERE session_id IS NULL LIMIT 20")
        for (shelf,) in shelves:
            if (
                self._sql.run(
                    "DELETE FROM andy_passages WHERE id IN"
                    " (SELECT id FROM andy_passages WHERE id >= ? AND id < ? LIMIT ?)",
                    *(shelf * _PLACES, (shelf + 1) * _PLACES, _EMPTIED_AT_ONCE),
                ).rowcount
                >= _EMPTIED_AT_ONCE
            ):
                break
            self._sql.run("DELETE FROM andy_shelves WHERE id = ?", shelf)
        return bool(shelves)

    def rewrite_some(self, is_first: bool) -> bool:
        """FTS5 keeps a deleted word until its part of the index is merged. False once all is."""
        if self._sql.is_postgres:
            return False
        changes: int = self._sql.driver.total_changes
        merge = "INSERT INTO andy_words (andy_words, rank) VALUES ('merge', ?)"
        self._sql.run(merge, -200 if is_first else 200)
        return bool(self._sql.driver.total_changes - changes > 1)


class StoredIndex:
    """It scores by itself, since the engines' own figures would count other owners' words."""

    def __init__(self, sql: Sql, shelves: Sequence[Shelf], left_out: Set[int], scope: str) -> None:
        self._sql, self._left_out, self._scope = sql, left_out, scope
        self._own = shelves[0].id
        self._shelves = {shelf.id: shelf for shelf in shelves}
        self._size = max(sum(shelf.passages for shelf in shelves), 1)
        self._usual_chars = max(sum(shelf.chars for shelf in shelves) / self._size, 1)
        self._kinds: dict[int, str] = {}
        """Of the passages that matched. One that may not be shown has an empty one."""
        self._matches: dict[tuple[str, bool], list[Any]] = {}

    def count(self, phrase: str, limit: int, is_stem: bool = False) -> int:
        matches, values = self._matching([phrase], is_stem)
        if (
            self._sql.one(f"SELECT count(*) FROM ({matches} LIMIT ?) AS m", *values, limit)[0]
            >= limit
        ):
            return limit
        self._matches[phrase, is_stem] = found = self._found(matches, values)
        return len(found)

    def newest(self, phrases: Sequence[str], limit: int) -> list[int]:
        matches, values = self._matching(phrases, False)
        found = self._found(f"{matches} ORDER BY 1 DESC LIMIT ?", (*values, limit))
        return sorted((number for number, _ in found), reverse=True)

    def scores(self, phrase: str, is_stem: bool = False) -> list[tuple[int, float]]:
        found = self._matches[phrase, is_stem]
        rarity = math.log(max((self._size - len(found) + 0.5) / (len(found) + 0.5), 1))
        return [(n, rarity * 2.2 / (1.3 + 0.9 * chars / self._usual_chars)) for n, chars in found]

    def neighbours(self, number: int) -> Iterator[tuple[int, float]]:
        for step, share in NEIGHBOURS if self._kinds[number] in SPEECH else ():
            if self._kinds.get(number + step, SPEECH[0]) in SPEECH:
                yield number + step, share

    def passages(self, numbers: Sequence[int]) -> dict[int, Passage]:
        query = f"SELECT id, {_ABOUT} FROM andy_passages WHERE id IN ({{rows}})"
        found = {}
        for number, *about in self._sql.with_rows(query, [(n,) for n in numbers], "?"):
            if self._is_shown(number, (passage := _passage(about)).ref, passage.kind):
                shelf = number // _PLACES
                elsewhere = -(shelf * _PLACES + passage.ref)
                found[number] = passage if shelf == self._own else passage._replace(ref=elsewhere)
        return found

    def _is_shown(self, number: int, ref: int, kind: str) -> bool:
        if (shelf := self._shelves.get(number // _PLACES)) is None or ref < shelf.cleared_at:
            return False
        if shelf.id == self._own:
            return ref not in self._left_out
        return ref < shelf.settled_to and kind in ("user", "assistant", "tool")

    def _found(self, matches: str, values: Sequence[object]) -> list[tuple[int, int]]:
        found = []
        query = f"SELECT id, ref, kind, chars FROM andy_passages WHERE id IN ({matches})"
        for number, ref, kind, chars in self._sql.all(query, *values):
            self._kinds[number] = kind if (is_shown := self._is_shown(number, ref, kind)) else ""
            found += [(number, chars)] * is_shown
        return found

    def _matching(self, phrases: Sequence[str], is_stem: bool) -> tuple[str, Sequence[object]]:
        """A query for the ids of the passages that hold every phrase, and its values."""
        if not self._sql.is_postgres:
            wanted = " ".join(quoted(phrase, is_stem) for phrase in phrases)
            match = f"scope: {self._scope} AND words: ({wanted})"
            return "SELECT rowid FROM andy_words WHERE andy_words MATCH ?", [match]
        words = [_bare(phrase) for phrase in phrases]
        each = "phraseto_tsquery('english', ?)"
        if is_stem:
            each, words = (
                "to_tsquery('simple', ?)",
                [f"{w.replace(' ', '<->')}:*" if w else "" for w in words],
            )
        wanted = " && ".join([each] * len(words))
        # A query of only common words is empty, and the scope alone must not then match.
        where = f"numnode({wanted}) > 0 AND words @@ ({wanted} && ?::tsquery)"
        return f"SELECT id FROM andy_passages WHERE {where}", [*words, *words, f"#{self._scope}"]


def _scope(of: int | Space) -> str:
    """A word that each passage of a shelf, or of an owner, is indexed under."""
    if isinstance(of, int):
        return f"andy{of}s0"
    return f"andy{hashlib.sha256(of.prefix.encode()).hexdigest()[:20]}o0" if of.owner else ""


def _passage(about: Sequence[Any]) -> Passage:
    ref, start, end, text, speaker, kind, time, is_part = about
    return Passage(ref, start, end, text, speaker, kind, time, bool(is_part), start)


def _differing_words(text: str) -> str | None:
    return None if (words := spaced(folded(text))) == text.lower() and text.isascii() else words


def _bare(text: str) -> str:
    """Only words, which PostgreSQL would otherwise read as addresses, paths and tags."""
    return _NOT_IN_A_WORD.sub(" ", spaced(text)).strip()
