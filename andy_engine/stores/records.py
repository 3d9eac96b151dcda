"""The values that pass between sessions and a store."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from andy_tools.support.frozen import frozen

Status = Literal["idle", "running", "awaiting_input", "interrupted"]
Tally = Literal["spent", "tool", "failed_tool"]


class EntryRow(NamedTuple):
    at: float
    data: str
    tally: Tally | None = None
    """Set, with a model's or a tool's name as `label`, on the rows that statistics count."""
    label: str | None = None


@frozen(kw_only=True)
class Batch:
    """Rows to append, and what changes with them in the same transaction."""

    first_ref: int
    rows: Sequence[EntryRow]
    status: Status
    title: str
    agent: str | None
    folder: str | None
    configuration: str
    delivered: Sequence[str] = ()
    """Queued messages that these rows hold."""


class Flags(NamedTuple):
    """What other processes have asked of a claim's owner."""

    has_mail: bool
    must_cancel: bool


@frozen
class SessionInfo:
    id: str
    title: str
    """The start of its first message."""
    agent: str | None
    status: Status
    created: float
    updated: float
    folder: str | None
    """Its `working_directory`, if it was opened with one."""
