"""SIGKILL real workers at random moments, or SIGSTOP them past their lease, and check the promises.

Each worker runs several sessions at once, so they share commits. Without --store it runs on
SQLite and on a PostgreSQL of its own. Workers are forked from this
process, which opens no database until they are done, so that each starts in milliseconds.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from multiprocessing import current_process, get_context
from pathlib import Path

import psycopg  # noqa: F401 (imported here once, not by every worker)

import andy_engine.sessions
import andy_engine.sessions.archive
import andy_engine.stores.postgres
import andy_engine.stores.sqlite  # noqa: F401
from andy_engine import AgentContinuationPolicy, AndyContainer, SessionBusyError, Settings
from andy_engine.runtime.lifecycle import StalledError
from andy_engine.testing import ScriptedProvider, call
from andy_tools import ToolContext, tool

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.agents import assert_paired
from tests.support.postgres import Postgres

LEASE, SESSIONS = 0.5, 4


def note(folder, name, line):
    with (folder / name).open("a") as file:
        file.write(f"{line}\n")


def lines(folder, name):
    return (folder / name).read_text().split() if (folder / name).exists() else []


async def work(url, folder, lease):
    """Each write and each acknowledged result is noted in a file, outside the store."""

    async def act(context: ToolContext, salt: float) -> str:
        note(folder, "writes", context.call_key)
        await asyncio.sleep(random.random() / 200)
        return "done"

    async def model(request):
        assert_paired(request)
        last_reply = next((m for m in reversed(request.messages) if m.kind == "assistant"), None)
        for made in last_reply.tool_calls if last_reply else ():
            shown = next(
                m.result for m in request.messages if getattr(m, "call_key", "") == made.key
            )
            if not shown.is_error:
                note(folder, "seen", made.key)
        await asyncio.sleep(random.random() / 200)
        calls = [call(name, salt=random.random()) for name in ("read", "write", "write")]
        return "finished" if (folder / "finish").exists() else calls

    tools = [tool(act, name="write"), tool(lambda salt: salt, name="read", effect="read")]
    settings = Settings(store=url, session_lease=lease, local_files=False)
    container = AndyContainer(
        settings=settings, tools=tools, llm_provider=ScriptedProvider([model] * 9999)
    )

    async def drive(name):
        policy = AgentContinuationPolicy(max_total_turns=10**6, max_continuation_windows=10**6)
        session = await container.sessions().open(name, max_turns=5, continuation_policy=policy)
        mark = folder / f"working-{current_process().name}-{name}"  # a process id can come again
        session.events.subscribe(lambda _: mark.touch())
        result = None
        while result is None or isinstance(result.error, StalledError):  # ten deaths in one place
            try:
                result = await session.resume() or await session.run("go")
            except SessionBusyError:
                await asyncio.sleep(0.05)
        note(folder, "endings", type(result.error).__name__ if result.error else result.stop_reason)
        if result.success:
            (folder / f"journal-{name}").write_text(await session.export())

    async with container.lifespan():
        await asyncio.gather(*(drive(str(number)) for number in range(SESSIONS)))


def worker(url, folder, lease):
    def main():
        random.seed()
        asyncio.run(work(url, folder, lease))

    (process := get_context("fork").Process(target=main, daemon=True)).start()
    return process


def wait_until_working(process, folder):
    deadline = time.monotonic() + 60
    while not all((folder / f"working-{process.name}-{n}").exists() for n in range(SESSIONS)):
        assert process.is_alive() and time.monotonic() < deadline, "a worker failed to start"
        time.sleep(0.002)


def stall(process, url):
    """Outside a SQLite write, which would hold the whole file: a limit that the manual states."""
    while True:
        os.kill(process.pid, signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        try:
            if url.startswith("sqlite"):
                with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=0)) as probe:
                    probe.execute("BEGIN IMMEDIATE")
            return
        except sqlite3.OperationalError:
            os.kill(process.pid, signal.SIGCONT)
            time.sleep(0.001)


def check(url, kills, stalls):
    folder, chance = Path(tempfile.mkdtemp()), random.Random(0)
    for _ in range(kills):
        process = worker(url, folder, 3600)  # so only noticing its death can free the session
        if chance.random() < 0.9:
            wait_until_working(process, folder)
        time.sleep(chance.random() * 0.06)
        process.kill()
        process.join()
    owner = worker(url, folder, LEASE)
    wait_until_working(owner, folder)
    for _ in range(stalls):
        time.sleep(chance.random() * 0.1)
        stall(stale := owner, url)
        wait_until_working(owner := worker(url, folder, LEASE), folder)
        os.kill(stale.pid, signal.SIGCONT)
        stale.join(30)
    (folder / "finish").touch()
    owner.join(300)

    endings = lines(folder, "endings")
    assert endings == ["ClaimLostError"] * stalls * SESSIONS + ["completed"] * SESSIONS, endings
    texts = [(folder / f"journal-{number}").read_text() for number in range(SESSIONS)]
    journal = [entry for text in texts for entry in json.loads(text)["entries"]]
    results = Counter(entry["call_key"] for entry in journal if entry["kind"] == "tool")
    succeeded = {
        e["call_key"] for e in journal if e["kind"] == "tool" and not e["result"]["is_error"]
    }
    calls = [c["key"] for e in journal if e["kind"] == "assistant" for c in e["tool_calls"]]
    started = {entry["call_key"] for entry in journal if entry["kind"] == "call_started"}
    writes, seen = lines(folder, "writes"), set(lines(folder, "seen"))
    shutil.rmtree(folder)
    assert len(writes) == len(set(writes)), "a write ran twice"
    assert set(writes) <= started, "a write ran before its start was stored"
    assert results == Counter(calls), "a call has not exactly one result"
    assert seen <= succeeded, "a result was lost"
    unknown = len(results) - len(succeeded)
    print(f"| {url.partition(':')[0]} | {kills} | {stalls} | {len(writes):,} | 0 | {unknown} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store")
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--stalls", type=int, default=0)
    options = parser.parse_args()
    counts = (options.kills, options.stalls) if options.kills or options.stalls else (200, 5)
    print(
        "| store | kills | stalls | writes | repeated | outcome unknown |\n" + "|---" * 6 + "|",
        flush=True,
    )
    if options.store:
        return check(options.store, *counts)
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        check(f"sqlite:///{folder}/andy.db", *counts)
        sys.stdout.flush()
        check(postgres.new_database(), *counts)


if __name__ == "__main__":
    main()
