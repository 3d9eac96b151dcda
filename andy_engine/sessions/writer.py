"""Making a conversation durable under a claim, one fenced append at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from operator import attrgetter

from andy_engine.context.conversation import Conversation
from andy_engine.journal.entries import CallStarted, RunEnded, innermost
from andy_engine.sessions.summary import Summary
from andy_engine.stores.errors import ClaimLostError, StoreError
from andy_engine.stores.records import Batch, Flags
from andy_tools.support.clock import Clock

_KEPT_ENTRIES = 200
_PARTS = attrgetter("parts")
Send = Callable[[Batch, Callable[[Flags | Exception], None]], None]


class Writer:
    """Takes the entries that are appended to a conversation, and writes them to the store."""

    def __init__(
        self,
        send: Send,
        clock: Clock,
        on_written: Callable[[Flags], None],
        look: Callable[[Conversation], Awaitable[None]],
    ) -> None:
        self._send, self._clock, self._on_written = send, clock, on_written
        self._look = look
        self._conversation: Conversation | None = None
        self._times: list[float] = []
        """When each entry that is yet to be written was appended."""
        self._waiters: list[asyncio.Future[None]] = []
        self._is_writing = False
        self._timer: asyncio.TimerHandle | None = None
        self.summary = Summary()
        """It covers only the entries that have been written."""
        self.taken: dict[str, int] = {}
        """Queued messages, by the journal length at which each is delivered."""
        self.arrived: dict[str, int] = {}
        """Arrivals, by the journal length at which each is delivered."""
        self.failure: StoreError | None = None
        self.is_closing = self.has_mail = False

    @property
    def is_leaving(self) -> bool:
        return self.is_closing or self.failure is not None

    @property
    def length(self) -> int:
        """The length of the journal, counting the entries yet to be written."""
        return 0 if self._conversation is None else self._conversation.length

    def attach(self, conversation: Conversation, summary: Summary) -> None:
        """From now on, what is appended to `conversation` is written at each commit."""
        self._conversation, self.summary, self._times = conversation, summary, []
        conversation.sink = self

    def note_append(self) -> float:
        self._times.append(now := self._clock.now())
        return now

    async def commit(self) -> None:
        """Return once everything appended so far is durable. After one failure, all fail."""
        length = self.length
        while self.failure is None and self.summary.length < length:
            await self._next_write(self.length)
        if self.failure is not None:
            raise self.failure

    async def look(self) -> None:
        if self._conversation is not None:
            await self._look(self._conversation)

    def commit_soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(0.001, self._write_if_idle)

    async def salvage(self) -> None:
        """After a failed write, try once more to keep finished work, and leave the run open."""
        while self._is_writing:
            await self._next_write(0)
        if (
            (held := self._conversation)
            and self.failure
            and not isinstance(self.failure, ClaimLostError)
        ):
            written = self.summary.length
            unwritten = enumerate(held.entries[written - held.first_ref :], written)
            # A start that was never durable never ran, and must not be mistaken for one that did.
            stops = (n for n, e in unwritten if isinstance(innermost(e), CallStarted | RunEnded))
            if (length := next(stops, held.length)) > written:
                await self._next_write(length)

    def _write_if_idle(self) -> None:
        self._timer = None
        if self._is_writing:
            self.commit_soon()
        elif self.failure is None and self.summary.length < self.length:
            self._write(self.length)

    def _next_write(self, length: int) -> asyncio.Future[None]:
        """The end of the write that is under way, or else of a new one up to `length`."""
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        if not self._is_writing:
            self._write(length)
        return waiter

    def _write(self, length: int) -> None:
        held = self._conversation
        assert held is not None
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        self._is_writing, start, summary = True, self.summary.length, self.summary.copy()
        entries = held.entries[start - held.first_ref : length - held.first_ref]
        try:
            batch = summary.batch(entries, self._times[: len(entries)])
        except Exception as error:
            return self._end_write(summary, False, error)
        if self.taken or self.arrived:
            delivered = [key for key, due in self.taken.items() if start < due <= length]
            arrived = [key for key, due in self.arrived.items() if start < due <= length]
            batch = batch._replace(delivered=delivered, arrived=arrived)
        is_heavy = any(map(_PARTS, batch.rows))
        self._send(batch, partial(self._end_write, summary, is_heavy))

    def _end_write(self, summary: Summary, is_heavy: bool, outcome: Flags | Exception) -> None:
        self._is_writing = False
        if isinstance(outcome, StoreError):
            self.failure = self.failure or outcome
        elif isinstance(outcome, Exception):
            message = f"An entry could not be stored: {type(outcome).__name__}."
            self.failure = self.failure or StoreError(message)
        else:
            del self._times[: summary.length - self.summary.length]
            self.summary, held = summary, self._conversation
            if held and (is_heavy or summary.length - held.first_ref > _KEPT_ENTRIES):
                held.let_go(summary.length)
            self.has_mail = outcome.has_mail or outcome.has_arrival(self._clock.now())
            self._on_written(outcome)
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
