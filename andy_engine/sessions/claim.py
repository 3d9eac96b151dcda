"""The right to write one session: a lease that is kept alive, and writes that are fenced by it."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

from andy_engine.context.conversation import Conversation
from andy_engine.journal import transcript
from andy_engine.journal.entries import CallStarted, Entry, RunEnded, innermost
from andy_engine.journal.identity import new_id
from andy_engine.sessions.summary import Summary
from andy_engine.stores.errors import ClaimLostError, StoreError
from andy_engine.stores.owners import abandoned, this_process
from andy_engine.stores.records import Flags
from andy_engine.stores.store import Store
from andy_tools.support.clock import Clock, Timer

_LONGEST_HEARTBEAT = 2.0  # also how soon a cancellation from another process is noticed


class Claim:
    def __init__(self, store: Store, session: str, lease: float, clock: Clock) -> None:
        self._store = store
        self._session = session
        self._lease = lease
        self._clock = clock
        self._token = new_id()
        self._flushing = threading.Lock()
        self._timer: Timer | None = None
        self._heartbeat: asyncio.Task[None] | None = None
        self._taken: dict[str, int] = {}
        """Queued messages, by the journal length at which each is delivered."""
        self._charged: dict[str, int] = {}
        """Waiting charges, likewise."""
        self._entries: Sequence[Entry] = ()
        self.written = 0
        self.flags = Flags(False, False, False)
        self.failure: StoreError | None = None
        self.is_held = False
        self.is_wanted = True
        """Held, or about to be."""
        self.is_closing = False

    @property
    def is_leaving(self) -> bool:
        return self.is_closing or self.failure is not None

    async def acquire(self, interrupt: Callable[[], object]) -> None:
        """`interrupt` is called if the claim is lost, or another process asks to cancel."""
        self._interrupt, self.is_held, now = interrupt, True, self._clock.now()
        # Shielded, so that `release` cannot overtake it and leave a claim with no owner.
        terms = self._session, self._token, this_process(), now, now + self._lease
        self._acquiring = asyncio.ensure_future(self._store.write(lambda db: db.claim(*terms)))
        try:
            self.flags = await asyncio.shield(self._acquiring)
        except Exception:
            self.is_held = self.is_wanted = False
            raise
        self._schedule_heartbeat()

    def attach(self, conversation: Conversation, times: list[float], summary: Summary) -> None:
        """From now on, what is appended to `conversation` is written at each commit."""
        self._entries, self._times, self._summary = conversation.entries, times, summary
        self.written, conversation.sink = len(conversation.entries), self

    def note_append(self) -> float:
        self._times.append(now := self._clock.now())
        return now

    async def commit(self) -> None:
        """Return once everything appended so far is durable. After one failure, all fail."""
        if self.failure is None and self.written < (length := len(self._entries)):
            try:
                await self._store.in_thread(lambda: self._flush(length))
            except StoreError as error:
                self.failure = self.failure or error
        if self.failure is not None:
            raise self.failure

    async def mail(self) -> list[tuple[str, str]]:
        waiting = await self._store.read(lambda db: db.mail(self._session))
        return [(key, text) for key, text in waiting if key not in self._taken]

    def deliver(self, mail: Sequence[tuple[str, str]], entries_ahead: int) -> list[str]:
        """They leave the queue in the transaction that writes the next `entries_ahead` entries."""
        self._taken |= dict.fromkeys((key for key, _ in mail), len(self._entries) + entries_ahead)
        return [text for _, text in mail]

    async def take_charges(self, conversation: Conversation) -> None:
        """Journal what other processes have spent while they could not claim the session."""
        if self.flags.has_charges:
            for key, data in (await self._store.read(lambda db: db.charges(self._session))).items():
                if key not in self._charged:
                    self._charged[key] = len(self._entries) + 1
                    conversation.append(*transcript.decode([data]))

    async def take_back_mail(self) -> list[str]:
        mail = await self.mail()
        await self._store.write(lambda db: db.discard(self._session, [key for key, _ in mail]))
        return [text for _, text in mail]

    async def release(self, *, unless_mail: bool = False) -> None:
        """If the store cannot be reached, the lease simply runs out."""
        if not self.is_held:
            return
        await asyncio.wait([self._acquiring])
        with suppress(StoreError):
            await self._salvage()
        try:
            is_released = await self._store.write(
                lambda db: db.release(self._session, self._token, unless_mail)
            )
        except StoreError:
            abandoned.append(self._token)
            is_released = True
        if is_released:
            self.is_held = self.is_wanted = False
            if self._timer is not None:
                self._timer.cancel()
            if self._heartbeat is not None:
                self._heartbeat.cancel()

    async def _salvage(self) -> None:
        """After a failed write, try once more to keep finished work, and leave the run open."""
        if self.failure is None or isinstance(self.failure, ClaimLostError):
            return
        unwritten = enumerate(self._entries[self.written :], self.written)
        # A start that was never durable never ran, and must not be mistaken for one that did.
        stops = (ref for ref, e in unwritten if isinstance(innermost(e), CallStarted | RunEnded))
        length = next(stops, len(self._entries))
        await self._store.in_thread(lambda: self._flush(length))

    def _flush(self, length: int) -> None:
        with self._flushing:
            if (start := self.written) >= length:
                return
            delivered = [key for key, due in list(self._taken.items()) if start < due <= length]
            summary = copy(self._summary)
            batch = summary.batch(
                self._entries[start:length], self._times[start:length], start, delivered
            )
            charged = [key for key, due in list(self._charged.items()) if start < due <= length]
            batch, now = replace(batch, charged=charged), self._clock.now()
            self.flags = self._store.transact(
                lambda db: db.append(self._session, self._token, batch, now, now + self._lease)
            )
            vars(self._summary).update(vars(summary))
            self.written = length

    def _schedule_heartbeat(self) -> None:
        def beat() -> None:
            self._heartbeat = asyncio.create_task(self._renew())

        self._timer = self._clock.call_later(min(self._lease / 3, _LONGEST_HEARTBEAT), beat)

    async def _renew(self) -> None:
        try:
            until = self._clock.now() + self._lease
            self.flags = await self._store.write(
                lambda db: db.renew(self._session, self._token, until)
            )
        except ClaimLostError as error:
            self.failure = error
        except StoreError:
            pass  # the next commit will meet it too, if it lasts
        if isinstance(self.failure, ClaimLostError) or self.flags.must_cancel:
            self._interrupt()
        else:
            self._schedule_heartbeat()
