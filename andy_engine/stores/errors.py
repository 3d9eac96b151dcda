"""What can go wrong between a session and its database."""

RETRY_SECONDS = 10


class StoreError(RuntimeError):
    """The database that holds the sessions could not be opened, read or written."""


class StoreDownError(StoreError):
    """The database has been out of reach for longer than anything waits for it."""


class DamagedError(StoreError):
    """A session's entries cannot be read."""


class RowLockedError(StoreError):
    """Another process holds a session's row."""


class ClaimLostError(StoreError):
    """Another process has taken the session over, so this one may do nothing more."""


class SessionBusyError(RuntimeError):
    """The session has a run going, here or in another process, or its queue is full.

    `Session.submit` adds to a run that is going, and `Session.cancel` ends it.
    """


class NoSessionError(LookupError):
    """The session was never made, or has been deleted."""


def busy(session: str) -> SessionBusyError:
    return SessionBusyError(f"Session {session!r} has a run going. Use submit() to add to it.")
