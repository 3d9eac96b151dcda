"""The pairing of calls and results: every call gets a name of its own and exactly one result."""

from collections.abc import Container, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from pydantic_core import to_json

from andy_engine.journal.entries import (
    CallParked,
    CallRevised,
    CallStarted,
    Checkpoint,
    ChildEntry,
    Delegated,
    Entry,
    JobStarted,
    RunEnded,
    RunResumed,
    RunStarted,
    RunSuspended,
    innermost,
)
from andy_engine.journal.messages import (
    AssistantMessage,
    Notice,
    ReplyPart,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_engine.journal.news import as_request
from andy_engine.journal.requests import Answered, PendingRequest
from andy_tools.arguments import ArgumentError, parse
from andy_tools.results import ToolResult, failure
from andy_tools.support.text import clean, map_strings

MAX_CRASHES = 3
NEVER_STARTED = "The run was interrupted before this call started. It was not run."
_WIRE_IDS_IN_VIEW = 4000  # more calls than a checkpoint keeps
_GIVEN_UP = (
    f"The process died {MAX_CRASHES} times while this call ran, so it was given up. It may be what "
    "kills the process: do not repeat it."
)
_STILL_GOING = (
    "This has started, and is still going. Its result will come as a notice, so do not start it "
    "again."
)
_CHILD_WAITED = (
    "The sub-agent was stopped while it waited for a job. The job is still going, and its result "
    "will come to you as a notice, so do not start it again."
)


class Calls:
    """A fold that knows which calls still lack a result."""

    def __init__(self) -> None:
        self.crashes: dict[str, int] = {}
        """By open call: how often its process has died while it ran."""
        self._is_suspended = False
        self._has_plain_answers: bool | None = None
        """Whether every answer since the pause was for one request alone. None if there is none.

        An "always" or a "trust" may cover other requests too.
        """
        self.round: dict[str, ToolCall] = {}
        """The calls of the latest reply, by key."""
        self.as_run: dict[str, ToolCall] = {}
        """The same, as their tools got them."""
        self.open: dict[str, ToolCall] = {}
        self.started: dict[str, CallStarted] = {}
        self.parked: dict[str, Mapping[str, Any]] = {}
        self.awaited: dict[str, JobStarted] = {}
        """The open calls whose result comes from outside."""
        self.answers: dict[str, Answered] = {}
        self.edits: dict[str, tuple[PendingRequest, Answered]] = {}
        """By call: the approval that gave it other arguments."""
        self._remarks: dict[str, str] = {}
        self._child_of: dict[str | None, str] = {}
        self.is_going = False
        self.has_left_jobs = False
        """Its latest round was closed while a job was going."""
        self._requests: dict[str, PendingRequest] = {}
        self._wire_ids: dict[str, None] = {}
        self._serial = 0
        self.children: dict[str, Calls] = {}

    @property
    def pending(self) -> tuple[PendingRequest, ...]:
        asked = self._requests.values()
        own = [r for r in asked if r.call_key in self.open and r.id not in self.answers]
        own += map(as_request, self.awaited.values())
        for name, child in self.children.items():
            own += [replace(request, origin=(name, *request.origin)) for request in child.pending]
        return tuple(own)

    def apply(self, entry: Entry) -> None:
        """Raises ValueError, before changing anything, if `entry` would break the pairing."""
        match entry:
            case ToolMessage() | CallStarted() | CallRevised() if entry.call_key not in self.open:
                raise ValueError(f"its call {entry.call_key!r} is not open")
            case ToolMessage():
                del self.open[entry.call_key]
                if entry.call_key in self.awaited:
                    del self.awaited[entry.call_key]
                    self.has_left_jobs |= entry.result.text.endswith(_STILL_GOING)
                self.parked.pop(entry.call_key, None)
            case CallStarted():
                self.started[entry.call_key] = entry
                self.parked.pop(entry.call_key, None)
            case CallRevised(call_key=key):
                self.as_run[key] = replace(
                    self.round[key], name=entry.name, arguments=entry.arguments
                )
            case CallParked():
                self.parked[entry.call_key] = entry.state
            case AssistantMessage() | UserMessage() | Notice() if self.open:
                raise ValueError(f"the call {next(iter(self.open))!r} before it has no result")
            case AssistantMessage():
                calls = {call.key: call for call in entry.tool_calls}
                if len(calls) < len(entry.tool_calls):
                    raise ValueError("two of its calls share a key")
                self.round, self.started, self.has_left_jobs = calls, {}, False
                self.open, self.as_run = calls.copy(), calls.copy()
                for call in entry.tool_calls:
                    self._wire_ids[call.id] = None
                self._serial += len(calls)
                if self._requests:
                    self._requests, self.answers, self.edits, self._remarks = {}, {}, {}, {}
            case JobStarted():
                if entry.call.key not in self.open:
                    raise ValueError(f"its call {entry.call.key!r} is not open")
                self.awaited[entry.call.key] = entry
            case Delegated():
                self._child_of[entry.call_key] = entry.child
            case PendingRequest():
                self._requests[entry.call_key] = entry
            case Answered():
                self.answers[entry.request_id] = entry
                self._note_approval(entry)
                is_plain = entry.text not in ("always", "trust")
                self._has_plain_answers = is_plain and self._has_plain_answers is not False
            case RunSuspended():
                self._is_suspended, self._has_plain_answers = True, None
            case RunResumed():
                running = () if self._is_suspended else self.started.keys() & self.open.keys()
                self.crashes = {key: self.crashes.get(key, 0) + 1 for key in running}
                self._is_suspended = False
            case RunStarted():
                self._is_suspended, self.is_going, self._child_of = False, True, {}
                self.children = {
                    name: each for name, each in self.children.items() if each.is_going
                }
            case RunEnded():
                self.is_going = False
            case Checkpoint():
                self.keep_wire_ids(_WIRE_IDS_IN_VIEW)
            case ChildEntry():
                if entry.child not in self.children:
                    self.children[entry.child] = Calls()
                self.children[entry.child].apply(entry.entry)
                if innermost(entry).kind in ("assistant", "tool"):  # its call is getting somewhere
                    self.crashes = {}

    def is_open(self, key: str | None, must_have_started: bool = False) -> bool:
        """Whether the call still lacks its result, here or in a child."""
        if key in self.open:
            return key in self.started or not must_have_started
        return any(child.is_open(key, must_have_started) for child in self.children.values())

    def closing(self, key: str, result: ToolResult) -> ToolMessage:
        """The call's result, with whatever its approvers said."""
        if (remarks := self._remarks.get(key)) is not None:
            result = replace(result, text=f"{remarks}{result.text}", ends_run=False)
        return ToolMessage(key, result)

    def still_waits(self, key: str, is_held: bool) -> bool:
        """The latest answers cannot have freed this call, so it need not meet the gate again."""
        if not self._has_plain_answers or (request := self._requests.get(key)) is None:
            return False
        return (answer := self.answers.get(request.id)) is None or (is_held and answer.is_granted)

    def keep_wire_ids(self, count: int) -> None:
        if (surplus := len(self._wire_ids) - count) > 0:
            self._wire_ids = dict.fromkeys(islice(self._wire_ids, surplus, None))

    def admit(self, reply: AssistantMessage, key_prefix: str) -> AssistantMessage:
        """Return the reply as it is journalled: clean, with keyed calls that any provider takes."""
        taken: set[str] = set()
        calls = []
        for number, call in enumerate(reply.tool_calls, 1):
            wire_id, serial = clean(call.id), self._serial + number
            while not wire_id or wire_id in taken or wire_id in self._wire_ids:
                wire_id = f"call{serial:05}"  # nine letters and digits suit every provider
                serial += 1
            taken.add(wire_id)
            calls.append(_admit_call(call, wire_id, f"{key_prefix}-{number}"))
        return AssistantMessage(
            clean(reply.text),
            tuple(calls),
            finish=reply.finish,
            reasoning=clean(reply.reasoning),
            extras=map_strings(reply.extras, clean) if reply.extras else None,
            origin=reply.origin,
            parts=tuple([_admit_part(part) for part in reply.parts]),
            citations=reply.citations,
            seal=reply.seal,
        )

    def interrupted(self) -> list[ToolMessage]:
        """A truthful result for each call that is still open."""
        return [self.closing(key, self._interruption(key)) for key in self.open]

    def unrepeatable(self, has_result: Container[str | None]) -> list[ToolMessage]:
        """A result for each open call that was started and must not run a second time."""
        started = {k for k, s in self.started.items() if s.effect in ("write", "destructive")}
        lost = [r for r in self.interrupted() if r.call_key in started - self.parked.keys()]
        lost += [
            ToolMessage(key, failure(_GIVEN_UP, outcome_unknown=self.started[key].effect != "read"))
            for key, crashes in self.crashes.items()
            if crashes >= MAX_CRASHES and key in self.open and key not in started
        ]
        return [r for r in lost if r.call_key not in self.awaited and r.call_key not in has_result]

    def _interruption(self, key: str) -> ToolResult:
        if key in self.awaited:
            return ToolResult(_STILL_GOING)
        if (child := self.children.get(self._child_of.get(key, ""))) and child.has_left_jobs:
            return failure(_CHILD_WAITED)
        if (start := self.started.get(key)) is None:
            return failure(NEVER_STARTED)
        return failure(
            "The call was interrupted while running.", outcome_unknown=start.effect != "read"
        )

    def _note_approval(self, answer: Answered) -> None:
        for key, request in self._requests.items():
            if request.id == answer.request_id and (answer.note or answer.arguments is not None):
                said = f"[The approver says: {answer.note}]\n" if answer.note else ""
                if answer.arguments is not None:
                    self.edits[key], edited = (request, answer), to_json(answer.arguments).decode()
                    said = f"[The approver changed the arguments to {edited}]\n{said}"
                self._remarks[key] = self._remarks.get(key, "") + said


def check_arguments(entry: Entry) -> None:
    """For entries from outside: raise ValueError unless their calls are as `admit` leaves them."""
    entry = innermost(entry)
    for call in entry.tool_calls if isinstance(entry, AssistantMessage) else ():
        try:
            parse(call.arguments)
        except ArgumentError as problem:
            raise ValueError(f"the arguments of {call.key!r} are wrong: {problem}") from None


def _admit_part(part: ReplyPart) -> ReplyPart:
    return (
        ReplyPart(part.kind, part.chars, map_strings(part.native, clean)) if part.native else part
    )


def _admit_call(call: ToolCall, wire_id: str, key: str) -> ToolCall:
    text, broken = clean(call.arguments), None
    try:
        arguments = parse(text)
    except ArgumentError:
        text, broken = "{}", text
    else:
        if not text.startswith("{"):
            text = to_json(arguments).decode()
    extras = map_strings(call.extras, clean) if call.extras else None
    return ToolCall(
        clean(call.name), text, id=wire_id, key=key, broken_arguments=broken, extras=extras
    )
