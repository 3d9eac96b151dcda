"""Searching a run's hidden messages, off the event loop, for `recall` and for reminders."""

import asyncio
from collections.abc import Sequence
from functools import partial

from andy_engine.features.names import RECALL
from andy_engine.recall.archive import Archive
from andy_engine.recall.embeddings import MAX_VECTORS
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
    archive = conversation.archive = conversation.archive or Archive(
        conversation.cleared_at, RECALL
    )
    rows, withdrawn = conversation.view.rows, conversation.digest.withdrawn
    left_out = {row.ref for row in rows if row.shown is row.original} | withdrawn
    # The results of an open round are in no row yet, and are not hidden.
    end = max(row.ref for row in rows) + 1 if conversation.calls.open else len(conversation.entries)
    catch_up = partial(archive.catch_up, conversation.entries, end, left_out)

    def search(nearness: dict[int, float]) -> list[Passage]:
        catch_up()
        return [p for p in archive.search(query, nearness) if p.ref not in withdrawn]

    nearness: dict[int, float] = {}
    if embedder is not None:
        await asyncio.to_thread(catch_up)
        try:
            with Timeout(run.setup.clock, _EMBEDDING_SECONDS):
                nearness = await _by_meaning(archive, embedder, query)
        except Exception as error:  # the words alone will do, and the next search carries on
            log_failure("embedder_failed", error)
    return await asyncio.to_thread(search, nearness)


def search_entry(run: Run, ref: int, query: str) -> list[Passage]:
    """It blocks. The entry need not be hidden."""
    entries, single = run.conversation.entries, Archive(ref, RECALL)
    single.catch_up(entries, ref + 1, ())
    return single.search(query, {})


async def _by_meaning(archive: Archive, embedder: Embedder, query: str) -> dict[int, float]:
    async def embed(texts: list[str]) -> list[Sequence[float]]:
        return list(await resolved(await asyncio.to_thread(embedder, texts)))

    vectors, hidden = archive.vectors, archive.hidden
    for start in range(max(vectors.count, len(hidden) - MAX_VECTORS), len(hidden), _BATCH):
        numbers = hidden[start : start + _BATCH]
        vectors.add(numbers, await embed([archive.passages.all[n].quotation for n in numbers]))
        vectors.count = start + len(numbers)
    return await asyncio.to_thread(vectors.nearness, (await embed([query]))[0])
