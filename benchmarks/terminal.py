"""How soon the full-screen terminal answers a key, in sessions of two lengths.

The real program runs in a pty of 120 by 40. Each figure is from writing a key to reading the
first of the screen's new text.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pexpect

from andy_engine import AndyContainer, AssistantMessage, ModelProfile, ModelReply, Settings
from andy_engine.testing import call
from andy_tools import tool

SIZES = (500, 2000)
TURNS_A_RUN = 4
KEYS = {"a letter": "x", "PgUp": "\x1b[5~", "PgDn": "\x1b[6~", "the wheel": "\x1b[<64;9;9M"}
ANSWER = "## Row {0}\n\nIt is **fine**. " + "Some ordinary words. " * 15
ANSWER += "\n\n```python\ndef row_{0}():\n    return {0}\n```\n\n- One\n- Two"


@tool(effect="read")
async def read_row(number: int) -> str:
    return f"Row {number}: some ordinary words\n" * 30


class Reader:
    profile = ModelProfile("reader", 120_000)
    turn = 0

    async def complete(self, request, deltas=None):
        self.turn += 1
        if self.turn % TURNS_A_RUN:
            return ModelReply(AssistantMessage("", (call("read_row", number=self.turn),)))
        return ModelReply(AssistantMessage(ANSWER.format(self.turn)))

    async def aclose(self):
        pass


async def fill(folder, turns):
    settings = Settings(data_directory=folder)
    container = AndyContainer(settings=settings, tools=[read_row], llm_provider=Reader())
    async with container.lifespan():
        session = await container.sessions().open(working_directory=folder)
        for number in range(turns // TURNS_A_RUN):
            assert (await session.run(f"Question {number}")).success


def drain(andy):
    with suppress(pexpect.TIMEOUT):
        while True:
            andy.read_nonblocking(1 << 16, 0.1)


def delay(andy, key):
    drain(andy)
    began = time.perf_counter()
    andy.send(key)
    andy.read_nonblocking(1 << 16, 5)
    return (time.perf_counter() - began) * 1000


def measure(folder, turns):
    program = str(Path(sys.executable).with_name("andy"))
    arguments = ["--mock", "-c", "--config-dir", str(folder)]
    variables = os.environ | {"TERM": "xterm-256color"}
    began = time.perf_counter()
    andy = pexpect.spawn(program, arguments, cwd=folder, env=variables, dimensions=(40, 120))
    andy.delaybeforesend = None
    try:
        andy.expect_exact(f"Row {turns}")
        print(f"{turns} turns: open in {time.perf_counter() - began:.1f} s")
        for name, key in KEYS.items():
            times = [delay(andy, key) for _ in range(30)]
            print(f"  {name}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
        for name, key in {"to the start": "\x1b[1;5H", "to the end": "\x1b[1;5F"}.items():
            print(f"  {name}: {delay(andy, key):.0f} ms")
    finally:
        andy.close(True)


if __name__ == "__main__":
    for size in SIZES:
        with tempfile.TemporaryDirectory() as name:
            asyncio.run(fill(place := Path(name).resolve(), size))
            measure(place, size)
