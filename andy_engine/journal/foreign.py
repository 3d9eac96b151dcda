"""Reading a conversation that another application stored, in OpenAI's or Anthropic's format."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import to_json

from andy_engine.journal.messages import (
    AssistantMessage,
    Message,
    Notice,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_tools.attachments import PDF, Attachment, File, Image, apart, checked_attachment
from andy_tools.results import ToolResult
from andy_tools.support.text import clean, one_line

MAX_MESSAGES = 20_000
Json = Mapping[str, Any]
_TEXT = ("text", "input_text", "output_text", "refusal")
_THOUGHT = ("thinking", "redacted_thinking", "reasoning")
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")
_PLAIN_ITEMS = ("reasoning", "compaction", "program")  # the other types of Responses have a "_"
_WITHOUT_CONTENT = {
    *("role", "type", "id", "name", "tool_call_id", "tool_calls", "function_call", "refusal"),
    *("audio", "annotations", "prefix", "reasoning", "reasoning_content", "reasoning_details"),
    *("thinking_blocks", "provider_specific_fields", "extra_content", "tools"),
}
_OPAQUE = ("type", "id", "tool_use_id", "cache_control", "status")


def read_history(messages: Iterable[Any]) -> list[Message]:
    """A result's `call_key` is still the foreign id. Raises ValueError that names the message."""
    if isinstance(messages, str | bytes | Mapping):
        raise TypeError("import_history takes a list of messages, such as a request's `messages`.")
    found: list[Message] = []
    for place, message in enumerate(messages):
        if place == MAX_MESSAGES:
            raise ValueError(f"A history may have {MAX_MESSAGES:,} messages. Import its end.")
        try:
            for each in _read(_plain(message)):
                joins = found and found[-1].kind == each.kind == "assistant"
                found.append(_joined(found.pop(), each) if joins else each)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            problem = one_line(f"it lacks {error}" if type(error) is KeyError else str(error), 200)
            raise ValueError(
                f"Message {place} is not in OpenAI's or Anthropic's format: {problem}."
            ) from None
    return found


def _plain(value: Any) -> Any:
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def _read(message: Json) -> Iterator[Message]:
    role, kind, content = message.get("role"), message.get("type"), message.get("content")
    if role is None and ("_" in str(kind) or kind in _PLAIN_ITEMS):
        yield from _item(message, str(kind))
    elif "content" not in message and (unread := message.keys() - _WITHOUT_CONTENT):
        raise ValueError(f"it has {min(unread)!r} and no 'content'")
    elif (role := str(message["role"]).lower()) in ("system", "developer"):
        if text := _content(content)[0].strip():
            yield Notice("imported", f"An instruction in the earlier conversation: {text}")
    elif role in ("tool", "function"):
        yield _result(message.get("tool_call_id") or message.get("name"), content)
    elif role == "assistant":
        yield _reply(message)
    elif role == "user":
        blocks = _blocks(content)
        for block in (block for block in blocks if block.get("type") == "tool_result"):
            yield _result(block["tool_use_id"], block.get("content"), block.get("is_error"))
        text, attached = _content([b for b in blocks if b.get("type") != "tool_result"])
        if text.strip() or attached:
            yield UserMessage(text, *apart(attached))
    else:
        raise ValueError(f"its role is {role!r}")


def _item(item: Json, kind: str) -> Iterator[Message]:
    """One of Responses, which is no message."""
    if kind in ("function_call", "custom_tool_call"):
        arguments = item["arguments"] if kind == "function_call" else {"input": item["input"]}
        yield AssistantMessage("", (_call(item["call_id"], item["name"], arguments),))
    elif kind in ("function_call_output", "custom_tool_call_output"):
        yield _result(item["call_id"], item["output"])
    elif kind == "reasoning":
        yield AssistantMessage(reasoning=_thought(item))
    else:
        yield AssistantMessage(_described(item))


def _reply(message: Json) -> AssistantMessage:
    blocks, calls = _blocks(message.get("content")), []
    for block in (block for block in blocks if block.get("type") == "tool_use"):
        calls.append(_call(block["id"], block["name"], block.get("input")))
    for call in map(_plain, message.get("tool_calls") or ()):
        function = call.get("function") or call["custom"]
        calls.append(_call(call.get("id"), function["name"], function.get("arguments")))
    if legacy := message.get("function_call"):
        calls.append(_call(legacy["name"], legacy["name"], legacy.get("arguments")))
    thoughts = [_thought(block) for block in blocks if block.get("type") in _THOUGHT]
    thoughts += [message.get(name) or "" for name in ("reasoning_content", "reasoning")]
    said = [block for block in blocks if block.get("type") not in ("tool_use", *_THOUGHT)]
    text = _content(said, "")[0] or clean(message.get("refusal") or "")
    reasoning = "\n\n".join(each for each in thoughts if each and isinstance(each, str))
    return AssistantMessage(text, tuple(calls), reasoning=reasoning)


def _joined(first: Any, second: Any) -> AssistantMessage:
    return AssistantMessage(
        text="\n\n".join(filter(None, (first.text, second.text))),
        tool_calls=first.tool_calls + second.tool_calls,
        reasoning="\n\n".join(filter(None, (first.reasoning, second.reasoning))),
    )


def _thought(block: Json) -> str:
    return _content(block.get("thinking") or block.get("summary"))[0]


def _call(id: object, name: str, arguments: object) -> ToolCall:
    text = arguments if isinstance(arguments, str) else to_json(arguments or {}).decode()
    return ToolCall(str(name), text, id=str(id or ""))


def _result(id: object, content: object, is_error: object = False) -> ToolMessage:
    is_parts = isinstance(content, list) and all(
        isinstance(part, Mapping) and part.get("type") in (*_TEXT, *_MEDIA) for part in content
    )
    is_data = not (is_parts or isinstance(content, str | None))
    text, attached = _content(to_json(content).decode() if is_data else content)
    images, files = apart(attached)
    result = ToolResult(text, images=images, files=files, is_error=bool(is_error))
    return ToolMessage(str(id or ""), result)


def _blocks(content: Any) -> list[Json]:
    parts = content if isinstance(content, list | tuple) else [content] if content else []
    return [{"type": "text", "text": p} if isinstance(p, str) else _plain(p) for p in parts]


def _content(content: object, separator: str = "\n") -> tuple[str, list[Attachment]]:
    texts, attached = [], []
    for block in _blocks(content):
        if block.get("type", "text" if "text" in block else None) in (*_TEXT, "summary_text"):
            texts.append(block.get("text") or block.get("refusal") or "")
        elif block["type"] not in _MEDIA:
            texts.append(f"\n{_described(block)}\n")
        elif isinstance(media := _media(block), str):
            texts.append(media)
        else:
            attached.append(media)
    return clean(separator.join(texts)), attached


def _media(block: Json) -> str | Attachment:
    """Nothing is fetched: what is only at an address, or at the vendor, is named in words."""
    inner = block.get("source") or block.get(block["type"]) or block
    inner = {"url": inner} if isinstance(inner, str) else inner
    name = block.get("title") or inner.get("filename") or ""
    if inner.get("type") in ("text", "content"):
        return _content(inner.get("data") or inner.get("content"))[0]
    given = next((inner[k] for k in ("data", "file_data", "url", "image_url") if inner.get(k)), "")
    if not given or given.startswith(("http:", "https:", "gs:")):
        where = given or inner.get("file_url") or name or "the vendor"
        return f"[An attachment was here, kept at {one_line(where, 500)}]"
    header, _, data = given.rpartition(",")
    media_type = inner.get("media_type") or header.removeprefix("data:").partition(";")[0]
    media_type = f"audio/{inner['format']}" if "format" in inner else media_type or PDF
    try:
        raw = base64.b64decode(data)
        return checked_attachment(
            Image(raw) if "image" in block["type"] else File(raw, media_type, name)
        )
    except ValueError as problem:
        return f"[An attachment was left out: {problem}.]"


def _described(block: Json) -> str:
    """What a vendor's own tool did. Its ciphertext is of no use to another request."""

    def readable(value: Any) -> Any:
        if isinstance(value, Mapping):
            kept = (key for key in value if key not in _OPAQUE and "encrypted" not in key)
            return {key: readable(value[key]) for key in kept}
        return [*map(readable, value)] if isinstance(value, list) else value

    return f"[{block['type']}: {one_line(to_json(readable(block)).decode(), 4000)}]"
