"""The agent types of andy.toml: the user's own, and changes to the shipped ones."""

import re
from collections.abc import Mapping
from typing import Any

from andy_engine import AgentType, Delegation, Settings
from andy_engine.cli.configuration import toml_text
from andy_engine.cli.configuration.draft import Draft
from andy_engine.cli.configuration.files import ConfigurationError
from andy_engine.cli.spelling import normal
from andy_engine.cli.workspace import Workspace

SHIPPED = Delegation().types


def in_effect(settings: Settings) -> Mapping[str, AgentType]:
    return Delegation(settings.agent_types, models=lambda _: ()).types


def edit(workspace: Workspace, old: str | None, name: str, changes: Mapping[str, Any]) -> Draft:
    """With no `old`, it adds one. In `changes`, None unsets a field."""
    draft = Draft(workspace)
    if normal(name) != old:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            raise ConfigurationError("Give it a name of letters, digits and `_`.")
        if normal(name) in in_effect(draft.settings):
            raise ConfigurationError(f"There is a type called {name} already.")
        for each in draft.files if old else ():
            each.text = toml_text.rename(each.text, ("agent_types", old or ""), name)
    file = draft.home_of(*(table := ("agent_types", name)))
    unset = SHIPPED.get(normal(name), AgentType())
    for field, value in changes.items():  # what is as shipped stays free to improve
        draft.put(file, (*table, field), None if value == getattr(unset, field) else value)
    if file.get(*table) == {}:
        file.put(table, None)
    if normal(name) not in in_effect(draft.check()):
        raise ConfigurationError("A type needs a description, which its parent chooses by.")
    return draft


def remove(workspace: Workspace, name: str) -> Draft:
    """A shipped one goes back to how it was shipped."""
    for file in reversed((draft := Draft(workspace)).files):
        draft.put(file, ("agent_types", name), None)
    return draft
