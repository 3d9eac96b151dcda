"""What the routes do, apart from HTTP: whose session is whose, and which runs are let in."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from urllib.parse import quote, unquote

from fastapi import HTTPException
from sse_starlette.sse import AppStatus

from andy_engine.container import AndyContainer
from andy_engine.events.types import Event
from andy_engine.journal.entries import Configured
from andy_engine.runtime.budget import Budget
from andy_engine.sessions import Session, SessionInfo, staging, stored_options
from andy_engine.sessions.answers import Reply
from andy_engine.sessions.export import ExportFormat, exported
from andy_engine.sessions.manager import MAX_ID_CHARS, services_of
from andy_engine.sessions.services import SessionServices
from andy_engine.sessions.session import core_of
from andy_engine.stores.errors import SessionBusyError
from andy_engine.web.dispatch import Dispatcher, InProcess, OnWorkers
from andy_engine.web.redaction import discreet_entry, discreet_event
from andy_tools.support.logs import log_failure
from andy_tools.support.text import clean

_SIGNAL_POLL_SECONDS = 0.2
_RETRY = {"Retry-After": "1"}


class Service:
    """A session is stored as `namespace/user/id`, so a request cannot even name another user's."""

    def __init__(
        self,
        container: AndyContainer,
        agent: str | None,
        namespace: str,
        budget: Budget | None,
        show_errors: bool,
    ) -> None:
        self.container = container
        self._show_errors = show_errors
        self._agent = agent
        self._limits = {} if budget is None else {"budget": budget}
        self._prefix = f"{quote(namespace, safe='')}/"
        self._admitted: list[str] = []
        self._is_draining = False

    @property
    def _shared(self) -> SessionServices:
        return services_of(self.container.sessions())

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        async def unfinished() -> set[str]:
            return {info.id for info in await self._unfinished()}

        settings = self.container.settings()
        return OnWorkers(settings, unfinished) if settings.temporal_address else InProcess()

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        async with self.container.lifespan():
            definition = self._shared.definition(self._agent)
            self._shared.set_up(**{**definition, **self._limits})  # a mistake shows at start-up
            self._is_draining = False
            await self._sweep()
            sweeping = asyncio.create_task(self._keep_sweeping())
            closing = asyncio.create_task(self._close(is_ending := asyncio.Event()))
            try:
                yield
            finally:
                is_ending.set()
                sweeping.cancel()
                await asyncio.wait([sweeping, closing])

    async def _close(self, is_ending: asyncio.Event) -> None:
        """It begins at the signal, since uvicorn ends a lifespan only after every request."""
        while not (is_ending.is_set() or AppStatus.should_exit):
            with suppress(TimeoutError):
                await asyncio.wait_for(is_ending.wait(), _SIGNAL_POLL_SECONDS)
        self._is_draining = True
        await self._dispatcher.drain(self.container.settings().drain_timeout)
        await self._shared.feeds.aclose()

    def shown(self, event: Event) -> Event:
        return event if self._show_errors else discreet_event(event)

    async def transcript(self, session: Session, format: ExportFormat) -> str:
        entries = await core_of(session).entries()
        shown = entries if self._show_errors else [*map(discreet_entry, entries)]
        return await asyncio.to_thread(exported, session.id, shown, format)

    def stored_id(self, user: str, name: str = "") -> str:
        stored = f"{self._prefix}{quote(clean(user), safe='@:|+')}/{name}"
        if len(stored) > MAX_ID_CHARS or not name.isprintable():
            raise HTTPException(422, "The session's id is too long, or is not printable.")
        return stored

    async def open(self, user: str, name: str) -> Session:
        if not name or "/" in name:  # the other routes could not address it
            raise HTTPException(422, "A session's id cannot be empty or hold a slash.")
        sessions, stored = self.container.sessions(), self.stored_id(user, name)
        with suppress(LookupError):
            return await sessions.get(stored)
        # Not by `open`, which would have every session spend from the one Budget object.
        limits, _ = stored_options.dump(self._limits)
        await self._shared.create(stored, [Configured(self._agent, limits)])
        return await sessions.get(stored)

    async def get(self, user: str, name: str) -> Session:
        return await self.container.sessions().get(self.stored_id(user, name))

    async def send(self, user: str, name: str, text: str) -> tuple[Session, staging.Staged]:
        if not text.strip():
            raise HTTPException(422, "The message is empty.")

        async def stage() -> tuple[Session, staging.Staged]:
            session = await self._runnable(await self.open(user, name))
            try:
                return session, await staging.stage_message(session, text)
            except SessionBusyError:
                raise HTTPException(429, "Too many messages are queued.", _RETRY) from None

        return await self._admit(user, name, stage)

    async def answer(
        self, user: str, name: str, replies: Sequence[Reply]
    ) -> tuple[Session, staging.Staged]:
        async def stage() -> tuple[Session, staging.Staged]:
            session = await self._runnable(await self.get(user, name))
            try:
                return session, await staging.stage_answers(session, replies)
            except LookupError as error:
                raise HTTPException(404, str(error)) from None
            except ValueError as error:
                raise HTTPException(422, str(error)) from None

        return await self._admit(user, name, stage)

    async def _runnable(self, session: Session) -> Session:
        if (await core_of(session).configuration()).agent not in (None, *self.container.agents()):
            raise HTTPException(409, "This session's agent is no longer defined. Start another.")
        return session

    async def _admit(
        self, user: str, name: str, stage: Callable[[], Awaitable[tuple[Session, staging.Staged]]]
    ) -> tuple[Session, staging.Staged]:
        if self._is_draining:
            raise HTTPException(503, "The server is shutting down.", _RETRY)
        stored, limit = self.stored_id(user, name), self.container.settings().max_concurrent_runs
        going = await self._dispatcher.going() | {*self._admitted}
        if stored not in going and len(going) >= limit:
            raise HTTPException(429, f"{limit} runs are going, which is the limit.", _RETRY)
        self._admitted.append(stored)
        try:
            session, staged = await stage()
            if staged.status == "started":
                await self._dispatcher.wake(session, user)
            return session, staged
        finally:
            self._admitted.remove(stored)

    async def _unfinished(self) -> list[SessionInfo]:
        now = self.container.clock().now()
        return await self.container.store().read(lambda db: db.unfinished(now, self._prefix))

    async def _sweep(self) -> None:
        """Find the runs that a shutdown, a crash or a lost dispatch left with no process."""
        limit = self.container.settings().max_concurrent_runs
        for info in (info for info in await self._unfinished() if info.status == "interrupted"):
            is_full = (
                isinstance(self._dispatcher, InProcess)
                and len(await self._dispatcher.going()) >= limit
            )
            if is_full or self._is_draining:
                break
            user = unquote(info.id.split("/")[1])
            with suppress(LookupError):  # it has just been deleted
                await self._dispatcher.wake(await self.container.sessions().get(info.id), user)

    async def _keep_sweeping(self) -> None:
        clock, lease = self.container.clock(), self.container.settings().session_lease
        while True:
            timer = clock.call_later(lease / 2, (is_due := asyncio.Event()).set)
            try:
                await is_due.wait()
                await self._sweep()
            except Exception as error:
                log_failure("sweep_failed", error)
            finally:
                timer.cancel()
