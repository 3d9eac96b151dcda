"""What a plugin says of itself, and a hash of all that it is. None of its code runs here."""

import hashlib
import importlib.util
import os
import shlex
import tomllib
from dataclasses import field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from andy_tools.plugins.command import program_of
from andy_tools.support.frozen import frozen
from andy_tools.support.text import did_you_mean, one_line
from andy_tools.support.text_files import file_named, read_text
from andy_tools.tool import VALID_NAME

GROUP = "andy.plugins"
MANIFEST = "andy-plugin.toml"
MAX_BYTES = 100_000_000
MAX_FILES = 5000
_NOT_CONTENT = ("__pycache__", ".git")
_Name = Annotated[str, Field(pattern=f"^{VALID_NAME.pattern}$")]
_Words = Annotated[
    list[str], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)
]


class PluginError(RuntimeError):
    """A plugin could not be read, approved, loaded or unloaded. Nothing has changed."""


class _Manifest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True, defer_build=True
    )

    name: _Name
    version: str = ""
    description: str = ""
    entry: str = Field(default="plugin:tools", pattern=r"^[\w.]+:\w+$")
    command: _Words = Field(default=[], min_length=1)
    tools: list[_Name] = Field(min_length=1)


class Origin(NamedTuple):
    entry: str
    is_installed: bool
    command: tuple[str, ...]
    """The MCP server that it starts, as its manifest has it. Empty for a Python plugin."""
    program: Path | None
    """What a command starts: one of the plugin's files if it is relative."""

    @property
    def runs_in_place(self) -> bool:
        """Some of what was hashed is not run from a copy."""
        return self.is_installed if self.program is None else self.program.is_absolute()


@frozen(kw_only=True)
class Plugin:
    """Describes a plugin: what its manifest says, where it is, and a hash of its content."""

    name: str
    version: str
    description: str
    tools: tuple[str, ...]
    """The names of the tools that its manifest declares."""
    folder: Path
    digest: str
    """A hash of every file's name and content. An approval holds for this digest alone."""
    _origin: Origin = field(repr=False)


def installed() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def examine(source: str | os.PathLike[str]) -> tuple[Plugin, dict[str, bytes]]:
    """`source` is an entry point's name or a folder. Also returns the files that were hashed."""
    points = entry_points(group=GROUP, name=source) if isinstance(source, str) else ()
    entry = next((point.value.replace(" ", "") for point in points), None)
    folder = Path(source).expanduser().resolve() if entry is None else _package_folder(entry)
    if (file := file_named(folder, MANIFEST)) is None:
        hint = did_you_mean(str(source), installed())
        raise PluginError(f"{str(source)!r} is not a plugin: {folder} has no {MANIFEST}.{hint}")
    manifest, files = _read(file), _files(folder)
    digest = hashlib.sha256(f"{entry}\0".encode())
    for name, data in files.items():
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(data).digest())
    try:
        program = program_of(manifest.command, files) if manifest.command else None
        if program is not None and program.is_absolute():
            with program.open("rb") as opened:
                digest.update(b"\0" + hashlib.file_digest(opened, "sha256").digest())
    except (ValueError, OSError) as problem:
        raise PluginError(f"{file}, command: {problem}.") from None
    plugin = Plugin(
        name=manifest.name,
        version=one_line(manifest.version, 40),
        description=one_line(manifest.description, 500),
        tools=tuple(manifest.tools),
        folder=folder,
        digest=f"sha256:{digest.hexdigest()}",
        _origin=Origin(
            entry or manifest.entry, entry is not None, tuple(manifest.command), program
        ),
    )
    return plugin, files


def _package_folder(entry: str) -> Path:
    package = entry.partition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(package)  # for a top-level name this imports nothing
    if spec is None or len(folders := list(spec.submodule_search_locations or ())) != 1:
        raise PluginError(f"The entry point {entry!r} must be in a package that holds {MANIFEST}.")
    return Path(folders[0])


def _read(file: Path) -> _Manifest:
    try:
        table = {k.lower(): v for k, v in tomllib.loads(read_text(file, 100_000)).items()}
        if {"entry", "command"} <= table.keys():
            raise ValueError("give either entry or command, not both")
        return _Manifest.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        raise PluginError(f"{file}, {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    except (ValueError, RecursionError) as problem:
        raise PluginError(f"{file}: {problem}.") from None


def _files(root: Path) -> dict[str, bytes]:
    files, size = dict[str, bytes](), 0
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in _NOT_CONTENT)
        for path in (Path(folder, name) for name in (*sorted(names), *folders)):
            if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(root)):
                raise PluginError(f"{path} is a link that the plugin's hash cannot cover.")
            if path.is_file():
                if (size := size + path.stat().st_size) > MAX_BYTES or len(files) >= MAX_FILES:
                    raise PluginError(
                        f"{root} has over {MAX_FILES:,} files or {MAX_BYTES:,} bytes."
                    )
                try:
                    files[path.relative_to(root).as_posix()] = path.read_bytes()
                except OSError as error:
                    raise PluginError(f"{path} cannot be read ({error.strerror}).") from None
    return files
