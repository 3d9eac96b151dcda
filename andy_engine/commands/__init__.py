"""The commands that every session serves. None of them needs a terminal."""

from andy_engine.commands import (
    agents,
    extensions,
    history,
    models,
    modes,
    project,
    saved,
    thinking,
)
from andy_engine.commands.services import CommandServices, Table
from andy_engine.sessions import Sessions


def register_all(sessions: Sessions, services: CommandServices) -> None:
    for module in (models, thinking, modes, history, agents, extensions, project, saved):
        module.register(Table(sessions), services)
