"""300 SSE clients on one process, which keep dropping and reconnecting while their runs go on."""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
from processes import HEADERS, serve

CLIENTS = 300
DROP_CHANCE = 0.15


async def follow(http, url, ready, drop_chance, delays):
    """Returns the stored events that it got, and how often it reconnected."""
    seen, reconnects = [], 0
    while True:
        headers = {"Last-Event-ID": seen[-1][0]} if seen else {}
        async with http.get(f"{url}/events", headers=headers) as reply:
            ready.set()
            while frame := (await reply.content.readuntil(b"\n\n")).decode():
                if frame.startswith("id: "):
                    number, data = (line.partition(": ")[2] for line in frame.split("\n")[:2])
                    seen.append((number, event := json.loads(data)))
                    delays.append(time.time() - event["timestamp"])
                    if event["kind"] in ("completed", "stopped"):
                        return seen, reconnects
                    if random.random() < drop_chance:
                        break
        reconnects += 1


async def main(url, process):
    connector, delays = aiohttp.TCPConnector(limit=0), []
    async with aiohttp.ClientSession(connector=connector, headers=HEADERS) as http:
        urls, ready = (
            [f"{url}/sessions/s{n}" for n in range(CLIENTS)],
            [asyncio.Event() for _ in range(CLIENTS)],
        )
        for session in urls:
            (await http.put(session)).raise_for_status()
        clients = asyncio.gather(
            *(follow(http, u, r, DROP_CHANCE, delays) for u, r in zip(urls, ready, strict=True))
        )
        for event in ready:
            await event.wait()
        began = time.monotonic()
        for session in urls:
            (await http.post(f"{session}/messages", json={"text": "Pay."})).raise_for_status()
        found, seconds = await clients, time.monotonic() - began
        status = Path(f"/proc/{process.pid}/status").read_text()
        stored = [(await follow(http, u, asyncio.Event(), 0, []))[0] for u in urls]

    wrong = sum(
        seen != truth or truth[-1][1]["kind"] != "completed"
        for (seen, _), truth in zip(found, stored, strict=True)
    )
    cuts = statistics.quantiles(delays, n=100)
    print(
        f"{CLIENTS} clients, {len(delays):,} events, {sum(n for _, n in found):,} reconnects, "
        f"{seconds:.0f} s; {wrong} lost or repeated any; "
        f"delay median {cuts[49]:.2f} s, 99th percentile {cuts[98]:.2f} s; "
        f"server's peak memory {int(status.partition('VmHWM:')[2].split()[0]) // 1024} MB"
    )
    return wrong


with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
    server, address = serve(
        stack, ANDY_DATA_DIRECTORY=folder, LEDGER=f"{folder}/ledger", MODEL_SECONDS="4"
    )
    sys.exit(asyncio.run(main(address, server)) > 0)
