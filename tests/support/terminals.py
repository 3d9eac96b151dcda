"""Two ways to sit at the terminal: the real program in a pty, and Textual's pilot."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pexpect
import pyte
import pytest
from textual import events

from andy_engine.cli.choices import Choices
from andy_engine.cli.full_screen.app import AndyApp
from andy_engine.cli.setup import Launch
from tests.support.warm import warm_python
from tests.support.wire import Say

ANDY = str(Path(sys.executable).with_name("andy"))
CODES = {
    "enter": "\r",
    "escape": "\x1b",
    "tab": "\t",
    "space": " ",
    "backspace": "\x7f",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
    "shift+tab": "\x1b[Z",
    "alt+left": "\x1b[1;3D",
    "ctrl+home": "\x1b[1;5H",
    "ctrl+end": "\x1b[1;5F",
    "alt+enter": "\x1b\r",
    "end": "\x1b[F",
    "f1": "\x1bOP",
    "f3": "\x1bOR",
    "f4": "\x1bOS",
    "f6": "\x1b[17~",
    "f7": "\x1b[18~",
    "f8": "\x1b[19~",
    "f10": "\x1b[21~",
    "f12": "\x1b[24~",
    **{f"ctrl+{letter}": chr(ord(letter) - 96) for letter in "bcdjosuz"},
}


def warm_andy(*arguments):
    return [*warm_python(), ANDY, *arguments]


def calls(name, **arguments):
    return Say(calls=[("c", name, arguments)])


def said(body):
    return [m["content"] for m in body["messages"] if m["role"] == "user"]


class Seat:
    async def until(self, holds, what):
        for _ in range(600):
            if holds():
                return
            await asyncio.sleep(0.05)
        pytest.fail(f"{what}:\n{self.text}")

    async def sees(self, expected, times=1):
        await self.until(lambda: self.text.count(expected) >= times, f"{expected!r} is missing")

    async def loses(self, gone):
        await self.until(lambda: gone not in self.text, f"{gone!r} is still there")

    async def enter(self, line, expected, times=1):
        await self.type(line)
        await self.press("enter", sees=expected, times=times)

    async def press(self, *keys, sees="", times=1):
        await self.send(keys)
        await self.sees(sees, times)

    async def type(self, text):
        await self.send([{" ": "space", "\r": "enter"}.get(letter, letter) for letter in text])

    def place_of(self, text):
        lines = self.text.split("\n")
        return next((line.index(text), y) for y, line in enumerate(lines) if text in line)


class Tty(Seat):
    """Seen through a terminal emulator."""

    def __init__(self, arguments, columns, lines, environment, program=None):
        program, *arguments = [program, *arguments] if program else warm_andy(*arguments)
        variables = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | environment
        variables = {k: v for k, v in variables.items() if k not in ("COLUMNS", "LINES")}
        size = lines, columns
        self.child = pexpect.spawn(program, arguments, env=variables, dimensions=size)
        self.screen, self.raw = pyte.Screen(columns, lines), b""
        self._stream = pyte.ByteStream(self.screen)
        self._lines = {}
        self.child.delaybeforesend = None

    @property
    def text(self):
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                self.raw += (data := self.child.read_nonblocking(1 << 16, 0))
                self._stream.feed(data)
        screen = self.screen
        while screen.dirty:  # `display` would read every cell of every line again
            row = screen.buffer[y := screen.dirty.pop()]
            width = min(max(row, default=-1) + 1, screen.columns)
            self._lines[y] = "".join(row[x].data for x in range(width)).rstrip()
        return "\n".join(self._lines[y] for y in range(screen.lines)).rstrip()

    async def send(self, keys):
        self.child.send("".join(CODES.get(key, key) for key in keys))

    async def paste(self, text):
        self.child.send(f"\x1b[200~{text}\x1b[201~")

    async def click(self, text):
        x, y = self.place_of(text)
        self.child.send(f"\x1b[<0;{x + 1};{y + 1}M\x1b[<0;{x + 1};{y + 1}m")

    async def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        self.child.setwinsize(lines, columns)

    async def move(self, key):
        """Presses a key that moves the focus, which only the cells' colours show."""

        def highlights():
            rows = (self.text, self.screen.buffer)[1].items()
            return {(y, x): cell.bg for y, row in rows for x, cell in row.items() if x > 30}

        before = highlights()
        await self.press(key)
        await self.until(lambda: highlights() != before, "the focus has not moved")

    async def terminate(self):
        self.child.kill(signal.SIGTERM)
        await self.exit_code()

    async def hang_up(self):
        self.child.ptyproc.fileobj.close()
        async with asyncio.timeout(30):
            while self.child.isalive():
                await asyncio.sleep(0.05)

    async def exit_code(self):
        async with asyncio.timeout(30):
            while (self.text, self.child.isalive())[1]:
                await asyncio.sleep(0.05)
        return self.child.exitstatus


class Piloted(Seat):
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def text(self):
        return "\n".join(s.text.rstrip() for s in self.app.screen._compositor.render_strips())

    async def send(self, keys):
        await self.pilot.press(*keys)

    async def type(self, text):  # `press` waits for the processor to idle after each key
        for letter in text:
            self.app.post_message(events.Key("space" if letter == " " else letter, letter))

    async def paste(self, text):
        self.app.post_message(events.Paste(text))

    async def click(self, text):
        await self.pilot.click(offset=self.place_of(text))

    async def resize(self, columns, lines):
        await self.pilot.resize_terminal(columns, lines)


@asynccontextmanager
async def piloted(*flags, size=(80, 24)):
    choices = Choices(is_interactive=True, trust="--trust" in flags, continues="-c" in flags)
    app = AndyApp(Launch(choices))
    try:
        async with app.run_test(size=size, notifications=True) as pilot:
            yield Piloted(pilot)
    finally:
        await app.aclose()


@asynccontextmanager
async def in_pty(*flags, size=(80, 24), program=None):
    seat = Tty(flags, *size, {}, program)
    try:
        yield seat
    finally:
        seat.child.close(True)
