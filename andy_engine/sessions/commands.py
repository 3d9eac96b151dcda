"""What `submit` does with text that starts with a slash."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from andy_tools.calls import MaybeAwaitable

S = TypeVar("S")


@dataclass(frozen=True, slots=True)
class Command(Generic[S]):
    name: str
    handler: Callable[[S, str], MaybeAwaitable[str | None]]
    description: str


class CommandRegistry(Generic[S]):
    def __init__(self) -> None:
        self._commands: dict[str, Command[S]] = {}

    def register(
        self,
        name: str,
        handler: Callable[[S, str], MaybeAwaitable[str | None]],
        description: str = "",
    ) -> Command[S] | None:
        """`handler(session, argument)` gives the text to show. Returns what it replaces."""
        key = name.removeprefix("/").lower()
        if not re.fullmatch(r"[\w-]+", key):
            raise ValueError(f"{name!r} is not a command name such as '/model'.")
        replaced, self._commands[key] = self._commands.get(key), Command(key, handler, description)
        return replaced

    def match(self, text: str) -> tuple[Command[S], str] | None:
        """None for anything else, such as a path, which then goes to the model."""
        found = re.fullmatch(r"/([\w-]+)(?:\s+(.*))?", text.strip(), re.DOTALL)
        command = self._commands.get(found[1].lower()) if found else None
        return (command, found[2] or "") if found and command else None

    def help(self) -> str:
        return "\n".join(
            f"/{name}  {c.description}".rstrip() for name, c in sorted(self._commands.items())
        )
