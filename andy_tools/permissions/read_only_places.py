"""What the folder must look like for a reading command to stay within it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

_MAX_ENTRIES = 20_000


def is_own_repository(start: Path, folder: Path) -> bool:
    """git obeys the config of a bare or nested repository, and reads all of an enclosing one."""
    if not (start := Path(os.path.realpath(start))).is_relative_to(folder):
        return False
    below = [place for place in (start, *start.parents) if folder in place.parents]
    if any(os.path.lexists(place / name) for place in below for name in (".git", "HEAD")):
        return False
    is_enclosed = not (folder / ".git").exists() and any(
        (place / ".git").exists() for place in folder.parents
    )
    return not (os.path.lexists(folder / "HEAD") or is_enclosed)


def has_only_links(starts: Iterable[Path], is_readable: Callable[[str], bool]) -> bool:
    """Whether every link below `starts` is readable. False if there is too much to look through."""
    pending, seen, room = [os.path.realpath(start) for start in starts], set[str](), _MAX_ENTRIES
    while pending:
        if (place := pending.pop()) in seen or not os.path.isdir(place):  # noqa: PTH112 (never raises)
            continue
        seen.add(place)
        try:
            with os.scandir(place) as entries:
                for entry in entries:
                    if (room := room - 1) < 0 or (
                        entry.is_symlink() and not is_readable(entry.path)
                    ):
                        return False
                    if entry.is_dir():
                        pending.append(os.path.realpath(entry))
        except OSError:
            return False
    return True
