"""The inside of a `Session`: its work in this process, one claim at a time."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from andy_engine.context.conversation import Conversation
from andy_engine.delegation.children import Work
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import TextQueued
from andy_engine.journal import transcript
from andy_engine.journal.entries import Configured, Entry, Spent
from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import UserMessage
from andy_engine.runtime.admission import admit
from andy_engine.runtime.lifecycle import Reader
from andy_engine.runtime.options import Values
from andy_engine.runtime.run import Run
from andy_engine.sessions import folds, history
from andy_engine.sessions.answers import Reply, receipt_key, require_same
from andy_engine.sessions.claim import Claim
from andy_engine.sessions.claimed_work import ClaimedWork, Job
from andy_engine.sessions.loaded import LoadedSession, Opening
from andy_engine.sessions.rebuilding import Rebuilder
from andy_engine.sessions.sending import Sender, mail_of, message_key
from andy_engine.sessions.services import SessionServices
from andy_engine.stores.errors import SessionBusyError, busy
from andy_engine.stores.records import Arrival, Mail, Receipt
from andy_tools.support.signals import Listeners

if TYPE_CHECKING:
    from andy_engine.stores.tables import Tables

POLL_SECONDS = 0.03


class Sent(NamedTuple):
    status: str
    ref: int
    """What comes of the message is in the journal from here on."""
    mail_id: str
    work: ClaimedWork | None = None
    """The work that runs it, if this call started that run."""


class SessionCore:
    def __init__(
        self, services: SessionServices, id: str, all_work: "dict[ClaimedWork, SessionCore]"
    ) -> None:
        self.id, self.services = id, services
        self.listeners = Listeners()
        self.loaded = LoadedSession(services, id, self.listeners)
        self.loaded.commands.tell = weakref.WeakMethod(self._tell)
        self.send = Sender(services, id)
        self.handles: dict[str, Any] = {}
        """Its `Session` in each view, by the view's prefix."""
        for listener in services.listeners:
            self.listeners.add(listener, object)
        self._work: ClaimedWork | None = None
        self._all_work = all_work

    @property
    def work(self) -> ClaimedWork | None:
        """The work that holds the claim, or is about to."""
        return self._work if self._work is not None and self._work.claim.is_wanted else None

    @cached_property
    def rebuilder(self) -> Rebuilder:
        return Rebuilder(self.services.store, self.id)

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
        if self.loaded.workers:
            return self.loaded.conversation
        return await self.loaded.past.conversation(None)

    def start(self, job: Job, reader: Reader | None = None) -> ClaimedWork:
        if (earlier := self.work) is not None and not earlier.is_lingering:
            raise busy(self.id)
        claim = Claim(self.services, self.id) if earlier is None else earlier.claim
        self._work = work = ClaimedWork(
            self.loaded, claim, self.services.clock, job, reader, earlier
        )
        self._all_work[work] = self
        work.task.add_done_callback(lambda _: self._end(work))
        return work

    async def see_through(self, job: Job) -> SimpleAgentResult | None:
        """Start a job and wait for its result. Cancelling the wait cancels the job."""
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
        start: Callable[[UserMessage | None], Awaitable[Sent | None]],
        *,
        key: str | None,
        is_staged: bool,
        agent: str | None = None,
    ) -> Sent:
        """The one way to submit a message. Raises SessionBusyError only if the queue is full.

        One with a `key` is queued first, with its receipt, and `start` then gets None.
        """
        if message.files and agent is None:  # once it is queued, nobody can be told
            await admit(await self.run_at_hand(), message)
        mail, store = mail_of(message, agent), self.services.store
        now, first = (lambda: None) if is_staged else self.services.clock.now, None
        if key is not None:
            mail = mail._replace(id=message_key(key))
            if (first := await self.send.message(mail, key)) and not await self._is_stranded(mail):
                return Sent(first.status, first.ref, mail.id)
        unsent = mail if key is None else None
        while True:
            with suppress(SessionBusyError):
                if (started := await start(unsent and message)) is None:
                    break  # another holder has taken it
                if key is not None:
                    await self.send.keep(mail.id, "started", started.ref)
                return started
            length = await store.write(lambda db: db.enqueue(self.id, unsent, now()))
            if length is not None:
                self.listeners.emit(TextQueued("", self.services.clock.now(), mail.text))
                self._nudge()
                if key is None:
                    return Sent("queued", length, mail.id)
                break
            await asyncio.sleep(POLL_SECONDS)  # it is claimed, but not yet or not for a run
        stored = await self.send.receipt(mail.id)
        return Sent("queued", stored.ref if stored else 0, mail.id)

    async def attend(self, values: Values) -> ClaimedWork | None:
        """Act on what has been sent. None if whoever holds the session is going to."""

        async def job(work: ClaimedWork) -> Opening | None:
            return await work.attend(values)

        while True:
            try:
                await (work := self.start(job)).settled()
                await work.outcome()
                return work
            except SessionBusyError:
                self._nudge()
                if await self.services.store.read(self._will_be_seen):
                    return None
                await asyncio.sleep(POLL_SECONDS)

    async def answered_before(self, reply: Reply) -> Receipt | None:
        """The receipt of this very answer, if any. Raises LookupError if another was given."""
        if receipt := await self.send.receipt(receipt_key(reply.request_id)):
            require_same(receipt, reply)
        return receipt

    async def latest_result(self) -> SimpleAgentResult | None:
        track = (await folds.standing(self.services.store, self.id)).replay.root
        return None if track.ending is None else track.result(track.ending)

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
        """Journal these charges, or leave them for the process that holds the session."""

        async def job(work: ClaimedWork) -> None:
            conversation = (await work.load()).conversation
            for entry in spent:
                conversation.append(entry)

        if (run := self.live_run()) is not None:
            for entry in spent:
                run.conversation.append(entry)
        elif spent:
            try:
                await self.see_through(job)
            except SessionBusyError:
                for entry in spent:
                    await self._leave_for_holder(Arrival(new_id(), 0, transcript.encode(entry)))

    async def _leave_for_holder(self, arrival: Arrival) -> None:
        await self.services.store.write(lambda db: db.post.send(self.id, arrival, None))

    async def _is_stranded(self, mail: Mail) -> bool:
        """Whether it is still queued with no run to take it, as after its first sender died."""
        now = self.services.clock.now()
        return await self.services.store.read(
            lambda db: db.info(self.id, now).status == "idle" and mail in db.post.mail(self.id)
        )

    def _will_be_seen(self, db: "Tables") -> bool:
        """The holder has a run, and so looks for arrivals before it lets go."""
        return db.has_run_going(self.id, self.services.clock.now())

    def _nudge(self) -> None:
        """A holder in this process need not wait for its heartbeat."""
        if self.work is not None and self.work.claim.is_held and self.work.is_lingering:
            self.work.claim.renew()

    async def _tell(self, text: str, wakes: bool, values: Values) -> None:
        await self.send.notice("task", text, wakes)
        await self.attend(values)

    def _end(self, work: ClaimedWork) -> None:
        del self._all_work[work]
        if self._work is work:
            self._work = None
