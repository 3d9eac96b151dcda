"""Where settings come from: variables, and `.env` and `andy.toml` as people really save them."""

import io
import tomllib
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic_settings import BaseSettings, EnvSettingsSource

from andy_tools.support.text import did_you_mean, one_line
from andy_tools.support.text_files import file_named, read_text, with_lf

PREFIX = "ANDY_"
MAX_FILE_BYTES = 1_000_000
_FREE_FORM = ("mcp_config", "options", "headers")  # their keys are another program's
_drafts = ContextVar[Mapping[Path, str] | None]("drafts", default=None)
_reads_variables = ContextVar("reads_variables", default=True)


class SettingsError(ValueError):
    """The settings are invalid. The message names each wrong one, and never shows a key."""


@contextmanager
def assumed(files: Mapping[Path, str], reads_variables: bool) -> Iterator[None]:
    drafts = _drafts.set({path.resolve(): with_lf(text) for path, text in files.items()})
    reading = _reads_variables.set(reads_variables)
    try:
        yield
    finally:
        _drafts.reset(drafts)
        _reads_variables.reset(reading)


def read_dotenv(folder: Path) -> dict[str, str]:
    text, readable = _read(folder, ".env"), []
    for binding in parse_stream(io.StringIO(text)):
        line = binding.original.string.strip().removeprefix("export ")
        is_unreadable = binding.error or (binding.key is not None and binding.value is None)
        if is_unreadable and line.upper().startswith("ANDY_"):  # the host's lines are its own
            raise SettingsError(f".env, line {binding.original.line}: write it as NAME=value.")
        if not is_unreadable:
            readable.append(binding.original.string)
    values = dotenv_values(stream=io.StringIO("".join(readable)))
    return {name.upper(): value for name, value in values.items() if value}


def read_toml(folder: Path) -> dict[str, Any]:
    try:
        table = _normalised(tomllib.loads(_read(folder, "andy.toml")))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"andy.toml is not valid TOML: {error}.") from None
    except RecursionError:
        raise SettingsError("andy.toml is nested too deeply.") from None
    return table if folder == Path.cwd() else _anchored(table, folder)


def _anchored(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A path in the user's own file must not mean one in whatever folder they have entered."""

    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(item) for item in value]
        return str(folder / Path(value).expanduser()) if isinstance(value, str) else value

    for key in table.keys() & {"mcp_config", "skills", "saved_prompts", "data_directory"}:
        table[key] = anchor(table[key])
    for plugin in table["plugins"] if isinstance(table.get("plugins"), list) else ():
        if isinstance(plugin, dict) and (folder / str(plugin.get("source"))).is_dir():
            plugin["source"] = anchor(plugin["source"])
    for verb in table["media"].values() if isinstance(table.get("media"), dict) else ():
        if isinstance(verb, dict) and "service" in verb:
            verb["service"] = anchor(verb["service"])
    return table


def _read(folder: Path, name: str) -> str:
    path = file_named(folder, name)
    if (drafts := _drafts.get()) and (real := (path or folder / name).resolve()) in drafts:
        return drafts[real]
    try:
        return read_text(path, MAX_FILE_BYTES) if path else ""
    except ValueError as problem:
        raise SettingsError(f"{name}: {problem}.") from None


def _normalised(table: dict[str, Any]) -> dict[str, Any]:
    """`Base-URL` means `base_url`."""
    result = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key in result:
            raise SettingsError(f"andy.toml sets {key!r} twice, in different spellings.")
        result[key] = (
            _normalised(value) if isinstance(value, dict) and key not in _FREE_FORM else value
        )
    return result


class Variables(EnvSettingsSource):
    """`ANDY_*` variables from a mapping. pydantic-settings would pass over a misspelt one."""

    def __init__(
        self, settings: type[BaseSettings], variables: Mapping[str, str], source: str
    ) -> None:
        self._variables = {
            name.lower(): value.strip()
            for name, value in variables.items()
            if name.upper().startswith(PREFIX) and value.strip() and _reads_variables.get()
        }
        known = [PREFIX + field.upper() for field in settings.model_fields]
        for name in map(str.upper, self._variables):
            if (stem := name.partition("__")[0]) not in known:
                problem = f"{one_line(name, 80)} in {source} is not a setting."
                extended = [field for field in known if stem.startswith(field + "_")]
                if hint := did_you_mean(stem, extended, 0) or did_you_mean(stem, known, 0.82):
                    raise SettingsError(problem + hint)
                # Something else may own it: Kubernetes sets ANDY_PORT for a service called andy.
                warnings.warn(problem, stacklevel=2)
        super().__init__(settings)

    def __call__(self) -> dict[str, Any]:
        return super().__call__() if self._variables else {}  # it inspects every field's type

    def _load_env_vars(self) -> Mapping[str, str | None]:
        return self._variables


def file_folders(has_local_files: bool, config_directory: str | Path | None) -> list[Path]:
    own = [Path(config_directory).expanduser().absolute()] if config_directory else []
    return [Path.cwd(), *own] if has_local_files else own
