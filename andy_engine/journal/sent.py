"""What a session records of its requests: only how each differs from what is already known."""

from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import Field

from andy_engine.journal.messages import Message
from andy_tools.support.frozen import frozen


@frozen
class Span:
    """Messages of the view, or of the latest request that was not the view."""

    source: Literal["view", "earlier"]
    start: int
    end: int
    kind: Literal["span"] = field(default="span", kw_only=True)


Piece = Annotated[Span | Message, Field(discriminator="kind")]


@frozen(kw_only=True)
class Requested:
    """How the open turn's request differs from the last. A turn with none sent the view."""

    prompt: str = ""
    prompt_kept: tuple[int, int] | None = None
    """How many characters of the last system prompt come before and after `prompt`. None: all."""
    declarations: str = ""
    """The tools that are new or changed, as a JSON list."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The request's other fields that changed. `tools` holds names."""
    messages: tuple[Piece, ...] | None = None
    """For this turn alone, in place of the view."""
    kind: Literal["requested"] = "requested"


@frozen
class AttemptFailed:
    """A provider gave no reply to one request."""

    model: str
    error_kind: str
    status: int | None
    detail: str
    seconds: float
    purpose: str
    kind: Literal["attempt_failed"] = field(default="attempt_failed", kw_only=True)
