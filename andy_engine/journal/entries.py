"""Every kind of journal entry. These are a stored format: see `transcript.VERSION`."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import Field

from andy_engine.journal.identity import Activation, Naming
from andy_engine.journal.messages import Message, Notice, ToolCall, ToolMessage, UserMessage
from andy_engine.journal.plan import Plan
from andy_engine.journal.requests import Answered, PendingRequest
from andy_engine.journal.sent import AttemptFailed, Requested
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import Usage
from andy_tools.results import ToolResult
from andy_tools.support.frozen import frozen
from andy_tools.tool import Effect


@frozen
class RunStarted:
    run_id: str
    timestamp: float
    agent: str | None = None
    """The definition that holds the conversation."""
    kind: Literal["run_started"] = field(default="run_started", kw_only=True)


@frozen
class RunEnded:
    stop_reason: StopReason
    timestamp: float
    detail: str = ""
    error_kind: str | None = None
    status: int | None = None
    """Those of a provider's error, whose wording is `detail`."""
    retry_after: float | None = field(default=None, kw_only=True)
    elapsed: float | None = field(default=None, kw_only=True)
    output: Any = field(default=None, kw_only=True)
    """The typed answer, as JSON data."""
    scope_raised: str = field(default="", kw_only=True)
    """The type of the exception, if the run's scope is what failed."""
    kind: Literal["run_ended"] = field(default="run_ended", kw_only=True)


@frozen
class RunSuspended:
    """The run stopped without ending: it waits for a person, or for another process."""

    stop_reason: StopReason
    timestamp: float
    elapsed: float | None = None
    scope_raised: str = ""
    kind: Literal["run_suspended"] = field(default="run_suspended", kw_only=True)


@frozen
class RunResumed:
    run_id: str
    timestamp: float
    elapsed: float
    kind: Literal["run_resumed"] = field(default="run_resumed", kw_only=True)


@frozen(kw_only=True)
class RunTerms:
    """The limits, scope and budget under which a session's run began, for whoever resumes it."""

    limits: Mapping[str, Any]
    scope: Mapping[str, Any]
    budget: Mapping[str, Any] | None
    spent_before: Usage
    value_names: tuple[str, ...] = ()
    offered: tuple[str, ...] | None = None
    """Its tools, if a selection excluded any: one that is renamed later must stay excluded."""
    kind: Literal["run_terms"] = "run_terms"


@frozen
class Configured:
    """A session's agent: a definition's name, and the options set on top of it."""

    agent: str | None
    options: Mapping[str, Any]
    code: tuple[str, ...] = ()
    """Options that were given as code, and so must be given again in every process."""
    kind: Literal["configured"] = field(default="configured", kw_only=True)


@frozen
class Prompted:
    """What a `system_prompt` function gave for this run."""

    text: str
    agent: str | None = None
    kind: Literal["prompted"] = field(default="prompted", kw_only=True)


@frozen
class HandedOff:
    """From the end of this call's round, the definition `to` holds the conversation."""

    call_key: str
    by: str | None
    to: str
    first: str | None
    """The agent that the host chose. It is void if the host chooses another."""
    kind: Literal["handed_off"] = field(default="handed_off", kw_only=True)


@frozen
class AnswerReplaced:
    """`validate_output` gave this in place of the model's answer."""

    text: str
    kind: Literal["answer_replaced"] = field(default="answer_replaced", kw_only=True)


@frozen
class TurnStarted:
    model: str = ""
    kind: Literal["turn_started"] = field(default="turn_started", kw_only=True)


@frozen
class TurnDropped:
    """Its request was not sent, because a message had been queued that it should hold."""

    kind: Literal["turn_dropped"] = field(default="turn_dropped", kw_only=True)


@frozen
class Reserved:
    """What a request under a budget is charged, if a crash loses its outcome."""

    key: str
    model: str
    usage: Usage
    kind: Literal["reserved"] = field(default="reserved", kw_only=True)


@frozen
class Spent:
    """What one request to a provider used, whether or not its reply was kept."""

    model: str
    usage: Usage
    weight: int = 0
    """Andy's raw estimate of the input, when `usage` is a true count of the same view."""
    settles: str | None = None
    seconds: float | None = None
    purpose: str = ""
    """That of a model's request: "turn", "summary", "judgment" or "aside"."""
    kind: Literal["spent"] = field(default="spent", kw_only=True)


@frozen
class Filtered:
    """A hook or the provider refused a request or its reply."""

    reason: str
    withdrawn: tuple[int, ...] = ()
    """The user messages of a refused request. They must not go out with a later one."""
    kind: Literal["filtered"] = field(default="filtered", kw_only=True)


@frozen
class CallRevised:
    """What a call became: the tool behind a forwarding one, or the arguments that a hook gave."""

    call_key: str
    name: str
    arguments: str
    kind: Literal["call_revised"] = field(default="call_revised", kw_only=True)


@frozen
class CallStarted:
    call_key: str
    effect: Effect
    polling: bool = False
    kind: Literal["call_started"] = field(default="call_started", kw_only=True)


@frozen
class CallParked:
    """A started call waits for a person, and will carry on from `state`."""

    call_key: str
    state: Mapping[str, Any]
    kind: Literal["call_parked"] = field(default="call_parked", kw_only=True)


@frozen
class JobStarted:
    """A call's tool has returned `Deferred`. It never runs again, and its result comes later."""

    call: ToolCall
    due: float | None
    at_due: ToolResult
    """A timer's result, or word that a job's outcome is unknown."""
    kind: Literal["job_started"] = field(default="job_started", kw_only=True)


@frozen
class Arrived:
    """Something for the model, which it is given as soon as no open call is in the way."""

    id: str
    message: Annotated[ToolMessage | Notice | UserMessage, Field(discriminator="kind")]
    wakes: bool = True
    kind: Literal["arrived"] = field(default="arrived", kw_only=True)


@frozen
class Heard:
    """The message beside this entry gives the model that arrival."""

    id: str
    kind: Literal["heard"] = field(default="heard", kw_only=True)


@frozen
class Woken:
    """This run was started by what has arrived, and not by a user."""

    kind: Literal["woken"] = field(default="woken", kw_only=True)


@frozen
class Hushed:
    """What has arrived starts no run. With `ends_jobs`, nor will any job or timer so far."""

    ends_jobs: bool
    kind: Literal["hushed"] = field(default="hushed", kw_only=True)


@frozen
class ImagesWithheld:
    """The provider refused the images so far, and accepted the request without them."""

    keeps_latest: bool = False
    kind: Literal["images_withheld"] = field(default="images_withheld", kw_only=True)


@frozen
class ImagesHidden:
    """The images before entry `before` leave the view, and a reference stays for each."""

    before: int
    kind: Literal["images_hidden"] = field(default="images_hidden", kw_only=True)


@frozen
class ReasoningWithheld:
    """The provider refused the reasoning so far, and accepted the request without it."""

    kind: Literal["reasoning_withheld"] = field(default="reasoning_withheld", kw_only=True)


@frozen
class Masked:
    """Tool results before entry `before` leave the view, and a reference stays for each."""

    before: int
    keeps_facts: bool = False
    """Each also keeps its identifiers, and instructions that the model loaded stay whole."""
    kind: Literal["masked"] = field(default="masked", kw_only=True)


@frozen
class Reminded:
    """Hidden passages, shown before the messages that await a reply, or after the checkpoint."""

    text: str
    passages: tuple[tuple[int, int], ...]
    """The ref and offset of each."""
    kind: Literal["reminded"] = field(default="reminded", kw_only=True)


@frozen
class Clipped:
    """The latest round's results are shown as head and tail, in at most `chars` each."""

    chars: int
    kind: Literal["clipped"] = field(default="clipped", kw_only=True)


@frozen
class Overflowed:
    """The provider refused a request as too long, so it was not a turn."""

    model: str
    window: int
    is_stated: bool
    """The provider named this window; otherwise it is a guess."""
    weight: int
    input_tokens: int | None
    kind: Literal["overflowed"] = field(default="overflowed", kw_only=True)


@frozen
class InputCut:
    """The server was seen to cut requests down to `window`, without saying so."""

    model: str
    window: int
    configured: int
    """What the window was believed to be. Configuring another lifts this one."""
    kind: Literal["input_cut"] = field(default="input_cut", kw_only=True)


@frozen
class NoteWritten:
    number: int
    text: str
    """Empty when the note is deleted."""
    kind: Literal["note_written"] = field(default="note_written", kw_only=True)


@frozen
class WindowClosed:
    kind: Literal["window_closed"] = field(default="window_closed", kw_only=True)


@frozen
class Checkpoint:
    """From here on the model sees `text` in place of the messages before entry `keep_from`."""

    text: str
    keep_from: int
    summary: str = ""
    """The model-written part of `text`, which the next checkpoint builds on."""
    kind: Literal["checkpoint"] = field(default="checkpoint", kw_only=True)


@frozen
class Cleared:
    """The model starts afresh. What came before stays in the record."""

    kind: Literal["cleared"] = field(default="cleared", kw_only=True)


@frozen
class WindowOpened:
    kind: Literal["window_opened"] = field(default="window_opened", kw_only=True)


@frozen
class PlanRevised:
    plan: Plan
    kind: Literal["plan_revised"] = field(default="plan_revised", kw_only=True)


@frozen
class Delegated:
    """A message for a child, which the first one creates. The host's have no `call_key`."""

    child: str
    type: str
    text: str
    call_key: str | None
    is_background: bool
    kind: Literal["delegated"] = field(default="delegated", kw_only=True)


@frozen
class ChildEntry:
    """A child's journal is kept within its parent's, so one claim and one commit cover a tree."""

    child: str
    entry: "Annotated[Entry, Field(discriminator='kind')]"
    kind: Literal["child"] = field(default="child", kw_only=True)


@frozen
class Reported:
    child: str
    stop_reason: StopReason
    text: str
    kind: Literal["reported"] = field(default="reported", kw_only=True)


@frozen
class Received:
    """The parent's model has been given a child's report."""

    child: str
    kind: Literal["received"] = field(default="received", kw_only=True)


@frozen
class Marked:
    """A child may outlive its parent's run, or the host has stopped it, or no longer lists it."""

    child: str
    mark: Literal["background", "stopped", "deleted"]
    kind: Literal["marked"] = field(default="marked", kw_only=True)


Entry = (
    Message
    | RunStarted
    | RunEnded
    | RunSuspended
    | RunResumed
    | RunTerms
    | Configured
    | PendingRequest
    | Answered
    | Prompted
    | HandedOff
    | AnswerReplaced
    | TurnStarted
    | TurnDropped
    | Requested
    | AttemptFailed
    | Reserved
    | Spent
    | Filtered
    | CallRevised
    | CallStarted
    | CallParked
    | JobStarted
    | Arrived
    | Heard
    | Woken
    | Hushed
    | ImagesWithheld
    | ImagesHidden
    | ReasoningWithheld
    | Masked
    | Reminded
    | Clipped
    | Overflowed
    | InputCut
    | NoteWritten
    | WindowClosed
    | Checkpoint
    | Cleared
    | WindowOpened
    | PlanRevised
    | Activation
    | Naming
    | Delegated
    | ChildEntry
    | Reported
    | Received
    | Marked
)


def innermost(entry: Entry) -> Entry:
    while isinstance(entry, ChildEntry):
        entry = entry.entry
    return entry


def within(entry: Entry, path: Sequence[str]) -> Entry | None:
    """The entry as the child at the end of `path` has it, if it is that child's."""
    for name in path:
        if not isinstance(entry, ChildEntry) or entry.child != name:
            return None
        entry = entry.entry
    return entry
