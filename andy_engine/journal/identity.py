"""Who an agent is, across conversations and processes."""

import os
import platform
import sys
from collections.abc import Callable, Iterable
from dataclasses import field
from typing import Literal
from uuid import UUID

from andy_tools.support.clock import Clock
from andy_tools.support.frozen import frozen
from andy_tools.support.text import clean

MAX_NAME_CHARS = 200
Owner = str | int | UUID
_RUNTIME = f"{sys.implementation.name} {'.'.join(map(str, sys.version_info[:3]))}"


@frozen
class Activation:
    """The agent was created or restored in a process."""

    agent_id: str
    timestamp: float
    pid: int
    runtime: str
    os: str
    architecture: str
    kind: Literal["activation"] = field(default="activation", kw_only=True)


@frozen
class Naming:
    """The agent was given a name, or its name was cleared."""

    name: str | None
    timestamp: float
    kind: Literal["naming"] = field(default="naming", kw_only=True)


Append = Callable[[Activation | Naming], object]


class AgentIdentity:
    """An agent's lasting id and its optional name. Get it from `agent.identity`.

    Both are kept in the transcript, so a restored agent has the same ones.
    """

    def __init__(self, append: Append, clock: Clock, entries: Iterable[object] = ()) -> None:
        self._clock = clock
        self._activate(append, entries)

    @property
    def history(self) -> tuple[Activation | Naming, ...]:
        """Each time that the agent was created, restored or named, the oldest first."""
        return self._history

    @property
    def id(self) -> str:
        """The random id that the agent was given when it was first created."""
        return self._id

    @property
    def name(self) -> str | None:
        """The name that `set_name` last gave, or None."""
        return next((e.name for e in reversed(self.history) if isinstance(e, Naming)), None)

    def set_name(self, name: str | None) -> None:
        """Name the agent. None or an empty name clears the name, and keeps the history.

        Anything but one line of at most 200 characters raises ValueError.
        """
        label = clean(name or "").strip() or None
        if label is not None and (len(label) > MAX_NAME_CHARS or not label.isprintable()):
            raise ValueError(f"A name is one line of at most {MAX_NAME_CHARS} characters.")
        if label != self.name:
            self._record(Naming(label, self._clock.now()))

    def _activate(self, append: Append, entries: Iterable[object]) -> None:
        """Take on the identity in a journal's `entries`, or a new one if they hold none."""
        self._append = append
        self._history = tuple(e for e in entries if isinstance(e, (Activation, Naming)))
        known = (entry.agent_id for entry in self._history if isinstance(entry, Activation))
        self._id = next(known, None) or new_id()
        system = platform.system(), platform.machine()
        self._record(Activation(self._id, self._clock.now(), os.getpid(), _RUNTIME, *system))

    def _move(self, append: Append) -> None:
        """Copy the history to an empty journal, and record there from now on."""
        self._append = append
        for entry in self._history:
            append(entry)

    def _record(self, entry: Activation | Naming) -> None:
        self._append(entry)
        self._history += (entry,)


def new_id() -> str:
    return os.urandom(12).hex()


def checked_name(what: str, name: object) -> str:
    """For an id that a host chose, which a store and a log must be able to hold."""
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_CHARS or not name.isprintable():
        raise ValueError(f"{what} is 1 to {MAX_NAME_CHARS} printable characters.")
    return name


def checked_owner(owner: Owner) -> str:
    is_number = type(owner) is int or isinstance(owner, UUID)
    if not isinstance(name := str(owner) if is_number else owner, str):
        raise TypeError(f"An owner is a str, an int or a UUID, not {type(owner).__name__}.")
    if not 0 < len(name) <= MAX_NAME_CHARS or clean(name) != name:
        raise ValueError(f"An owner is 1 to {MAX_NAME_CHARS} characters of valid text.")
    return name
