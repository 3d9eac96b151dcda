"""Work that is stored first, and carried on by whichever process is free."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from andy_engine.events.replay import IDS_PER_ENTRY
from andy_engine.journal.messages import UserMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.runtime.options import RunOptions
from andy_engine.sessions.answers import Reply, record_answers
from andy_engine.sessions.claimed_work import ClaimedWork, Job
from andy_engine.sessions.core import Sent
from andy_engine.sessions.loaded import NeedsHostError, Opening
from andy_engine.sessions.session import Session, core_of
from andy_engine.stores.errors import SessionBusyError, StoreError
from andy_tools.support.logs import log, log_failure

MAX_SETUP_ATTEMPTS = 5
MAX_SCOPE_FAILURES = 20
DEPLOY_LEASES = 60
_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1


class Staged(NamedTuple):
    """A message or an answer that has been stored."""

    status: str
    ref: int
    """What comes of it is in the journal from here on."""
    key: str = ""
    text: str = ""
    """The id and the text of a queued message."""

    @property
    def after(self) -> int:
        """Follow the session from this id to see what comes of it."""
        return self.ref * IDS_PER_ENTRY - 1


async def stage_message(
    session: Session, message: UserMessage, agent: str | None = None, key: str | None = None
) -> Staged:
    """Raises SessionBusyError only if the session's queue is full."""

    async def start(message: UserMessage | None) -> Sent | None:
        async def job(work: ClaimedWork) -> None:
            if (ref := await _begin(work, session, message, RunOptions(), agent)) is not None:
                refs.append(ref)

        refs: list[int] = []
        if not await _try(session, job):
            raise SessionBusyError
        return Sent("started", refs[-1], "") if refs else None

    core = core_of(session)
    sent = await core.start_or_queue(message, start, key=key, is_staged=True, agent=agent)
    return Staged(sent.status, sent.ref, sent.mail_id, message.text)


async def stage_own_run(
    session: Session,
    message: UserMessage,
    agent: str | None,
    options: Callable[[], Awaitable[RunOptions]],
) -> Staged | None:
    """A message that joins no run, so None if the session is busy. `options` sees it at rest."""
    refs: list[int | None] = []

    async def job(work: ClaimedWork) -> None:
        refs.append(await _begin(work, session, message, await options(), agent))

    if not await _try(session, job) or refs[-1] is None:
        return None
    return Staged("started", refs[-1])


async def stage_answers(session: Session, replies: Sequence[Reply]) -> Staged:
    """Those that have been given before change nothing."""
    core, refs = core_of(session), list[int]()

    async def unanswered() -> list[Reply]:
        receipts = [await core.answered_before(reply) for reply in replies]
        refs[:] = [receipt.ref for receipt in receipts if receipt is not None]
        return [reply for reply, receipt in zip(replies, receipts, strict=True) if not receipt]

    async def job(work: ClaimedWork) -> None:
        conversation = (await work.load()).conversation
        await work.claim.writer.commit()
        if new := await unanswered():
            refs[:] = [conversation.length]
            record_answers(conversation, new, core.services.executor().registry.toolbox)

    while (left := await unanswered()) and not await _try(session, job):
        pending = {request.id for request in (await session.state()).pending}
        if not pending >= {reply.request_id for reply in left} and left == await unanswered():
            raise LookupError("That request is not pending.")
        await asyncio.sleep(4 * _POLL_SECONDS)
    return Staged("started", max(refs))


async def stage_retry(session: Session) -> Staged | None:
    """None unless the session is at rest, after a run that an outage or a budget stopped."""
    refs: list[int] = []

    async def job(work: ClaimedWork) -> None:
        loaded, work.values = await work.load(), {"user_id": session.owner}
        ref = loaded.conversation.length
        if loaded.stage_retry(work.values):
            refs.append(ref)

    return Staged("started", refs[-1]) if await _try(session, job) and refs else None


async def stage_ending(session: Session) -> Staged:
    """End a paused run that no agent can carry on."""
    lengths: list[int] = []

    async def job(work: ClaimedWork) -> None:
        await work.give_up_run()
        lengths.append(work.claim.writer.summary.length)

    if not await _try(session, job):
        raise LookupError("That request is not pending.")
    return Staged("started", lengths[-1])


async def carry_on(
    session: Session, values: Mapping[str, Any], attempt: int, patience: float = 0
) -> None:
    """Return once no run is left to resume. Cancelling leaves the run to another process.

    A run whose agent cannot be built is given up, but only after `patience` seconds or more.
    """
    services = core_of(session).services
    patience = max(patience, DEPLOY_LEASES * services.lease)

    async def job(work: ClaimedWork) -> Opening | None:
        try:
            unfinished = (await work.load()).unfinished
            if unfinished is None or unfinished.state.scope_failures < MAX_SCOPE_FAILURES:
                return await work.attend(values)
            log(logging.WARNING, "run_given_up", reason="its scope keeps failing")
        except (StoreError, NeedsHostError):
            raise
        except Exception as error:
            # In a rolling deploy, a later process may have the definition that this one lacks.
            waited = services.clock.now() - (await session.info()).updated
            if attempt < MAX_SETUP_ATTEMPTS or waited < patience:
                raise
            log_failure("run_given_up", error)
        await work.give_up_run(StopReason.ERROR)
        return None

    pause = _POLL_SECONDS
    while not await _try(session, job, only_stages=False):
        await asyncio.sleep(pause := min(2 * pause, _LONGEST_POLL_SECONDS))


async def _begin(
    work: ClaimedWork,
    session: Session,
    message: UserMessage | None,
    options: RunOptions,
    agent: str | None,
) -> int | None:
    """The ref at which the new run begins. None if there is no message for one."""
    opening = await work.new_run(message, options, False, is_staged=True, agent=agent)
    if opening is None:
        return None
    work.values = {"user_id": session.owner}
    work.loaded.abandon_unfinished()
    ref = work.loaded.conversation.length
    opening[1]()
    return ref


async def _try(session: Session, job: Job, only_stages: bool = True) -> bool:
    """False if the session is claimed."""
    try:
        work = core_of(session).start(job)
    except SessionBusyError:
        return False
    work.only_stages = only_stages
    try:
        await (work.settled() if only_stages else asyncio.wait([work.task]))
    except asyncio.CancelledError:
        work.leave()
        await asyncio.wait([work.task])
        raise
    core_of(session).services.feeds.hurry()
    if isinstance(error := work.error or work.claim.writer.failure, SessionBusyError):
        return False
    if error is not None:
        raise error
    return True
