"""What a paused run asks a person, and the answer."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, Literal

from andy_tools.support.frozen import frozen


@frozen(kw_only=True)
class PendingRequest:
    id: str
    """Derived from the call, its arguments and what is asked, so an answer fits nothing else."""
    call_key: str
    type: Literal["approval", "question"]
    tool: str
    arguments: Mapping[str, Any]
    text: str
    """The question, or why the call needs approval."""
    options: tuple[str, ...] = ()
    form: Mapping[str, Any] | None = None
    always_rules: tuple[str, ...] = ()
    can_trust: bool = False
    origin: tuple[str, ...] = ()
    """The path to the child that asks. Empty for the root."""
    kind: Literal["request"] = field(default="request", repr=False)


@frozen
class Answered:
    request_id: str
    is_granted: bool
    text: str
    """If granted: "once", "always", "trust" or the reply to a question. Otherwise the reason."""
    kind: Literal["answered"] = field(default="answered", kw_only=True)
