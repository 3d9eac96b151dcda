"""AG-UI's requests, and the streams that answer them."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from ag_ui import core
from ag_ui.encoder import EventEncoder
from fastapi import HTTPException
from pydantic import BaseModel, Field, model_validator
from pydantic_core import to_json

from andy_engine.journal.messages import user_message
from andy_engine.sessions.answers import Reply
from andy_engine.web.approvals import Caller
from andy_engine.web.front_ends.agui_events import APPROVAL_FIELDS, Translator, stored_messages
from andy_engine.web.front_ends.chats import Ask, Chats, Past
from andy_engine.web.front_ends.messages import uploaded
from andy_engine.web.front_ends.turn import CUT_OFF, Turn
from andy_engine.web.service import unprocessable
from andy_engine.web.waiting import result_of
from andy_tools.attachments import File
from andy_tools.support.text import clean, map_strings, one_line

_AN_EDIT = re.compile("edit|arg", re.I)


class RunRequest(core.RunAgentInput):
    @model_validator(mode="before")
    @classmethod
    def _encodable(cls, body: Any) -> Any:
        """The stream echoes parts of it, and a page that cuts a string can halve an emoji."""
        if not isinstance(body, dict):
            return body
        try:
            cleaned = map_strings(body, clean)
            to_json(cleaned)
        except (RecursionError, ValueError):
            raise ValueError("it is nested too deeply") from None
        # Two bad ids must not become the same chat.
        return cleaned | {key: body[key] for key in ("threadId", "thread_id") if key in body}


class StopRequest(BaseModel):
    run_id: str | None = Field(None, alias="runId")


def is_copilotkit(given: core.RunAgentInput) -> bool:
    """Its runs carry this mark, also when they come through its Node runtime."""
    props = given.forwarded_props
    return isinstance(props, dict) and "__copilotkitRequestId" in props


async def start(chats: Chats, caller: Caller, agent: str | None, given: core.RunAgentInput) -> Turn:
    if given.resume:
        return await chats.answer(caller, given.thread_id, [*map(_reply, given.resume)])
    if not (given.messages and isinstance(last := given.messages[-1], core.UserMessage)):
        raise HTTPException(422, "The last message must be the user's, unless `resume` is given.")
    with unprocessable():
        content = last.content
        message = user_message(content if isinstance(content, str) else [*map(_part, content)])
    context = [(each.description, each.value) for each in given.context or ()]
    ask = Ask(last.id, message, given.run_id, context)
    return await chats.send(caller.owner, given.thread_id, ask, agent)


async def frames(
    chats: Chats, user: str, given: core.RunAgentInput, source: Turn | Past
) -> AsyncIterator[bytes]:
    encode, translator = EventEncoder().encode, Translator(given)
    yield encode(core.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id)).encode()
    if isinstance(source, Past):
        for restored in translator.restore(source):
            yield encode(restored).encode()
    if (turn := source.going if isinstance(source, Past) else source) is None:
        return
    async with aclosing(turn.events()) as events:
        async for _, event in events:
            for translated in translator.translate(event):
                yield encode(translated).encode()
            if result := result_of(event):
                if corrected := await _corrected(chats, user, given, translator):
                    yield encode(core.MessagesSnapshotEvent(messages=corrected)).encode()
                yield encode(translator.ending(result)).encode()
                return
    yield encode(core.RunErrorEvent(message=CUT_OFF, code="interrupted")).encode()


async def never_begun(given: core.RunAgentInput) -> AsyncIterator[bytes]:
    encode = EventEncoder().encode
    yield encode(core.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id)).encode()
    yield encode(Translator(given).finished([], is_cancelled=True)).encode()


async def _corrected(
    chats: Chats, user: str, given: core.RunAgentInput, translator: Translator
) -> list[core.Message] | None:
    # CopilotKit shows a person's answer as the call's result, and may send less than it shows.
    if is_copilotkit(given) and (given.resume or translator.has_shown_wrong_text):
        return stored_messages(await chats.past(user, given.thread_id))
    return translator.messages if translator.has_shown_wrong_text else None


def _part(part: Any) -> str | File:
    if isinstance(text := getattr(part, "text", None), str):
        return text
    if isinstance(source := getattr(part, "source", None), core.DataSource):
        name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
        return uploaded(source.value, source.mime_type, name)
    raise HTTPException(422, "A message may hold only text, and files as base64 data.")


def _reply(entry: core.ResumeEntry) -> Reply:
    """Only an explicit yes approves."""
    payload = entry.payload
    if entry.status == "cancelled" or isinstance(payload, bool):
        return Reply(entry.interrupt_id, payload is True and entry.status == "resolved")
    if isinstance(payload, dict) and isinstance(payload.get("approved"), bool):
        # Clients may add fields, but a misspelt edit must not approve the call as it stood.
        if unknown := [n for n in payload.keys() - APPROVAL_FIELDS.keys() if _AN_EDIT.search(n)]:
            raise HTTPException(422, f"An approval has no field {one_line(min(unknown), 40)!r}.")
        reason, edited = str(payload.get("reason") or ""), payload.get("editedArgs")
        return Reply(entry.interrupt_id, payload["approved"], reason, arguments=edited)
    return Reply(
        entry.interrupt_id,
        None,
        payload if isinstance(payload, str) else to_json(payload or "").decode().strip('"'),
    )
