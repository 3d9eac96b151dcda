"""Completing commands and their arguments."""

import inspect
from collections.abc import AsyncGenerator, Callable, Iterable

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from andy_engine.cli.showing import brief, visible
from andy_engine.sessions import Session, Sessions


class CommandCompleter(Completer):
    def __init__(self, sessions: Sessions, current: Callable[[], Session]) -> None:
        self._commands = sessions.commands
        self._current = current

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        return ()

    async def get_completions_async(
        self, document: Document, event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        if not (text := document.text_before_cursor).startswith("/"):
            return
        (typed, space, rest), commands = text[1:].partition(" "), self._commands.all()
        if not space:
            for name, command in commands.items():
                if name.startswith(typed.lower()):
                    yield Completion(name, -len(typed), display_meta=brief(command.description, 70))
        elif (found := commands.get(typed.lower())) is not None and found.complete is not None:
            offered = found.complete(self._current())
            for argument in await offered if inspect.isawaitable(offered) else offered:
                if argument.startswith(rest) and argument == visible(argument):
                    yield Completion(argument, -len(rest))
