"""How a run ended."""

from datetime import timedelta
from pathlib import Path
from typing import Any, Generic

from typing_extensions import TypeVar

from andy_engine.events.json_data import as_json
from andy_engine.journal.messages import Citation
from andy_engine.journal.requests import PendingRequest
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import Usage
from andy_engine.llm.errors import ProviderError
from andy_tools.support.frozen import frozen

OutputT = TypeVar("OutputT", default=Any, covariant=True)


@frozen(kw_only=True)
class SimpleAgentResult(Generic[OutputT]):
    response: str
    """The final answer or, if the run was stopped, the work so far."""
    stop_reason: StopReason
    turn_count: int
    duration: timedelta
    usage: Usage
    run_id: str
    output: OutputT | None = None
    """The validated answer, when the agent has an `output_type`."""
    provider_error: ProviderError | None = None
    error: Exception | None = None
    """What a hook, scope, callback or provider of the host's raised, when the reason is `error`."""
    pending: tuple[PendingRequest, ...] = ()
    """What a paused session waits for."""
    files: tuple[Path, ...] = ()
    """What its tools, and its children's, listed as `metadata["files"]`."""
    citations: tuple[Citation, ...] = ()
    """The sources that `provider_tools` gave its replies."""
    agent: str | None = None
    """The name of the definition that now holds the conversation."""

    def to_dict(self) -> dict[str, Any]:
        """As JSON data. `error` is only the exception's type, since its text may hold a secret."""
        data: dict[str, Any] = as_json(self)
        return data

    @property
    def success(self) -> bool:
        return self.stop_reason is StopReason.COMPLETED
