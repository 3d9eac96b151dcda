"""What every route shares: a limit on the body, and errors that say no more than they should."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.types import Message

from andy_engine.runtime.trace_context import current_trace, in_trace
from andy_engine.stores.errors import NoSessionError, StoreError
from andy_tools.support.logs import log_failure
from andy_tools.support.text import clean, one_line


def guarded_route(max_bytes: Callable[[], int]) -> type[APIRoute]:
    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                # With no span for the route, the run still joins the caller's trace.
                is_untraced = "traceparent" in request.headers and not current_trace()
                try:
                    with in_trace(request.headers if is_untraced else None):
                        return await handle(_limited(request, max_bytes()))
                except RequestValidationError as error:  # FastAPI's own reply echoes the input
                    first = error.errors()[0]
                    place = ".".join(map(str, first["loc"]))
                    raise HTTPException(
                        422, one_line(clean(f"{place}: {first['msg']}"), 300)
                    ) from None
                except NoSessionError:
                    raise HTTPException(404, "There is no such session.") from None
                except StoreError as error:
                    log_failure("store_failed", error)
                    raise HTTPException(503, "The store is not available.") from None

            return guarded

    return GuardedRoute


def _limited(request: Request, limit: int) -> Request:
    declared, received = request.headers.get("content-length", ""), 0
    too_large = HTTPException(413, f"The body is over {limit:,} bytes.")
    if declared.isdecimal() and int(declared[:20]) > limit:
        raise too_large

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > limit:
            raise too_large
        return message

    return Request(request.scope, receive)
