"""A stored session's folds, each made from its latest snapshot and the entries after that."""

import asyncio
import logging
from contextlib import suppress

from andy_engine.context.conversation import MAX_RESULT_CHARS, Conversation
from andy_engine.events.replay import Replay
from andy_engine.journal.entries import Cleared, Entry, PlanRevised, RunStarted, RunTerms
from andy_engine.journal.identity import Activation, Naming
from andy_engine.journal.plan import Plan, is_finished
from andy_engine.policies.progress import Progress
from andy_engine.policies.state import RunState
from andy_engine.sessions import history, snapshots
from andy_engine.sessions.summary import Summary
from andy_engine.stores.errors import NoSessionError, StoreError
from andy_engine.stores.store import Store
from andy_tools.support.logs import log

TAIL_ENTRIES = 200
"""A fold that had to read so many entries leaves a snapshot."""
LONG_TAIL_ENTRIES = 1000
"""A run that is going leaves one this often."""
_RECENT_IDENTITIES = 50


class Standing:
    """Enough to tell a session's state and to follow it. It is small."""

    spacing = 1000
    """The entries between two snapshots that are kept for good."""

    def __init__(self) -> None:
        self.summary = Summary()
        self.replay = Replay()
        self.plan: Plan | None = None

    @property
    def length(self) -> int:
        return self.replay.root.length

    def apply(self, entry: Entry, at: float) -> None:
        self.replay.apply(entry, at)
        self.summary.apply(entry)
        if isinstance(entry, PlanRevised | Cleared):
            self.plan = entry.plan if isinstance(entry, PlanRevised) else None
        elif isinstance(entry, RunStarted) and self.plan is not None and is_finished(self.plan):
            self.plan = None


class Whole:
    """Enough to run a session. Its size follows the window."""

    spacing = 2000

    def __init__(self, max_result_chars: int) -> None:
        self.standing = Standing()
        self.conversation = Conversation((), max_result_chars)
        self.identities: list[Activation | Naming] = []
        self.state = RunState(self.conversation.calls, None)
        """The state of the latest run."""
        self.snapshot_length = 0

    @property
    def length(self) -> int:
        return self.conversation.length

    def apply(self, entry: Entry, at: float) -> None:
        self.conversation.restore(entry)
        self.standing.apply(entry, at)
        if isinstance(entry, RunStarted):
            self.state = RunState(self.conversation.calls, None)
        elif isinstance(entry, RunTerms) and (policy := entry.limits.get("continuation_policy")):
            self.state.progress = self.state.progress or Progress(
                policy["rolling_tool_round_window"]
            )
        elif isinstance(entry, Activation | Naming):
            self.identities.append(entry)
            older = self.identities[1:-_RECENT_IDENTITIES]
            self.identities[1:-_RECENT_IDENTITIES] = [e for e in older if e.kind == "naming"][-1:]
        self.state.apply(entry)


async def standing_before(store: Store, session: str, most: int | None) -> Standing:
    """As of the latest snapshot of no more than `most` entries, or of the start."""
    return await snapshots.load(store, session, Standing, most) or Standing()


async def standing(store: Store, session: str) -> Standing:
    fold = await standing_before(store, session, None)
    await _catch_up(store, session, fold)
    return fold


async def whole(store: Store, session: str, max_result_chars: int | None) -> Whole:
    """Load all that a run needs. With no `max_result_chars`, the snapshot's own is kept."""
    fold = await snapshots.load(store, session, Whole, None)
    if fold is None or max_result_chars not in (None, fold.conversation.view.max_result_chars):
        fold = Whole(max_result_chars or MAX_RESULT_CHARS)
    await _catch_up(store, session, fold)
    return fold


async def refresh(store: Store, session: str, max_result_chars: int) -> None:
    with suppress(NoSessionError, StoreError):  # whoever next needs the session will meet it too
        await whole(store, session, max_result_chars)


async def _catch_up(store: Store, session: str, fold: Standing | Whole) -> None:
    saved = light = fold.length
    async for page in history.pages(store, session, fold.length):
        if len(page) < history.WORTH_A_THREAD:
            _apply(session, fold, page)
        else:
            await asyncio.to_thread(_apply, session, fold, page)
        if fold.length - light >= LONG_TAIL_ENTRIES:
            light = fold.length
            await _save(store, session, fold if isinstance(fold, Standing) else fold.standing)
    if isinstance(fold, Whole):
        fold.snapshot_length = saved
        if fold.length - saved >= TAIL_ENTRIES:
            fold.conversation.let_go(fold.length)
            fold.snapshot_length = fold.length
            await _save(store, session, fold)
            await _save(store, session, fold.standing)


def _apply(session: str, fold: Standing | Whole, page: history.Page) -> None:
    if isinstance(fold, Whole) and fold.conversation.entries:
        fold.conversation.let_go(fold.length)
    try:
        for entry, at in page:
            fold.apply(entry, at)
    except (ValueError, KeyError) as problem:
        raise history.damaged(session, problem) from None


async def _save(store: Store, session: str, fold: Standing | Whole) -> None:
    try:
        await snapshots.save(store, session, fold, fold.length, fold.spacing)
    except StoreError as error:  # the journal is the truth, and a full disk can still be read
        log(logging.WARNING, "snapshot_not_saved", reason=str(error))
