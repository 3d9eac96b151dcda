"""The servers of the mcp.json files: adding, changing, switching and removing them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from andy_engine.cli.configuration import json_text
from andy_engine.cli.configuration.draft import Draft
from andy_engine.cli.configuration.files import ConfigurationError, TextFile, is_projects
from andy_engine.cli.configuration.json_text import Keys
from andy_engine.cli.configuration.masking import may_be_secret, secrets_in
from andy_engine.cli.spelling import named
from andy_engine.cli.workspace import Workspace
from andy_tools import ToolRegistry
from andy_tools.mcp import McpConnections, McpError

_SPELLINGS = {
    "env": ("env", "environment"),
    "url": ("url", "httpurl", "serverurl"),
    "type": ("type", "transport", "transporttype"),
}


@dataclass(repr=False)
class Server:
    fields: Mapping[str, Any]
    file: TextFile | None = None
    """None if the settings themselves hold it."""
    keys: Keys = ()

    def spelling(self, field: str) -> str:
        known = _SPELLINGS.get(field, (field,))
        return next((key for key in self.fields if _squashed(key) in known), field)

    def get(self, field: str) -> Any:
        return self.fields.get(self.spelling(field))

    def pairs(self, field: str) -> dict[str, str]:
        table = self.get(field)
        return {k: str(v) for k, v in table.items()} if isinstance(table, Mapping) else {}

    @property
    def is_enabled(self) -> bool:
        is_off = str(self.get("disabled")).lower() == "true"
        return not is_off and str(self.get("enabled")).lower() != "false"

    @property
    def line(self) -> str:
        """Its address, or its command as one would type it."""
        command, arguments = self.get("command"), _listed(self.get("args"))
        if not command:
            return str(self.get("url") or "")
        if isinstance(command, str) and not arguments and not Path(command).is_file():
            return command
        return shlex.join(map(str, [*_listed(command), *arguments]))

    @property
    def holds_secret(self) -> bool:
        pairs = [*self.pairs("env").items(), *self.pairs("headers").items()]
        pairs += [(k, v) for k, v in self.pairs("oauth").items() if "secret" in k.lower()]
        return bool(secrets_in(self.line)) or any(may_be_secret(*pair) for pair in pairs)


class Servers:
    """As the files have them now. Make one change, then `save`."""

    def __init__(self, workspace: Workspace) -> None:
        self._launch, self._workspace = workspace.launch, workspace
        self._files: list[TextFile] = []
        self.by_name: dict[str, Server] = {}
        for source in self._sources():
            file = self._open(source) if isinstance(source, Path) else None
            self._files += [file] if file else []
            self.by_name |= _servers(_parsed(file) if file else source, file)

    def edit(self, old: str | None, name: str, changes: Mapping[str, Any]) -> None:
        """With no `old`, it adds one. `changes` may have `line`, `env` and `headers`."""
        if name != old and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
            raise ConfigurationError("Give it a name of letters, digits, `-`, `_` and `.`.")
        if name != old and name in self.by_name:
            raise ConfigurationError(f"There is a server called {name} already.")
        server = self._new(name) if old is None else self._known(old)
        fields = _fields_of(changes.get("line") or "") if "line" in changes or not old else {}
        _check_secrets(server, changes)
        if fields and ("url" in fields) != bool(server.get("url")):  # the other kind's go
            fields |= dict.fromkeys(
                ("type", "command", "args") if "url" in fields else ("type", "url", "headers")
            )
        for field, value in fields.items():
            _put(server, (server.spelling(field),), value)
        for field in ("env", "headers"):
            for key, value in (changes.get(field) or {}).items():
                _put(server, (server.spelling(field), key), value)
        if old is not None and name != old and server.file:
            server.file.text = json_text.rename(server.file.text, server.keys, name)
            del self.by_name[old]
        self.by_name[name] = server

    def switch(self, name: str) -> None:
        """Off if it is on, and on if it is off."""
        server = self._known(name)
        if server.get("enabled") is not None:
            _put(server, (server.spelling("enabled"),), not server.is_enabled)
        if server.get("enabled") is None or not server.is_enabled:
            _put(server, (server.spelling("disabled"),), server.is_enabled or None)

    def remove(self, name: str) -> None:
        _put(self._known(name), (), None)

    async def save(self) -> str:
        """What to tell the person. `Workspace.reload_servers` applies it."""
        await self._check_names()
        if (file := next((each for each in self._files if each.is_changed), None)) is None:
            return "Nothing to save."
        servers = _servers(_parsed(file), file).values()
        file.check_writable()
        file.write(is_private=any(server.holds_secret for server in servers))
        if file.path not in self._sources():
            return f"Saved to {file}. But mcp_config overrides it: add that file to the setting."
        if self._launch.choices.app is not None:
            return f"Saved to {file}. But --app chooses its own servers."
        return f"Saved to {file}."

    async def _check_names(self) -> None:
        """Two names with one prefix would stop the next start. Nothing is started here."""
        names = {name: {"disabled": True} for name in self.by_name}
        try:
            async with McpConnections({"mcpServers": names}, ToolRegistry()):
                pass
        except McpError as problem:
            raise ConfigurationError(str(problem).removeprefix("mcp_config: mcpServers.")) from None

    def _sources(self) -> list[Any]:
        chosen = Draft(self._workspace).settings.mcp_config or []
        return [
            self._launch.folder / each.expanduser() if isinstance(each, Path) else each
            for each in _listed(chosen)
        ]

    def _open(self, path: Path) -> TextFile:
        launch = self._launch
        return TextFile(path, is_projects=is_projects(path, launch.folder, launch.config_directory))

    def _known(self, name: str) -> Server:
        if (server := self.by_name.get(name)) is None:
            raise ConfigurationError(f"The files no longer have {name}.")
        if server.file is None:
            raise ConfigurationError(f"{name} is written out in mcp_config. Change it there.")
        return server

    def _new(self, name: str) -> Server:
        folder = self._launch.config_directory
        if (file := next((f for f in self._files if f.path.parent == folder), None)) is None:
            self._files.append(file := self._open(named(folder, "mcp.json")))
        table = next((keys for keys, _ in _tables(_parsed(file), file)), ("mcpServers",))
        return Server({}, file, (*table, name))


def is_address(line: str) -> bool:
    return bool(re.match(r"\s*(https?://|\$\{[^}]*URL[^}]*\}\S*\s*$)", line, re.IGNORECASE))


def _fields_of(line: str) -> dict[str, Any]:
    if is_address(line):
        if not re.fullmatch(r"(https?://[^\s/?#]|\$)\S*", line.strip(), re.IGNORECASE):
            raise ConfigurationError("An address has a host, and no spaces.")
        return {"url": line.strip()}
    try:
        program, *arguments = shlex.split(line) or [""]
    except ValueError:
        raise ConfigurationError("The command has a quote that is not closed.") from None
    if not program:
        raise ConfigurationError("Give the command that starts the server, or its address.")
    if re.match(r"\w+=", program):
        raise ConfigurationError("No shell runs the command. Put variables under Environment.")
    return {"command": program, "args": arguments or None}


def _check_secrets(server: Server, changes: Mapping[str, Any]) -> None:
    pairs = [*(changes.get("env") or {}).items(), *(changes.get("headers") or {}).items()]
    for name, value in (changes.get("headers") or {}).items():
        if value and not ((name + value).isascii() and (name + value).isprintable()):
            raise ConfigurationError(f"The header {name} holds a character that is not ASCII.")
    is_in_line = secrets_in(changes.get("line") or "") - secrets_in(server.line)
    if server.file and (is_in_line or any(v and may_be_secret(k, v) for k, v in pairs)):
        server.file.refuse_secret_if_shared("Write ${NAME} to take it from a variable.")


def _put(server: Server, keys: Keys, value: Any) -> None:
    assert server.file is not None
    server.file.text = json_text.put(server.file.text, server.keys + keys, value)


def _parsed(file: TextFile) -> Any:
    try:
        return json_text.parse(file.text)
    except ValueError as problem:
        raise ConfigurationError(f"{file}: {problem}. Mend it first.") from None


def _servers(document: Any, file: TextFile | None) -> dict[str, Server]:
    return {
        name: Server(fields if isinstance(fields, Mapping) else {}, file, (*keys, name))
        for keys, table in _tables(document, file)
        for name, fields in table.items()
    }


def _tables(document: Any, file: TextFile | None) -> Iterator[tuple[Keys, Mapping[str, Any]]]:
    """Where the servers are, in each of the layouts that Andy reads."""
    broken = ConfigurationError(
        f'{file or "mcp_config"} must be like {{"mcpServers": {{}}}}. Mend it first.'
    )
    if not isinstance(document, Mapping):
        raise broken
    keys = [key for key in document if _squashed(key) in ("mcpservers", "servers")]
    if not all(isinstance(document[key], Mapping) for key in keys):
        raise broken
    if keys:
        yield from (((key,), document[key]) for key in keys)
    elif isinstance(document.get("mcp"), Mapping):
        inner = [*_tables(document["mcp"], file)] or [(("servers",), {})]
        yield from ((("mcp", *keys), table) for keys, table in inner)
    elif not all(isinstance(v, Mapping) and {"command", "url"} & {*v} for v in document.values()):
        raise broken
    elif document:
        yield (), document


def _squashed(key: str) -> str:
    return re.sub(r"[-_ ]", "", key).lower()


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
