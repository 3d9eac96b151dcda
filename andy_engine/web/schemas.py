"""The bodies of requests and responses, as OpenAPI describes them."""

from decimal import Decimal
from typing import Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, StrictBool

from andy_engine.journal.messages import Citation, UserInput
from andy_engine.journal.plan import Plan
from andy_engine.journal.requests import PendingRequest
from andy_engine.journal.stop_reason import StopReason
from andy_engine.sessions import ScheduledMessage
from andy_engine.sessions.answers import Reply
from andy_tools.attachments import File

Status = Literal["idle", "running", "awaiting_input"]


class _Exact(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Upload(_Exact):
    data: Base64Bytes
    media_type: str
    name: str = ""


class Message(_Exact):
    text: str
    files: list[Upload] = []

    @property
    def content(self) -> UserInput:
        return [self.text, *(File(each.data, each.media_type, each.name) for each in self.files)]


class AnswerBody(_Exact):
    model_config = ConfigDict(title="Answer")
    approve: StrictBool | None = None
    text: str = ""
    arguments: dict[str, Any] | None = None

    def reply_to(self, request_id: str) -> Reply:
        return Reply(request_id, self.approve, self.text, arguments=self.arguments)


class Completion(_Exact):
    owner: str | int
    session_id: str
    call_key: str
    result: Any
    is_error: StrictBool = False


class Delivery(_Exact):
    is_repeat: bool


class Problem(_Exact):
    detail: str


class Receipt(_Exact):
    status: Literal["started", "queued"]
    after: int


class Cancelled(_Exact):
    queued: list[str]


class Stopped(_Exact):
    stopped: bool


class SessionSummary(_Exact):
    id: str
    title: str
    agent: str | None
    status: Status
    created: float
    updated: float
    folder: str | None
    owner: str | None


class TokenUsage(_Exact):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    total_tokens: int
    cost: Decimal | None
    estimated: bool


class ProviderFailure(_Exact):
    message: str
    kind: str
    status: int | None


class RunResult(_Exact):
    success: bool
    response: str
    stop_reason: StopReason
    turn_count: int
    duration: float
    usage: TokenUsage
    run_id: str
    output: Any
    provider_error: ProviderFailure | None
    error: str | None
    pending: list[PendingRequest]
    files: list[str]
    citations: list[Citation]
    agent: str | None


class SessionState(_Exact):
    status: Status
    pending: list[PendingRequest]
    plan: Plan | None
    usage: TokenUsage
    queued: list[str]
    max_total_tokens: int | None
    max_cost: Decimal | None
    jobs: list[PendingRequest]
    scheduled: list[ScheduledMessage]
    last_result: RunResult | None


class WaitingApproval(_Exact):
    owner: str
    session_id: str
    request: PendingRequest
    since: float


class ApprovalOutcome(_Exact):
    """An approver is told how the run ended, and nothing of the conversation."""

    stop_reason: StopReason | None


def responses(models: dict[int, Any], *refusals: int) -> dict[int | str, dict[str, Any]]:
    described = models | dict.fromkeys((401, 422, 503, *refusals), Problem)
    return {status: {"model": model} for status, model in sorted(described.items())}


def text_of(*media_types: str) -> dict[int | str, dict[str, Any]]:
    content = {
        name: {"schema": {"type": "object" if "json" in name else "string"}} for name in media_types
    }
    return {200: {"content": content}, **responses({}, 404)}
