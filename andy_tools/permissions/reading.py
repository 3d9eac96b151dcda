"""What a command that only reads will read."""

from collections.abc import Sequence

from andy_tools.support.frozen import frozen

SOME_NAME = "\0"
"""Stands for one of a wildcard's several matches, whose order depends on the locale."""


@frozen
class Reading:
    paths: Sequence[str]
    is_recursive: bool = False
    follows_links: bool = False
    """Whether it follows the links that it meets below `paths`."""
    git_folder: str | None = None
    """Where git starts to look for a repository."""
