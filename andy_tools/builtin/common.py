"""What the built-in tools share: their clearance, and the bound on their output."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from andy_tools.access import Access, AccessKind
from andy_tools.context import ToolContext, state_of
from andy_tools.permissions.clearance import Clearance
from andy_tools.results import ToolError

MAX_OUTPUT_CHARS = 15_000  # a little under an agent's default cap, so it is not cut twice


def clearance_of(context: ToolContext) -> Clearance:
    if not isinstance(clearance := state_of(context).clearance, Clearance):
        raise ToolError("A built-in tool runs only through a ToolExecutor.")
    return clearance


@contextmanager
def cleared(
    context: ToolContext, kind: AccessKind, path: str, *, follows_link: bool = True
) -> Iterator[Path]:
    """Yield the real path, and word any OS error by the path that the model knows."""
    try:
        yield clearance_of(context).path(Access(kind, path, follows_link))
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror or error}.") from None
