"""The right to write one session: a lease that is kept alive, and that fences each write."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from andy_engine.context.conversation import Conversation
from andy_engine.journal import transcript
from andy_engine.journal.identity import new_id
from andy_engine.sessions.writer import Writer
from andy_engine.stores.errors import ClaimLostError, StoreError
from andy_engine.stores.owners import abandoned, this_process
from andy_engine.stores.records import Append, Batch, Flags, Mail
from andy_tools.support.clock import Timer

if TYPE_CHECKING:
    from andy_engine.sessions.services import SessionServices

_LONGEST_HEARTBEAT = 2.0  # also how soon a cancellation is noticed without a notification


class Claim:
    def __init__(self, services: "SessionServices", session: str) -> None:
        self._services, self._session = services, session
        self._store, self._clock, self._lease = services.store, services.clock, services.lease
        self._timer: Timer | None = None
        self.token = new_id()
        self.previous_token: str | None = None
        self.writer = Writer(self._append, self._clock, self._note_written)
        self.on_written: Callable[[], None] | None = None
        self.flags = Flags(False, False, False)
        self._last_length: int | None = None
        self.is_held = False
        self.is_wanted = True
        """Held, or about to be."""

    async def acquire(self, interrupt: Callable[[], object]) -> None:
        """`interrupt` is called if the claim is lost, or another process asks to cancel."""
        self._interrupt, self.is_held, now = interrupt, True, self._clock.now()
        terms = self._session, self.token, this_process(), now, now + self._lease
        try:
            self.flags, self.previous_token = await self._store.write(lambda db: db.claim(*terms))
        except BaseException as error:
            self.is_held = self.is_wanted = False
            if isinstance(error, StoreError | asyncio.CancelledError):  # it may have gone through
                abandoned.append(self.token)
            raise
        self._services.peers.watch(self._session, self._renew)
        self._schedule_heartbeat()

    async def mail(self) -> list[Mail]:
        waiting = await self._store.read(lambda db: db.mail(self._session))
        return [mail for mail in waiting if mail.id not in self.writer.taken]

    def deliver(self, mail: Sequence[Mail]) -> list[str]:
        """They leave the queue in the transaction that writes as many further entries."""
        self.writer.taken |= dict.fromkeys((m.id for m in mail), self.writer.length + len(mail))
        return [each.text for each in mail]

    async def take_charges(self, conversation: Conversation) -> None:
        """Journal what other processes have spent while they could not claim the session."""
        if self.flags.has_charges:
            for key, data in (await self._store.read(lambda db: db.charges(self._session))).items():
                if key not in self.writer.charged:
                    self.writer.charged[key] = conversation.length + 1
                    conversation.append(*transcript.decode([data]))

    async def take_back_mail(self) -> list[str]:
        mail = await self.mail()
        await self._store.write(lambda db: db.discard(self._session, [each.id for each in mail]))
        return [each.text for each in mail]

    async def commit_last(self) -> None:
        """The same transaction ends the claim, unless another process has asked something of it."""
        self._last_length = self.writer.length
        await self.writer.commit()

    async def release(self, *, unless_mail: bool = False) -> None:
        """If the store cannot be reached, the lease simply runs out."""
        if not self.is_held:
            return
        is_kept = False
        try:
            await self.writer.salvage()
            is_kept = not await self._store.write(
                lambda db: db.release(self._session, self.token, unless_mail)
            )
        except BaseException as error:
            abandoned.append(self.token)
            if not isinstance(error, StoreError):
                raise
        finally:
            if not is_kept:
                self._end()

    def _end(self) -> None:
        self.is_held = self.is_wanted = False
        self._services.peers.unwatch(self._session, self._renew)
        if self._timer is not None:
            self._timer.cancel()

    def _append(self, batch: Batch, on_done: Callable[[Flags | Exception], None]) -> None:
        now, is_last = self._clock.now(), batch.first_ref + len(batch.rows) == self._last_length
        append = Append(self._session, self.token, batch, now, now + self._lease, is_last)
        self._store.append(append, on_done)

    def _note_written(self, flags: Flags) -> None:
        self.flags = flags
        if self.writer.summary.length == self._last_length and not any(flags):
            self._end()
        elif self.on_written is not None:
            self.on_written()

    def _schedule_heartbeat(self) -> None:
        self._timer = self._clock.call_later(min(self._lease / 3, _LONGEST_HEARTBEAT), self._renew)

    def _renew(self) -> None:
        until = self._clock.now() + self._lease
        renewal = self._store.write(lambda db: db.renew(self._session, self.token, until))
        renewal.add_done_callback(self._note_renewed)

    def _note_renewed(self, renewal: asyncio.Future[Flags | ClaimLostError]) -> None:
        # Any other failure is left to the next commit, which will meet it too if it lasts.
        outcome = None if renewal.cancelled() else renewal.exception() or renewal.result()
        if not self.is_held:
            return
        if isinstance(outcome, ClaimLostError):
            self.writer.failure = outcome
            self._interrupt()
            return
        if isinstance(outcome, Flags):
            self.flags = outcome
            if outcome.must_cancel:
                self._interrupt()
        if self._timer is not None:
            self._timer.cancel()
        self._schedule_heartbeat()
