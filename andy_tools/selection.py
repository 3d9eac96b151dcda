"""Narrowing the tools that an agent or one request may use."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from andy_tools.support.globs import has_wildcard
from andy_tools.support.text import did_you_mean


@dataclass(frozen=True, slots=True, init=False)
class ToolSelection:
    """Narrows the tools that an agent or a run may use, by names or patterns like `orders_*`.

    With no `include`, every tool is included. `exclude` wins over `include`.
    """

    include: tuple[str, ...] | None
    exclude: tuple[str, ...]

    def __init__(self, include: Iterable[str] | None = None, exclude: Iterable[str] = ()) -> None:
        object.__setattr__(self, "include", None if include is None else _names(include))
        object.__setattr__(self, "exclude", _names(exclude))

    def allows(self, name: str) -> bool:
        """Return whether a tool of that name is included and not excluded."""
        included = self.include is None or any(fnmatchcase(name, p) for p in self.include)
        return included and not any(fnmatchcase(name, p) for p in self.exclude)


def check_names(selection: ToolSelection, known: Collection[str]) -> None:
    """Refuse a misspelt name: in `exclude` it would leave the real tool available."""
    for name in (*(selection.include or ()), *selection.exclude):
        if name not in known and not has_wildcard(name):
            raise ValueError(
                f"ToolSelection names {name!r}, which is not a registered tool."
                f"{did_you_mean(name, known)} For a tool that may be absent, use a pattern."
            )


def _names(names: Iterable[str]) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError("ToolSelection takes tool names; for a Tool, pass its `.name`")
    return listed
