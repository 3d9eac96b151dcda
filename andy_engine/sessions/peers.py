"""What the processes on one PostgreSQL tell each other of their sessions."""

import asyncio
from collections.abc import Callable
from typing import Any

from andy_engine.events.types import AttemptDiscarded, Event, ReasoningDelta, TextDelta
from andy_engine.journal.identity import new_id
from andy_engine.stores.notices import send, tag_of
from andy_engine.stores.receiver import Receiver
from andy_engine.stores.store import Store

_GATHER_SECONDS = 0.03
_MAX_PIECE_CHARS = 1000
_MAX_WAITING = 5000
_DELTAS: dict[str, type[TextDelta | ReasoningDelta]] = {
    kind.kind: kind for kind in (TextDelta, ReasoningDelta)
}


class Peers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.receiver = Receiver(store, self._hear)
        self.on_growth: Callable[[list[str] | None], None] = lambda _: None
        """Gets the tags of the sessions that have changed, or None if any may have."""
        self.on_delta: Callable[[str, int, Event], None] = lambda *_: None
        self._id = new_id()
        self._holders: dict[str, Callable[[], object]] = {}
        self._waiting: list[list[Any]] = []
        self._is_sending = False

    def watch(self, session: str, on_flag: Callable[[], object]) -> None:
        """`on_flag` is called when another process queues text for the session, or cancels it."""
        if self._store.is_networked:
            self._holders[tag_of(session)] = on_flag
            self.receiver.start()

    def unwatch(self, session: str, on_flag: Callable[[], object]) -> None:
        if self._holders and self._holders.get(tag := tag_of(session)) == on_flag:
            del self._holders[tag]

    def share(self, tag: str, length: int, event: Event) -> None:
        """Pass a delta on. `length` is that of the journal when it came."""
        if not self.receiver.is_listening or len(self._waiting) > _MAX_WAITING:
            return
        if isinstance(event, TextDelta | ReasoningDelta | AttemptDiscarded):
            about, text = (
                [tag, length, event.kind, event.run_id, event.origin],
                getattr(event, "text", ""),
            )
            if self._waiting and self._waiting[-1][:5] == about:
                text = self._waiting.pop()[-1] + text
            for start in range(0, len(text) or 1, _MAX_PIECE_CHARS):
                self._waiting.append(
                    [*about, event.timestamp, text[start : start + _MAX_PIECE_CHARS]]
                )
            self._send_soon()

    def _send_soon(self) -> None:
        if self._waiting and not self._is_sending:
            self._is_sending = True
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._send)

    def _send(self) -> None:
        def go_on(sending: asyncio.Future[None]) -> None:
            self._is_sending = False
            if not sending.cancelled() and sending.exception() is None:
                self._send_soon()

        items, self._waiting = self._waiting, []
        if not self.receiver.is_listening:
            self._is_sending = False
            return
        self._store.write(lambda db: send(db.sql, self._id, items)).add_done_callback(go_on)

    def _hear(self, kind: str, items: list[Any]) -> None:
        if kind in ("grew", "listening"):
            self.on_growth(items or None)
        elif kind == "flagged":
            for on_flag in filter(None, map(self._holders.get, items)):
                on_flag()
        elif kind != self._id:  # deltas go under their sender's id
            for tag, length, name, run_id, origin, at, text in items:
                event: Event = AttemptDiscarded(run_id, at, None, None, origin=tuple(origin))
                if name in _DELTAS:
                    event = _DELTAS[name](run_id, at, text, origin=tuple(origin))
                self.on_delta(tag, length, event)
