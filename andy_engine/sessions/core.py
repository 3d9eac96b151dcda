"""The inside of a `Session`: its work in this process, one claim at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from andy_engine.context.conversation import Conversation
from andy_engine.delegation.children import Work
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal import transcript
from andy_engine.journal.entries import Configured, Entry, Spent
from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import UserMessage
from andy_engine.runtime.lifecycle import Reader
from andy_engine.runtime.options import Values
from andy_engine.runtime.run import Run
from andy_engine.sessions import history
from andy_engine.sessions.claim import Claim
from andy_engine.sessions.claimed_work import ClaimedWork, Job
from andy_engine.sessions.loaded import LoadedSession
from andy_engine.sessions.services import SessionServices
from andy_engine.stores.errors import SessionBusyError, busy
from andy_engine.stores.records import Mail
from andy_tools.support.signals import Listeners

MAX_QUEUED = 100
POLL_SECONDS = 0.03
T = TypeVar("T")


class Queued(NamedTuple):
    key: str
    journal_length: int


class SessionCore:
    def __init__(
        self, services: SessionServices, id: str, all_work: "dict[ClaimedWork, SessionCore]"
    ) -> None:
        self.id, self.services = id, services
        self.listeners = Listeners()
        self.loaded = LoadedSession(services, id, self.listeners)
        self.handles: dict[str, Any] = {}
        """Its `Session` in each view, by the view's prefix."""
        for listener in services.listeners:
            self.listeners.add(listener, object)
        self._work: ClaimedWork | None = None
        self._all_work = all_work

    @property
    def work(self) -> ClaimedWork | None:
        """That which holds the claim, or is about to."""
        return self._work if self._work is not None and self._work.claim.is_wanted else None

    @property
    def is_idle(self) -> bool:
        return self._work is None

    def live_run(self) -> Run | None:
        run = self._work.run if self._work is not None else None
        return run if run is not None and run.is_live else None

    def live_length(self) -> int | None:
        return None if (run := self.live_run()) is None else run.conversation.length

    async def run_at_hand(self, values: Values = None) -> Run:
        """The run that is going, or one that is set up as the next would be."""
        return self.live_run() or (await self.loaded.snapshot()).idle_run(values)

    async def configuration(self) -> Configured:
        stored = await self.services.store.read(lambda db: db.configuration(self.id))
        (known,) = transcript.decode([stored])
        assert isinstance(known, Configured)
        return known

    async def entries(self, first_ref: int = 0) -> list[Entry]:
        return await history.read(self.services.store, self.id, first_ref)

    async def conversation(self) -> Conversation:
        if (run := self.live_run()) is not None:
            return run.conversation
        return await self.loaded.past.conversation(None)

    def start(self, job: Job, reader: Reader | None = None) -> ClaimedWork:
        if self.work is not None:
            raise busy(self.id)
        claim = Claim(self.services, self.id)
        self._work = work = ClaimedWork(self.loaded, claim, job, reader)
        self._all_work[work] = self
        work.task.add_done_callback(lambda _: self._end(work))
        return work

    async def see_through(self, job: Job) -> SimpleAgentResult | None:
        """Cancelling the wait cancels the job, as it does with an agent."""
        work = self.start(job)
        try:
            return await work.outcome()
        except asyncio.CancelledError:
            work.interrupt()
            await asyncio.wait([work.task])
            raise

    async def start_or_queue(
        self,
        message: UserMessage,
        start: Callable[[], Awaitable[T]],
        *,
        is_staged: bool,
        agent: str | None = None,
    ) -> T | Queued:
        """The one way to submit a message. Raises SessionBusyError only if the queue is full."""
        mail, store = Mail(new_id(), message.text, agent), self.services.store
        now = (lambda: None) if is_staged else self.services.clock.now
        while True:
            with suppress(SessionBusyError):
                return await start()
            length = await store.write(lambda db: db.enqueue(self.id, mail, now(), MAX_QUEUED))
            if length is not None:
                return Queued(mail.id, length)
            await asyncio.sleep(POLL_SECONDS)  # it is claimed, but not yet or not for a run

    async def while_idle(self, values: Values, act: Work) -> None:
        async def job(work: ClaimedWork) -> None:
            if (await work.load()).unfinished is not None:
                raise SessionBusyError(f"Session {self.id!r} has an unfinished run.")
            work.run = work.loaded.idle_run(values)
            work.allow_interrupt()
            await act(work.run)

        await self.see_through(job)

    async def store_options(self, options: Mapping[str, Any]) -> None:
        async def job(work: ClaimedWork) -> None:
            await work.loaded.note_budget(options.get("budget"), False)
            work.loaded.configure(None, options)
            await work.load()

        await self.see_through(job)

    async def charge(self, spent: Sequence[Spent]) -> None:
        """If another process holds the session, that or the next holder journals them."""

        async def job(work: ClaimedWork) -> None:
            conversation = (await work.load()).conversation
            for entry in spent:
                conversation.append(entry)

        while self.work is not None and self.live_run() is None:
            await asyncio.sleep(POLL_SECONDS)
        if (run := self.live_run()) is not None:
            for entry in spent:
                run.conversation.append(entry)
        elif spent:
            try:
                await self.see_through(job)
            except SessionBusyError:
                waiting = {new_id(): transcript.encode(entry) for entry in spent}
                await self.services.store.write(lambda db: db.add_charges(self.id, waiting))

    def _end(self, work: ClaimedWork) -> None:
        del self._all_work[work]
        if self._work is work:
            self._work = None
