"""A conversation in some wire format, with each message converted once."""

import base64
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from andy_engine.journal.messages import (
    AssistantMessage,
    Message,
    Notice,
    ReplyPart,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_engine.llm.provider import ModelProfile, ModelRequest, takes_file
from andy_engine.llm.vendors import Vendor
from andy_tools.attachments import Attachment, File, is_text, label_of
from andy_tools.results import ToolResult
from andy_tools.support.text import clean
from andy_tools.support.text_files import decode_file
from andy_tools.tool import VALID_NAME

Json = dict[str, Any]
Piece = tuple[ReplyPart, str | ToolCall]
"""A part of a reply, with the text or the call that it stands for."""

_TEXT, _CALL = ReplyPart("text"), ReplyPart("call")


class History(ABC):
    """A subclass says how its format writes each kind of message.

    Some models sign their thinking together with everything before it, and refuse it after any
    other prefix. With `is_bound`, each reply is sealed with a digest of the request that it
    answered, and goes back as it came only while the same prefix stands before it.
    """

    def __init__(
        self,
        origin: str,
        finish: Callable[[Json], Any],
        *,
        is_bound: bool = False,
        habits: Vendor = Vendor(),  # noqa: B008
        profile: ModelProfile = ModelProfile(""),  # noqa: B008
    ) -> None:
        self._origin = origin
        self._finish = finish
        self._is_bound = is_bound
        self._habits, self._profile = habits, profile
        self._restart(None)

    def _restart(self, preamble: tuple[object, ...] | None) -> None:
        self._preamble = preamble
        self._source: tuple[Message, ...] = ()
        self._converted: list[Any] = []
        self._last: Json | None = None
        self._open: dict[str, tuple[str, str]] = {}
        """The wire id and name of each call that still lacks its result."""
        self.prefix = hashlib.sha256(to_json(preamble)).digest() if preamble else b""
        """A digest of all that has been converted. Empty unless bound."""
        self.turn_has_thinking = True
        """False while the model is in a tool loop whose opening reply has no thinking."""
        self._turn_has_reply = False

    def convert(self, request: ModelRequest) -> list[Any]:
        """What `finish` makes of each wire message. The list is kept, and any change lasts."""
        messages, known = request.messages, len(self._source)
        if self._is_bound and self._preamble != (preamble := _preamble(request)):
            self._restart(preamble)
        elif messages[:known] != self._source:
            self._restart(self._preamble)
        # The last one is written again, since the next may have to join it.
        tail = [self._last] if self._last is not None else []
        for message in messages[len(self._source) :]:
            for wire in self._wire(message):
                if self._is_bound:
                    self.prefix = hashlib.sha256(self.prefix + to_json(wire)).digest()
                if tail and (joined := self._joined(tail[-1], wire)) is not None:
                    tail[-1] = joined
                else:
                    tail[-1:] = [self._followed(tail[-1]), wire] if tail else [wire]
        self._converted[-1:] = map(self._finish, tail)
        self._source, self._last = messages, tail[-1] if tail else None
        return self._converted

    @abstractmethod
    def _user(self, text: str, attached: Sequence[Attachment]) -> Iterator[Json]: ...

    @abstractmethod
    def _assistant(self, message: AssistantMessage, is_native: bool) -> Iterator[Json]:
        """`is_native` allows the opaque fields: this endpoint made them, and they still hold."""

    @abstractmethod
    def _result(self, result: ToolResult, call_id: str, name: str) -> Iterator[Json]: ...

    def _notice(self, text: str, topic: str) -> Iterator[Json]:
        return self._user(text, ())

    def _joined(self, last: Json, following: Json) -> Json | None:
        """The two as one message, if the format wants them so. Neither may be changed."""
        return None

    def _followed(self, last: Json) -> Json:
        """The message as it must stand once another comes after it."""
        return last

    def _wire(self, message: Message) -> Iterator[Json]:
        match message:
            case ToolMessage():
                if (result := message.result).files:
                    text, files = self._with_files(result.text, result.files)
                    result = replace(result, text=text, files=files)
                return self._result(result, *self._open.pop(message.call_key))
            case AssistantMessage():
                is_native = self._is_native(message)
                if not (is_native or message.tool_calls or message.text.strip()):
                    return iter(())  # another vendor paused before it had said anything
                if not self._turn_has_reply:
                    self.turn_has_thinking = is_native and _has_thinking(message)
                self._turn_has_reply = bool(message.tool_calls)
                self.turn_has_thinking |= not message.tool_calls
                for call in message.tool_calls:
                    self._open[call.key] = self._id_of(call, message), _safe_name(call.name)
                return self._assistant(message, is_native)
            case UserMessage():
                text, files = self._with_files(message.text, message.files)
                return self._user(text, (*message.images, *files))
            case Notice():
                return self._notice(f"[System notice] {message.text}", message.topic)

    def _with_files(self, text: str, files: Sequence[File]) -> tuple[str, list[File]]:
        """A text file joins the text. So does word of one that this model cannot take."""
        paragraphs, kept = [text] if text else [], []
        for file in files:
            if is_text(file):
                body = clean(decode_file(file.data))
                paragraphs.append(f"[The file {label_of(file)}:]\n{body}\n[End of the file]")
            elif takes_file(self._profile, file):
                kept.append(file)
            else:
                paragraphs.append(f"[A file {label_of(file)} is here, and you cannot read it.]")
        return "\n\n".join(paragraphs), kept

    def _is_native(self, message: AssistantMessage) -> bool:
        if message.origin != self._origin or (message.parts and not _parts_fit(message)):
            return False
        is_sealed = self._is_bound or message.parts
        return not is_sealed or message.seal == seal(self.prefix, message.text)

    def _id_of(self, call: ToolCall, message: AssistantMessage) -> str:
        if message.origin == self._origin or self._habits.call_id.fullmatch(call.id):
            return call.id
        return hashlib.sha256(call.id.encode()).hexdigest()[:9]


def seal(prefix: bytes, text: str) -> str:
    return hashlib.sha256(prefix + text.encode(errors="replace")).hexdigest()[:16]


def pieces(message: AssistantMessage, is_native: bool) -> list[Piece]:
    """A reply in its own order or, for another endpoint, its text and then its calls."""
    if not (is_native and message.parts):
        text: list[Piece] = [(_TEXT, message.text)] if message.text.strip() else []
        return text + [(_CALL, call) for call in message.tool_calls]
    found: list[Piece] = []
    calls, start = iter(message.tool_calls), 0
    for part in message.parts:
        end = start + part.chars
        found.append((part, next(calls) if part.kind == "call" else message.text[start:end]))
        start = end
    while found[-1][0].kind == "reasoning":  # vendors refuse reasoning that led to nothing
        del found[-1]
    return found


def result_text(result: ToolResult) -> str:
    below = "image" if result.images else "file" if result.files else None
    text = result.text or (f"(see the {below} below)" if below else "(no output)")
    return f"Error: {text}" if result.is_error and not text.startswith("Error") else text


def in_base64(image: Attachment) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Attachment) -> str:
    return f"data:{image.media_type};base64,{in_base64(image)}"


def filename(file: File) -> str:
    """OpenAI needs one, and goes by its ending."""
    import mimetypes

    ending = mimetypes.guess_extension(file.media_type) or ""
    return (
        file.name
        if file.name.lower().endswith(ending) and file.name
        else f"{file.name or 'file'}{ending}"
    )


def _preamble(request: ModelRequest) -> tuple[object, ...]:
    """An output schema belongs here, since it may be sent as a tool or in the system prompt."""
    schema = (request.extra_body or {}).get("response_format")
    tools = [tool.declaration for tool in request.tools]
    return request.system_prompt, [*tools, *request.provider_tools], schema


def _has_thinking(message: AssistantMessage) -> bool:
    return bool(message.extras) or any(part.kind == "reasoning" for part in message.parts)


def _parts_fit(message: AssistantMessage) -> bool:
    """False once a hook has added or removed a call."""
    return sum(part.kind == "call" for part in message.parts) == len(message.tool_calls)


def _safe_name(name: str) -> str:
    """A name that the model made up must not poison the history."""
    if VALID_NAME.fullmatch(name):
        return name
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unnamed"
