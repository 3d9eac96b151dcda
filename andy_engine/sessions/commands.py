"""What `submit` does with text that starts with a slash."""

import re
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from andy_tools.calls import MaybeAwaitable, Refuse
from andy_tools.support.frozen import frozen

S = TypeVar("S")
NAME = r"[\w-]+(?:[:.][\w-]+)*"


@frozen
class Expansion:
    """Return one from a command to send `text` to the model in its place."""

    text: str


CommandOutput = str | Expansion | Refuse | None


@frozen
class Command(Generic[S]):
    name: str
    handler: Callable[[S, str], MaybeAwaitable[CommandOutput]]
    description: str = ""
    complete: Callable[[S], MaybeAwaitable[Iterable[str]]] | None = None
    """Gives the whole arguments that could follow the name."""
    usage: str = ""
    """A hint at its arguments, such as `[DAYS|all]`."""
    is_prompt: bool = False
    """It expands to a message, so a terminal holds it while a run goes."""


class CommandRegistry(Generic[S]):
    def __init__(self) -> None:
        self._commands: dict[str, Command[S]] = {}
        self._saved: Callable[[], Iterable[Command[S]]] = tuple

    def register(
        self,
        name: str,
        handler: Callable[[S, str], MaybeAwaitable[CommandOutput]],
        description: str = "",
        complete: Callable[[S], MaybeAwaitable[Iterable[str]]] | None = None,
        *,
        usage: str = "",
        is_prompt: bool = False,
    ) -> Command[S] | None:
        """`handler(session, argument)` gives the text to show. Returns what it replaces."""
        key = name.removeprefix("/").lower()
        if not re.fullmatch(NAME, key):
            raise ValueError(f"{name!r} is not a command name such as '/model' or '/git:commit'.")
        replaced = self._commands.get(key)
        self._commands[key] = Command(key, handler, description, complete, usage, is_prompt)
        return replaced

    def all(self) -> dict[str, Command[S]]:
        """By name. Saved prompts are read afresh, and never replace a registered command."""
        return dict(sorted(({c.name: c for c in self._saved()} | self._commands).items()))

    def match(self, text: str) -> tuple[Command[S], str] | None:
        """None for anything else, such as a path, which then goes to the model."""
        if (found := re.fullmatch(rf"/({NAME})(?:\s+(.*))?", text.strip(), re.DOTALL)) is None:
            return None
        command = self._commands.get(name := found[1].lower()) or self.all().get(name)
        return None if command is None else (command, found[2] or "")
