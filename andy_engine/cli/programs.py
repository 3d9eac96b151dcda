"""Handing the terminal to the user's editor or shell."""

import asyncio
import os
import pty
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from rich.text import Text

from andy_engine.cli.setup import MAY_READ_FILES

_KEPT_BYTES = 4000


async def edit(path: Path) -> None:
    editor = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi")
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the editor alone
    try:
        await asyncio.to_thread(subprocess.call, [*editor, path.absolute()])
    finally:
        signal.signal(signal.SIGINT, before)


async def shell(command: str, folder: Path) -> tuple[int, str]:
    """Its exit code, and both ends of what it showed. With no command, a shell to type in."""
    head, tail = bytearray(), bytearray()

    def relay(descriptor: int) -> bytes:
        data = os.read(descriptor, 1 << 16)
        room = _KEPT_BYTES - len(head)
        head.extend(data[:room])
        tail.extend(data[room:])
        del tail[: -_KEPT_BYTES - 1]
        return data

    size = shutil.get_terminal_size()
    start = f'stty rows {size.lines} cols {size.columns}; cd "$0" && exec "$@"'
    start = f"export ANDY_LOCAL_FILES={MAY_READ_FILES}; {start}"  # as it was before we set it
    argv = ["/bin/sh", "-c", start, str(folder), os.environ.get("SHELL") or "/bin/sh"]
    status = await asyncio.to_thread(pty.spawn, argv + ["-c", command] * bool(command), relay)
    shown = (head + b"\n[...]\n" * (len(tail) > _KEPT_BYTES) + tail).decode(errors="replace")
    return os.waitstatus_to_exitcode(status), Text.from_ansi(shown.replace("\r\n", "\n")).plain
