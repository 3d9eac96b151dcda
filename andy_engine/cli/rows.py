"""What a transcript is made of. Neither terminal's drawing is here."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rich.text import Text

from andy_engine import ToolCall
from andy_tools import ToolResult


@dataclass(eq=False)
class Row:
    is_done: bool = field(default=True, kw_only=True)
    revision: int = field(default=0, kw_only=True)
    """Rises with each change, so that a drawing can be kept until then."""


RowListener = Callable[[Row], None]


@dataclass(eq=False)
class Said(Row):
    text: str
    sender: str = ""
    """Empty for the person."""


@dataclass(eq=False)
class Reply(Row):
    blocks: list[str] = field(default_factory=list)
    """Markdown that later text cannot change."""
    draft: str = ""


@dataclass(eq=False)
class Thought(Row):
    text: str
    began: float = 0
    seconds: float = 0


@dataclass(eq=False)
class Call(Row):
    call: ToolCall
    live: str = ""
    """The end of its output, or its progress, while it runs."""
    result: ToolResult | None = None


@dataclass(eq=False)
class Worker(Row):
    """A child, in its parent's transcript."""

    origin: tuple[str, ...]
    task: str
    calls: int = 0
    latest: str = ""
    ending: str = ""


@dataclass(eq=False)
class Note(Row):
    text: str
    style: str = ""


@dataclass(eq=False)
class Styled(Row):
    """Text that is already fit for a terminal."""

    text: Text


@dataclass(eq=False)
class Printed(Row):
    """Some lines of a command's output."""

    text: str


@dataclass(eq=False)
class Changes(Row):
    diff: str


@dataclass(eq=False)
class Folded(Row):
    title: str
    text: str
    is_asked_for: bool = False
    """Then it starts unfolded."""


@dataclass(eq=False)
class Aside(Row):
    exchanges: list[tuple[str, str]] = field(default_factory=list)
    status: str = ""
