"""100 runs on three workers that keep being killed. It needs `temporal` and PostgreSQL."""

import asyncio
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
from processes import HEADERS, serve, start

# isort: split
from tests.support.postgres import Postgres
from tests.support.temporal import temporal_server

RUNS, WORKERS, KILLS = 100, 3, 12


async def main(stack, url, environment):
    workers, kills = [start(stack, "worker", **environment) for _ in range(WORKERS)], 0
    ledger, began = Path(environment["LEDGER"]), time.monotonic()
    ledger.touch()
    connector, patience = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(900)
    async with aiohttp.ClientSession(
        connector=connector, headers=HEADERS, timeout=patience
    ) as http:

        async def run(number):
            session = f"{url}/sessions/s{number}"
            reply = await http.post(f"{session}/messages?wait=true", json={"text": "Pay."})
            return await reply.json(), await (await http.get(f"{session}/transcript")).json()

        runs = asyncio.gather(*map(run, range(RUNS)))
        while not runs.done():
            await asyncio.sleep(0.05)
            if kills < KILLS and len(ledger.read_text().split()) > 60 * (kills + 1):
                workers.pop(random.randrange(WORKERS)).kill()
                workers.append(start(stack, "worker", **environment))
                kills += 1

    results, entries = (
        [r for r, _ in runs.result()],
        [e for _, t in runs.result() for e in t["entries"]],
    )
    writes, outcomes = (
        ledger.read_text().split(),
        [e["result"] for e in entries if e["kind"] == "tool"],
    )
    completed, repeated = (
        sum(result["success"] for result in results),
        len(writes) - len(set(writes)),
    )
    print(
        f"{completed} of {RUNS} runs completed in {time.monotonic() - began:.0f} s; "
        f"{kills} kills, "
        f"{sum(e['kind'] == 'run_resumed' for e in entries) - RUNS} takeovers; "
        f"{len(writes)} writes, "
        f"{repeated} repeated, {sum(o['outcome_unknown'] for o in outcomes)} outcomes unknown"
    )
    return completed < RUNS or repeated


with (
    tempfile.TemporaryDirectory() as folder,
    Postgres() as postgres,
    temporal_server() as temporal,
    ExitStack() as running,
):
    shared = {
        "ANDY_DATA_DIRECTORY": folder,
        "ANDY_STORE": postgres.new_database(),
        "ANDY_TEMPORAL_ADDRESS": temporal,
        "LEDGER": f"{folder}/ledger",
        "MODEL_SECONDS": "1",
    }
    sys.exit(bool(asyncio.run(main(running, serve(running, **shared)[1], shared))))
