"""The model instances of andy.toml: adding, changing, renaming and removing them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from andy_engine import ModelSettings, Settings
from andy_engine.cli.configuration import toml_text
from andy_engine.cli.configuration.draft import Draft, TomlFile
from andy_engine.cli.configuration.files import ConfigurationError
from andy_engine.cli.configuration.masking import may_be_secret, secrets_in
from andy_engine.cli.configuration.toml_text import Keys
from andy_engine.cli.spelling import normal
from andy_engine.cli.workspace import Workspace


def instances(settings: Settings) -> dict[str, ModelSettings]:
    name = normal(settings.model_name or "")
    return ({name: settings} if name and name not in settings.models else {}) | settings.models


def default(settings: Settings) -> str | None:
    return normal(settings.model_name or "") or next(iter(settings.models), None)


async def save_thinking(workspace: Workspace, instance: str | None, level: str | None) -> str:
    """Make `level` the one that an instance, or the default one, starts at. Returns what to say."""
    settings = Draft(workspace).settings
    if (name := normal(instance or default(settings) or "")) not in instances(settings):
        raise ConfigurationError("The settings have no such model to save the level for.")
    saved = await edit(workspace, name, name, {"thinking": level}).save()
    return f"Thinking for {name}: {level or 'default'}. {saved}"


def edit(workspace: Workspace, old: str | None, name: str, changes: Mapping[str, Any]) -> Draft:
    """With no `old`, it adds one. In `changes`, None unsets a field."""
    draft = Draft(workspace)
    if old is not None:
        _check_known(draft, old)
    if is_renamed := normal(name) != old:
        _check_new_name(draft, name)
    file, table = _place(draft, old) if old else (draft.own, ("models", name))
    if _has_secret(changes):
        file.refuse_secret_if_shared("Name a variable that holds it instead.")
    if old and table and file.get(*table) is None:  # variables define it, and may be unset later
        file.put((*table, "model"), draft.settings.models[old].model)
    if old and not table and normal(file.get("model") or "") in draft.settings.models:
        raise _not_in_a_file(draft, old)
    for field, value in changes.items():
        draft.put(file, (*table, field), value)
    if old and is_renamed:
        _rename(draft, old, name)
    elif old and not table and changes.get("model") and not draft.overrider(file, ("model",)):
        draft.renamed = old, changes["model"]  # at the top level, its name is its model's
        _redirect(draft, *draft.renamed, is_default_too=False)
    draft.check()
    return draft


def make_default(workspace: Workspace, name: str) -> Draft:
    _check_known(draft := Draft(workspace), name)
    if name != default(draft.settings):
        file = _place(draft, name)[0]
        model = file.get("model") or draft.settings.model_name or ""
        if model and normal(model) not in draft.settings.models and _top_level_keys(file):
            _nest(file, normal(model), model)  # the top level described a model, which is kept
        draft.put(file, ("model",), name)
    return draft


def toggle_reviewer(workspace: Workspace, name: str) -> Draft:
    _check_known(draft := Draft(workspace), name)
    if normal(draft.settings.reviewer_model or "") == name:
        draft.put(draft.home_of("reviewer_model"), ("reviewer_model",), None)
    else:
        draft.put(_place(draft, name)[0], ("reviewer_model",), name)
    return draft


async def remove(workspace: Workspace, name: str) -> Draft:
    _check_known(draft := Draft(workspace), name)
    if name in await workspace.models_in_use():
        raise ConfigurationError(
            f"An open session is on {name}. Move it with /model, or make another the default."
        )
    _check_in_files_alone(draft, name)
    for file in draft.files:
        if name in draft.settings.models:
            file.put(("models", name), None)
        elif normal(file.get("model") or name) == name:
            for key in _top_level_keys(file):
                file.put((key,), None)
    _redirect(draft, name, None)
    draft.check()
    return draft


def _place(draft: Draft, name: str) -> tuple[TomlFile, Keys]:
    if name in draft.settings.models:
        return draft.home_of("models", name), ("models", name)
    return next((f for f in draft.files if normal(f.get("model") or "") == name), draft.own), ()


def _rename(draft: Draft, old: str, new: str) -> None:
    _check_in_files_alone(draft, old)
    if old in draft.settings.models:
        for file in draft.files:
            file.text = toml_text.rename(file.text, ("models", old), new)
    else:
        file = _place(draft, old)[0]
        _nest(file, new, file.get("model"))
        file.put(("model",), new)
    _redirect(draft, old, new)
    draft.renamed = old, new


def _nest(file: TomlFile, name: str, model: str | None) -> None:
    file.text = toml_text.nest(file.text, ModelSettings.model_fields, ("models", name))
    file.put(("models", name, "model"), model)


def _top_level_keys(file: TomlFile) -> list[str]:
    return [key for key in ModelSettings.model_fields if file.get(key) is not None]


def _redirect(draft: Draft, old: str, new: str | None, *, is_default_too: bool = True) -> None:
    """Whatever names `old` names `new` instead, or nothing."""
    for file in draft.files:
        for keys in [*_references(file), *[("model",)] * is_default_too]:
            if isinstance(value := file.get(*keys), list):
                names = [new if normal(each) == old else each for each in value]
                file.put(keys, [each for each in names if each])
            elif value and normal(value) == old:
                file.put(keys, new)


def _references(file: TomlFile) -> Iterator[Keys]:
    yield from (("summary_model",), ("reviewer_model",), ("fallback",))
    yield from (("models", name, "fallback") for name in file.get("models") or ())
    yield from (("agent_types", name, "model") for name in file.get("agent_types") or ())


def _has_secret(changes: Mapping[str, Any]) -> bool:
    headers = changes.get("headers") or {}
    return bool(
        changes.get("api_key")
        or secrets_in(changes.get("base_url") or "")
        or any(value and may_be_secret(name, value) for name, value in headers.items())
    )


def _check_known(draft: Draft, name: str) -> None:
    if name not in instances(draft.settings):
        raise ConfigurationError(f"The settings no longer have {name}.")


def _check_new_name(draft: Draft, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ConfigurationError("Give it a name of letters, digits, `-`, `_` and `.`.")
    if normal(name) in instances(draft.settings):
        raise ConfigurationError(f"There is a provider called {name} already.")


def _check_in_files_alone(draft: Draft, name: str) -> None:
    """A variable or a flag would go on naming it."""
    sources = [draft.overrider(draft.files[-1], ("models", name))]
    if normal(draft.settings.model or "") == name:
        sources.append(draft.overrider(draft.files[-1], ("model",)))
    if source := next(filter(None, sources), None):
        raise ConfigurationError(f"{name} is named by {source}. Change that first.")


def _not_in_a_file(draft: Draft, name: str) -> ConfigurationError:
    source = draft.overrider(draft.own, ("model",))
    return ConfigurationError(
        f"{name} comes from {source}, and is in no file. Add it as a provider to save its settings."
    )
