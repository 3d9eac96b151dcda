"""A tokenizer-free estimate of size. Its unit, weight, is about one token."""

import string
from collections.abc import Callable, Iterable
from functools import lru_cache

from pydantic_core import to_json

from andy_engine.context.file_sizes import binary_weight
from andy_engine.journal.messages import AssistantMessage, Message, Notice, ToolMessage, UserMessage
from andy_tools.attachments import File, is_text
from andy_tools.tool import Tool

IMAGE_WEIGHT = 1600
_FRAMING = 10  # role markers and separators around a message, a call or a tool
_EIGHTHS = {string.ascii_lowercase: 2, string.ascii_uppercase: 4, string.digits: 7, " ": 1}


def _eighths(byte: int) -> int:
    listed = (eighths for chars, eighths in _EIGHTHS.items() if chr(byte) in chars)
    return next(listed, 3 if byte > 127 else 6)


# Each byte maps to one with a bit set per eighth of a token, so that C code can do the sum.
_AS_BITS = bytes((1 << _eighths(byte)) - 1 for byte in range(256))


def text_weight(text: str | bytes) -> int:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return (int.from_bytes(data.translate(_AS_BITS)).bit_count() + 7) // 8


def within_weight(render: Callable[[int], str], chars: int, weight: float) -> str:
    """Render with at most `chars` characters, and with fewer until the text is light enough."""
    text = render(chars)
    while chars > 0 and text_weight(text) > weight:
        text = render(chars := min(chars, len(text)) * 9 // 10)
    return text


def message_weight(message: Message) -> int:
    match message:
        case ToolMessage(result=result):
            weight = _FRAMING + text_weight(result.text) + IMAGE_WEIGHT * len(result.images)
            return weight + sum(map(_file_weight, result.files)) if result.files else weight
        case AssistantMessage():
            weight = _FRAMING + text_weight(message.text)
            for call in message.tool_calls:
                weight += _FRAMING + text_weight(f"{call.name}{call.arguments}{call.id[:40] * 2}")
            for part in message.parts:
                if part.kind in ("reasoning", "other"):  # mostly ciphertext, billed as its source
                    weight += len(to_json(part.native)) // 4
            return weight + (text_weight(to_json(message.extras)) if message.extras else 0)
        case UserMessage():
            weight = _FRAMING + text_weight(message.text) + IMAGE_WEIGHT * len(message.images)
            return weight + sum(map(_file_weight, message.files))
        case Notice():
            return _FRAMING + text_weight(message.text)


def _file_weight(file: File) -> int:
    return 2 * _FRAMING + (text_weight(file.data) if is_text(file) else binary_weight(file))


def fixed_weight(system_prompt: str, tools: Iterable[Tool]) -> int:
    """What every request carries, whatever the conversation."""
    schemas = sum([_FRAMING + _schema_weight(tool.declaration) for tool in tools])
    return _FRAMING + text_weight(system_prompt) + schemas


_schema_weight = lru_cache(maxsize=4096)(text_weight)
