"""Reading the mcp.json files that people already have."""

import io
import json
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import field
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from dotenv import dotenv_values
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from andy_tools.mcp.errors import McpError
from andy_tools.mcp.names import prefix_of
from andy_tools.support.frozen import frozen
from andy_tools.support.jsonc import MAX_FILE_BYTES, read_jsonc
from andy_tools.support.text import SHORTEST_SECRET, did_you_mean, looks_secret, one_line
from andy_tools.support.text_files import read_text

Source = str | PathLike[str] | Mapping[str, Any]

_VARIABLE = re.compile(r"\$\{(?:env:)?([^${}:]+|input:[^${}]+)(?::-([^${}]*))?\}")
_OTHER_SPELLINGS = {
    "auth": "oauth",
    "environment": "env",
    "httpurl": "url",
    "serverurl": "url",
    "transport": "type",
    "transporttype": "type",
}
_OTHER_CHOICES = {"auto": "browser", "local": "stdio", "remote": "http", "streamablehttp": "http"}


def _squashed(key: object) -> str:
    return re.sub(r"[-_ ]", "", str(key)).lower()


_Choice = BeforeValidator(lambda value: _OTHER_CHOICES.get(_squashed(value), _squashed(value)))
_Text = Annotated[
    str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, int | float) else v)
]
_Switch = BeforeValidator(lambda v: ({} if v else None) if isinstance(v, bool) else v)


class _Section(BaseModel):
    """Keys match in any letter case. Other programs' keys are passed over, but not near misses."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            raise ValueError("must be an object")
        names = {_squashed(name): name for name in cls.model_fields}
        values = {}
        for key, value in given.items():
            if name := names.get(_OTHER_SPELLINGS.get(_squashed(key), _squashed(key))):
                values[name] = value
            elif hint := did_you_mean(_squashed(key), names, 0.85):
                raise ValueError(f"{key!r} is not a setting.{hint}")
        return {name: value for name, value in values.items() if value is not None}


class OAuthConfig(_Section):
    mode: Annotated[Literal["pause", "browser"], _Choice] = "pause"
    client_id: str | None = None
    client_secret: str | None = Field(default=None, repr=False)
    issuer: str | None = None
    scopes: list[str] | None = None
    client_metadata_url: str | None = None
    redirect_uri: str | None = None
    client_credentials: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.client_secret and not (self.issuer and self.client_id):
            raise ValueError("clientSecret needs clientId, and the issuer that may be sent it")
        if self.client_credentials and not self.client_secret:
            raise ValueError("clientCredentials needs clientId, clientSecret and issuer")
        return self


class ServerConfig(_Section):
    type: Annotated[Literal["stdio", "http", "sse"], _Choice] | None = None
    command: str | list[str] = ""
    args: list[_Text] = Field(default=[], repr=False)
    env: dict[str, _Text] = Field(default={}, repr=False)
    env_file: str | None = None
    cwd: str = "."
    url: str = Field(default="", repr=False)
    headers: dict[str, _Text] = Field(default={}, repr=False)
    oauth: Annotated[OAuthConfig | None, _Switch] = Field(default_factory=OAuthConfig)
    per_user: bool = False
    required: bool = False
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    tool_search: bool = False
    description: str = ""
    resources: bool = True
    skills: bool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('needs either "command" or "url"')
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f'type "{self.type}" needs "{"url" if self.command else "command"}"')
        if self.url and not re.fullmatch(r"https?://[^\s/?#]+\S*", self.url, re.I):
            raise ValueError('"url" must start with http:// or https://, and hold no spaces')
        if self.per_user and not self.url:
            raise ValueError('"perUser" works only with "url"')
        for name, value in self.headers.items():
            if not ((name + value).isascii() and (name + value).isprintable()):
                raise ValueError(f"header {name!r} holds a line break or a non-ASCII character")
        return self

    @property
    def argv(self) -> list[str]:
        if not isinstance(self.command, str):
            return [*self.command, *self.args]
        is_line = not self.args and shutil.which(self.command) is None
        program, *rest = shlex.split(self.command) if is_line else [self.command, *self.args]
        return [str(Path(program).expanduser()) if program[:1] == "~" else program, *rest]


@frozen
class Entry:
    """One server as a file describes it. With no `config` and no `problem`, it is switched off."""

    config: ServerConfig | None = None
    problem: str = ""
    is_required: bool = False
    secrets: tuple[str, ...] = field(default=(), repr=False)


def read(sources: Iterable[Source], folder: Path, variables: Mapping[str, str]) -> dict[str, Entry]:
    """A later source replaces an earlier one's server of the same name."""
    entries: dict[str, Entry] = {}
    for source in sources:
        file = "mcp_config" if isinstance(source, Mapping) else str(source)
        key, servers = _servers(
            file, source if isinstance(source, Mapping) else _parse(Path(source))
        )
        for name, given in servers.items():
            place = f"{file}: {key}.{one_line(name, 80)}"
            if any(prefix_of(other) == prefix_of(name) and other != name for other in entries):
                raise McpError(f"{place}: another server's tools have the same prefix. Rename one.")
            entries[name] = _entry(place, given, folder, variables)
    return entries


def _parse(path: Path) -> object:
    try:
        return read_jsonc(path)
    except ValueError as problem:
        raise McpError(str(problem)) from None


def _servers(file: str, document: object) -> tuple[str, Mapping[str, Any]]:
    if not isinstance(document, Mapping):
        raise McpError(f'{file}: it must be an object such as {{"mcpServers": {{}}}}.')
    keys = [key for key in document if _squashed(key) in ("mcpservers", "servers")]
    if not keys and isinstance(document.get("mcp"), Mapping):  # an editor's settings file
        return _servers(file, document["mcp"])
    if not keys:
        if all(isinstance(v, Mapping) and {"command", "url"} & v.keys() for v in document.values()):
            return "servers", document
        raise McpError(f'{file}: it has no "mcpServers" or "servers" at the top level.')
    for key in keys:
        if not isinstance(document[key], Mapping):
            raise McpError(f"{file}: {key}: it must be an object, with a key for each server.")
    return keys[0], {name: entry for key in keys for name, entry in document[key].items()}


def _entry(place: str, given: Any, folder: Path, variables: Mapping[str, str]) -> Entry:
    keys = {_squashed(k): v for k, v in given.items()} if isinstance(given, Mapping) else {}
    if str(keys.get("disabled")).lower() == "true" or str(keys.get("enabled")).lower() == "false":
        return Entry()
    secrets: list[str] = []
    known = {"workspaceFolder": str(folder), "userHome": str(Path.home()), **variables}
    try:
        config = ServerConfig.model_validate(_expanded(given, known, secrets))
        config = config.model_copy(update={"env": _environment(config, folder)})
        return Entry(config, is_required=config.required, secrets=_secrets(config, secrets))
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").removesuffix(".")
        problem = f"{'.'.join([place, *map(str, first['loc'])])}: {cause}."
    except (ValueError, RecursionError) as error:
        problem = f"{place}: {error}."
    return Entry(problem=one_line(problem, 500), is_required=keys.get("required") is True)


def _expanded(value: Any, variables: Mapping[str, str], secrets: list[str]) -> Any:
    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name.startswith("input:"):
            raise ValueError(f"{found[0]} needs an editor. Use an environment variable instead")
        if (text := variables.get(name, "").strip() or default) is None and name not in variables:
            raise ValueError(f"the environment variable {name} is not set")
        secrets.extend([text] if text and looks_secret(name, text) else [])
        return text or ""

    if isinstance(value, Mapping):
        return {key: _expanded(item, variables, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_expanded(item, variables, secrets) for item in value]
    return _VARIABLE.sub(fill, str(value)) if isinstance(value, str | Path) else value


def _environment(config: ServerConfig, folder: Path) -> dict[str, str]:
    if config.env_file is None:
        return config.env
    try:
        text = read_text(folder / config.env_file, MAX_FILE_BYTES)
    except ValueError as problem:
        raise ValueError(f"envFile: {problem}") from None
    return {k: v for k, v in dotenv_values(stream=io.StringIO(text)).items() if v} | config.env


def _secrets(config: ServerConfig, filled_in: list[str]) -> tuple[str, ...]:
    address = urlsplit(config.url)
    flags = [arg.partition("=")[::2] for arg in config.args] + [*pairwise(config.args)]
    named = [*config.env.items(), *config.headers.items(), *parse_qsl(address.query)]
    named += [(flag, value) for flag, value in flags if flag.startswith("--")]
    named += [("", arg) for arg in config.args]
    found = [value.split(" ")[-1] for name, value in named if looks_secret(name, value)]
    found += [
        *filled_in,
        address.password or "",
        (config.oauth and config.oauth.client_secret) or "",
    ]
    return tuple(secret for secret in dict.fromkeys(found) if len(secret) >= SHORTEST_SECRET)
