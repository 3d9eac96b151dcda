"""The requests of the Vercel AI SDK's chat, and the streams that answer them."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Literal

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import user_message
from andy_engine.sessions.answers import Reply
from andy_engine.web.approvals import Caller
from andy_engine.web.front_ends.ai_sdk_chunks import Held, Translator
from andy_engine.web.front_ends.chats import Ask, Chats
from andy_engine.web.front_ends.messages import uploaded
from andy_engine.web.front_ends.turn import CUT_OFF, Turn
from andy_engine.web.service import unprocessable
from andy_tools.attachments import File

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}


class _Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class UIApproval(_Camel):
    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class UIPart(_Camel):
    """The fields that are read, of any type of part."""

    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    state: str = ""
    approval: UIApproval | None = None


class UIMessage(_Camel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart]


class ChatRequest(_Camel):
    id: str
    messages: list[UIMessage] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


async def start(
    chats: Chats, caller: Caller, agent: str | None, given: ChatRequest
) -> tuple[Turn, Translator]:
    named = (message for message in given.messages if message.id == given.message_id)
    is_regenerate, last = given.trigger == "regenerate-message", given.messages[-1]
    if not is_regenerate and (continued := next(named, last)).role == "assistant":
        turn = await chats.answer(caller, given.id, _replies(continued))
        return turn, Translator(held=_held(continued))
    if last.role != "user":
        raise HTTPException(422, "The last message must be the user's, or answer an approval.")
    with unprocessable():
        message = user_message([_content(p) for p in last.parts if not p.type.startswith("data-")])
    ask = Ask(last.id, message, new_id() if is_regenerate else "", is_old=is_regenerate)
    return await chats.send(caller.owner, given.id, ask, agent), Translator(message)


async def frames(turn: Turn, translator: Translator) -> AsyncIterator[bytes]:
    async with aclosing(turn.events()) as events:
        async for ref, event in events:
            for chunk in translator.translate(ref, event):
                yield b"data: %s\n\n" % to_json(chunk)
    if not turn.is_over:
        yield b"data: %s\n\n" % to_json({"type": "error", "errorText": CUT_OFF})
    yield b"data: [DONE]\n\n"


def _content(part: UIPart) -> str | File:
    if part.type == "text":
        return part.text
    head, _, data = part.url.partition(",")
    if part.type == "file" and head.startswith("data:") and head.endswith(";base64"):
        return uploaded(data, part.media_type, part.filename)
    raise HTTPException(422, "A message may hold only text, and files as base64 data: URLs.")


def _replies(message: UIMessage) -> list[Reply]:
    answered = [p.approval for p in message.parts if p.approval and p.state == "approval-responded"]
    if not answered:
        raise HTTPException(422, "The last message must be the user's, or answer an approval.")
    return [Reply(each.id, each.approved, each.reason or "") for each in answered]


def _held(message: UIMessage) -> Held:
    held = Held()
    for part in message.parts:
        if part.type == "step-start":
            held.step.clear()
        elif key := part.tool_call_id:
            held.calls.add(key)
            if not part.state.startswith("output-"):
                held.step.add(key)
            if part.approval is not None:
                held.approvals.add(part.approval.id)
                if part.approval.approved is False:
                    held.denied.add(key)
    return held
