"""What a session costs a new server process at 100 turns and at 50,000, on both databases.

Each operation is measured in a process of its own, after the same one on another session, so that
imports are not counted. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from statistics import median

import aiohttp
from fastapi import FastAPI

from andy_engine import (
    AgentContinuationPolicy,
    AgentDefinition,
    AndyContainer,
    AssistantMessage,
    ModelProfile,
    ModelReply,
    Settings,
)
from andy_engine.testing import call
from andy_engine.web import create_router

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.asgi import serving
from tests.support.postgres import Postgres

SHORT, MAX_RATIO, MAX_STALL = 100, 2, 0.1
POLICY = AgentContinuationPolicy(max_total_turns=10**6, max_continuation_windows=10**6)
AGENT = AgentDefinition("saver", max_turns=50, continuation_policy=POLICY)


class Model:
    """Takes as many turns as the user's message says, in process."""

    profile = ModelProfile("model")

    def __init__(self):
        self.left, self.keys = 0, count()

    async def complete(self, request, deltas=None):
        last = request.messages[-1]
        if last.kind == "user" and (words := last.text.split())[0] == "Save":
            self.left = int(words[1])
        self.left -= 1
        calls = (call("save", key=next(self.keys)),) if self.left > 0 else ()
        return ModelReply(AssistantMessage("" if calls else "done", calls))


async def save(key: int) -> str:
    """A write with a 1 KB result."""
    return f"Record {key} is " + "saved " * 167


def container_on(url):
    settings = Settings(store=url, local_files=False)
    return AndyContainer(settings=settings, tools=[save], agents=[AGENT], llm_provider=Model())


async def fill(url, name, turns):
    """Returns the id of the session's last event."""
    async with (container := container_on(url)).lifespan():
        session = await container.sessions().owned_by("ada").open(name, agent=AGENT)
        assert (await session.run(f"Save {turns} records")).turn_count == turns
        return len(json.loads(await session.export())["entries"]) * 10 - 11


class Operations:
    def __init__(self, container, http, url):
        self.sessions, self.http, self.url = container.sessions().owned_by("ada"), http, url

    async def open(self, name, _):
        await self.sessions.open(name, agent=AGENT)

    async def state(self, name, _):
        assert (await (await self.http.get(f"{self.url}/{name}")).json())["status"] == "idle"

    async def follow(self, name, after):
        async with self.http.get(f"{self.url}/{name}/events?after={after}") as reply:
            await reply.content.readuntil(b'"completed"')

    async def run(self, name, _):
        assert (await (await self.sessions.get(name)).run("Save 1 record")).success

    async def post(self, name, _):
        message = {"text": "Save 1 record"}
        reply = await self.http.post(f"{self.url}/{name}/messages?wait=true", json=message)
        assert (await reply.json())["success"]


@asynccontextmanager
async def stalls():
    async def watch():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.005)
            found.append(time.perf_counter() - before - 0.005)

    found, watching = [0], asyncio.create_task(watch())
    yield found
    watching.cancel()


async def sample(url, operation, warm_up, target):
    app = FastAPI()
    container = container_on(url)
    app.include_router(create_router(container, authenticate=lambda: "ada", agent=AGENT))
    async with serving(lambda _: app) as address, aiohttp.ClientSession() as http:
        act = getattr(Operations(container, http, f"{address}/sessions"), operation)
        await act(*warm_up)
        await asyncio.sleep(0.1)
        async with stalls() as waits:
            began = time.process_time()
            await act(*target)
            print(json.dumps([time.process_time() - began, max(waits)]))


def compare(url, turns, repeats):
    sizes = {"warm-up": SHORT, "short": SHORT, "long": turns}
    tails = {name: (name, asyncio.run(fill(url, name, size))) for name, size in sizes.items()}
    is_met = True
    for operation in ("open", "state", "follow", "run", "post"):
        samples = {"short": [], "long": []}
        for name in [*samples] * repeats:
            job = json.dumps([url, operation, tails["warm-up"], tails[name]])
            output = subprocess.check_output([sys.executable, __file__, "--sample", job])
            samples[name].append(json.loads(output))
        short, long = (median(cpu for cpu, _ in found) for found in samples.values())
        stall = max(stall for _, stall in samples["long"])
        is_met &= long <= MAX_RATIO * short and stall <= MAX_STALL
        cells = f"{short * 1e3:.1f} | {long * 1e3:.1f} | {long / short:.2f} | {stall * 1e3:.0f}"
        print(f"| {url.partition(':')[0]} | {operation} | {cells} |", flush=True)
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--store")
    parser.add_argument("--sample", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sample:
        return asyncio.run(sample(*json.loads(options.sample)))
    print("| store | operation | short (CPU ms) | long (CPU ms) | ratio | longest stall (ms) |")
    print("|---" * 6 + "|")
    if options.store:
        return not compare(options.store, options.turns, options.repeats)
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        urls = f"sqlite:///{folder}/andy.db", postgres.new_database()
        return sum(not compare(url, options.turns, options.repeats) for url in urls) > 0


if __name__ == "__main__":
    sys.exit(main())
