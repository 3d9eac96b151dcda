"""Opening, finding, forking and removing sessions."""

import asyncio
import builtins
import math
import weakref
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from typing_extensions import TypeVar

from andy_engine.context.conversation import Conversation
from andy_engine.journal import transcript
from andy_engine.journal.entries import Configured, Entry, Hushed, RunEnded
from andy_engine.journal.identity import Owner, checked_name, checked_owner, new_id
from andy_engine.journal.messages import AssistantMessage, UserMessage
from andy_engine.journal.requests import PendingRequest
from andy_engine.journal.stop_reason import StopReason
from andy_engine.runtime.definition import AgentDefinition
from andy_engine.runtime.options import AgentOptions
from andy_engine.sessions import stored_options
from andy_engine.sessions.activity import Activity
from andy_engine.sessions.claimed_work import ClaimedWork
from andy_engine.sessions.commands import CommandRegistry
from andy_engine.sessions.core import SessionCore
from andy_engine.sessions.services import SessionServices
from andy_engine.sessions.session import Session, core_of
from andy_engine.sessions.statistics import FORMATS, Period, Statistics, add_up
from andy_engine.sessions.supervisor import Dispatcher, InThisProcess, Supervisor
from andy_engine.stores.errors import NoSessionError, SessionBusyError
from andy_engine.stores.records import SessionInfo
from andy_engine.stores.spaces import DEFAULT_NAMESPACE, EVERYTHING, Space, space_around, space_of
from andy_engine.stores.store import Store
from andy_tools.support.clock import Duration, to_seconds
from andy_tools.support.frozen import frozen

_MAX_KEY_BYTES = 2500  # what PostgreSQL can index
_FORGET_AT_ONCE = 100
T = TypeVar("T", default=Any)


@frozen
class WaitingRequest:
    """A pending approval or question, with the session that waits for its answer."""

    owner: str | None
    """The session's owner, if it has one."""
    session_id: str
    """Its id among the `Sessions` that listed it. A router's rule gets the owner's own id."""
    request: PendingRequest
    since: float
    """When it was asked, in seconds since the Unix epoch."""


class InProcess:
    """What every view of one container's sessions shares."""

    def __init__(self, services: SessionServices) -> None:
        self.services = services
        self.cores: weakref.WeakValueDictionary[str, SessionCore] = weakref.WeakValueDictionary()
        self.work: dict[ClaimedWork, SessionCore] = {}
        self.commands = CommandRegistry[Session]()


class Sessions:
    """The sessions in a container's store. Get it from `container.sessions()`.

        async with container.lifespan():
            session = await container.sessions().open("customer-7")
            result = await session.run("Where is my order?")

    This view sees every owner's sessions. To act for one user, call `owned_by` first.
    """

    def __init__(self, shared: InProcess, space: Space = EVERYTHING) -> None:
        self._shared, self._space, self._owner = shared, space, space.owner
        self._services, self._store = shared.services, shared.services.store
        self.commands = shared.commands
        """The slash commands that `Session.submit` runs. Add your own with `register`."""

    def owned_by(self, owner: Owner, *, namespace: str = DEFAULT_NAMESPACE) -> "OwnedSessions":
        """Return a view with the same methods that sees only one owner's sessions.

        Its ids are the owner's own, so two owners can each have a `chat-1`.

        Args:
            owner: A `str`, an `int` or a `UUID`.
            namespace: The one that your router was given, if you share sessions with it.
        """
        if self._owner not in (None, name := checked_owner(owner)):
            raise ValueError("These sessions are confined to another owner.")
        return OwnedSessions(self._shared, space_of(name, namespace))

    async def open(
        self,
        session_id: str | None = None,
        *,
        agent: AgentDefinition[T] | str | None = None,
        **options: Unpack[AgentOptions[T]],
    ) -> Session[T]:
        """Return the session with this id, and create it if there is none.

        Args:
            session_id: From 1 to 200 printable characters. By default, a new random id.
            agent: A definition that the container has, or its name.
            **options: Agent options, such as `max_turns`, which go over the definition's. They are
                stored, and replace those that were stored before. Code, such as `hooks`, cannot be
                stored: put it in a definition, or pass it again in each process.
        """
        key = self._key(new_id() if session_id is None else session_id)
        name = self._services.definitions.name_of(agent)
        if options or name:
            # So that a mistake shows now, and is never stored.
            self._services.set_up(**{**self._services.definitions.options(name), **options})
        stored, code = stored_options.dump(options)
        config = Configured(name, stored, tuple(sorted(code)))
        space = self._space if self._owner else space_around(key, DEFAULT_NAMESPACE) or EVERYTHING
        token = await self._services.create(key, space.owner, [config])
        is_new = token is not None
        session = self._session(key, space) if is_new else await self._existing(key)
        await (core := core_of(session)).loaded.note_budget(options.get("budget"), is_new)
        core.loaded.configure(name, options)
        core.loaded.created = None if token is None else (token, config)
        if (options or name) and not is_new and _differs(await core.configuration(), config):
            with suppress(SessionBusyError):  # this process's next claim will store them
                await core.store_options({})
        return session

    async def get(self, session_id: str) -> Session:
        """Return the session with this id. Raises LookupError if there is none."""
        return await self._existing(self._key(session_id))

    async def list(
        self, limit: int | None = 100, *, prefix: str = "", folder: Path | None = None
    ) -> Sequence[SessionInfo]:
        """List sessions, the most recently used first.

        Args:
            limit: How many at most. None lists them all.
            prefix: Only those whose id starts so. One with exactly this id comes first.
            folder: Only those that were opened with this `working_directory`.
        """
        place = None if folder is None else str(folder.expanduser().resolve())
        found = await self._store.read(
            lambda db: db.find(self._space, self._services.clock.now(), prefix, limit, place)
        )
        return [replace(info, id=self._name(info.id)) for info in found]

    async def find(self, prefix: str) -> SessionInfo:
        """Describe the session with this id, or else the only one whose id starts so.

        Raises LookupError if none fits, or several do.
        """
        if not (found := await self.list(6, prefix=self._name(self._key(prefix)))):
            raise LookupError(f"No session's id starts with {prefix!r}.")
        if len(found) > 1 and found[0].id != prefix:
            raise LookupError(
                f"{prefix!r} is ambiguous: it fits {', '.join(repr(info.id) for info in found)}."
            )
        return found[0]

    async def waiting(self, limit: int = 100, *, offset: int = 0) -> Sequence[WaitingRequest]:
        """List the approvals and questions that these sessions wait on, the oldest first."""
        found = await waiting_in(self._store, self._space, None, offset, limit)
        return [replace(each, session_id=self._name(each.session_id)) for each in found]

    async def fork(
        self, session_id: str, *, at: int | None = None, copy_id: str | None = None
    ) -> Session:
        """Copy a session, and return the copy. To rewind, fork at an earlier message.

        The original is not changed, and the copy has no run to resume.

        Args:
            at: The last message to copy, as its ref in `Session.messages()`. The results of its
                tool calls are copied with it. By default, everything is.
            copy_id: The id for the copy, which must be free. By default one is made up.
        """
        original = core_of(await self.get(session_id))
        entries, space = await original.entries(), original.loaded.space
        now, config = self._services.clock.now(), await original.configuration()
        name = original.id.removeprefix(space.prefix)
        key = self._key(copy_id) if copy_id else f"{space.prefix}{name[:150]}-{new_id()[:8]}"
        if not (space.owner and key.startswith(space.prefix)):
            space = space_around(key, None if space.owner else DEFAULT_NAMESPACE) or EVERYTHING
        kept = await asyncio.to_thread(_settled, _up_to(entries, at), config, now)
        if not await self._services.create(key, space.owner, kept):
            raise ValueError(f"There is already a session {self._name(key)!r}.")
        copy = self._session(key, space)
        core_of(copy).loaded.configure(None, original.loaded.code_options(config))
        return copy

    async def delete(self, session_id: str) -> None:
        """Delete a session, with all that is stored for it.

        Raises LookupError if there is none, and SessionBusyError if it has a run going.
        """
        await self._delete(self._key(session_id))
        await self._empty_shelves()

    async def prune(self, older_than: Duration) -> Sequence[str]:
        """Delete the idle sessions that have gone unused so long, and return their ids.

        `older_than` is a `timedelta` or seconds. A session that waits for anything is spared.
        """
        if not to_seconds(older_than) >= 0:
            raise ValueError("older_than cannot be negative.")
        before = (now := self._services.clock.now()) - to_seconds(older_than)
        pruned: builtins.list[str] = []
        last = ""
        while True:
            some, last = await self._prune_some(before, now, last)
            pruned += some
            if not last:
                break
        await self._empty_shelves()
        return [*map(self._name, pruned)]

    async def statistics(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        period: Period = "day",
    ) -> Statistics:
        """Add up the tokens, cost and tool calls of the sessions that are still stored.

        Args:
            since: Count from this time on.
            until: Count only what came before this time.
            period: How `by_period` is divided: by `hour`, `day`, `week` or `month`.
        """
        if period not in FORMATS:
            raise ValueError(f"period must be one of {', '.join(FORMATS)}.")
        span = since.timestamp() if since else 0, until.timestamp() if until else math.inf
        found, after = Statistics(), ("", -1)
        while rows := await self._tallies(span, after):
            await asyncio.to_thread(add_up, found, rows, period)
            after = rows[-1][:2]
        found.by_period = dict(sorted(found.by_period.items()))
        return found

    @asynccontextmanager
    async def supervise(self) -> AsyncIterator[None]:
        """Resume interrupted runs, fire timers and send scheduled messages while it is entered.

            async with container.lifespan(), container.sessions().supervise():
                await serve()

        Any number of processes may supervise one store, and the router and the workers already do.
        On leaving, the runs that it has going are stopped, and left to be resumed.
        """
        dispatcher = InThisProcess(self._services.max_runs, self._services.clock)
        try:
            async with supervisor_of(self, self._space, dispatcher).watching():
                yield
        finally:
            await dispatcher.drain(0)

    async def aclose(self) -> None:
        """Stop the runs that these sessions have in this process, and leave them to be resumed.

        The container's lifespan calls this as it ends.
        """
        if self._owner is None:
            self._services.stop_watching()
        going = [
            w for w, core in self._shared.work.items() if core.id.startswith(self._space.prefix)
        ]
        if going:
            for work in going:
                work.leave()
            await asyncio.wait([work.task for work in going])
        if self._owner is None:
            await self._services.aclose()

    def _key(self, session_id: str) -> str:
        # From outside, an owner's id is longer by its prefix.
        space = None if self._owner or not isinstance(session_id, str) else space_around(session_id)
        checked_name("A session id", session_id.removeprefix(space.prefix) if space else session_id)
        if len((key := self._space.prefix + session_id).encode()) > _MAX_KEY_BYTES:
            raise ValueError("The owner and the session id are too long together.")
        return key

    def _name(self, key: str) -> str:
        return key.removeprefix(self._space.prefix)

    async def _existing(self, key: str) -> Session:
        try:
            owner = await self._store.read(lambda db: db.owner(key))
        except NoSessionError:
            raise NoSessionError(f"There is no session {self._name(key)!r}.") from None
        if owner is None and self._owner is not None:  # it was opened by its stored id
            await self._store.write(lambda db: db.set_owner(key, self._owner))
        return self._session(key, space_around(key) if owner or self._owner else None)

    def _session(self, key: str, space: Space | None) -> Session:
        if (core := self._shared.cores.get(key)) is None:
            core = self._shared.cores[key] = SessionCore(self._services, key, self._shared.work)
        core.loaded.space = space or EVERYTHING
        if (view := self._space.prefix) not in core.handles:
            core.handles[view] = Session(core, self, self._name(key), is_confined=bool(self._owner))
        session: Session = core.handles[view]
        return session

    async def _delete(self, key: str) -> None:
        await self._store.write(lambda db: db.delete(key, self._services.clock.now()))
        self._shared.cores.pop(key, None)

    async def _prune_some(self, before: float, now: float, after: str) -> tuple[Sequence[str], str]:
        return await self._store.write(lambda db: db.prune(self._space, before, now, after))

    async def _tallies(self, span: tuple[float, float], after: tuple[str, int]) -> Sequence[Any]:
        return await self._store.read(lambda db: db.tallies(self._space, span, after))

    async def _empty_shelves(self) -> None:
        while await self._store.write(lambda db: db.shelves.empty_some()):
            pass


class OwnedSessions(Sessions):
    """One owner's sessions, from `container.sessions().owned_by(owner)`.

        session = await container.sessions().owned_by("ada").open("chat-1")

    It has the methods of `Sessions`, and none of them reaches another owner's. Slash commands
    are plain text here, unless `submit` is given `commands=True`.
    """

    async def forget(self) -> None:
        """End the owner's runs, and delete its sessions, remembered permissions and MCP logins.

        This cannot be undone. Stored budgets stay, since they hold only numbers.
        """
        # A tool may call this, and so cancel its own run.
        await asyncio.shield(self._services.in_background(self._forget()))

    async def _forget(self) -> None:
        while keys := await self._store.read(lambda db: db.owned(self._space, _FORGET_AT_ONCE)):
            for key in keys:
                with suppress(NoSessionError):
                    try:
                        await self._delete(key)
                    except SessionBusyError:  # it is deleted on the next pass
                        await (await get_owned(self, key)).cancel()
        await self._empty_shelves()
        has_more = await self._store.write(lambda db: db.shelves.rewrite_some(True))
        while has_more:
            has_more = await self._store.write(lambda db: db.shelves.rewrite_some(False))
        await self._store.with_database(lambda database: database.scrub())
        await self._services.forget_elsewhere(self._owner or "")


async def waiting_in(
    store: Store, space: Space, request_id: str | None, offset: int, limit: int
) -> Sequence[WaitingRequest]:
    """The pending requests in a space, each with the id that its session is stored under."""
    rows = await store.read(lambda db: db.waiting(space, request_id, offset, limit))
    return [
        WaitingRequest(owner, key, request, since)
        for key, owner, since, data in rows
        if isinstance(request := transcript.decode([data])[0], PendingRequest)
    ]


async def get_owned(sessions: Sessions, key: str) -> Session:
    """A session as its owner, if it has one, sees it, by the id that it is stored under."""
    shared = sessions._shared
    if (session := await Sessions(shared)._existing(key)).owner is None:
        return session
    return OwnedSessions(shared, space := core_of(session).loaded.space)._session(key, space)


def supervisor_of(sessions: Sessions, space: Space, dispatcher: Dispatcher) -> Supervisor:
    return Supervisor(services_of(sessions), space, partial(get_owned, sessions), dispatcher)


async def activity_of(sessions: Sessions, since: float) -> Activity:
    async def page(after: tuple[str, int]) -> Sequence[Any]:
        return await sessions._store.read(lambda db: db.activity(sessions._space, since, after))

    found, rows = Activity(), await page(("", -1))
    while rows:
        await asyncio.to_thread(found.add, rows)
        rows = await page(rows[-1][:2])
    return found


def services_of(sessions: Sessions) -> SessionServices:
    return sessions._services


def _differs(known: Configured, given: Configured) -> bool:
    is_same = given.agent in (None, known.agent) and set(given.code) <= set(known.code)
    return not is_same or any(known.options.get(n, ...) != v for n, v in given.options.items())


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
    if copy.news.jobs or copy.news.unheard:
        copy.append(Hushed(ends_jobs=True))
    marks = ("run_started", "run_resumed", "run_ended")
    is_open = next((e.kind for e in reversed(entries) if e.kind in marks), None) in marks[:2]
    return [*copy.entries, *([RunEnded(StopReason.CANCELLED, now)] if is_open else []), config]
