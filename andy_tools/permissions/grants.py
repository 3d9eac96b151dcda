"""What people have allowed for a folder. It is kept outside, so a folder cannot grant itself."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from andy_tools.permissions.rules import Rules
from andy_tools.support.atomic import write_atomically
from andy_tools.support.logs import log
from andy_tools.support.text_files import decode_file

_CAUSES = "is damaged or unwritable, or a newer release wrote it"


def data_directory(chosen: Path | None) -> Path:
    import platformdirs

    return (chosen or platformdirs.user_data_path("andy")).expanduser().resolve()


class Grants(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    format: Literal["andy.permissions"] = "andy.permissions"
    version: Literal[1] = 1
    folder: str = ""
    trusted: bool = False
    allow: Rules = ()


class GrantStore:
    """One JSON file for each real folder. An owner has files of its own."""

    def __init__(self, directory: Path | None, owner: str | None = None) -> None:
        self._directory = directory
        self._owner = owner

    @property
    def directory(self) -> Path:
        return data_directory(self._directory)

    def of(self, owner: str | None) -> "GrantStore":
        return GrantStore(self._directory, owner)

    def load(self, folder: Path) -> Grants:
        """An owner also has what the host granted. A file that cannot be read grants nothing."""
        try:
            own = self._read(folder)
        except (OSError, ValueError):
            file = str(self.file_of(folder))
            fix = "delete it, or upgrade andy-engine if it is newer"
            log(logging.WARNING, "stored_permissions_unreadable", file=file, fix=fix)
            own = Grants()
        if self._owner is None:
            return own
        hosts = self.of(None).load(folder)
        return Grants(trusted=own.trusted or hosts.trusted, allow=[*hosts.allow, *own.allow])

    def forget(self, owner: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.of(owner)._files)

    def add(self, folder: Path, *, allow: Sequence[str] = (), trusted: bool = False) -> None:
        """A damaged or newer file is left as it is, and the grant is then not remembered."""
        try:
            self.change(
                folder,
                lambda known: {
                    "trusted": known.trusted or trusted,
                    "allow": list(dict.fromkeys([*known.allow, *allow])),
                },
            )
        except (OSError, ValueError):
            log(logging.WARNING, "permissions_not_stored", file=str(self.file_of(folder)))

    def change(self, folder: Path, changes: Callable[[Grants], Mapping[str, object]]) -> None:
        """Raises OSError or ValueError if the file is unwritable, damaged or newer."""
        from filelock import FileLock

        (file := self.file_of(folder)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock"), timeout=5):
            known, name = self._read(folder), os.fsencode(folder).decode(errors="replace")
            grants = Grants.model_validate({**dict(known), "folder": name, **changes(known)})
            write_atomically(file, grants.model_dump_json(indent=2).encode())

    def _read(self, folder: Path) -> Grants:
        try:
            return Grants.model_validate_json(decode_file(self.file_of(folder).read_bytes()))
        except FileNotFoundError:
            return Grants()

    def file_of(self, folder: Path) -> Path:
        return self._files / f"{_digest(os.fsencode(folder))}.json"

    @property
    def _files(self) -> Path:
        shared = self.directory / "permissions"
        return shared if self._owner is None else shared / "owners" / _digest(self._owner.encode())


def _digest(name: bytes) -> str:
    return hashlib.sha256(name).hexdigest()[:32]


def is_trusted(folder: Path, data_directory: Path | None = None) -> bool:
    """Return whether a person has trusted this folder. Links in its path are resolved first."""
    return GrantStore(data_directory).load(folder.resolve()).trusted


def trust(folder: Path, data_directory: Path | None = None) -> None:
    """Trust a folder from now on, as the answer "trust" to a `PermissionRequest` does.

    Raises ValueError for the root of the file system, or if the trust cannot be stored.
    """
    if (real := folder.resolve()) == real.parent:
        raise ValueError("The root of the file system cannot be trusted.")
    (store := GrantStore(data_directory)).add(real, trusted=True)
    if not store.load(real).trusted:
        raise ValueError(f"The trust was not stored: {store.file_of(real)} {_CAUSES}.")


def granted(folder: Path, data_directory: Path | None = None) -> Sequence[str]:
    """Return the rules that "always" answers have stored for this folder, oldest first.

    Those stored for an owner's runs are not among them.
    """
    return GrantStore(data_directory).load(folder.resolve()).allow


def revoke(folder: Path, rule: str | None, data_directory: Path | None = None) -> bool:
    """Take back one of the `granted` rules or, with None, all of them and the folder's trust.

    It holds from the next call, in running agents too. Returns False if there was nothing to take
    back, and raises ValueError if the change cannot be stored.
    """
    held = (store := GrantStore(data_directory)).load(real := folder.resolve())
    if not (held.trusted or held.allow if rule is None else rule in held.allow):
        return False

    def without(known: Grants) -> Mapping[str, object]:
        kept = [each for each in known.allow if each != rule]
        return {"trusted": False, "allow": []} if rule is None else {"allow": kept}

    try:
        store.change(real, without)
    except (OSError, ValueError):
        raise ValueError(f"Nothing was revoked: {store.file_of(real)} {_CAUSES}.") from None
    return True
