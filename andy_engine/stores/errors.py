"""What can go wrong between a session and its database."""

RETRY_SECONDS = 10


class StoreError(RuntimeError):
    """The store could not be opened, read or written."""


class StoreDownError(StoreError):
    """It has been out of reach for as long as anything waits."""


class DamagedError(StoreError):
    """A session's entries cannot be read."""


class RowLockedError(StoreError):
    """Another process holds a session's row."""


class ClaimLostError(StoreError):
    """Another process has taken the session over, so this one may do nothing more."""


class SessionBusyError(RuntimeError):
    """The session has a run going, here or in another process."""


class NoSessionError(LookupError):
    """It was never made, or has been deleted."""


def busy(session: str) -> SessionBusyError:
    return SessionBusyError(f"Session {session!r} has a run going. Use submit() to add to it.")
