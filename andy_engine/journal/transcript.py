"""The journal as versioned JSON text."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from andy_engine.journal.entries import Entry
from andy_tools.support.text import one_line

FORMAT = "andy.transcript"
VERSION = 2
"""Version 2 only adds kinds of entry and optional fields, so version 1 is read as it is."""
MAX_CHARS = 512_000_000
_MENDS: dict[str, Callable[[Any], object]] = {
    "bool_parsing": bool,
    "bool_type": bool,
    "finite_number": lambda _: 0,
    "int_from_float": round,
    "int_parsing": lambda _: 0,
    "int_type": lambda _: 0,
    "string_type": lambda value: "" if value is None else str(value),
}


class TranscriptError(ValueError):
    """The text is not a transcript that this version can restore."""


@cache
def _entries() -> TypeAdapter[list[Entry]]:
    config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", extra="forbid")
    return TypeAdapter(list[Annotated[Entry, Field(discriminator="kind")]], config=config)


def export(entries: Sequence[Entry]) -> str:
    body = _entries().dump_json(list(entries), warnings=False).decode()
    return f'{{"format":"{FORMAT}","version":{VERSION},"entries":{body}}}'


def load(text: str) -> list[Entry]:
    if not isinstance(text, str):
        raise TranscriptError("Pass the text that export_transcript() returned, as a str.")
    if len(text) > MAX_CHARS:
        raise TranscriptError(f"The transcript is over {MAX_CHARS:,} characters.")
    try:
        document = from_json(text.removeprefix("\ufeff"))
    except (ValueError, TypeError) as error:
        raise TranscriptError(f"The transcript is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise TranscriptError("This is not an Andy transcript. Pass export_transcript()'s text.")
    if (version := document.get("version")) not in range(1, VERSION + 1):
        raise TranscriptError(
            f"The transcript has version {one_line(repr(version), 20)}, and this release reads "
            f"up to version {VERSION}. If a newer release wrote it, upgrade andy-engine."
        )
    return _mended(document.get("entries"))


def encode(entry: Entry) -> str:
    """One entry, as a store keeps it."""
    return _entries().serializer.to_json([entry], warnings=False)[1:-1].decode()


def decode(rows: Sequence[str]) -> list[Entry]:
    try:
        entries = _entries().validate_json(text := f"[{','.join(rows)}]")
    except ValidationError as error:
        if error.errors()[0]["type"] == "json_invalid":
            raise _damaged(error) from None
        entries = _mended(from_json(text))
    if len(entries) != len(rows):
        raise TranscriptError("The transcript is damaged: a row does not hold one entry.")
    return entries


def _mended(data: Any) -> list[Entry]:
    """Tools and providers are not held to their types: `is_error` has been 2, and a count 10.5."""
    try:
        return _entries().validate_python(data)
    except ValidationError as error:
        for problem in error.errors():
            if (mend := _MENDS.get(problem["type"])) and {"result", "usage"} & {*problem["loc"]}:
                _mend_at(data, problem["loc"], mend)
    try:
        return _entries().validate_python(data)
    except ValidationError as error:
        raise _damaged(error) from None


def _mend_at(node: Any, place: Sequence[int | str], mend: Callable[[Any], object]) -> None:
    for step in place[:-1]:
        if isinstance(step, int) or node.get("kind") != step:  # a path also names each kind
            node = node[step]
    node[place[-1]] = mend(node[place[-1]])


def _damaged(error: ValidationError) -> TranscriptError:
    problem = error.errors()[0]
    place = ".".join(map(str, ("entries", *problem["loc"])))
    return TranscriptError(
        f"The transcript is damaged at {one_line(place + ': ' + problem['msg'], 300)}."
    )
