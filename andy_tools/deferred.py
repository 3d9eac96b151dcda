"""What a tool returns when its result comes later."""

import math
from datetime import datetime, timedelta

from andy_tools.support.clock import Duration, Moment, to_seconds
from andy_tools.support.frozen import frozen


@frozen(kw_only=True)
class Deferred:
    """Return one from a tool to pause its session until a job ends, or until a time.

    Give the job `context.call_key`, and deliver its result with `session.complete`.
    """

    timeout: Duration | None = None
    """After so long with no result, the model is told that the outcome is unknown."""
    until: Moment | None = None
    """Makes it a timer: a datetime, seconds since the Unix epoch, or a timedelta from now."""
    result: object = None
    """What the model gets when the timer fires."""

    def __post_init__(self) -> None:
        if self.until is not None and self.timeout is not None:
            raise ValueError("Deferred takes `timeout` for a job or `until` for a timer, not both.")
        if self.until is None and self.result is not None:
            raise ValueError("Deferred(result=...) is for a timer, so it needs `until`.")
        if self.timeout is not None and not to_seconds(self.timeout) >= 0:
            raise ValueError("Deferred's timeout cannot be negative.")
        if not (isinstance(self.until, datetime | timedelta | None) or math.isfinite(self.until)):
            raise ValueError("Deferred's `until` must be a time.")
