"""What the routes do, apart from HTTP: whose session is whose, and which runs are let in."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from fastapi import HTTPException
from sse_starlette.sse import AppStatus

from andy_engine.container import AndyContainer
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import Event
from andy_engine.journal.entries import Configured, Entry
from andy_engine.journal.identity import MAX_NAME_CHARS
from andy_engine.journal.messages import UserInput, UserMessage, user_message
from andy_engine.runtime.admission import NotAdmittedError
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.definition import AgentDefinition, Definitions
from andy_engine.runtime.options import RunOptions
from andy_engine.sessions import Session, SessionInfo, history, staging, stored_options
from andy_engine.sessions.answers import Reply
from andy_engine.sessions.export import ExportFormat, exported
from andy_engine.sessions.manager import (
    Sessions,
    WaitingRequest,
    services_of,
    supervisor_of,
    waiting_in,
)
from andy_engine.sessions.sending import KeyReusedError, message_key
from andy_engine.sessions.services import SessionServices
from andy_engine.sessions.session import core_of
from andy_engine.sessions.supervisor import Dispatcher, InThisProcess, Supervisor
from andy_engine.stores.errors import SessionBusyError
from andy_engine.stores.spaces import Space, namespace_prefix, space_of
from andy_engine.web.approvals import Caller, answered_in, approvals_in
from andy_engine.web.redaction import discreet_entry, discreet_event, discreet_result
from andy_tools.support.text import clean

_SIGNAL_POLL_SECONDS = 0.2
_RETRY = {"Retry-After": "1"}
_NO_AGENT = "This session's agent is no longer defined. Deny what it asks, or start another."
_NO_RETRY = "Only a run that an outage or a budget has stopped can be retried."
Started = tuple[Session, staging.Staged]


class Service:
    def __init__(
        self,
        container: AndyContainer,
        agent: AgentDefinition | str | None,
        namespace: str,
        budget: Budget | None,
        show_errors: bool,
        max_runs_per_owner: int | None,
    ) -> None:
        self.container = container
        self._show_errors = show_errors
        self._agent = agent
        self._limits = {} if budget is None else {"budget": budget}
        self._namespace = namespace
        self._everyone = Space(namespace_prefix(namespace))
        self._max_runs_per_owner = max_runs_per_owner
        self._admitted: list[str] = []

    @property
    def _shared(self) -> SessionServices:
        return services_of(self.container.sessions())

    @property
    def definitions(self) -> Definitions:
        return self._shared.definitions

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        if not self.container.settings().temporal_address:
            return InThisProcess(self._shared.max_runs, self._shared.clock)
        from andy_engine.workers.dispatch import OnWorkers

        return OnWorkers(self.container, self._everyone)

    @cached_property
    def _supervisor(self) -> Supervisor:
        return supervisor_of(self.container.sessions(), self._everyone, self._dispatcher)

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        async with self.container.lifespan():
            definition = self.definitions.options(self.definitions.name_of(self._agent))
            self._shared.set_up(**{**definition, **self._limits})  # a mistake shows at start-up
            await self._shared.store.write(lambda db: db.adopt(self._namespace))
            async with self._supervisor.watching():
                closing = asyncio.create_task(self._close(is_ending := asyncio.Event()))
                try:
                    yield
                finally:
                    is_ending.set()
                    await asyncio.wait([closing])

    async def _close(self, is_ending: asyncio.Event) -> None:
        """It begins at the signal, since uvicorn ends a lifespan only after every request."""
        while not (is_ending.is_set() or AppStatus.should_exit):
            with suppress(TimeoutError):
                await asyncio.wait_for(is_ending.wait(), _SIGNAL_POLL_SECONDS)
        self._supervisor.is_stopping = True
        await self._dispatcher.drain(self.container.settings().drain_timeout)
        await self._shared.feeds.aclose()

    def shown(self, event: Event) -> Event:
        return event if self._show_errors else discreet_event(event)

    async def last_result(self, session: Session) -> SimpleAgentResult | None:
        result = await session.last_result()
        return result if result is None or self._show_errors else discreet_result(result)

    async def shown_entries(self, session: Session, end: int | None = None) -> list[Entry]:
        entries = await history.read(self._shared.store, core_of(session).id, 0, end)
        return entries if self._show_errors else [*map(discreet_entry, entries)]

    async def transcript(self, session: Session, format: ExportFormat) -> str:
        shown = await self.shown_entries(session)
        return await asyncio.to_thread(exported, session.id, shown, format)

    def sessions_of(self, user: str) -> Sessions:
        with unprocessable():
            return self.container.sessions().owned_by(user, namespace=self._namespace)

    async def open(self, user: str, name: str, agent: str | None) -> Session:
        if not name or "/" in name:  # the other routes could not address it
            raise HTTPException(422, "A session's id cannot be empty or hold a slash.")
        with suppress(LookupError):
            return await self.get(user, name)
        if len(key := self._space(user).prefix + name) > MAX_NAME_CHARS:
            raise HTTPException(422, "The session's id is too long.")
        # Not by `open`, which would have every session spend from the one Budget object.
        limits, _ = stored_options.dump(self._limits)
        config = Configured(agent or self.definitions.name_of(self._agent), limits)
        await self._shared.create(key, user, [config])
        return await self.get(user, name)

    async def get(self, user: str, name: str) -> Session:
        with unprocessable():
            return await self.sessions_of(user).get(name)

    async def send(
        self, user: str, name: str, content: UserInput, agent: str | None, key: str | None = None
    ) -> Started:
        with unprocessable():
            message = user_message(content)
            message_key("-" if key is None else key)

        async def stage(session: Session) -> staging.Staged:
            try:
                return await staging.stage_message(session, message, agent, key)
            except SessionBusyError:
                raise HTTPException(429, "Too many messages are queued.", _RETRY) from None

        return await self._send(user, name, agent, stage)

    async def send_alone(
        self,
        user: str,
        name: str,
        message: UserMessage,
        agent: str | None,
        options: Callable[[], Awaitable[RunOptions]],
    ) -> Started:
        """Give the message a run of its own, or raise SessionBusyError."""

        async def stage(session: Session) -> staging.Staged:
            if staged := await staging.stage_own_run(session, message, agent, options):
                return staged
            raise SessionBusyError

        return await self._send(user, name, agent, stage)

    async def answer(self, caller: Caller, name: str, replies: Sequence[Reply]) -> Started:
        """The owner's answers. A question is always theirs, and an approval if the host says so."""
        for reply in replies if caller.rule is not None else ():
            waiting = await self._pending(await self.get(caller.owner, name), reply.request_id)
            if waiting.request.type == "approval" and not await caller.may_give(waiting, reply):
                raise HTTPException(403, "This approval is for someone else to answer.")
        return await self._answer(
            caller.owner, name, [r._replace(by=caller.owner) for r in replies]
        )

    async def approvals_for(
        self, caller: Caller, limit: int, request_id: str | None = None
    ) -> list[WaitingRequest]:
        space = self._space(caller.owner) if caller.rule is None else self._everyone
        found: list[WaitingRequest] = []
        async with aclosing(approvals_in(self._shared.store, space, request_id)) as approvals:
            async for waiting in approvals:
                found += [waiting] if await caller.may_answer(waiting) else []
                if len(found) == limit:
                    break
        return found

    async def approve(self, caller: Caller, reply: Reply) -> Started:
        found = await self.approvals_for(caller, 1, clean(reply.request_id))
        for waiting in found or await answered_in(
            self._shared.store, self._everyone, reply.request_id
        ):
            if waiting.request.type == "approval" and await caller.may_answer(waiting):
                if not await caller.may_give(waiting, reply):
                    raise HTTPException(403, "You may not approve it with those arguments.")
                replies = [reply._replace(by=caller.owner)]
                return await self._answer(waiting.owner or "", waiting.session_id, replies, False)
        raise HTTPException(404, "No such approval waits for you.")

    async def retry(self, user: str, name: str) -> Started:
        async def stage() -> Started:
            session = await self.get(user, name)
            if not await self._has_agent(session):
                raise HTTPException(409, _NO_AGENT)
            with unprocessable():
                staged = await staging.stage_retry(session)
            if staged is None:
                raise HTTPException(409, _NO_RETRY)
            return session, staged

        return await self._admit(user, name, stage)

    async def complete(self, user: str, name: str, call_key: str, result: object) -> bool:
        """False if the call has had its result."""
        session = await self.get(user, name)
        try:
            is_new = await core_of(session).send.result(call_key, result)
        except LookupError as error:
            raise HTTPException(404, str(error)) from None
        if not self._supervisor.is_stopping and self._dispatcher.can_take(core_of(session).id):
            await self._dispatcher.wake(session)  # or else a supervisor will
        return is_new

    async def _send(
        self,
        user: str,
        name: str,
        agent: str | None,
        stage: Callable[[Session], Awaitable[staging.Staged]],
    ) -> Started:
        async def open_and_stage() -> Started:
            session = await self.open(user, name, agent)
            if agent is None and not await self._has_agent(session):
                raise HTTPException(409, _NO_AGENT)
            try:
                return session, await stage(session)
            except (KeyReusedError, NotAdmittedError) as error:
                raise HTTPException(422, str(error)) from None

        return await self._admit(user, name, open_and_stage)

    async def _pending(self, session: Session, request_id: str) -> WaitingRequest:
        """The request with that id. An answered one counts, since an answer may come again."""
        space, store = self._space(session.owner or ""), self._shared.store
        for waiting in await waiting_in(store, space, clean(request_id), 0, 1):
            return replace(waiting, session_id=waiting.session_id.removeprefix(space.prefix))
        for waiting in await answered_in(store, space, request_id):
            return waiting
        raise HTTPException(404, "That request is not pending.")

    async def _answer(
        self, user: str, name: str, replies: Sequence[Reply], is_own: bool = True
    ) -> Started:
        async def stage() -> Started:
            session = await self.get(user, name)
            if not await self._has_agent(session):
                if any(reply.approve is not False for reply in replies):
                    raise HTTPException(409, _NO_AGENT)
                await self._pending(session, replies[0].request_id)
                return session, await staging.stage_ending(session)
            try:
                with unprocessable():
                    return session, await staging.stage_answers(session, replies)
            except LookupError as error:
                raise HTTPException(404, str(error)) from None

        return await self._admit(user, name, stage, is_own)

    def _space(self, user: str) -> Space:
        return space_of(user, self._namespace)

    async def _has_agent(self, session: Session) -> bool:
        return (await core_of(session).configuration()).agent in (None, *self.definitions.names)

    async def _admit(
        self, user: str, name: str, stage: Callable[[], Awaitable[Started]], is_own: bool = True
    ) -> Started:
        if self._supervisor.is_stopping:
            raise HTTPException(503, "The server is shutting down.", _RETRY)
        space, limit = self._space(user), self.container.settings().max_concurrent_runs
        key, going = space.prefix + name, await self._dispatcher.going() | {*self._admitted}
        if key not in going and len(going) >= limit:
            raise HTTPException(429, f"{limit} runs are going, which is the limit.", _RETRY)
        ahead = {other for other in self._admitted if other.startswith(space.prefix)}
        self._admitted.append(key)
        try:
            if is_own and (limit := self._max_runs_per_owner or 0) > 0:
                own = ahead | {info.id for info in await self._unfinished(space)}
                if key not in own and len(own) >= limit:
                    raise HTTPException(429, f"Your limit on runs is {limit}.", _RETRY)
            session, staged = await stage()
            if staged.status == "started":
                await self._dispatcher.wake(session)
            return session, staged
        finally:
            self._admitted.remove(key)

    async def _unfinished(self, space: Space) -> list[SessionInfo]:
        now = self.container.clock().now()
        return await self._shared.store.read(lambda db: db.unfinished(space, now))


@contextmanager
def unprocessable() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise HTTPException(422, str(error)) from None
