"""What Send, Regenerate, Stop and a reload mean, whichever protocol carries them."""

import asyncio
import hashlib
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from fastapi import HTTPException

from andy_engine.context.reading import attachments_of
from andy_engine.journal.entries import CallStarted, innermost
from andy_engine.journal.messages import UserMessage
from andy_engine.journal.plan import Plan
from andy_engine.journal.requests import PendingRequest
from andy_engine.runtime.options import RunOptions
from andy_engine.runtime.tool_offer import reads_in
from andy_engine.sessions import Session, folds, history
from andy_engine.sessions.answers import Reply
from andy_engine.sessions.sending import message_in, message_key
from andy_engine.sessions.session import core_of
from andy_engine.sessions.staging import Staged
from andy_engine.stores.errors import SessionBusyError
from andy_engine.web.approvals import Caller
from andy_engine.web.front_ends import messages
from andy_engine.web.front_ends.turn import Turn
from andy_engine.web.service import Service
from andy_tools.support.logs import log_failure

_TRIES = 40
_PAUSE_SECONDS = 0.05
_EARLY_STOPS = 1000


class Ask(NamedTuple):
    id: str
    """The client's own for the message."""
    message: UserMessage
    attempt: str
    """The same attempt again is a repeated request. Another asks for a new answer."""
    context: Sequence[tuple[str, str]] = ()
    is_old: bool = False
    """The client says that the message has been sent, although its id may be new to us."""


class Past(NamedTuple):
    exchanges: list[messages.Exchange]
    pending: list[PendingRequest]
    plan: Plan | None = None
    going: Turn | None = None
    """The rest of a run that has not ended."""


class Chats:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._locks = WeakValueDictionary[tuple[str, str], asyncio.Lock]()
        self._stopping: set[asyncio.Task[None]] = set()
        self._forbidden = deque[str](maxlen=_EARLY_STOPS)

    async def send(self, user: str, name: str, ask: Ask, agent: str | None) -> Turn:
        attempt = f"attempt:{_digest(ask, ask.attempt)}"
        async with self._lock(user, name):
            session = await self._find(user, name)
            if session and ask.id and (first := await core_of(session).send.receipt(attempt)):
                key = message_key(_digest(ask))
                return self._turn(session, Staged(first.status, first.ref, key, ask.message.text))
            turn = await self._send(user, name, session, ask, agent)
            if not turn.goes_past:
                await _keep(turn, attempt)
            return turn

    async def answer(self, caller: Caller, name: str, replies: Sequence[Reply]) -> Turn:
        return self._turn(*await self._service.answer(caller, name, replies))

    async def stop(self, user: str, name: str) -> bool:
        """False if there was no run to stop."""
        async with self._lock(user, name):
            session = await self._find(user, name)
            if session is None or (await session.info()).status == "idle":
                return False
            await session.cancel()
            return True

    async def forbid(self, user: str, name: str, attempt: str) -> None:
        """A Stop that is a request of its own can overtake the one that it is meant for."""
        self._forbidden.append(key := _stop_key(user, name, attempt))  # there may be no session yet
        if session := await self._find(user, name):
            await core_of(session).send.keep(key)

    async def is_forbidden(self, user: str, name: str, attempt: str) -> bool:
        key, session = _stop_key(user, name, attempt), await self._find(user, name)
        return bool(session and await core_of(session).send.receipt(key)) or key in self._forbidden

    async def abandon(self, user: str, turn: Turn) -> None:
        """Its client has hung up, and means Stop by that."""

        async def stop() -> None:
            try:
                await self.stop(user, turn.session.id)
            except Exception as error:
                log_failure("stop_failed", error)

        if not turn.is_over:  # or the approval that it has just been sent would be void
            self._stopping.add(task := asyncio.create_task(stop()))  # it outlives the request
            task.add_done_callback(self._stopping.discard)
            await asyncio.wait([task])

    async def past(self, user: str, name: str) -> Past:
        if (session := await self._find(user, name)) is None:
            return Past([], [])
        standing = await _standing(session)
        length, is_going = standing.length, _is_going(standing)
        return Past(
            messages.exchanges_in(await self._service.shown_entries(session, length)),
            [] if is_going else [*standing.replay.root.state.calls.pending],
            standing.plan,
            self._turn(session, Staged("started", length)) if is_going else None,
        )

    async def rejoin(self, user: str, name: str) -> Turn | None:
        """The run that is going, from the latest message on."""
        session = await self._find(user, name)
        return None if session is None else await self._rejoin(session, 0, None)

    async def _send(
        self, user: str, name: str, session: Session | None, ask: Ask, agent: str | None
    ) -> Turn:
        message, key = messages.with_context(ask.message, ask.context), _digest(ask)
        if session is not None:
            if queued := await core_of(session).send.queued(message_key(key)):
                message = message_in(queued)  # with the context that it first came with
            elif (since := await _sent_at(session, ask)) is not None:
                return await self._regenerate(user, session, ask, since, agent)
        content = [message.text, *attachments_of(message)]
        turn = self._turn(
            *await self._service.send(user, name, content, agent, key if ask.id else None)
        )
        if ask.id:
            await _keep(turn, _content_key(ask))
        return turn

    async def _regenerate(
        self, user: str, session: Session, ask: Ask, since: int, agent: str | None
    ) -> Turn:
        core, message = core_of(session), messages.with_context(ask.message, ask.context)

        async def options() -> RunOptions:
            """Once anything may have been changed, the new run can only read."""
            later = map(innermost, await core.entries(since))
            if not any(isinstance(e, CallStarted) and e.effect != "read" for e in later):
                return RunOptions()
            return RunOptions(tool_selection=reads_in(core.services.executor().registry.toolbox))

        for ref, entry in enumerate(await core.entries(since), since):
            if messages.as_written(entry) == ask.message:  # a Stop may have taken it back unread
                message = messages.asked_again(message, ref)
                break
        for _ in range(_TRIES):  # a run's claim is let go a moment after its last event
            if turn := await self._rejoin(session, since, ask.message):
                return turn
            with suppress(SessionBusyError):
                return self._turn(
                    *await self._service.send_alone(user, session.id, message, agent, options)
                )
            await asyncio.sleep(_PAUSE_SECONDS)
        raise HTTPException(409, "The session is busy. Stop its work, or try again later.")

    async def _rejoin(
        self, session: Session, since: int, message: UserMessage | None
    ) -> Turn | None:
        if not _is_going(standing := await _standing(session)):
            return None
        core, length = core_of(session), standing.length
        latest, ref = None, since
        for at, entry in enumerate(
            await history.read(core.services.store, core.id, since, length), since
        ):
            if written := messages.as_written(entry):
                latest, ref = written, at
        if message not in (None, latest):
            raise HTTPException(409, "Another message is being answered. Stop that run, or wait.")
        return Turn(self._service, session, Staged("started", ref), length)

    async def _find(self, user: str, name: str) -> Session | None:
        try:
            return await self._service.get(user, name)
        except LookupError:
            return None

    def _turn(self, session: Session, staged: Staged) -> Turn:
        return Turn(self._service, session, staged)

    def _lock(self, user: str, name: str) -> asyncio.Lock:
        """So that a Stop does not end the message that follows it, or miss the one before."""
        return self._locks.setdefault((user, name), asyncio.Lock())


def _digest(ask: Ask, *more: str) -> str:
    """An edited message keeps its id, and is a new message all the same."""
    digest = hashlib.sha256(ascii((ask.id, ask.message.text, *more)).encode())
    for attachment in attachments_of(ask.message):
        digest.update(attachment.data)
    return digest.hexdigest()


def _stop_key(user: str, name: str, attempt: str) -> str:
    return f"stop:{hashlib.sha256(ascii((user, name, attempt)).encode()).hexdigest()}"


def _content_key(ask: Ask) -> str:
    return f"content:{_digest(ask._replace(id=''))}"


async def _sent_at(session: Session, ask: Ask) -> int | None:
    """A ref at or before which the message was sent, if it has been."""
    core = core_of(session)
    if receipt := await core.send.receipt(message_key(_digest(ask))):
        return receipt.ref
    if (ref := messages.ref_in(ask.id)) is not None:
        stored = await history.read(core.services.store, core.id, ref, ref + 1)
        return ref if ask.message in map(messages.as_written, stored) else None
    # Retry is a Regenerate too. If these words came under another id, this "yes" never arrived.
    if not ask.is_old or await core.send.receipt(_content_key(ask)):
        return None
    entries = enumerate(await core.entries(0))
    return next((ref for ref, e in entries if messages.as_written(e) == ask.message), None)


async def _keep(turn: Turn, key: str) -> None:
    await core_of(turn.session).send.keep(key, turn.staged.status, turn.staged.ref)


async def _standing(session: Session) -> folds.Standing:
    return await folds.standing(core_of(session).services.store, core_of(session).id)


def _is_going(standing: folds.Standing) -> bool:
    return standing.summary.run_status == "interrupted"  # to the journal, so is one that runs
