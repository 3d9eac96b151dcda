"""Following what comes of one message or answer."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from andy_engine.events.replay import IDS_PER_ENTRY
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import ContinuationProgress, Event, MessageAdded
from andy_engine.journal.messages import UserMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.sessions import Session
from andy_engine.sessions.session import core_of
from andy_engine.sessions.staging import Staged

_POLL_SECONDS = 0.02


async def consequences(
    session: Session, staged: Staged, goes_past: int = 0
) -> AsyncGenerator[tuple[int, Event], None]:
    """The events up to the end of the run that takes the text, or of one that stops short of it.

    Each comes with its entry's ref, or 0. Pauses and ends before the ref `goes_past` are left out.
    """
    is_taken = staged.status == "started"
    async with aclosing(session.follow(staged.after)) as events:
        async for number, event in events:
            ref = (number or 0) // IDS_PER_ENTRY
            is_taken |= isinstance(event, MessageAdded) and event.message.text == staged.text
            if not isinstance(event, ContinuationProgress) or (result := result_of(event)) is None:
                yield ref, event
            elif ref < goes_past:
                continue
            elif is_taken or not result.success:
                yield ref, event
                return
            elif not await _is_taken_later(session, staged, ref):
                result = replace(result, stop_reason=StopReason.CANCELLED, response="")
                yield ref, replace(event, kind="stopped", result=result)
                return


def result_of(event: Event) -> SimpleAgentResult | None:
    return event.result if isinstance(event, ContinuationProgress) and not event.origin else None


async def _is_taken_later(session: Session, staged: Staged, ref: int) -> bool:
    """A cancel may take the text back between the run that missed it and the one that would not."""
    try:
        while await core_of(session).send.queued(staged.key):
            if (await session.info()).status not in ("running", "interrupted"):
                break
            await asyncio.sleep(_POLL_SECONDS)
        later = await core_of(session).entries(ref)
    except LookupError:
        return False
    return any(isinstance(entry, UserMessage) and entry.text == staged.text for entry in later)
