"""What a store costs: CPU per turn, many sessions at once, and opening a long one."""

import asyncio
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

from andy_engine import (
    AgentContinuationPolicy,
    AndyContainer,
    AssistantMessage,
    ModelProfile,
    ModelReply,
    Settings,
)
from andy_engine.testing import call

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.postgres import Postgres


class Model:
    """Makes as many calls as the user's message says, in process."""

    profile = ModelProfile("model")

    def __init__(self):
        self.left, self.keys = {}, count()

    async def complete(self, request, deltas=None):
        last = request.messages[-1]
        if last.kind == "user" and last.text.isdigit():
            self.left[request.cache_key] = int(last.text)
        self.left[request.cache_key] -= 1
        calls = (call("save", key=next(self.keys)),) if self.left[request.cache_key] > 0 else ()
        return ModelReply(AssistantMessage("" if calls else "done", calls))


async def save(key: int) -> str:
    """A write with a 1 KB result."""
    return "saved " * 170


OPTIONS = {
    "max_turns": 50,
    "continuation_policy": AgentContinuationPolicy(
        max_total_turns=10**5, max_continuation_windows=10**5
    ),
}


@asynccontextmanager
async def started(url):
    container = AndyContainer(
        settings=Settings(store=url, local_files=False), tools=[save], llm_provider=Model()
    )
    async with container.lifespan():
        await (await container.sessions().open(**OPTIONS)).run("3")
        yield container


async def timed(awaitable):
    cpu, wall = time.process_time(), time.perf_counter()
    outcome = await awaitable
    assert all(result.success for result in (outcome if isinstance(outcome, list) else [outcome]))
    return time.process_time() - cpu, time.perf_counter() - wall


async def measure(url):
    async with started(url) as container:
        sessions = container.sessions()
        plain, _ = await timed(container.agent(**OPTIONS).process_message("10000"))
        durable, wall = await timed((await sessions.open("long", **OPTIONS)).run("10000"))
        many = await asyncio.gather(*(sessions.open(**OPTIONS) for _ in range(200)))
        _, fleet = await timed(asyncio.gather(*(session.run("10") for session in many)))
    async with started(url) as container:

        async def reopen():
            return await (await container.sessions().open("long")).run("1")

        _, opening = await timed(reopen())
    cells = (
        f"{(durable - plain) / 10:.2f} ms | {wall / 10:.2f} ms | {fleet:.1f} s | {opening:.2f} s"
    )
    print(f"| {url.partition(':')[0]} | {cells} |", flush=True)


def main():
    print("| store | added CPU a turn | wall time a turn | 200 sessions | reopening |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        for url in (f"sqlite:///{folder}/andy.db", postgres.new_database()):
            asyncio.run(measure(url))


if __name__ == "__main__":
    main()
