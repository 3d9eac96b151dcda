"""What sleeping sessions cost an idle supervisor, and whether each wakes once among kills.

It starts a PostgreSQL of its own. The exit status is 1 if a target is missed.
"""

import asyncio
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psycopg

from andy_engine import AndyContainer, ModelProfile, Settings, ToolMessage
from andy_engine.testing import ScriptedProvider, call
from andy_tools import Clock, Deferred, ToolContext, tool

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.postgres import Postgres

DAY, IDLE_SECONDS, KILL_EVERY = 86_400, 10, 6


class Model:
    profile = ModelProfile("sleeper")

    def complete(self, request, deltas=None):
        done = sum(isinstance(message, ToolMessage) for message in request.messages)
        return ScriptedProvider([[call("sleep"), call("act"), "Done."][done]]).complete(request)

    async def aclose(self):
        pass


class Tomorrow(Clock):
    def now(self):
        return time.time() + DAY + 1


def build(url, ledger=None, **more):
    @tool
    async def sleep():
        return Deferred(until=time.time() + DAY)

    @tool
    async def act(context: ToolContext):
        with Path(ledger).open("a") as file:
            print(context.session_id, file=file)

    settings = Settings(store=url, session_lease=10, max_concurrent_runs=50)
    return AndyContainer(settings=settings, tools=[sleep, act], llm_provider=Model(), **more)


async def put_to_sleep(url, first, end):
    async def each(numbers):
        for number in numbers:
            assert (await (await container.sessions().open(str(number))).run("Go")).pending

    async with (container := build(url)).lifespan():
        numbers = iter(range(first, end))
        await asyncio.gather(*(each(numbers) for _ in range(50)))


async def idle(url):
    async with (container := build(url)).lifespan(), container.sessions().supervise():
        await asyncio.sleep(7)
        began = time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6
        print(1000 * (time.process_time() - began) / IDLE_SECONDS, resident)


async def replica(url, ledger):
    container = build(url, ledger, clock=Tomorrow())
    async with container.lifespan(), container.sessions().supervise():
        await asyncio.Event().wait()


def wake_all(url, ledger):
    def start():
        return subprocess.Popen([sys.executable, __file__, "replica", url, ledger])

    replicas, kills = [start() for _ in range(3)], 0
    try:
        with psycopg.connect(url, autocommit=True) as db:
            while db.execute(
                "select count(*) from andy_sessions where status <> 'idle'"
            ).fetchone()[0]:
                time.sleep(KILL_EVERY)
                (victim := replicas.pop(random.randrange(3))).kill()
                victim.wait()
                replicas, kills = [*replicas, start()], kills + 1
            fired = 'select count(*) from andy_entries where data like \'%"kind":"heard"%\''
            return kills, [count for (count,) in db.execute(f"{fired} group by session_id")]
    finally:
        for each in replicas:
            each.kill()
            each.wait()


def main(count):
    with Postgres() as postgres, tempfile.NamedTemporaryFile() as ledger:
        url, costs = postgres.new_database(), []
        for first, end in ((0, 100), (100, count)):
            asyncio.run(put_to_sleep(url, first, end))
            figures = subprocess.check_output([sys.executable, __file__, "idle", url]).split()
            costs.append([*map(float, figures)])
            print(f"{end:,} asleep: {costs[-1][0]:.2f} ms of CPU a second, {costs[-1][1]:.1f} MB")
        began = time.monotonic()
        kills, fired = wake_all(url, ledger.name)
        acts = Counter(Path(ledger.name).read_text().split())
        repeated = sum(times > 1 for times in acts.values())
        print(f"{fired.count(1):,} of {count:,} woke once in {time.monotonic() - began:.0f} s")
        print(f"{kills} kills; {len(acts):,} writes, {repeated} repeated")
    is_flat = all(many < 1.25 * few for few, many in zip(*costs, strict=True))
    return not (is_flat and fired.count(1) == count and not repeated)


if __name__ == "__main__":
    if sys.argv[1:2] in (["idle"], ["replica"]):
        asyncio.run({"idle": idle, "replica": replica}[sys.argv[1]](*sys.argv[2:]))
    else:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
