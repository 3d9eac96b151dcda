"""What a paused run waits for, and a person's answer."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from typing import Any, Literal

from andy_tools.support.frozen import frozen


@frozen(kw_only=True)
class PendingRequest:
    """Something that a paused session waits for: an approval, an answer or a job's result.

    Settle an approval or a question with `session.answer(request.id, ...)`. Deliver a result with
    `session.complete(request.call_key, ...)`.
    """

    id: str
    """What `session.answer` takes. It fits only this call, with these arguments."""
    call_key: str
    """The `key` of the call that waits."""
    type: Literal["approval", "question", "result"]
    """What is needed. A "result" comes from an outside job, or from a timer."""
    tool: str
    """The name of the call's tool."""
    arguments: Mapping[str, Any]
    """The call's arguments. A question has none."""
    text: str
    """The question, or why the call needs approval."""
    options: tuple[str, ...] = ()
    """The answers that a question suggests."""
    form: Mapping[str, Any] | None = None
    """A JSON Schema, when a question's answer should be a JSON object."""
    always_rules: tuple[str, ...] = ()
    """The rules that `remember="always"` would store. If it is empty, do not offer that."""
    can_trust: bool = False
    """Whether to offer `remember="trust"`, which trusts the working directory."""
    origin: tuple[str, ...] = ()
    """The path of ids to the sub-agent that waits. Empty for the session's own agent."""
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
