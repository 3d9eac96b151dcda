"""What a paused run waits for, and a person's answer."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from typing import Any, Literal

from andy_tools.support.frozen import frozen


@frozen(kw_only=True)
class PendingRequest:
    """An approval or a question for `session.answer`, or a result for `session.complete`."""

    id: str
    """Derived from the call, its arguments and what is asked, so an answer fits nothing else."""
    call_key: str
    type: Literal["approval", "question", "result"]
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
    due: float | None = None
    """When it expires, or its timer fires, in seconds since the Unix epoch."""
    kind: Literal["request"] = field(default="request", repr=False)


@frozen
class Answered:
    request_id: str
    is_granted: bool
    text: str
    """If granted: "once", "always", "trust" or the reply to a question. Otherwise the reason."""
    _: KW_ONLY
    note: str = ""
    """What an approver said as well. The model gets it with the call's result."""
    arguments: Mapping[str, Any] | None = None
    """What the approver gave in place of the call's own."""
    by: str | None = None
    kind: Literal["answered"] = field(default="answered", kw_only=True)
