"""The right to write one session: a lease that is kept alive, and that fences each write."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from andy_engine.context.conversation import Conversation
from andy_engine.journal import transcript
from andy_engine.journal.entries import Arrived
from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import ToolMessage, UserMessage
from andy_engine.sessions.answers import expire_requests
from andy_engine.sessions.sending import message_in
from andy_engine.sessions.writer import Writer
from andy_engine.stores.errors import ClaimLostError, StoreError
from andy_engine.stores.owners import abandoned, this_process
from andy_engine.stores.records import NO_FLAGS, Append, Batch, Flags, Mail
from andy_tools.support.clock import Timer

if TYPE_CHECKING:
    from andy_engine.sessions.services import SessionServices
    from andy_engine.stores.tables import Tables

_LONGEST_HEARTBEAT = 2.0  # also how soon a cancellation is noticed without a notification


class Claim:
    def __init__(self, services: "SessionServices", session: str) -> None:
        self._services, self._session = services, session
        self._store, self._clock, self._lease = services.store, services.clock, services.lease
        self._timer: Timer | None = None
        self.token = new_id()
        self.previous_token: str | None = None
        self.writer = Writer(self._append, self._clock, self._note_written, self._look)
        self.on_written: Callable[[], None] | None = None
        self.interrupt: Callable[[], object] = lambda: None
        """Called if the claim is lost, or another process asks to cancel."""
        self.on_renewed: Callable[[], object] = lambda: None
        self.flags = NO_FLAGS
        self._last_length: int | None = None
        self._is_ending = False
        """A write that may end the claim is under way. A renewal can overtake its answer."""
        self.is_held = False
        self.is_wanted = True
        """True while the claim is held, or is about to be."""

    async def acquire(self) -> None:
        self.is_held, now = True, self._clock.now()
        terms = self._session, self.token, this_process(), now, now + self._lease
        try:
            self.flags, self.previous_token = await self._store.write(lambda db: db.claim(*terms))
        except BaseException as error:
            self.is_held = self.is_wanted = False
            if isinstance(error, StoreError | asyncio.CancelledError):  # it may have gone through
                abandoned.append(self.token)
            raise
        self._services.peers.watch(self._session, self.renew)
        self._schedule_heartbeat()

    async def mail(self) -> list[Mail]:
        waiting = await self._store.read(lambda db: db.post.mail(self._session))
        return [mail for mail in waiting if mail.id not in self.writer.taken]

    def deliver(self, mail: Sequence[Mail]) -> list[UserMessage]:
        """The messages to append now. They leave the queue in the transaction that writes them."""
        self.writer.taken |= dict.fromkeys((m.id for m in mail), self.writer.length + len(mail))
        return [*map(message_in, mail)]

    async def take_back_mail(self) -> list[str]:
        def remove(db: "Tables") -> None:
            db.post.lock(self._session)
            db.post.remove_mail(self._session, [each.id for each in mail])

        mail = await self.mail()
        await self._store.write(remove)
        self.flags = self.flags._replace(has_mail=False)
        return [each.text for each in mail]

    async def commit_last(self) -> None:
        """Commit, and end the claim in the same transaction unless something waits for it."""
        self._last_length, self._is_ending = self.writer.length, True
        try:
            await self.writer.commit()
        finally:
            self._is_ending = False

    async def release(self, *, unless_mail: bool = False, unless_due: float | None = None) -> None:
        """Give the claim up. If the store cannot be reached, the lease simply runs out."""
        if not self.is_held:
            return
        is_kept, self._is_ending = False, True
        try:
            await self.writer.salvage()
            is_kept = not await self._store.write(
                lambda db: db.release(self._session, self.token, unless_mail, unless_due)
            )
        except BaseException as error:
            abandoned.append(self.token)
            if not isinstance(error, StoreError):
                raise
        finally:
            self._is_ending = False
            if not is_kept:
                self._end()
        if is_kept:
            await self.refresh_flags()

    async def _look(self, conversation: Conversation) -> None:
        if self.flags.has_arrival(now := self._clock.now()):
            for each in await self._store.read(lambda db: db.post.arrivals(self._session, now)):
                if each.id not in self.writer.arrived:
                    self.writer.arrived[each.id] = conversation.length + 1
                    conversation.append(*transcript.decode([each.data]))
        for key, job in conversation.news.jobs.items():
            if job.due is not None and job.due <= now:
                conversation.append(Arrived(f"due:{key}", ToolMessage(key, job.at_due)))
        if self.writer.summary.asked:
            expire_requests(conversation, now)

    def _end(self) -> None:
        self.is_held = self.is_wanted = False
        self._services.peers.unwatch(self._session, self.renew)
        if self._timer is not None:
            self._timer.cancel()

    def _append(self, batch: Batch, on_done: Callable[[Flags | Exception], None]) -> None:
        now, is_last = self._clock.now(), batch.first_ref + len(batch.rows) == self._last_length
        append = Append(self._session, self.token, batch, now, now + self._lease, is_last)
        self._store.append(append, on_done)

    def _note_written(self, flags: Flags) -> None:
        self.flags = flags
        if self.writer.summary.length == self._last_length and flags == NO_FLAGS:
            self._end()
        elif self.on_written is not None:
            self.on_written()

    def _schedule_heartbeat(self) -> None:
        self._timer = self._clock.call_later(min(self._lease / 3, _LONGEST_HEARTBEAT), self.renew)

    async def refresh_flags(self) -> None:
        await asyncio.wait([self.renew()])

    def renew(self) -> asyncio.Future[Flags | ClaimLostError]:
        until = self._clock.now() + self._lease
        renewal = self._store.write(lambda db: db.renew(self._session, self.token, until))
        renewal.add_done_callback(self._note_renewed)
        return renewal

    def _note_renewed(self, renewal: asyncio.Future[Flags | ClaimLostError]) -> None:
        # Any other failure is left to the next commit, which will meet it too if it lasts.
        outcome = None if renewal.cancelled() else renewal.exception() or renewal.result()
        if not self.is_held:
            return
        if isinstance(outcome, ClaimLostError) and not self._is_ending:
            self.writer.failure = outcome
            self.interrupt()
            return
        if isinstance(outcome, Flags):
            self.flags = outcome
            if outcome.must_cancel:
                self.interrupt()
            self.on_renewed()
        if self._timer is not None:
            self._timer.cancel()
        self._schedule_heartbeat()
