"""What a built-in tool is about to touch, which is what the gate judges."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from andy_tools.support.frozen import frozen

AccessKind = Literal["read", "write", "delete", "shell", "network"]


@frozen
class Access:
    kind: AccessKind
    subject: str
    """A path, a command or a URL, as the model wrote it."""
    follows_link: bool = True
    """False when the tool acts on a link itself, as deleting and moving do."""

    def resolve(self, folder: Path) -> Path:
        """The real path. Raises ValueError or OSError if there is none."""
        path = folder / os.path.expanduser(self.subject)  # noqa: PTH111 (this one never raises)
        if not self.follows_link and path.name not in ("", ".."):
            return real_path(path.parent) / path.name
        return real_path(path)


Accesses = Callable[[Mapping[str, Any]], Sequence[Access]]


def real_path(path: Path) -> Path:
    # On meeting a loop of links, realpath leaves the rest of the path unresolved.
    real = os.path.realpath(path)
    if os.path.realpath(real) != real:
        raise ValueError("it passes through a loop of links")
    return Path(real)
