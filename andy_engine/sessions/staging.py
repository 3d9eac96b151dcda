"""Work that is stored first, and carried on by whichever process is free."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import UserMessage, user_message
from andy_engine.journal.stop_reason import StopReason
from andy_engine.sessions.answers import Reply, record_answers
from andy_engine.sessions.claimed_work import Job, Shift
from andy_engine.sessions.loaded import Opening
from andy_engine.sessions.replay import IDS_PER_ENTRY
from andy_engine.sessions.session import MAX_QUEUED, Session
from andy_engine.stores.errors import SessionBusyError, StoreError
from andy_engine.stores.store import tables
from andy_tools.support.logs import log_failure

MAX_SETUP_ATTEMPTS = 5
_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1


class Staged(NamedTuple):
    status: Literal["started", "queued"]
    after: int
    """Follow the session from this id to see what comes of it."""
    key: str = ""
    text: str = ""
    """Those of a queued message."""


async def stage_message(session: Session, text: str) -> Staged:
    """Raises SessionBusyError only if the session's queue is full."""
    message, key, store = user_message(text), new_id(), session._services.store
    lengths: list[int] = []

    async def job(shift: Shift) -> None:
        workspace = await shift.load()
        if workspace.status == "interrupted":  # another message got in first
            raise SessionBusyError
        mail = await shift.claim.mail() if shift.claim.flags.has_mail else []

        def messages() -> Sequence[UserMessage]:
            return [*map(UserMessage, shift.claim.deliver(mail, len(mail))), message]

        lengths.append(workspace.stage_run(messages))

    while True:
        length, _ = (await store.run(tables.lengths, [session.id])).get(session.id, (0, 0))
        if await store.run(tables.enqueue, session.id, key, message.text, None, MAX_QUEUED):
            return Staged("queued", length * IDS_PER_ENTRY - 1, key, message.text)
        if await _try(session, job):
            return Staged("started", lengths[-1] * IDS_PER_ENTRY - 1)
        await asyncio.sleep(_POLL_SECONDS)


async def stage_answers(session: Session, replies: Sequence[Reply]) -> Staged:
    lengths: list[int] = []

    async def job(shift: Shift) -> None:
        lengths.append(len((conversation := (await shift.load()).conversation).entries))
        record_answers(conversation, replies)

    while not await _try(session, job):
        pending = {request.id for request in (await session.state()).pending}
        if not pending >= {reply.request_id for reply in replies}:
            raise LookupError("That request is not pending.")
        await asyncio.sleep(4 * _POLL_SECONDS)
    return Staged("started", lengths[-1] * IDS_PER_ENTRY - 1)


async def carry_on(session: Session, values: Mapping[str, Any], attempt: int) -> None:
    """Return once no run is left to resume. Cancelling leaves the run to another process."""

    async def job(shift: Shift) -> Opening | None:
        try:
            workspace = await shift.load()
            is_due = workspace.status == "interrupted"
            return workspace.resumed_run(values, True) if is_due else None
        except Exception as error:
            # In a rolling deploy, the next process may have the definition that this one lacks.
            if isinstance(error, StoreError) or attempt < MAX_SETUP_ATTEMPTS:
                raise
            log_failure("run_given_up", error)
            await shift.workspace.catch_up(shift.claim, needs_agent=False)
            shift.workspace.abandon_unfinished(StopReason.ERROR)
            return None

    pause = _POLL_SECONDS
    while not await _try(session, job):
        await asyncio.sleep(pause := min(2 * pause, _LONGEST_POLL_SECONDS))


async def _try(session: Session, job: Job) -> bool:
    """False if the session is claimed."""
    try:
        shift = session._start(job)
    except SessionBusyError:
        return False
    try:
        await asyncio.wait([shift.task])
    except asyncio.CancelledError:
        shift.leave()
        await asyncio.wait([shift.task])
        raise
    session._feeds.hurry()
    if isinstance(error := shift.error or shift.claim.failure, SessionBusyError):
        return False
    if error is not None:
        raise error
    return not shift.task.cancelled() or shift.run is not None
