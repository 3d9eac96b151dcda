"""A person's file, written back whole or not at all, in the encoding and line ends that it had."""

import codecs
import os
import stat
import tempfile
from pathlib import Path

from andy_engine.cli.showing import short_path

_MAX_BYTES = 1_000_000
_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class ConfigurationError(ValueError):
    """Says why a change cannot be saved, and never shows a key."""


class TextFile:
    def __init__(self, path: Path, *, is_projects: bool) -> None:
        self.path, self.is_projects = path, is_projects
        self._data = self._read()
        data = self._data or b""
        self._bom = next((bom for bom in _BOMS if data.startswith(bom)), b"")
        self._encoding, text = self._decoded(data[len(self._bom) :])
        ends = {"\n": text.count("\n"), "\r": text.count("\r"), "\r\n": text.count("\r\n") * 2}
        self._line_end = max(ends, key=ends.__getitem__)
        self.text = self._first_text = text.replace("\r\n", "\n").replace("\r", "\n")

    def __str__(self) -> str:
        return short_path(self.path)

    @property
    def is_changed(self) -> bool:
        return self.text != self._first_text

    def refuse_secret_if_shared(self, instead: str) -> None:
        if self.is_projects:
            raise ConfigurationError(
                f"{self} belongs to the project, so no key or secret is written there. {instead}"
            )

    def check_writable(self) -> None:
        if self._read() != self._data:
            raise ConfigurationError(f"Something else has changed {self}. Save again.")
        if self._data is not None and not os.access(self.path, os.W_OK):
            raise ConfigurationError(f"{self} is read-only.")
        if len(self._encoded()) > _MAX_BYTES:
            raise ConfigurationError(f"{self} would be over {_MAX_BYTES:,} bytes.")

    def write(self, *, is_private: bool) -> None:
        target = self.path.resolve()  # a link stays a link
        try:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(self._encoded())
                    file.flush()
                    os.fsync(handle)
                if self._data is not None and not is_private:  # it was made with 0600
                    Path(temporary).chmod(stat.S_IMODE(target.stat().st_mode))
                Path(temporary).replace(target)
            finally:
                Path(temporary).unlink(missing_ok=True)
        except OSError as error:
            raise ConfigurationError(f"{self} cannot be written: {error.strerror}.") from None

    def _read(self) -> bytes | None:
        try:
            if not self.path.exists():
                return None
            if not self.path.is_file() or self.path.stat().st_size > _MAX_BYTES:
                raise ConfigurationError(f"{self} is not a file of up to {_MAX_BYTES:,} bytes.")
            return self.path.read_bytes()
        except OSError as error:
            raise ConfigurationError(f"{self} cannot be read: {error.strerror}.") from None

    def _decoded(self, data: bytes) -> tuple[str, str]:
        for encoding in [_BOMS[self._bom]] if self._bom else ["utf-8", "cp1252"]:
            try:
                if "\0" not in (text := data.decode(encoding)):
                    return encoding, text
            except UnicodeDecodeError:
                continue
        raise ConfigurationError(f"The encoding of {self} is not clear. Save it as UTF-8.")

    def _encoded(self) -> bytes:
        text = self.text.replace("\n", self._line_end)
        try:
            return self._bom + text.encode(self._encoding)
        except UnicodeEncodeError:  # cp1252 lacks something that was typed
            return text.encode()


def is_projects(path: Path, folder: Path, config_directory: Path) -> bool:
    """With `--config-dir .` in a repository, the user's own file is the project's too."""
    if path.parent.resolve() != config_directory.resolve():
        return True
    return config_directory.resolve() == folder and (folder / ".git").exists()
