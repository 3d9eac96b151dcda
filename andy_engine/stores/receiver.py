"""Hearing the notices of other processes."""

import asyncio
import logging
import threading
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from andy_engine.stores.notices import is_pooled
from andy_engine.stores.store import Store
from andy_tools.support.logs import log, log_failure

_RECONNECT_SECONDS = 2
_STOP_CHECK_SECONDS = 0.5


class Receiver:
    """It listens from its first use. A notice can be missed, so polling never quite stops."""

    def __init__(self, store: Store, hear: Callable[[str, list[Any]], None]) -> None:
        self._store, self._hear = store, hear
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stop = threading.Event()
        self._is_possible = store.is_networked
        self.is_listening = False

    def start(self) -> None:
        if self._is_possible and self._loop is not (loop := asyncio.get_running_loop()):
            self.close()
            self._loop, self._stop = loop, threading.Event()
            threading.Thread(
                target=self._keep_listening, args=(loop, self._stop), daemon=True
            ).start()

    def close(self) -> None:
        self._stop.set()
        self._loop, self.is_listening = None, False

    def _keep_listening(self, loop: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        while self._is_possible and not (stop.is_set() or loop.is_closed()):
            try:
                self._listen(loop, stop)
            except Exception as error:
                log(logging.INFO, "listening_failed", error=type(error).__name__)
                self.is_listening &= stop.is_set()
                stop.wait(_RECONNECT_SECONDS)

    def _listen(self, loop: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        arguments = self._store.opened().connect_arguments
        import psycopg
        from psycopg.sql import SQL, Identifier

        with psycopg.connect(**arguments, autocommit=True) as connection:
            # Through a pooler, LISTEN would stay on a connection that other clients then get.
            if is_pooled(connection):
                self._is_possible = False
                return
            for (channel,) in connection.execute("SELECT channel FROM andy_meta").fetchall():
                connection.execute(SQL("LISTEN {}").format(Identifier(channel)))
            self.is_listening = not stop.is_set()
            loop.call_soon_threadsafe(self._hear, "listening", [])
            while not (stop.is_set() or loop.is_closed()):
                for notice in connection.notifies(timeout=_STOP_CHECK_SECONDS):
                    loop.call_soon_threadsafe(self._pass_on, notice.payload)

    def _pass_on(self, payload: str) -> None:
        try:
            self._hear(*from_json(payload))
        except (ValueError, TypeError) as error:  # a newer release may have sent it
            log_failure("notice_ignored", error)
