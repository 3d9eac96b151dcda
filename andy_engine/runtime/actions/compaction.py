"""Writing a checkpoint: code's record, a model's summary if wanted, or the host's own text."""

import asyncio
from collections.abc import Sequence
from functools import partial

from andy_engine.context import checkpoint
from andy_engine.context.facts import Fact
from andy_engine.context.facts_seen import ranked_facts
from andy_engine.context.reading import text_of
from andy_engine.context.tokens import within_weight
from andy_engine.context.work import CallRecord, Work
from andy_engine.journal.entries import Checkpoint
from andy_engine.journal.messages import ToolMessage
from andy_engine.runtime.actions.summary import summarise
from andy_engine.runtime.run import Run
from andy_engine.runtime.scoping import in_scope
from andy_tools.calls import resolved
from andy_tools.support.logs import log_failure
from andy_tools.support.text import clean, shorten

_CHARS_PER_WEIGHT = 3


def record_limits(run: Run) -> tuple[int, int]:
    """The most characters, and the most weight, that a checkpoint's record may have."""
    weight = run.fit().record_weight(run.state, run.setup.limits)
    return min(run.setup.limits.policy.max_checkpoint_chars, weight * _CHARS_PER_WEIGHT), weight


async def compact_now(run: Run) -> None:
    """Write a checkpoint between runs, because the host asked for one."""
    if len(run.conversation.view.rows) > 1:
        run.conversation.settle(run.setup.clock.now())
        await in_scope(run, partial(write_checkpoint, run))


async def write_checkpoint(run: Run) -> None:
    await run.commit()
    digest, limits = run.conversation.digest, run.setup.limits
    keep_from = run.fit().cut(run.state, limits, run.conversation.length)
    words = checkpoint.user_words(digest, keep_from)
    framing = len(words) - sum(len(said.text) for said in digest.requests if said.ref < keep_from)
    chars, weight = record_limits(run)
    chars = max(min(chars, limits.policy.max_checkpoint_chars - framing), 0)
    summary = await summarise(run, keep_from, chars // 5) or digest.summary
    sources = [source for source in digest.sources if source.ref not in digest.withdrawn]
    now = _situation(run, keep_from, summary, await asyncio.to_thread(ranked_facts, sources))
    text = within_weight(partial(checkpoint.record, digest, now), chars, weight)
    if custom := await _from_factory(run, text):
        text = within_weight(partial(shorten, custom), chars, weight)
    run.record(Checkpoint(words + text, keep_from, summary))


def _situation(
    run: Run, keep_from: int, summary: str, facts: Sequence[tuple[str, Fact]]
) -> checkpoint.Situation:
    view, state = run.conversation.view, run.state
    keeps_reply = any(row.ref >= keep_from and row.original is state.reply for row in view.rows)
    return checkpoint.Situation(
        keep_from=keep_from,
        facts=facts,
        kept=text_of(row.shown for row in view.rows if row.ref >= keep_from and not row.quotes),
        plan=run.conversation.digest.plan,
        summary=summary,
        state=clean(
            f"Working directory: {run.setup.working_directory}\n"
            f"Turns used: {state.turns} of {run.setup.limits.policy.max_total_turns}."
        ),
        unread=[
            (row.ref, row.original.result.text, row.chars)
            for row in reversed(view.latest_results)
            if row.ref < keep_from and isinstance(row.original, ToolMessage)
        ],
        unfinished="" if keeps_reply else "".join(state.pieces),
    )


async def _every_call(run: Run) -> tuple[CallRecord, ...]:
    conversation = run.conversation
    work: Work = (digest := conversation.digest)
    if work.calls.dropped:
        work = Work(len(work.calls))
        entries = await conversation.read(digest.run_start, conversation.length)
        for ref, entry in enumerate(entries, digest.run_start):
            work.apply(entry, ref)
    return tuple(work.calls.kept)


async def _from_factory(run: Run, default_text: str) -> str | None:
    """A factory that fails costs the run nothing: the default text is used."""
    if (factory := run.setup.limits.policy.checkpoint_factory) is None:
        return None
    digest = run.conversation.digest
    objective, *corrections = [said.text for said in digest.requests] or [""]
    context = checkpoint.AgentCheckpointContext(
        objective=objective,
        corrections=tuple(corrections),
        calls=await _every_call(run),
        plan=digest.plan,
        notes=tuple(digest.notes.values()),
        working_directory=run.setup.working_directory,
        window_number=run.state.window,
        total_turns=run.state.turns,
        default_text=default_text,
    )
    try:
        return clean(await resolved(factory(context))).strip()
    except Exception as error:
        log_failure("checkpoint_factory_raised", error)
        return None
