"""Saved prompts and skills, typed as commands."""

import re
from collections.abc import Iterator
from functools import partial

from andy_engine.commands.saved_expansion import expand
from andy_engine.commands.saved_files import SavedPrompt, SavedPrompts
from andy_engine.commands.services import CommandServices, Table, telling
from andy_engine.sessions import Command, Expansion, Session
from andy_engine.sessions.commands import NAME
from andy_engine.settings import folders_of
from andy_tools.skills import Skill
from andy_tools.skills.arguments import Arguments


def register(table: Table, services: CommandServices) -> None:
    registry = table.sessions.commands
    prompts = SavedPrompts(
        folders_of(services.settings, services.settings.saved_prompts, "commands")
    )
    find = partial(prompts.find, registry._commands)

    async def use_skill(skill: Skill, session: Session, typed: str) -> Expansion:
        body = await services.skills().read(skill.name)
        arguments = Arguments(body, typed, skill._names, skill._file)
        if skill._file is None:  # a server's text reaches no file or shell of this machine
            return Expansion(f"{arguments.in_prose(body)}\n\n{arguments.unplaced}".strip())
        return await expand(session, body, arguments, runs_lines=False)

    async def use_prompt(saved: SavedPrompt, session: Session, typed: str) -> Expansion:
        arguments = Arguments(saved.body, typed, saved.names, saved.file)
        return await expand(session, saved.body, arguments, runs_lines=True)

    def typeable() -> Iterator[Command[Session]]:
        for skill in services.skills():
            if skill._for_user and re.fullmatch(NAME, name := skill.name.lower()):
                handler = telling(partial(use_skill, skill))
                yield Command(name, handler, skill.description, usage=skill._usage, is_prompt=True)
        for name, saved in find()[0].items():
            handler = telling(partial(use_prompt, saved))
            yield Command(name, handler, saved.description, usage=saved.usage, is_prompt=True)

    registry._saved = typeable

    @table.add("commands", lambda _: find()[0], usage="[NAME]")
    async def commands(_: Session, name: str) -> str:
        """List the saved prompts and the files that were skipped, or show one."""
        found, skipped = find()
        if name:
            if (saved := found.get(name.removeprefix("/").lower())) is None:
                raise LookupError(f"There is no saved prompt {name!r}.")
            return f"{saved.file}\n\n{saved.body}"
        lines = (
            f"/{key} {s.usage}".strip()
            + f": {s.description}\n  {s.file}"
            + f" (ignores {', '.join(s.ignored)})" * bool(s.ignored)
            for key, s in sorted(found.items())
        )
        return (
            "\n".join([*lines, *(f"Skipped: {line}" for line in skipped)])
            or "There are no saved prompts."
        )
