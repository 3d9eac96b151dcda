"""A session's events in the AG-UI protocol. The journal, not the client, holds the history."""

import base64
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress
from typing import Any

from ag_ui import core
from ag_ui.encoder import EventEncoder
from fastapi import HTTPException
from pydantic_core import to_json

from andy_engine.events import types as events
from andy_engine.events.json_data import as_json
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import AssistantMessage
from andy_engine.journal.requests import PendingRequest
from andy_engine.sessions.answers import Reply
from andy_engine.web.approvals import Caller
from andy_engine.web.service import Service
from andy_engine.web.waiting import consequences, result_of
from andy_tools.attachments import File
from andy_tools.support.text import one_line

_CUT_OFF = "The server stopped following the run. It is stored, and will be carried on."
_APPROVAL_FIELDS = {
    "approved": {"type": "boolean"},
    "reason": {"type": "string"},
    "editedArgs": {"type": "object"},
}
_APPROVAL = {"type": "object", "properties": _APPROVAL_FIELDS, "required": ["approved"]}


async def run(
    service: Service, caller: Caller, agent: str | None, given: core.RunAgentInput
) -> AsyncIterator[bytes]:
    """A refusal is raised here, before the stream begins."""
    if given.resume:
        session, staged = await service.answer(
            caller, given.thread_id, [*map(_reply, given.resume)]
        )
    else:
        session, staged = await service.send(
            caller.owner, given.thread_id, _new_message(given), agent
        )

    async def frames() -> AsyncIterator[bytes]:
        encode, translator = EventEncoder().encode, _Translator(given)
        yield encode(core.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id)).encode()
        async with aclosing(consequences(session, staged)) as stream:
            async for event in stream:
                for translated in (
                    () if event.origin else translator.translate(service.shown(event))
                ):
                    yield encode(translated).encode()
                if result_of(event):
                    return
        yield encode(core.RunErrorEvent(message=_CUT_OFF, code="interrupted")).encode()

    return frames()


def _new_message(given: core.RunAgentInput) -> list[str | File]:
    if not (given.messages and isinstance(last := given.messages[-1], core.UserMessage)):
        raise HTTPException(422, "The last message must be the user's, unless `resume` is given.")
    return [last.content] if isinstance(last.content, str) else [*map(_part, last.content)]


def _part(part: Any) -> str | File:
    if isinstance(text := getattr(part, "text", None), str):
        return text
    with suppress(ValueError):
        if isinstance(source := getattr(part, "source", None), core.DataSource):
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            return File(base64.b64decode(source.value), source.mime_type, name or "")
    raise HTTPException(422, "A message may hold only text, and files as base64 data.")


def _reply(entry: core.ResumeEntry) -> Reply:
    """Only an explicit yes approves."""
    payload = entry.payload
    if entry.status == "cancelled" or isinstance(payload, bool):
        return Reply(entry.interrupt_id, payload is True and entry.status == "resolved")
    if isinstance(payload, dict) and isinstance(payload.get("approved"), bool):
        if unknown := payload.keys() - _APPROVAL_FIELDS.keys():
            raise HTTPException(422, f"An approval has no field {one_line(min(unknown), 40)!r}.")
        reason, edited = str(payload.get("reason") or ""), payload.get("editedArgs")
        return Reply(entry.interrupt_id, payload["approved"], reason, arguments=edited)
    return Reply(
        entry.interrupt_id,
        None,
        payload if isinstance(payload, str) else to_json(payload or "").decode().strip('"'),
    )


class _Translator:
    def __init__(self, given: core.RunAgentInput) -> None:
        self._given = given
        self._state = given.state if isinstance(given.state, dict) else {}
        self._messages = [*given.messages]
        self._id, self._shown, self._is_thinking = new_id(), "", False
        self._thought_id = ""
        self._calls = {c.id for m in given.messages for c in getattr(m, "tool_calls", None) or ()}
        self._has_shown_wrong_text = False

    def translate(self, event: events.Event) -> Iterator[core.BaseEvent]:
        if self._is_thinking and not isinstance(event, events.ReasoningDelta):
            self._is_thinking = False
            yield core.ReasoningMessageEndEvent(message_id=self._thought_id)
            yield core.ReasoningEndEvent(message_id=self._thought_id)
        match event:
            case events.ReasoningDelta() if event.text:
                if not self._is_thinking:
                    self._is_thinking, self._thought_id = True, new_id()
                    yield core.ReasoningStartEvent(message_id=self._thought_id)
                    yield core.ReasoningMessageStartEvent(message_id=self._thought_id)
                yield core.ReasoningMessageContentEvent(
                    message_id=self._thought_id, delta=event.text
                )
            case events.TextDelta():
                yield from self._text(event.text)
            case events.AttemptDiscarded():
                yield from self._withdraw()
            case events.ModelReplied():
                yield from self._reply(event.message)
            case events.ToolCalled(call=call, result=result):
                if call.key not in self._calls and not self._given.resume:  # it began before us
                    yield from self._reply(AssistantMessage("", tool_calls=(call,)))
                self._messages.append(
                    message := core.ToolMessage(
                        id=new_id(), tool_call_id=call.key, content=result.text
                    )
                )
                yield core.ToolCallResultEvent(
                    message_id=message.id, tool_call_id=call.key, content=result.text
                )
            case events.PlanChanged():
                yield core.StateSnapshotEvent(snapshot={**self._state, "plan": as_json(event.plan)})
            case events.ContinuationProgress(result=SimpleAgentResult() as result):
                yield from self._withdraw()
                if self._has_shown_wrong_text:
                    yield core.MessagesSnapshotEvent(messages=self._messages)
                yield self._ending(result)
            case events.ContinuationProgress():
                yield core.CustomEvent(
                    name=event.kind,
                    value={"window": event.window_number, "turns": event.total_turns},
                )

    def _text(self, piece: str) -> Iterator[core.BaseEvent]:
        if piece and not self._shown:
            yield core.TextMessageStartEvent(message_id=self._id, role="assistant")
        if piece:
            self._shown += piece
            yield core.TextMessageContentEvent(message_id=self._id, delta=piece)

    def _withdraw(self) -> Iterator[core.BaseEvent]:
        """The protocol cannot take text back, so a snapshot puts it right at the end."""
        if self._shown:
            yield core.TextMessageEndEvent(message_id=self._id)
            self._id, self._shown, self._has_shown_wrong_text = new_id(), "", True

    def _reply(self, reply: AssistantMessage) -> Iterator[core.BaseEvent]:
        if not reply.text.startswith(self._shown):
            yield from self._withdraw()
        yield from self._text(reply.text[len(self._shown) :])
        if self._shown:
            yield core.TextMessageEndEvent(message_id=self._id)
        calls = []
        for call in reply.tool_calls:
            self._calls.add(call.key)
            function = core.FunctionCall(name=call.name, arguments=call.arguments)
            calls.append(core.ToolCall(id=call.key, function=function))
            yield core.ToolCallStartEvent(
                tool_call_id=call.key, tool_call_name=call.name, parent_message_id=self._id
            )
            yield core.ToolCallArgsEvent(tool_call_id=call.key, delta=call.arguments)
            yield core.ToolCallEndEvent(tool_call_id=call.key)
        self._messages.append(
            core.AssistantMessage(id=self._id, content=reply.text, tool_calls=calls or None)
        )
        self._id, self._shown = new_id(), ""

    def _ending(self, result: SimpleAgentResult) -> core.BaseEvent:
        outcome: core.RunFinishedOutcome = core.RunFinishedSuccessOutcome()
        if asked := [request for request in result.pending if request.type != "result"]:
            outcome = core.RunFinishedInterruptOutcome(interrupts=[*map(_interrupt, asked)])
        elif result.stop_reason == "cancelled":
            outcome = core.RunFinishedCancelledOutcome()
        elif not (result.success or result.pending):
            message = str(result.provider_error or result.response or result.stop_reason)
            return core.RunErrorEvent(message=message, code=result.stop_reason.value)
        return core.RunFinishedEvent(
            thread_id=self._given.thread_id, run_id=self._given.run_id, outcome=outcome
        )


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
