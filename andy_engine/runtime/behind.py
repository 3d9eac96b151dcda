"""What lies behind an event, for a listener of the engine's own to read as it is called.

None of it is on the event, since events are sent to clients, logged and kept by hosts.
"""

from contextvars import ContextVar
from typing import NamedTuple

from andy_engine.events.types import ModelCalled
from andy_engine.journal.messages import AssistantMessage
from andy_engine.llm.provider import ModelRequest
from andy_engine.runtime.run import Run


class Exchange(NamedTuple):
    request: ModelRequest
    reply: AssistantMessage | None


RUN: ContextVar[Run] = ContextVar("andy_driven_run")
"""Set from a run's first event to its last. `current_run` covers only the time it is live."""
EXCHANGE: ContextVar[Exchange] = ContextVar("andy_exchange")
"""Set while a `ModelCalled` is delivered."""


def announce(run: Run, event: ModelCalled, exchange: Exchange) -> None:
    token = EXCHANGE.set(exchange)
    try:
        run.listeners.emit(event)
    finally:
        EXCHANGE.reset(token)
