import asyncio
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import pexpect
import pyte
import pytest

ANDY = str(Path(sys.executable).with_name("andy"))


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
    """Runs the real program to its end. `andy.start` only starts it."""
    started = []

    async def start(*arguments):
        started.append(
            await asyncio.create_subprocess_exec(
                ANDY, *arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE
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


class Tty:
    """The real program in a pseudo-terminal, seen through a terminal emulator."""

    def __init__(self, arguments, columns, lines, environment):
        variables = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | environment
        self.child = pexpect.spawn(ANDY, list(arguments), env=variables, dimensions=(lines, columns))
        self.screen, self.raw = pyte.Screen(columns, lines), b""
        self._stream = pyte.ByteStream(self.screen)
        self.child.delaybeforesend = None

    @property
    def text(self):
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                self.raw += (data := self.child.read_nonblocking(1 << 16, 0))
                self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    async def sees(self, expected, times=1):
        for _ in range(400):
            if self.text.count(expected) >= times:
                return
            await asyncio.sleep(0.05)
        pytest.fail(f"{expected!r} is not on the screen:\n{self.text}")

    async def enter(self, line, expected, times=1):
        self.child.send(f"{line}\r")
        await self.sees(expected, times)

    async def exit_code(self):
        async with asyncio.timeout(30):
            while self.text and self.child.isalive():
                await asyncio.sleep(0.05)
        return self.child.exitstatus


@pytest.fixture
def tty():
    with ExitStack() as stack:

        async def start(*arguments, columns=100, until="/help lists", **environment):
            terminal = Tty(["--inline", *arguments], columns, 300, environment)
            stack.callback(terminal.child.close, True)
            await terminal.sees(until)
            return terminal

        yield start
