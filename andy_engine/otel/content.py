"""What was said, as the conventions' attributes. They are plain data, not yet redacted."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, assert_never

from andy_engine.context.reading import attachments_of
from andy_engine.journal.messages import (
    AssistantMessage,
    Message,
    Notice,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_engine.runtime.behind import Exchange
from andy_tools.arguments import ArgumentError, parse
from andy_tools.attachments import Attachment

Data = dict[str, Any]


def of_exchange(exchange: Exchange, finish: str) -> Data:
    request, reply = exchange
    found: Data = {"gen_ai.input.messages": _messages(request.messages)}
    if request.system_prompt:
        found["gen_ai.system_instructions"] = _texts("text", request.system_prompt)
    if request.tools:
        found["gen_ai.tool.definitions"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
            }
            for tool in request.tools
        ]
    if reply is not None:
        found["gen_ai.output.messages"] = _answer(reply, finish)
    return found


def of_run(inputs: Sequence[UserMessage], response: str, finish: str) -> Data:
    return {
        "gen_ai.input.messages": _messages(inputs),
        "gen_ai.output.messages": _answer(AssistantMessage(response), finish),
    }


def arguments_of(call: ToolCall) -> Data | str:
    """Parsed, since a secret that JSON has escaped would not be found."""
    written = call.broken_arguments or call.arguments
    try:
        return parse(written)
    except ArgumentError:
        return written


def _answer(reply: AssistantMessage, finish: str) -> list[Data]:
    return [{**_message(reply, {}), "finish_reason": finish}]


def _messages(messages: Sequence[Message]) -> list[Data]:
    replies = (message for message in messages if isinstance(message, AssistantMessage))
    ids = {call.key: call.id for reply in replies for call in reply.tool_calls}
    return [_message(message, ids) for message in messages]


def _message(message: Message, ids: Mapping[str, str]) -> Data:
    match message:
        case UserMessage():
            parts = [*_texts("text", message.text), *_blobs(attachments_of(message))]
            return {"role": "user", "parts": parts}
        case Notice():
            return {"role": "user", "name": "andy", "parts": _texts("text", message.text)}
        case AssistantMessage():
            parts = _texts("reasoning", message.reasoning) + _texts("text", message.text)
            return {"role": "assistant", "parts": [*parts, *map(_call, message.tool_calls)]}
        case ToolMessage(call_key=key, result=result):
            response = {"type": "tool_call_response", "id": ids.get(key), "response": result.text}
            return {"role": "tool", "parts": [response, *_blobs([*result.images, *result.files])]}
        case _:
            assert_never(message)


def _call(call: ToolCall) -> Data:
    arguments = arguments_of(call)
    return {"type": "tool_call", "id": call.id or None, "name": call.name, "arguments": arguments}


def _texts(kind: str, text: str) -> list[Data]:
    return [{"type": kind, "content": text}] if text else []


def _blobs(attachments: Sequence[Attachment]) -> Iterator[Data]:
    """Without their bytes, which every later request would repeat."""
    for attachment in attachments:
        kind = attachment.media_type.partition("/")[0]
        modality = kind if kind in ("image", "audio", "video") else "document"
        yield {"type": "blob", "modality": modality, "mime_type": attachment.media_type}
