"""The outcome of judging one thing that a call would do."""

from typing import Literal

from andy_tools.support.frozen import frozen


@frozen
class Ruling:
    """Something that stands in a call's way. A call with none may run."""

    verdict: Literal["ask", "deny"]
    subject: str
    cause: str
    rule: str | None = None
    """A rule that would allow it, if any would."""
    can_remember: bool = False
    """The rule covers what was asked and nothing that a person would not expect."""
    is_confined: bool = False
    """It stays inside a trusted folder, and nothing but the lack of a rule stands in its way."""
    prefix: str | None = None
    """A wider rule that a person may choose, which allows the command with any arguments."""

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}"
