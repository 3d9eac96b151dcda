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
    """What a slash command returns to have `text` sent to the model as the user's message."""

    text: str


CommandOutput = str | Expansion | Refuse | None


@frozen
class Command(Generic[S]):
    """A slash command, as `sessions.commands` holds it. `commands.register` makes one."""

    name: str
    """In lower case, without the slash."""
    handler: Callable[[S, str], MaybeAwaitable[CommandOutput]]
    """Takes the session and the text after the name. It may be async."""
    description: str = ""
    complete: Callable[[S], MaybeAwaitable[Iterable[str]]] | None = None
    """Takes the session, and gives the whole arguments that could follow the name."""
    usage: str = ""
    """A hint at its arguments, such as `[DAYS|all]`."""
    is_prompt: bool = False
    """True if it expands to a message, which a terminal holds back while a run is going."""


class CommandRegistry(Generic[S]):
    """The slash commands of a container's sessions. Get it from `sessions.commands`."""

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
        """Add a command, and return the one that it replaces, if any.

            commands.register("/haiku", lambda session, rest: Expansion(f"A haiku on {rest}."))

        Args:
            handler: Takes the session and the text after the name, and may be async. It returns
                text to show, an `Expansion` to send to the model, or `Refuse(reason)`.
            description: One line for `/help`.
            complete: Takes the session, and gives the arguments that could follow the name.
            usage: A hint at its arguments, such as `[DAYS|all]`.
            is_prompt: True if it expands to a message.
        """
        key = name.removeprefix("/").lower()
        if not re.fullmatch(NAME, key):
            raise ValueError(f"{name!r} is not a command name such as '/model' or '/git:commit'.")
        replaced = self._commands.get(key)
        self._commands[key] = Command(key, handler, description, complete, usage, is_prompt)
        return replaced

    def all(self) -> dict[str, Command[S]]:
        """Return every command by name, with the saved prompts and the skills that can be typed.

        Saved prompts are read afresh, and never replace a registered command.
        """
        return dict(sorted(({c.name: c for c in self._saved()} | self._commands).items()))

    def match(self, text: str) -> tuple[Command[S], str] | None:
        """Return the command that `text` starts with, and the text after its name.

        Returns None for anything else, such as a path or an unknown name.
        """
        if (found := re.fullmatch(rf"/({NAME})(?:\s+(.*))?", text.strip(), re.DOTALL)) is None:
            return None
        command = self._commands.get(name := found[1].lower()) or self.all().get(name)
        return None if command is None else (command, found[2] or "")
