"""Opening, finding, forking and removing sessions."""

import asyncio
import math
import weakref
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from andy_engine.context.conversation import Conversation
from andy_engine.journal.entries import Configured, Entry, RunEnded
from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import AssistantMessage, UserMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.sessions import history, stored_options
from andy_engine.sessions.claimed_work import ClaimedWork
from andy_engine.sessions.commands import CommandRegistry
from andy_engine.sessions.core import SessionCore
from andy_engine.sessions.services import SessionServices
from andy_engine.sessions.session import Session, core_of
from andy_engine.sessions.statistics import FORMATS, Period, Statistics, add_up
from andy_engine.stores.errors import SessionBusyError
from andy_engine.stores.records import SessionInfo
from andy_tools.support.clock import Duration, to_seconds

MAX_ID_CHARS = 200


class Sessions:
    def __init__(self, services: SessionServices) -> None:
        self._services = services
        self._store = services.store
        self._open: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()
        self._all_work: set[ClaimedWork] = set()
        self.commands = CommandRegistry[Session]()

    async def open(
        self, session_id: str | None = None, *, agent: str | None = None, **options: Any
    ) -> Session:
        """Create or load a session. `agent` names a definition; `options` are an agent's."""
        session_id = _checked(new_id() if session_id is None else session_id)
        if options or agent:
            # So that a mistake shows now, and is never stored.
            self._services.set_up(**{**self._services.definition(agent), **options})
        stored, code = stored_options.dump(options)
        config = Configured(agent, stored, tuple(sorted(code)))
        is_new = await self._services.create(session_id, [config])
        session = self._session(session_id)
        (core := core_of(session)).loaded.configure(agent, options)
        if (options or agent) and not is_new and _differs(await core.configuration(), config):
            with suppress(SessionBusyError):  # this process's next claim will store them
                await core.store_options({})
        return session

    async def get(self, session_id: str) -> Session:
        """Like `open`, but raises LookupError rather than create one."""
        await core_of(session := self._session(_checked(session_id))).configuration()
        return session

    async def list(
        self, limit: int | None = 100, *, prefix: str = "", folder: Path | None = None
    ) -> Sequence[SessionInfo]:
        """The most recently used first."""
        place = None if folder is None else str(folder.expanduser().resolve())
        return await self._store.read(
            lambda db: db.find(self._services.clock.now(), prefix, limit, place)
        )

    async def find(self, prefix: str) -> SessionInfo:
        """The session with this id, or else the only one whose id starts so."""
        found = await self._store.read(
            lambda db: db.find(self._services.clock.now(), _checked(prefix), 6)
        )
        if not found:
            raise LookupError(f"No session's id starts with {prefix!r}.")
        if len(found) > 1 and found[0].id != prefix:
            raise LookupError(
                f"{prefix!r} is ambiguous: it fits {', '.join(repr(info.id) for info in found)}."
            )
        return found[0]

    async def fork(
        self, session_id: str, *, at: int | None = None, copy_id: str | None = None
    ) -> Session:
        """Copy a session up to and including the message with ref `at`. This is also rewind."""
        entries = (await history.read(self._store, _checked(session_id))).entries
        now, config = self._services.clock.now(), history.configuration(entries)
        copy_id = _checked(copy_id or f"{session_id[:150]}-{new_id()[:8]}")
        kept = await asyncio.to_thread(_settled, _up_to(entries, at), config, now)
        if not await self._services.create(copy_id, kept):
            raise ValueError(f"There is already a session {copy_id!r}.")
        copy = await self.open(copy_id)
        if (original := self._open.get(session_id)) is not None:
            core_of(copy).loaded.configure(None, core_of(original).loaded.code_options(config))
        return copy

    async def delete(self, session_id: str) -> None:
        await self._store.write(
            lambda db: db.delete(_checked(session_id), self._services.clock.now())
        )
        self._open.pop(session_id, None)

    async def prune(self, older_than: Duration) -> Sequence[str]:
        """Delete the idle sessions that have gone unused so long. Returns their ids."""
        if not to_seconds(older_than) >= 0:
            raise ValueError("older_than cannot be negative.")
        now = self._services.clock.now()
        return await self._store.write(lambda db: db.prune(now - to_seconds(older_than), now))

    async def statistics(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        period: Period = "day",
    ) -> Statistics:
        if period not in FORMATS:
            raise ValueError(f"period must be one of {', '.join(FORMATS)}.")
        span = since.timestamp() if since else 0, until.timestamp() if until else math.inf
        rows = await self._store.read(lambda db: db.tallies(*span))
        return await asyncio.to_thread(add_up, rows, period)

    async def aclose(self) -> None:
        """Stop this process's runs, and leave each of them to be resumed."""
        if going := [*self._all_work]:
            for work in going:
                work.leave()
            await asyncio.wait([work.task for work in going])
        await self._services.feeds.aclose()

    def _session(self, session_id: str) -> Session:
        if (session := self._open.get(session_id)) is None:
            core = SessionCore(self._services, session_id, self._all_work)
            session = self._open[session_id] = Session(core, self.commands)
        return session


def services_of(sessions: Sessions) -> SessionServices:
    return sessions._services


def _differs(known: Configured, given: Configured) -> bool:
    is_same = given.agent in (None, known.agent) and set(given.code) <= set(known.code)
    return not is_same or any(known.options.get(n, ...) != v for n, v in given.options.items())


def _checked(session_id: str) -> str:
    if (
        not isinstance(session_id, str)
        or not 0 < len(session_id) <= MAX_ID_CHARS
        or not session_id.isprintable()
    ):
        raise ValueError(f"A session id is 1 to {MAX_ID_CHARS} printable characters.")
    return session_id


def _up_to(entries: Sequence[Entry], at: int | None) -> Sequence[Entry]:
    """Through message `at`, with the results of its calls."""
    if at is None:
        return entries
    if not 0 <= at < len(entries) or not isinstance(entries[at], UserMessage | AssistantMessage):
        raise ValueError(f"{at} is not the ref of a message. Session.messages() lists them.")
    starts_more = ("user", "notice", "turn_started", "run_started", "window_closed", "checkpoint")
    end = next(
        (ref for ref in range(at + 1, len(entries)) if entries[ref].kind in starts_more),
        len(entries),
    )
    return entries[:end]


def _settled(entries: Sequence[Entry], config: Configured, now: float) -> list[Entry]:
    """A copy must have nothing to resume, or both would carry out the same calls."""
    (copy := Conversation(entries)).settle(now)
    is_open = history.unfinished(entries, [now] * len(entries)) is not None
    return [*copy.entries, *([RunEnded(StopReason.CANCELLED, now)] if is_open else []), config]
