"""The statements behind journals: their entries, their blobs and their snapshots."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from andy_engine.stores.errors import ClaimLostError, NoSessionError, StoreError
from andy_engine.stores.notices import announce
from andy_engine.stores.post import Post
from andy_engine.stores.records import NO_FLAGS, Append, Batch, Flags, Heading, StoredRow
from andy_engine.stores.sql import Sql, marks

PAGE_ROWS = 500
_PAGE_BLOBS = 8
_FLAGS = "has_mail, must_cancel, next_arrival"
# This is the fence: it matches only the present holder, at the length that the holder expects.
_ADVANCE = (
    "UPDATE andy_sessions SET length = v.column1, updated = v.column2, lease_until = v.column3"
    " FROM (VALUES {rows}) AS v WHERE id = v.column4 AND token = v.column5 AND length = v.column6"
    f" RETURNING id, token, {_FLAGS}"
)
# The same for one session with no flag raised, which costs less.
_ADVANCE_ONE = (
    "UPDATE andy_sessions SET length = ?, updated = ?, lease_until = ? WHERE id = ? AND token = ?"
    " AND length = ? AND NOT (has_mail OR must_cancel) AND next_arrival IS NULL"
)
_END_CLAIMS = "UPDATE andy_sessions SET token = NULL, owner = NULL WHERE id IN ({rows})"
_SET_HEADING = f"UPDATE andy_sessions SET {' = ?, '.join(Heading._fields)} = ? WHERE id = ?"
_INSERT = "INSERT INTO andy_entries (session_id, ref, at, data, tally, label, blobs) VALUES {rows}"


class Journals:
    """One transaction. It may be tried again, so each method is repeatable."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def append(self, appends: Sequence[Append]) -> list[Flags | StoreError]:
        moves = [
            (batch.first_ref + len(batch.rows), now, until, session, token, batch.first_ref)
            for session, token, batch, now, until, _ in appends
        ]
        if len(moves) == 1 and self._sql.run(_ADVANCE_ONE, *moves[0]).rowcount:
            passed = {moves[0][3:5]: NO_FLAGS}
        else:
            passed = {row[:2]: Flags(*row[2:]) for row in self._sql.with_rows(_ADVANCE, moves)}
        outcomes: list[Flags | StoreError] = []
        batches, ending = [], list[tuple[str]]()
        for each in appends:
            if (flags := passed.get(each[:2])) is not None:
                batches.append((each.session, each.batch))
                ending += [each[:1]] if each.is_last and flags == NO_FLAGS else ()
            outcomes.append(flags or self._refusal(each))
        self.store(batches)
        for place, each in enumerate(appends):
            if (each.batch.delivered or each.batch.arrived) and each[:2] in passed:
                query = f"SELECT {_FLAGS} FROM andy_sessions WHERE id = ?"
                left = Flags(*self._sql.one(query, each.session))
                outcomes[place] = left if left != NO_FLAGS or not each.is_last else passed[each[:2]]
        if ending:
            self._sql.with_rows(_END_CLAIMS, ending, "?")
        if self._sql.is_postgres:
            announce(self._sql, "grew", [session for session, _ in batches])
        return outcomes

    def store(self, batches: Sequence[tuple[str, Batch]]) -> None:
        rows = [
            (session, ref, *row[:4], self._hashes(session, row.parts) if row.parts else None)
            for session, batch in batches
            for ref, row in enumerate(batch.rows, batch.first_ref)
        ]
        self._sql.with_rows(_INSERT, rows)
        for session, batch in batches:
            if (
                batch.heading
                or batch.requests
                or batch.receipts
                or batch.delivered
                or batch.arrived
            ):
                self._store_beside(session, batch)

    def length(self, session: str) -> int:
        if (row := self._sql.one("SELECT length FROM andy_sessions WHERE id = ?", session)) is None:
            raise NoSessionError(f"There is no session {session!r}.")
        return int(row[0])

    def page(self, session: str, start: int, end: int | None) -> tuple[list[StoredRow], int]:
        """The next few rows from `start`, and where the journal or the wanted part ends."""
        end = min(length := self.length(session), length if end is None else end)
        rows = self._sql.all(
            "SELECT at, data, blobs FROM andy_entries"
            " WHERE session_id = ? AND ref >= ? AND ref < ? ORDER BY ref",
            *(session, start, stop := min(end, start + PAGE_ROWS)),
        )
        if len(rows) < stop - start:
            raise StoreError(f"Session {session!r} is damaged: some of its entries are missing.")
        heavy = [place for place, (_, _, hashes) in enumerate(rows) if hashes]
        if len(heavy) > _PAGE_BLOBS:
            del rows[heavy[_PAGE_BLOBS] :]
        return [StoredRow(at, data, self._parts(hashes)) for at, data, hashes in rows], end

    def mark(self, session: str, length: int) -> str:
        """Tells the first `length` entries from those of another journal with the same id."""
        query = "SELECT at, substr(data, 1, 500) FROM andy_entries WHERE session_id = ? AND ref = ?"
        return hashlib.sha256(repr(self._sql.one(query, session, length - 1)).encode()).hexdigest()

    def snapshot(self, session: str, kind: str, most: int | None) -> tuple[int, bytes, str] | None:
        """The latest of no more than `most` entries: its length and data, and their mark."""
        length = self.length(session)
        row = self._sql.one(
            "SELECT length, data FROM andy_snapshots WHERE session_id = ? AND kind = ?"
            " AND length <= ? ORDER BY length DESC LIMIT 1",
            *(session, kind, length if most is None else min(most, length)),
        )
        return row and (row[0], row[1], self.mark(session, row[0]))

    def save_snapshot(
        self, session: str, kind: str, length: int, mark: str, data: bytes, spacing: int
    ) -> None:
        self._lock(session)
        if self.mark(session, length) != mark:
            return
        stale = "DELETE FROM andy_snapshots WHERE session_id = ? AND kind LIKE ? AND kind <> ?"
        self._sql.run(stale, session, f"{kind.split()[0]} %", kind)  # those of other versions
        own = "FROM andy_snapshots WHERE session_id = ? AND kind = ?"
        # The first in each stretch stays, to read the session from there. Ref 0 needs none.
        stretch = length // spacing * spacing
        query = f"SELECT min(length) {own} AND length >= ?"
        (first,) = self._sql.one(query, session, kind, stretch) if stretch else (-1,)
        oldest = length if first is None else min(first + 1, length)
        self._sql.run(f"DELETE {own} AND length BETWEEN ? AND ?", session, kind, oldest, length)
        self._sql.run("INSERT INTO andy_snapshots VALUES (?, ?, ?, ?)", session, kind, length, data)

    def blobs(self, hashes: Iterable[str]) -> dict[str, bytes]:
        query = "SELECT hash, data FROM andy_blobs WHERE hash = ?"
        return dict(row for digest in set(hashes) for row in self._sql.all(query, digest))

    def save_blobs(self, session: str, blobs: Mapping[str, bytes]) -> None:
        self._lock(session)
        for digest, data in sorted(blobs.items()):
            # The lock keeps the blob from being deleted with another session meanwhile.
            if not self._sql.one("SELECT 1 FROM andy_blobs WHERE hash = ? FOR UPDATE", digest):
                self._sql.run(
                    "INSERT INTO andy_blobs VALUES (?, ?) ON CONFLICT DO NOTHING", digest, data
                )
            self._sql.run(
                "INSERT INTO andy_blob_uses VALUES (?, ?) ON CONFLICT DO NOTHING", session, digest
            )

    def remove(self, sessions: Sequence[str]) -> None:
        own = f"WHERE session_id IN ({marks(sessions)})"
        for table in ("andy_entries", "andy_snapshots"):
            self._sql.run(f"DELETE FROM {table} {own}", *sessions)
        used = self._sql.all(f"DELETE FROM andy_blob_uses {own} RETURNING hash", *sessions)
        for (digest,) in sorted(set(used)):
            self._sql.all("SELECT 1 FROM andy_blobs WHERE hash = ? FOR UPDATE", digest)
            if not self._sql.one("SELECT 1 FROM andy_blob_uses WHERE hash = ? LIMIT 1", digest):
                self._sql.run("DELETE FROM andy_blobs WHERE hash = ?", digest)

    def _lock(self, session: str) -> None:
        if not self._sql.one("SELECT 1 FROM andy_sessions WHERE id = ? FOR UPDATE", session):
            raise NoSessionError(f"There is no session {session!r}.")

    def _refusal(self, append: Append) -> Flags | StoreError:
        session, token, batch = append[:3]
        query = f"SELECT length, token, {_FLAGS} FROM andy_sessions WHERE id = ? AND last_token = ?"
        if (row := self._sql.one(query, session, token)) is None:
            return ClaimLostError(f"Session {session!r} was taken over by another process.")
        if row[0] != batch.first_ref + len(batch.rows):  # else a commit's reply was lost
            return StoreError(f"Session {session!r} is not as long as its owner expects.")
        return NO_FLAGS if row[1] is None else Flags(*row[2:])

    def _store_beside(self, session: str, batch: Batch) -> None:
        run = self._sql.run
        if batch.heading is not None:
            run(_SET_HEADING, *batch.heading, session)
        for key, asked in batch.requests.items():
            run("DELETE FROM andy_requests WHERE session_id = ? AND call_key = ?", session, key)
            if asked is not None:
                row = session, key, asked[0], batch.rows[-1].at, asked[1]
                run("INSERT INTO andy_requests VALUES (?, ?, ?, ?, ?)", *row)
        (post := Post(self._sql)).remove_mail(session, batch.delivered)
        post.remove_arrivals(session, batch.arrived)
        for receipt in batch.receipts:
            post.keep(session, receipt)

    def _hashes(self, session: str, parts: Sequence[str | bytes | None]) -> str:
        data = [part.encode() if isinstance(part, str) else part for part in parts]
        hashes = ["" if each is None else hashlib.sha256(each).hexdigest() for each in data]
        self.save_blobs(session, {h: each for h, each in zip(hashes, data, strict=True) if each})
        return ",".join(hashes)

    def _parts(self, hashes: str | None) -> list[Any]:
        if hashes is None:
            return []
        found = self.blobs(wanted := set(hashes.split(",")) - {""})
        if found.keys() != wanted:
            raise StoreError("The session is damaged: a large result or an image is missing.")
        return [found.get(digest) for digest in hashes.split(",")]
