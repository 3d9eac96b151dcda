"""The values that pass between sessions and a store."""

from collections.abc import Mapping, Sequence
from dataclasses import field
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
    charged: Sequence[str] = ()
    """Waiting charges that they hold."""
    requests: Mapping[str, tuple[str, str] | None] = field(default_factory=dict)
    """By call: the id and data of what it now asks, or None if it asks no more."""


class Flags(NamedTuple):
    """What other processes have asked of a claim's holder."""

    has_mail: bool
    must_cancel: bool
    has_charges: bool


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
    owner: str | None = None


class Account(NamedTuple):
    """One total of spending: a session's, or else that of a host's key."""

    session_id: str
    key: str
    period: str
