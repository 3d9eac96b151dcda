"""The journal as versioned JSON text."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from andy_engine.journal.entries import Entry
from andy_tools.support.text import one_line

FORMAT = "andy.transcript"
VERSION = 2
"""Version 2 only adds kinds of entry and optional fields, so version 1 is read as it is."""
MAX_CHARS = 512_000_000
_ROWS_AT_ONCE = 1000


class TranscriptError(ValueError):
    """The text is not a transcript that this version can restore."""


@cache
def _entries() -> TypeAdapter[list[Entry]]:
    config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", extra="forbid")
    return TypeAdapter(list[Annotated[Entry, Field(discriminator="kind")]], config=config)


def export(entries: Sequence[Entry]) -> str:
    body = _entries().dump_json(list(entries)).decode()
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
    try:
        return _entries().validate_python(document.get("entries"))
    except ValidationError as error:
        raise _damaged(error) from None


def encode(entry: Entry) -> str:
    """One entry, as a store keeps it."""
    return _entries().dump_json([entry])[1:-1].decode()


def decode(rows: Sequence[str]) -> list[Entry]:
    entries: list[Entry] = []
    try:
        for start in range(0, len(rows), _ROWS_AT_ONCE):  # in pieces, so other threads get to run
            entries += _entries().validate_json(
                f"[{','.join(rows[start : start + _ROWS_AT_ONCE])}]"
            )
    except ValidationError as error:
        raise _damaged(error) from None
    if len(entries) != len(rows):
        raise TranscriptError("The transcript is damaged: a row does not hold one entry.")
    return entries


def _damaged(error: ValidationError) -> TranscriptError:
    problem = error.errors()[0]
    place = ".".join(map(str, ("entries", *problem["loc"])))
    return TranscriptError(
        f"The transcript is damaged at {one_line(place + ': ' + problem['msg'], 300)}."
    )
