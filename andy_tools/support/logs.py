"""structlog logging that stays silent until the host asks for it.

Unconfigured, structlog prints to stdout. So records go through the host's structlog set-up when
there is one, and otherwise to the standard `andy` logger.
"""

import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_STANDARD = logging.getLogger("andy")
_RUN_ID: ContextVar[str | None] = ContextVar("andy_run_id", default=None)


def _host_uses_structlog() -> bool:
    # structlog is slow to import, and a host that has configured it has imported it.
    is_configured = getattr(sys.modules.get("structlog"), "is_configured", None)
    return is_configured is not None and bool(is_configured())


def is_enabled(level: int) -> bool:
    return (_STANDARD.isEnabledFor(level) and _STANDARD.hasHandlers()) or _host_uses_structlog()


def log(level: int, event: str, **fields: object) -> None:
    if not is_enabled(level):
        return
    import structlog

    if structlog.is_configured():
        logger = structlog.get_logger("andy")
    else:
        renderer = structlog.processors.KeyValueRenderer(key_order=["event"])
        logger = structlog.wrap_logger(_STANDARD, processors=[renderer])
    if (run_id := _RUN_ID.get()) is not None:
        fields["run_id"] = run_id
    getattr(logger, logging.getLevelName(level).lower())(event, **fields)


def log_failure(event: str, error: BaseException, **fields: object) -> None:
    """Log where an exception came from. Its message and locals may hold secrets, so not those."""
    frames = traceback.extract_tb(error.__traceback__)
    where = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
    log(logging.WARNING, event, error=type(error).__name__, traceback=where, **fields)


@contextmanager
def bound_run_id(run_id: str) -> Iterator[None]:
    """Put `run_id` on Andy's records, and on those that the host's tools write with structlog."""
    token = _RUN_ID.set(run_id)
    try:
        if bind := getattr(sys.modules.get("structlog.contextvars"), "bound_contextvars", None):
            with bind(run_id=run_id):
                yield
        else:
            yield
    finally:
        _RUN_ID.reset(token)
