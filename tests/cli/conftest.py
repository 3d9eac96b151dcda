import asyncio
from contextlib import ExitStack, suppress
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from tests.support.terminals import ANDY, Tty, warm_andy


@pytest.fixture(autouse=True)
def in_folder(isolated, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


@pytest.fixture
def model(server, monkeypatch):
    monkeypatch.setenv("ANDY_BASE_URL", server.url)
    monkeypatch.setenv("ANDY_MODEL", "m")
    return server


@pytest.fixture
async def andy():
    """Runs the program to its end. `andy.start` only starts it."""
    started = []

    async def start(*arguments):
        started.append(
            await asyncio.create_subprocess_exec(
                *warm_andy(*arguments), stdin=PIPE, stdout=PIPE, stderr=PIPE
            )
        )
        return started[-1]

    async def run(*arguments, stdin=b""):
        process = await start(*arguments)
        out, err = await asyncio.wait_for(process.communicate(stdin), 90)
        return SimpleNamespace(code=process.returncode, out=out.decode(), err=err.decode())

    run.start, run.path = start, ANDY
    yield run
    for process in started:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


@pytest.fixture
def tty():
    with ExitStack() as stack:

        async def start(*arguments, columns=100, until="/help lists", **environment):
            terminal = Tty(["--inline", *arguments], columns, 300, environment)
            stack.callback(terminal.child.close, True)
            await terminal.sees(until)
            return terminal

        yield start
