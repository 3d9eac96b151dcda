"""A program that we talk to over its standard streams, and whose whole process group we end."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

MAX_LINE_BYTES = 32_000_000
_INHERITED = ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"]
if sys.platform == "win32":  # many programs cannot start without these
    _INHERITED += ["APPDATA", "COMSPEC", "LOCALAPPDATA", "PATHEXT", "SYSTEMDRIVE", "SYSTEMROOT"]
    _INHERITED += ["TEMP", "USERNAME", "USERPROFILE"]
_KEPT_ERROR_BYTES = 20_000
_GRACE_SECONDS = 1.0


class Child(asyncio.subprocess.SubprocessStreamProtocol):
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader

    def __init__(self) -> None:
        super().__init__(MAX_LINE_BYTES, asyncio.get_running_loop())
        self.exited = asyncio.Event()
        """Set at once, where `Process.wait` would also wait for a grandchild's copy of a pipe."""
        self._errors = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        super().connection_made(transport)
        self._process = transport

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        if fd == 2 and isinstance(data, bytes):
            self._errors = (self._errors + data)[-_KEPT_ERROR_BYTES:]
        else:
            super().pipe_data_received(fd, data)

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()
        self._end(by_force=True)  # whatever it left behind

    @property
    def last_words(self) -> str:
        """How it ended, with the end of what it wrote to stderr."""
        lines = self._errors.decode(errors="replace").strip().splitlines()
        telling = [line for line in lines if "error" in line.lower()][-2:] or lines[-2:]
        return f"it exited with code {self._process.get_returncode()}. {' '.join(telling)}".strip()

    async def wait(self) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                await self.exited.wait()
        return self.exited.is_set()

    async def stop(self) -> None:
        try:
            self.stdin.close()
            if not await self.wait():
                self._end(by_force=False)
                await self.wait()
        finally:
            if not self.exited.is_set():
                self._end(by_force=True)
                await self.wait()
            self._process.close()

    def _end(self, *, by_force: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.get_pid(), signal.SIGKILL if by_force else signal.SIGTERM)
            else:  # on Windows this is always by force, and spares what the program has started
                self._process.terminate()


@asynccontextmanager
async def running(
    argv: Sequence[str], folder: Path, environment: Mapping[str, str]
) -> AsyncIterator[Child]:
    """It gets `environment` and a few harmless variables, and so none of this process's keys."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    loop, child = asyncio.get_running_loop(), Child()
    starting = loop.create_task(
        loop.subprocess_exec(
            lambda: child,
            *argv,
            cwd=folder,
            env={**inherited, **environment},
            start_new_session=True,
        )
    )
    try:
        await asyncio.shield(starting)  # cancelled half way, asyncio would kill only the leader
        yield child
    finally:
        await asyncio.wait([starting])
        if starting.exception() is None:
            await child.stop()
