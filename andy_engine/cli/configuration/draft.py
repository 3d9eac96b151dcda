"""Changes to the user's andy.toml and the folder's: tried, then written, then applied."""

import asyncio
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from andy_engine import Settings, SettingsError
from andy_engine.cli.configuration import toml_text
from andy_engine.cli.configuration.files import ConfigurationError, TextFile, is_projects
from andy_engine.cli.configuration.masking import secrets_in
from andy_engine.cli.configuration.toml_text import Keys, value_at
from andy_engine.cli.spelling import named, normal
from andy_engine.cli.workspace import Workspace

_SECRET_KEYS = ("api_key", "headers", "serve_token", "env")


class TomlFile(TextFile):
    def __init__(self, path: Path, *, is_projects: bool) -> None:
        super().__init__(path, is_projects=is_projects)
        try:
            tomllib.loads(self.text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ConfigurationError(f"{self} is not valid TOML: {error}. Mend it first.") from None

    def get(self, *keys: str) -> Any:
        return value_at(tomllib.loads(self.text), keys)

    def put(self, keys: Keys, value: Any) -> None:
        """None deletes. A table is merged with the one that is there."""
        if isinstance(value, Mapping) and self.get(*keys) is not None:
            for key, inner in value.items():
                self.put((*keys, key), inner)
            return
        if isinstance(value, Mapping):
            value = {key: inner for key, inner in value.items() if inner is not None} or None
        if value != self.get(*keys):
            self.text = toml_text.put(self.text, keys, value)


class Draft:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._launch = workspace, (launch := workspace.launch)
        self._reads_folder = launch.reads_files
        own, near = (named(each, "andy.toml") for each in (launch.config_directory, launch.folder))
        is_shared = is_projects(own, launch.folder, launch.config_directory)
        self.own = TomlFile(own, is_projects=is_shared)
        self.files = [self.own]
        if self._reads_folder and near.is_file() and near.resolve() != own.resolve():
            self.files.append(TomlFile(near, is_projects=True))
        self.settings = self._read()
        """As they were before any change."""
        self.renamed: tuple[str, str] | None = None
        self._notes: list[str] = []

    def home_of(self, *keys: str) -> TomlFile:
        """The user's own file, unless only the folder's has that."""
        return next((file for file in self.files if file.get(*keys) is not None), self.own)

    def put(self, file: TomlFile, keys: Keys, value: Any) -> None:
        file.put(keys, value)
        if source := self.overrider(file, keys):
            self._notes.append(f"But {source} overrides {keys[-1]}.")

    def overrider(self, file: TomlFile, keys: Keys) -> str | None:
        """What sets `keys` ahead of that file."""
        return next(self._overriders(file, keys), None)

    def check(self) -> Settings:
        """The settings as they will be. The user's file must also work in every other folder."""
        with Settings.assuming(texts := {file.path: file.text for file in self.files}):
            settings = self._read()
        if (problem := self._problem_alone(texts)) and not self._problem_alone({}):
            raise ConfigurationError(f"{self.own} would not work by itself: {problem}")
        return settings

    async def save(self) -> str:
        """What to tell the person."""
        self.check()
        for file in (changed := [file for file in self.files if file.is_changed]):
            file.check_writable()
        for file in changed:
            file.write(is_private=_holds_secret(file.get()))
        if self._launch.choices.app is not None:
            self._notes.append(
                "--app builds its own settings, so nothing changes before a restart."
            )
        else:
            await asyncio.shield(self._apply())  # whole, even if the dialog closes now
        if self._launch.choices.mock:
            self._notes.append("--mock overrides the default model.")
        done = f"Saved to {' and '.join(map(str, changed))}." if changed else "Nothing to save."
        return " ".join([done, *dict.fromkeys(self._notes)])

    async def _apply(self) -> None:
        await self._workspace.reload_settings()
        if self.renamed:
            await self._workspace.rename_model(*self.renamed)

    def _read(self) -> Settings:
        try:
            return self._launch.settings()
        except SettingsError as error:
            raise ConfigurationError(_one_line(error)) from None

    def _problem_alone(self, texts: Mapping[Path, str]) -> str:
        try:
            with Settings.assuming(texts, variables=False):
                Settings(local_files=False, config_directory=self._launch.config_directory)
        except SettingsError as error:
            return _one_line(error).removeprefix("Invalid settings: ")
        return ""

    def _overriders(self, file: TomlFile, keys: Keys) -> Iterator[str]:
        launch = self._launch
        if keys in (("model",), ("base_url",)) and getattr(launch.choices, keys[0]):
            yield f"--{keys[0].replace('_', '-')}"
        yield from (f"the variable {name}" for name in _setting(os.environ, keys))
        for folder in [launch.folder] * self._reads_folder + [launch.config_directory]:
            if (dotenv := named(folder, ".env")).is_file():
                yield from (f"{name} in {dotenv}" for name in _setting(_variables(dotenv), keys))
            for other in self.files:
                if other.path.parent == folder and other is file:
                    return
                if other.path.parent == folder and other.get(*keys) is not None:
                    yield str(other)


def _variables(dotenv: Path) -> Mapping[str, str | None]:
    lines = TextFile(dotenv, is_projects=True).text.split("\n")
    return dotenv_values(stream=StringIO("\n".join(x for x in lines if "ANDY_" in x.upper())))


def _setting(variables: Mapping[str, str | None], keys: Keys) -> Iterator[str]:
    """The names of those that set `keys`, something inside it, or a JSON table that has it."""
    wanted = [*map(normal, keys)]
    for name, value in variables.items():
        parts = normal(name).removeprefix("andy_").split("__")
        if not (name.upper().startswith("ANDY_") and value and value.strip()):
            continue
        if parts[: len(wanted)] == wanted:
            yield name
        elif wanted[: len(parts)] == parts:
            with suppress(ValueError):
                if value_at(json.loads(value), keys[len(parts) :]) is not None:
                    yield name


def _holds_secret(value: Any) -> bool:
    if isinstance(value, dict):
        return any(
            (normal(key) in _SECRET_KEYS and bool(inner)) or _holds_secret(inner)
            for key, inner in value.items()
        )
    if isinstance(value, list):
        return any(map(_holds_secret, value))
    return isinstance(value, str) and bool(secrets_in(value))


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
