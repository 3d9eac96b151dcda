"""Naming this process, and telling whether a claim's process has died on this same machine."""

import os
import socket
from collections import deque
from contextlib import suppress
from functools import cache
from pathlib import Path

abandoned: deque[str] = deque(maxlen=10_000)
"""Claims that this process could not release. It need not wait out its own lease."""


def this_process() -> str:
    return _process(os.getpid())


def is_dead(owner: str) -> bool:
    """False when in doubt: the lease then decides."""
    if owner == this_process():
        return False
    machine, pid, started = owner.rsplit("|", 2)
    if machine != _machine() or os.name != "posix":
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return _start_time(int(pid)) not in (started, "")  # its id has been reused, or it is a zombie


@cache
def _process(pid: int) -> str:
    return f"{_machine()}|{pid}|{_start_time(pid)}"


@cache
def _machine() -> str:
    """Containers may share a host name, but their process ids mean nothing to each other."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _start_time(pid: int) -> str:
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return "ended" if fields[0] == "Z" else fields[19]
    return ""
