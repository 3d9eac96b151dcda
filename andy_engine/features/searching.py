"""Searching a run's hidden messages, off the event loop, for `recall` and for reminders."""

import asyncio
from collections.abc import Sequence

from andy_engine.context.conversation import Conversation
from andy_engine.features.names import RECALL
from andy_engine.journal.entries import Entry
from andy_engine.recall.archive import Archive, MemoryArchive, Reach
from andy_engine.recall.passages import Passage
from andy_engine.runtime.options import Embedder
from andy_engine.runtime.run import Run
from andy_tools.calls import resolved
from andy_tools.support.clock import Timeout
from andy_tools.support.logs import log_failure

_BATCH = 64
_EMBEDDING_SECONDS = 30


async def search_hidden(run: Run, query: str) -> list[Passage]:
    conversation, embedder = run.conversation, run.setup.options["embedder"]
    if run.setup.hooks.before_model and conversation.view.unanswered:
        embedder = None  # a hook may yet refuse the message, which must then go nowhere
    archive = conversation.archive = conversation.archive or _archive_of(conversation)
    rows, withdrawn = conversation.view.rows, conversation.digest.withdrawn
    left_out = {row.ref for row in rows if row.is_whole} | withdrawn
    # The results of an open round are in no row yet, and are not hidden.
    end = max(row.ref for row in rows) + 1 if conversation.calls.open else conversation.length
    await archive.catch_up(Reach(end, left_out, run.setup.limits.remembers))
    nearness: dict[int, float] = {}
    if embedder is not None:
        try:
            with Timeout(run.setup.clock, _EMBEDDING_SECONDS):
                nearness = await _by_meaning(archive, embedder, query)
        except Exception as error:  # the words alone will do, and the next search carries on
            log_failure("embedder_failed", error)
    return [p for p in await archive.search(query, nearness) if p.ref not in withdrawn]


async def search_entry(entry: Entry, ref: int, query: str) -> list[Passage]:
    """Search within one entry, which need not be hidden."""
    await (single := MemoryArchive([entry], ref, RECALL, ref)).catch_up(Reach(ref + 1, set()))
    return await single.search(query, {})


def _archive_of(conversation: Conversation) -> Archive:
    if conversation.past is None:
        return MemoryArchive(conversation.entries, conversation.cleared_at, RECALL)
    stored: Archive = conversation.past.archive()
    return stored


async def _by_meaning(archive: Archive, embedder: Embedder, query: str) -> dict[int, float]:
    async def embed(texts: list[str]) -> list[Sequence[float]]:
        return list(await resolved(await asyncio.to_thread(embedder, texts)))

    vectors = archive.vectors
    while (news := await archive.unembedded(_BATCH))[1] > vectors.count:
        if passages := dict(news[0]):
            vectors.add(passages, await embed([p.quotation for p in passages.values()]))
        vectors.count = news[1]
    return await asyncio.to_thread(vectors.nearness, (await embed([query]))[0])
