"""A session's events and history as the Vercel AI SDK's UI messages."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from andy_engine.context.reading import attachments_of
from andy_engine.events import types as events
from andy_engine.events.json_data import as_json
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.messages import AssistantMessage, UserMessage
from andy_engine.journal.requests import PendingRequest
from andy_engine.web.front_ends.chats import Past
from andy_engine.web.front_ends.draft import Draft, Piece
from andy_engine.web.front_ends.messages import Exchange, as_written, reply_id, user_id
from andy_engine.web.front_ends.turn import failure_of, for_a_person
from andy_engine.web.waiting import result_of
from andy_tools.arguments import parse
from andy_tools.attachments import Attachment, File
from andy_tools.results import ToolResult, attachments_in

Json = dict[str, Any]
_OURS = {"providerExecuted": True}  # or the client would take the call for one of its own tools
_WAITING = {"output": "Waiting for the result.", "preliminary": True}


@dataclass
class Held:
    """What the client's copy of the assistant's message has."""

    calls: set[str] = field(default_factory=set)
    step: set[str] = field(default_factory=set)
    """The calls of its last step that have no result."""
    approvals: set[str] = field(default_factory=set)
    denied: set[str] = field(default_factory=set)


class Translator:
    """The client sends its answers only once every call of the last step has a result or an
    answer. So a call is shown when it starts, and approvals get a step where none is open."""

    def __init__(self, message: UserMessage | None = None, held: Held | None = None) -> None:
        """It begins a reply to `message`, or to the first one that comes, or adds to `held`."""
        self._message, self._held, self._draft = message, held or Held(), Draft()
        self._is_continued = held is not None
        self._has_started = self._is_drafting = self._has_step = False

    def translate(self, ref: int, event: events.Event) -> Iterator[Json]:
        result = result_of(event)
        if not self._has_started:
            is_ours = self._is_ours(event)
            if not (is_ours or result or self._is_continued):
                return  # the message is queued, and this is still the answer to another
            self._has_started = True
            yield {"type": "start", **({"messageId": reply_id(ref)} if is_ours else {})}
        if event.origin:  # a child's call is shown only if it has asked for an approval
            if isinstance(event, events.ToolCalled) and event.call.key in self._held.calls:
                yield from self._output(event.call.key, event.result)
            return
        for piece in self._draft.follow(event):
            yield from self._piece(piece)
        match event:
            case events.ModelReplied():
                yield from () if self._is_drafting else self._new_step()
                self._is_drafting = False
                yield from _sources(event.message)
            case events.ToolStarted(call=call) | events.ToolCalled(call=call):
                if call.key not in self._held.calls:
                    yield self._input(call.key, call.name, parse(call.arguments))
                if isinstance(event, events.ToolCalled):
                    yield from self._output(call.key, event.result)
            case events.PlanChanged():
                yield _plan(event.plan)
            case _ if result is not None:
                yield from self._ending(result)

    def _is_ours(self, event: events.Event) -> bool:
        if self._is_continued or event.origin or not isinstance(event, events.MessageAdded):
            return False
        return self._message is None or self._message.text == getattr(
            as_written(event.message), "text", None
        )

    def _piece(self, piece: Piece) -> Iterator[Json]:
        if not self._is_drafting:
            self._is_drafting = True
            yield from self._new_step()
        if piece.stage == "discard":
            yield {"type": "reset-step"}
        else:
            delta = {"delta": piece.text} if piece.text else {}
            yield {"type": f"{piece.kind}-{piece.stage}", "id": piece.id, **delta}

    def _new_step(self) -> Iterator[Json]:
        yield from self._end_step()
        self._has_step, self._held.step = True, set()
        yield {"type": "start-step"}

    def _end_step(self) -> Iterator[Json]:
        if self._has_step:
            yield {"type": "finish-step"}

    def _input(self, key: str, name: str, arguments: Mapping[str, Any]) -> Json:
        self._held.calls.add(key)
        self._held.step.add(key)
        about = {"toolCallId": key, "toolName": name, "input": dict(arguments)}
        return {"type": "tool-input-available", **about, **_OURS}

    def _output(self, key: str, result: ToolResult) -> Iterator[Json]:
        self._held.step.discard(key)
        if key in self._held.denied and result.is_error:
            yield {"type": "tool-output-denied", "toolCallId": key}
        else:
            state, outcome = _outcome(result)
            yield {"type": f"tool-{state}", "toolCallId": key, **outcome}
        yield from map(_file, attachments_in(result))

    def _ending(self, result: SimpleAgentResult) -> Iterator[Json]:
        if (failure := failure_of(result)) is not None:
            yield {"type": "error", "errorText": f"{result.stop_reason.value}: {failure}"}
            return
        asked, held = for_a_person(result.pending), self._held
        waiting = sorted(held.step - {request.call_key for request in asked})
        for key in waiting:  # left as answered, the client would send the answer without end
            yield {"type": "tool-output-available", "toolCallId": key, **_WAITING}
        new = [request for request in asked if request.id not in held.approvals]
        yield from self._new_step() if waiting and new else ()
        for request in new:
            if request.call_key not in held.step:
                yield self._input(request.call_key, request.tool, request.arguments)
            about = {"toolCallId": request.call_key, "approvalId": request.id}
            told = {"reason": request.text, "approvalDescriptor": _descriptor(request)}
            yield {"type": "tool-approval-request", **about, **told}
        yield from self._end_step()
        if result.stop_reason == "cancelled":
            yield {"type": "abort"}
        else:
            yield {"type": "finish", "finishReason": "tool-calls" if result.pending else "stop"}


def stored_messages(past: Past) -> list[Json]:
    found: list[Json] = []
    for exchange in past.exchanges:
        if (message := exchange.message) is not None:
            text = [{"type": "text", "text": message.text}] if message.text else []
            parts = [*map(_file, attachments_of(message)), *text]
            found.append({"id": user_id(exchange.first_ref), "role": "user", "parts": parts})
        parts = [*_reply_parts(exchange)]
        if exchange is past.exchanges[-1]:
            parts += _pending_parts(past.pending)
            parts += [_plan(past.plan)] if parts and past.plan is not None else []
        if parts:
            found.append({"id": reply_id(exchange.ref), "role": "assistant", "parts": parts})
    return found


def _reply_parts(exchange: Exchange) -> Iterator[Json]:
    for reply in exchange.replies.values():
        yield {"type": "step-start"}
        for kind, text in (("reasoning", reply.reasoning), ("text", reply.text)):
            if text:
                yield {"type": kind, "text": text, "state": "done"}
        yield from _sources(reply)
        for call in reply.tool_calls:
            if (result := exchange.results.get(call.key)) is not None:
                state, outcome = _outcome(result)
                yield _tool_part(call.key, call.name, parse(call.arguments), state) | outcome
                yield from map(_file, attachments_in(result))


def _pending_parts(pending: list[PendingRequest]) -> Iterator[Json]:
    asked = for_a_person(pending)
    jobs = [request for request in pending if request not in asked and not request.origin]
    for job in jobs:
        yield _tool_part(job.call_key, job.tool, job.arguments, "output-available") | _WAITING
    if jobs and asked:  # or the client would hold its answers back
        yield {"type": "step-start"}
    yield from map(_approval_part, asked)


def _approval_part(request: PendingRequest) -> Json:
    approval = {"id": request.id, "requestReason": request.text, "descriptor": _descriptor(request)}
    part = _tool_part(request.call_key, request.tool, request.arguments, "approval-requested")
    return part | {"approval": approval}


def _tool_part(key: str, name: str, arguments: Mapping[str, Any], state: str) -> Json:
    return {
        "type": f"tool-{name}",
        "toolCallId": key,
        "input": dict(arguments),
        "state": state,
        **_OURS,
    }


def _outcome(result: ToolResult) -> tuple[str, Json]:
    if result.is_error:
        return "output-error", {"errorText": result.text}
    return "output-available", {"output": result.text}


def _descriptor(request: PendingRequest) -> Json:
    return {"type": request.type, "options": request.options, "form": as_json(request.form)}


def _plan(plan: object) -> Json:
    return {"type": "data-plan", "id": "plan", "data": as_json(plan)}


def _sources(reply: AssistantMessage) -> Iterator[Json]:
    for url, title in {each.url: each.title for each in reply.citations}.items():
        yield {"type": "source-url", "sourceId": url, "url": url, "title": title}


def _file(each: Attachment) -> Json:
    url = f"data:{each.media_type};base64,{base64.b64encode(each.data).decode()}"
    name = {"filename": each.name} if isinstance(each, File) and each.name else {}
    return {"type": "file", "mediaType": each.media_type, "url": url, **name}
