"""Carrying a trace from one process to another, as W3C Trace Context.

OpenTelemetry is optional and slow to import. A host that has not imported it traces nothing.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def current_trace() -> dict[str, str]:
    """Empty outside a span. Baggage is left out, since it may hold a user's data."""
    carrier: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(carrier)
    return carrier


@contextmanager
def in_trace(carrier: Mapping[str, str] | None) -> Iterator[None]:
    """Spans started inside, and in tasks created inside, lie under the span that it names."""
    if not carrier or "traceparent" not in carrier or "opentelemetry.trace" not in sys.modules:
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract(carrier, context.get_current()))
    try:
        yield
    finally:
        context.detach(token)
