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
    """How a run ended, with its answer and what it cost.

        result = await agent.process_message("Refund A-1042?")
        if result.success:
            print(result.response, result.output)
        else:
            print(result.stop_reason, result.provider_error)

    A limit, a provider's failure and a pause all give a result, and none of them raises.
    """

    response: str
    """The final answer or, if the run was stopped, the work so far."""
    stop_reason: StopReason
    """Why the run ended. It compares equal to its text, such as "completed"."""
    turn_count: int
    """How many model requests the run made. A retry is not counted."""
    duration: timedelta
    """How long the run worked. Time spent paused is not counted."""
    usage: Usage
    """The tokens and money that the run used, with those of its sub-agents."""
    run_id: str
    """The id that the run's events and log records carry."""
    output: OutputT | None = None
    """The validated answer, if the agent has an `output_type` and the run completed."""
    provider_error: ProviderError | None = None
    """The provider's last failure, if that is what stopped the run."""
    error: Exception | None = None
    """What your hook, scope, callback or provider raised, when the stop reason is `error`."""
    pending: tuple[PendingRequest, ...] = ()
    """The approvals, questions and jobs that a session waits for."""
    files: tuple[Path, ...] = ()
    """The files that the run's tools, and its sub-agents', listed as `metadata["files"]`."""
    citations: tuple[Citation, ...] = ()
    """The sources that `provider_tools`, such as a web search, gave the run's replies."""
    agent: str | None = None
    """The name of the definition that now holds the conversation."""

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data.

        `error` becomes the name of the exception's type, since its text may hold a secret.
        """
        data: dict[str, Any] = as_json(self)
        return data

    @property
    def success(self) -> bool:
        """Whether the model gave its final answer. If it did not, `stop_reason` says why."""
        return self.stop_reason is StopReason.COMPLETED
