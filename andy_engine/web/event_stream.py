"""Server-sent events, as every streaming route sends them."""

from collections.abc import AsyncIterator, Awaitable, Callable

from fastapi import Response
from sse_starlette import EventSourceResponse

from andy_engine.web.schemas import text_of

EVENTS = text_of("text/event-stream")
_HEARTBEAT_SECONDS = 15
_SEND_TIMEOUT_SECONDS = 60


def event_stream(
    frames: AsyncIterator[bytes],
    grace: float = 0,
    on_leave: Callable[[], Awaitable[None]] | None = None,
) -> Response:
    """`on_leave` is for a client that hangs up, and not for a server that shuts down."""
    return EventSourceResponse(
        frames,
        ping=_HEARTBEAT_SECONDS,
        sep="\n",
        send_timeout=_SEND_TIMEOUT_SECONDS,
        shutdown_grace_period=grace,
        client_close_handler_callable=None if on_leave is None else lambda _: on_leave(),
    )
