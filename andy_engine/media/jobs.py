"""What any media service does: take a job, and sooner or later give its result."""

from collections.abc import Mapping
from dataclasses import field
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol

from andy_tools.support.frozen import frozen

MAX_BYTES = 500_000_000


class MediaError(RuntimeError):
    """A media job failed. If `outcome_unknown` is set, the service may still charge for it."""

    def __init__(
        self, message: str, *, outcome_unknown: bool = False, _may_pass: bool = False
    ) -> None:
        super().__init__(message)
        self.outcome_unknown = outcome_unknown
        """The service may have the job, and may charge for it."""
        self._may_pass = _may_pass


class JobFailedError(MediaError):
    """The service reports that the job failed, so there is nothing to cancel."""


@frozen
class MediaResult:
    """What a media job produced: a file's bytes in `data`, or a transcript in `text`."""

    data: bytes = field(default=b"", repr=False)
    text: str = ""
    cost: Decimal | None = None
    """What it cost in dollars, or None if that is not known."""


class Pending(NamedTuple):
    job: str
    status: str = "submitted"
    fraction: float | None = None
    cost: Decimal | None = None


class Input(NamedTuple):
    type: Literal["string", "number", "integer", "boolean", "file"] = "string"
    description: str = ""
    required: bool = True


class File(NamedTuple):
    name: str
    data: bytes


class Backend(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def inputs(self) -> Mapping[str, Input]: ...

    @property
    def gives_text(self) -> bool: ...

    async def start(self, inputs: Mapping[str, Any]) -> MediaResult | Pending:
        """Exactly one attempt."""

    async def poll(self, job: str) -> MediaResult | Pending: ...

    async def cancel(self, job: str) -> None: ...
