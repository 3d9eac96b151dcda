"""A child process group with bounded output, which cannot outlive this process."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

MAX_OUTPUT_BYTES = 100_000_000
_KEPT_BYTES = 1_000_000
_HEAD_BYTES = 20_000
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 0.2
# Its input closes when this process ends, however that happens.
_WATCHDOG = 'read _; kill -KILL "-$0"'


class Process:
    """Watched by a thread, so that it does not depend on any one event loop."""

    def __init__(
        self,
        argv: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        clean_up: Callable[[], None],
    ) -> None:
        self._child = subprocess.Popen(
            argv,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._clean_up = clean_up
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._tail = bytearray()
        self.head = b""
        self.size = 0
        self.exit_code: Future[int] = Future()
        self.exit_code.set_running_or_notify_cancel()  # a waiter's cancellation must not reach it
        threading.Thread(target=self._watch, name="andy-shell", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def output_from(self, offset: int, limit: int) -> tuple[int, bytes]:
        """Up to `limit` bytes, and where they start: later than `offset` if those are gone."""
        with self._lock:
            first_kept = self.size - len(self._tail)
            start = min(max(offset, first_kept), self.size)
            return start, bytes(self._tail[start - first_kept : start - first_kept + limit])

    def _watch(self) -> None:
        child, watchdog = self._child, None
        try:
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, str(child.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
                start_new_session=True,
            )
            while (
                child.poll() is None
                and not self._stopping.is_set()
                and self.size < MAX_OUTPUT_BYTES
            ):
                self._read()
            self._signal(signal.SIGTERM)
            deadline = time.monotonic() + _GRACE_SECONDS
            # Whatever left the group may hold the pipe open, so the drain is bounded.
            while time.monotonic() < deadline and (self._read() or child.poll() is None):
                pass
        finally:
            self._signal(signal.SIGKILL)
            if watchdog is not None:
                with watchdog:
                    watchdog.kill()
            with child:
                self._clean_up()
            self.exit_code.set_result(child.returncode)

    def _read(self) -> bool:
        """Wait briefly for output. Returns False once there can be no more."""
        assert self._child.stdout is not None
        poller = select.poll()
        poller.register(self._child.stdout, select.POLLIN)
        if not poller.poll(_POLL_SECONDS * 1000):
            return True
        if not (block := os.read(self._child.stdout.fileno(), 1 << 16)):
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_POLL_SECONDS)
            return False
        with self._lock:
            self.head += block[: _HEAD_BYTES - len(self.head)]
            self._tail += block
            del self._tail[:-_KEPT_BYTES]
            self.size += len(block)
        return True

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, number)
