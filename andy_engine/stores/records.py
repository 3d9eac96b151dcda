"""The values that pass between sessions and a store."""

from collections.abc import Mapping, Sequence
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
    parts: Sequence[str | bytes | None] = ()
    """The text and images that `data` leaves out, to be stored by hash."""


class Heading(NamedTuple):
    """What a session's row repeats of its journal."""

    status: Status
    title: str
    agent: str | None
    folder: str | None
    configuration: str
    alarm: float | None
    ending: str | None
    tokens: int
    cost: float | None


class Receipt(NamedTuple):
    """Proof that something was sent to a session, so that sending it again does nothing."""

    key: str
    content: str
    """What was sent, or a digest of it."""
    status: str
    ref: int
    """What came of it is in the journal from here on."""


class Arrival(NamedTuple):
    """An entry from outside the session, which its holder journals once it is due."""

    id: str
    due: float
    data: str


class Batch(NamedTuple):
    """Rows to append, and what changes with them in the same transaction."""

    first_ref: int
    rows: Sequence[EntryRow]
    heading: Heading | None
    """None if it stays as it is."""
    requests: Mapping[str, tuple[str, str] | None]
    """By call: the id and data of what it now asks, or None if it asks no more."""
    delivered: Sequence[str] = ()
    """Queued messages that these rows hold."""
    arrived: Sequence[str] = ()
    """Arrivals that they hold."""
    receipts: Sequence[Receipt] = ()


class Append(NamedTuple):
    """A batch for one session, which is written only if `token` still holds its claim."""

    session: str
    token: str
    batch: Batch
    now: float
    lease_until: float
    is_last: bool
    """It ends the claim, if no flag is raised."""


class StoredRow(NamedTuple):
    at: float
    data: str
    parts: Sequence[bytes | None]


class Mail(NamedTuple):
    """A user's message that is queued until a run takes it."""

    id: str
    text: str
    agent: str | None
    """The definition that was chosen for it, if one was."""
    data: str | None = None
    """The whole entry, if it has more than text."""


class Flags(NamedTuple):
    """What other processes have asked of a claim's holder."""

    has_mail: bool
    must_cancel: bool
    next_arrival: float | None

    def has_arrival(self, now: float) -> bool:
        return self.next_arrival is not None and self.next_arrival <= now


NO_FLAGS = Flags(False, False, None)


@frozen
class SessionInfo:
    """A session's entry in a listing, from `Sessions.list` or `Session.info`."""

    id: str
    title: str
    """The start of its first message. It is empty until there is one."""
    agent: str | None
    """The name of its agent definition, if it has one."""
    status: Status
    """`idle`, `running`, `awaiting_input`, or `interrupted` if its run needs `resume`."""
    created: float
    """In seconds since the Unix epoch."""
    updated: float
    """When its journal last grew, in seconds since the Unix epoch."""
    folder: str | None
    """Its `working_directory`, if it was opened with one."""
    owner: str | None = None


class Account(NamedTuple):
    """One total of spending: a session's, or else that of a host's key."""

    session_id: str
    key: str
    period: str
