"""Reading `.env` and `andy.toml` as people really save them."""

import io
import tomllib
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from andy_tools.text import file_named, read_text

MAX_FILE_BYTES = 1_000_000
_FREE_FORM = ("mcp_config", "options")  # their keys are another program's


class SettingsError(ValueError):
    """Names each setting that is wrong, and never shows a key."""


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
    try:
        return read_text(path, MAX_FILE_BYTES) if (path := file_named(folder, name)) else ""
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
