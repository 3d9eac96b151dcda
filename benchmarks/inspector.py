"""How long the inspector takes to show a short and a long session in Chromium."""

import asyncio
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from andy_engine import (
    AgentContinuationPolicy,
    AndyContainer,
    AssistantMessage,
    ModelProfile,
    ModelReply,
    Settings,
)
from andy_engine.testing import call
from andy_tools import tool

SIZES = (100, 10_000)


@tool(effect="read")
async def read_row(number: int) -> str:
    return f"Row R-{number}: " + "some ordinary words " * 50


class Reader:
    profile = ModelProfile("reader", 120_000)

    def __init__(self, turns):
        self._left = turns

    async def complete(self, request, deltas=None):
        self._left -= 1
        calls = (call("read_row", number=self._left),) if self._left else ()
        return ModelReply(AssistantMessage("" if calls else "Done.", calls))

    async def aclose(self):
        pass


async def fill(url, turns):
    policy = AgentContinuationPolicy(max_total_turns=turns, max_continuation_windows=turns)
    settings = Settings(store=url)
    container = AndyContainer(settings=settings, tools=[read_row], llm_provider=Reader(turns))
    async with container.lifespan():
        session = await container.sessions().open(
            str(turns), max_turns=500, continuation_policy=policy
        )
        assert (await session.run("Read every row.")).success


def measure(page, turns, turn):
    page.evaluate("location.hash = '#/'")
    page.wait_for_selector("tbody tr")
    started = time.perf_counter()
    page.evaluate(f"location.hash = '#/session?id={turns}'")
    page.wait_for_function("() => document.querySelector('.turn')")
    timeline = time.perf_counter() - started
    page.wait_for_function("() => document.querySelector('.chart path')")
    chart = time.perf_counter() - started
    page.get_by_label("Go to turn").fill(str(turn))
    started = time.perf_counter()
    page.keyboard.press("Enter")
    page.wait_for_function("() => document.querySelector('.detail .message')")
    return timeline, chart, time.perf_counter() - started


def main(folder):
    for turns in SIZES:
        asyncio.run(fill(url := f"sqlite:///{folder}/andy.db", turns))
    command = [Path(sys.executable).with_name("andy"), "inspect", "--store", url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=folder) as server:
        try:
            with sync_playwright() as driver:
                page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                page.goto(server.stderr.readline().split()[-1])
                print("turns, then median ms to the timeline, the chart and a turn's request")
                for turns in SIZES:
                    times = [measure(page, turns, turns * n // 100) for n in (99, 77, 55, 33, 11)]
                    print(
                        turns,
                        *(round(1000 * statistics.median(t)) for t in zip(*times, strict=True)),
                    )
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
