"""Journalling a session's request, in a size that follows what changed and not the request."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from os.path import commonprefix
from typing import Any, Literal

from pydantic_core import from_json, to_json

from andy_engine.context.sent import likeness
from andy_engine.journal import transcript
from andy_engine.journal.messages import Message, Notice
from andy_engine.journal.sent import Piece, Requested, Span
from andy_engine.llm.provider import ModelRequest
from andy_engine.runtime.run import Run
from andy_tools.results import as_data
from andy_tools.support.text import clean, map_strings, without_secrets

_FRAME = attrgetter("system_prompt", "max_output_tokens", "cache_key", "tool_choice")
_UNSTORABLE = Notice("unrecorded", "[A hook put a message here that could not be stored.]")


@dataclass(slots=True)
class _Last:
    """What this process knows of the last request, beyond the journal."""

    frame: object = None
    was_plain: bool = False
    """It was the view, with no fields of the host's own."""
    was_rewritten: bool = False
    rewritten: tuple[Message, ...] | None = None
    """The latest that were not the view, still with their secrets."""


def record_request(run: Run, request: ModelRequest) -> None:
    conversation = run.conversation
    view, sent = conversation.view, conversation.sent
    last = conversation.memo.get(_Last) or conversation.memo.setdefault(_Last, _Last())
    is_view = request.messages is view.messages or request.messages == view.messages
    is_plain = is_view and request.extra_body is None and not request.provider_tools
    frame = _FRAME(request), tuple(request.tools)  # a copy, since a hook may change its own list
    is_same_frame = frame == last.frame
    if is_plain and last.was_plain and is_same_frame:
        return

    def safe(text: str) -> str:
        return run.redacted(clean(text))

    fields = {
        "tools": [tool.name for tool in request.tools],
        "max_output_tokens": request.max_output_tokens,
        "extra_body": _without_secrets(request.extra_body, safe),
        "cache_key": request.cache_key,
        "tool_choice": request.tool_choice,
        "provider_tools": _without_secrets(request.provider_tools, safe),
        "max_result_chars": view.max_result_chars,
    }
    changed = {name: value for name, value in fields.items() if sent.fields.get(name) != value}
    pieces = None
    if not is_view:
        earlier = sent.rewritten if last.rewritten is None else last.rewritten
        pieces = tuple(_pieces(request.messages, view.messages, earlier, safe))
        last.rewritten = tuple(request.messages)
    new, prompt, kept = [], "", None
    if not is_same_frame:
        listed = b",".join([tool.declaration for tool in request.tools]).decode()
        declared = from_json(f"[{safe(listed)}]")
        new = [each for each in declared if sent.declarations.get(each["name"]) != each]
        prompt, kept = _spliced(sent.prompt, safe(request.system_prompt))
    entry = Requested(
        prompt=prompt,
        prompt_kept=kept,
        declarations=to_json(new).decode() if new else "",
        fields=changed,
        messages=pieces,
    )
    # A turn that goes back to the view after a refusal must say so, even if nothing else changed.
    if kept or new or changed or pieces is not None or last.was_rewritten:
        run.record(entry)
    last.frame, last.was_plain, last.was_rewritten = frame, is_plain, pieces is not None


def _spliced(old: str, new: str) -> tuple[str, tuple[int, int] | None]:
    if old == new:
        return "", None
    head = len(commonprefix([old, new]))  # noqa: RUF071 (characters are what is wanted)
    tail = len(commonprefix([old[head:][::-1], new[head:][::-1]]))  # noqa: RUF071
    return new[head : len(new) - tail], (head, tail)


def _pieces(
    messages: Sequence[Message],
    view: Sequence[Message],
    earlier: Sequence[Message],
    safe: Callable[[str], str],
) -> Iterator[Piece]:
    """At each place, the longest run that either source has, or else the message itself."""
    sources: dict[Literal["view", "earlier"], Sequence[Message]] = {
        "view": view,
        "earlier": earlier,
    }
    places: dict[Hashable, list[tuple[Literal["view", "earlier"], int]]] = {}
    for name, source in sources.items():
        for place, message in enumerate(source):
            places.setdefault(likeness(message), []).append((name, place))
    at = 0
    while at < len(messages):
        spans = (
            Span(name, start, start + _matching(sources[name], start, messages, at))
            for name, start in places.get(likeness(messages[at]), ())
        )
        best = max(spans, key=lambda span: span.end - span.start, default=Span("view", 0, 0))
        yield best if best.end > best.start else _storable(messages[at], safe)
        at += best.end - best.start or 1


def _matching(source: Sequence[Message], start: int, messages: Sequence[Message], at: int) -> int:
    most = min(len(source) - start, len(messages) - at)
    pairs = ((n, source[start + n], messages[at + n]) for n in range(most))
    return next((n for n, a, b in pairs if a is not b and a != b), most)


def _storable(message: Message, safe: Callable[[str], str]) -> Any:
    """A hook's message has met none of the journal's checks, and must not end the run."""
    try:
        if message.kind != "tool":
            message = replace(message, text=clean(message.text))
        data = map_strings(from_json(transcript.encode(message)), safe)
        return transcript.decode([to_json(data).decode()])[0]
    except (ValueError, TypeError):
        return _UNSTORABLE


def _without_secrets(value: object, safe: Callable[[str], str]) -> Any:
    return map_strings(without_secrets(as_data(value)), safe) if value else None
