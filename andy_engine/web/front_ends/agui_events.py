"""A session's events and history in AG-UI's terms."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from ag_ui import core
from pydantic_core import to_json

from andy_engine.context.reading import attachments_of
from andy_engine.events import types as events
from andy_engine.events.json_data import as_json
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import AssistantMessage, ToolCall, UserMessage
from andy_engine.journal.plan import Plan
from andy_engine.journal.requests import PendingRequest
from andy_engine.web.front_ends.chats import Past
from andy_engine.web.front_ends.draft import Draft, Piece
from andy_engine.web.front_ends.messages import reply_id, user_id
from andy_engine.web.front_ends.turn import failure_of, for_a_person
from andy_tools.attachments import Attachment, File

APPROVAL_FIELDS = {
    "approved": {"type": "boolean"},
    "reason": {"type": "string"},
    "editedArgs": {"type": "object"},
}
_APPROVAL = {"type": "object", "properties": APPROVAL_FIELDS, "required": ["approved"]}


class Translator:
    def __init__(self, given: core.RunAgentInput) -> None:
        self.messages: list[core.Message] = []
        """What the client should hold."""
        self.has_shown_wrong_text = False
        """The protocol cannot take text back, so a snapshot must put it right at the end."""
        self._given, self._draft = given, Draft()
        self._state = given.state if isinstance(given.state, dict) else {}
        self._hold(given.messages)

    def restore(self, past: Past) -> Iterator[core.BaseEvent]:
        self._hold(stored_messages(past))
        yield core.MessagesSnapshotEvent(messages=self.messages)
        if past.plan is not None:
            yield self._plan(past.plan)
        if past.going is None:
            yield self.finished(for_a_person(past.pending))

    def translate(self, event: events.Event) -> Iterator[core.BaseEvent]:
        if event.origin:
            return
        for piece in self._draft.follow(event):
            self.has_shown_wrong_text |= (piece.stage, piece.kind) == ("discard", "text")
            yield from _block_events(piece)
        match event:
            case events.ModelReplied():
                yield from self._reply(self._draft.last_id, event.message)
            case events.ToolCalled(call=call, result=result):
                if call.key not in self._calls and not self._given.resume:  # it began before us
                    yield from self._reply(new_id(), AssistantMessage("", tool_calls=(call,)))
                yield self._result(call.key, result.text)
            case events.PlanChanged():
                yield self._plan(event.plan)
            case events.ContinuationProgress(result=None):
                yield core.CustomEvent(
                    name=event.kind,
                    value={"window": event.window_number, "turns": event.total_turns},
                )

    def ending(self, result: SimpleAgentResult) -> core.BaseEvent:
        if (failure := failure_of(result)) is not None:
            return core.RunErrorEvent(message=failure, code=result.stop_reason.value)
        return self.finished(for_a_person(result.pending), result.stop_reason == "cancelled")

    def finished(self, asked: list[PendingRequest], is_cancelled: bool = False) -> core.BaseEvent:
        outcome: core.RunFinishedOutcome = core.RunFinishedSuccessOutcome()
        if asked:
            outcome = core.RunFinishedInterruptOutcome(interrupts=[*map(_interrupt, asked)])
        elif is_cancelled:
            outcome = core.RunFinishedCancelledOutcome()
        return core.RunFinishedEvent(
            thread_id=self._given.thread_id, run_id=self._given.run_id, outcome=outcome
        )

    def _hold(self, messages: Sequence[core.Message]) -> None:
        self.messages = [*messages]
        self._calls = {c.id for m in messages for c in getattr(m, "tool_calls", None) or ()}

    def _reply(self, id: str, reply: AssistantMessage) -> Iterator[core.BaseEvent]:
        calls = [call for call in reply.tool_calls if call.key not in self._calls]
        for call in calls:
            self._calls.add(call.key)
            yield core.ToolCallStartEvent(
                tool_call_id=call.key, tool_call_name=call.name, parent_message_id=id
            )
            yield core.ToolCallArgsEvent(tool_call_id=call.key, delta=call.arguments)
            yield core.ToolCallEndEvent(tool_call_id=call.key)
        self.messages.append(_assistant(id, reply.text, calls))

    def _result(self, key: str, text: str) -> core.BaseEvent:
        self.messages.append(core.ToolMessage(id=(id := new_id()), tool_call_id=key, content=text))
        return core.ToolCallResultEvent(message_id=id, tool_call_id=key, content=text)

    def _plan(self, plan: Plan) -> core.BaseEvent:
        return core.StateSnapshotEvent(snapshot={**self._state, "plan": as_json(plan)})


def stored_messages(past: Past) -> list[core.Message]:
    found: list[core.Message] = []
    for exchange in past.exchanges:
        if exchange.message is not None:
            found.append(_user(user_id(exchange.first_ref), exchange.message))
        for ref, reply in exchange.replies.items():
            if reply.reasoning:
                found.append(
                    core.ReasoningMessage(id=f"{reply_id(ref)}-reasoning", content=reply.reasoning)
                )
            found.append(_assistant(reply_id(ref), reply.text, reply.tool_calls))
            found += [
                core.ToolMessage(
                    id=f"{call.key}-result", tool_call_id=call.key, content=result.text
                )
                for call in reply.tool_calls
                if (result := exchange.results.get(call.key)) is not None
            ]
    return found


def _block_events(piece: Piece) -> Iterator[core.BaseEvent]:
    match piece.kind, piece.stage:
        case "text", "start":
            yield core.TextMessageStartEvent(message_id=piece.id, role="assistant")
        case "text", "delta":
            yield core.TextMessageContentEvent(message_id=piece.id, delta=piece.text)
        case "text", "end":
            yield core.TextMessageEndEvent(message_id=piece.id)
        case "reasoning", "start":
            yield core.ReasoningStartEvent(message_id=piece.id)
            yield core.ReasoningMessageStartEvent(message_id=piece.id)
        case "reasoning", "delta":
            yield core.ReasoningMessageContentEvent(message_id=piece.id, delta=piece.text)
        case "reasoning", "end":
            yield core.ReasoningMessageEndEvent(message_id=piece.id)
            yield core.ReasoningEndEvent(message_id=piece.id)


def _user(id: str, message: UserMessage) -> core.UserMessage:
    if not attachments_of(message):
        return core.UserMessage(id=id, content=message.text)
    text = [{"type": "text", "text": message.text}] if message.text else []
    content = [*text, *map(_attached, attachments_of(message))]
    return core.UserMessage.model_validate({"id": id, "content": content})


def _attached(each: Attachment) -> dict[str, Any]:
    source = {
        "type": "data",
        "value": base64.b64encode(each.data).decode(),
        "mimeType": each.media_type,
    }
    if not isinstance(each, File):
        return {"type": "image", "source": source}
    kind = family if (family := each.media_type.split("/")[0]) in ("audio", "video") else "document"
    return {"type": kind, "source": source, "metadata": {"filename": each.name}}


def _assistant(id: str, text: str, calls: Sequence[ToolCall]) -> core.AssistantMessage:
    made = [
        core.ToolCall(id=c.key, function=core.FunctionCall(name=c.name, arguments=c.arguments))
        for c in calls
    ]
    return core.AssistantMessage(id=id, content=text, tool_calls=made or None)


def _interrupt(request: PendingRequest) -> core.Interrupt:
    if request.type == "question":
        schema = dict(request.form or {"type": "string"})
        return core.Interrupt(
            id=request.id, reason="input_required", message=request.text, response_schema=schema
        )
    return core.Interrupt(
        id=request.id,
        reason="confirmation" if request.origin else "tool_call",
        message=f"{request.tool} {to_json(request.arguments).decode()}\n{request.text}",
        tool_call_id=None if request.origin else request.call_key,
        response_schema=_APPROVAL,
    )
