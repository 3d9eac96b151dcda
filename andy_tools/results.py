"""What a tool call produces."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, field, replace
from datetime import datetime, timedelta
from typing import Any

from pydantic_core import from_json, to_json

from andy_tools.attachments import Attachment, File, Image, apart, checked_attachment, is_text
from andy_tools.support.clock import Duration, Moment, to_seconds
from andy_tools.support.frozen import frozen
from andy_tools.support.logs import log_failure
from andy_tools.support.plain_data import NoDataError, plain_data
from andy_tools.support.text import clean, map_strings, redact

RAISED = "The tool raised"
"""Marks an exception that a tool did not mean to show."""
DID_RUN = "The call did run, but its result cannot be shown:"
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}@")


@frozen
class ToolResult:
    """The outcome of a tool call. Return one from a tool to give more than a plain value."""

    text: str = ""
    """What the model reads."""
    _: KW_ONLY
    images: Sequence[Image] = ()
    files: Sequence[File] = ()
    is_error: bool = False
    """Whether the model is told that the call failed."""
    outcome_unknown: bool = False
    """The call failed, but may have taken effect or may still do so."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """JSON data for the host. The model never sees it."""
    ends_run: bool = False
    """The text is the run's final answer, so the model is not asked again."""
    raised: str = field(default="", compare=False)
    """The type name of an unexpected exception, or "". Andy sets it; `text` has the message."""

    def __post_init__(self) -> None:
        if self.images != () or self.files != ():
            images, files = apart(given := (*self.images, *self.files))
            if len(images) + len(files) < len(given):
                raise TypeError("ToolResult holds Image and File objects: wrap bytes in Image(...)")
            object.__setattr__(self, "images", images)
            object.__setattr__(self, "files", files)
        for flag in ("is_error", "outcome_unknown", "ends_run"):
            if type(value := getattr(self, flag)) is not bool:  # such as an exit status
                object.__setattr__(self, flag, bool(value))
        if type(self.metadata) is not dict:
            object.__setattr__(self, "metadata", dict(self.metadata or {}))


@frozen(kw_only=True)
class Deferred:
    """Return one from a tool to pause its session until a job ends, or until a time.

    Give the job `context.call_key`, and deliver its result with `session.complete`.
    """

    timeout: Duration | None = None
    """After so long with no result, the model is told that the outcome is unknown."""
    until: Moment | None = None
    """Makes it a timer: a datetime, seconds since the Unix epoch, or a timedelta from now."""
    result: object = None
    """What the model gets when the timer fires."""

    def __post_init__(self) -> None:
        if self.until is not None and self.timeout is not None:
            raise ValueError("Deferred takes `timeout` for a job or `until` for a timer, not both.")
        if self.until is None and self.result is not None:
            raise ValueError("Deferred(result=...) is for a timer, so it needs `until`.")
        if self.timeout is not None and not to_seconds(self.timeout) >= 0:
            raise ValueError("Deferred's timeout cannot be negative.")
        if not (isinstance(self.until, datetime | timedelta | None) or math.isfinite(self.until)):
            raise ValueError("Deferred's `until` must be a time.")


class ToolError(Exception):
    """Raise one from a tool to fail the call with a message for the model.

    `output` is what the tool produced before it failed. The model gets that too.
    """

    def __init__(self, message: str, *, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def failure(message: str, *, output: str = "", outcome_unknown: bool = False) -> ToolResult:
    if outcome_unknown:
        message += (
            " Its outcome is unknown: it may have taken effect, or may still."
            " Check before repeating it."
        )
    if output:
        message += f"\nOutput before the failure:\n{output}"
    return ToolResult(f"Error: {message}", is_error=True, outcome_unknown=outcome_unknown)


def attachments_in(result: ToolResult) -> tuple[Attachment, ...]:
    return (*result.images, *result.files)


def from_exception(error: BaseException, output: str) -> ToolResult:
    # subprocess errors carry their output under the same names as ToolError.
    for name in ("output", "stderr"):
        with suppress(Exception):
            if isinstance(kept := getattr(error, name), str | bytes):
                output += kept if isinstance(kept, str) else kept.decode(errors="replace")
    if isinstance(error, ToolError):
        return failure(_message_of(error), output=output)
    described = _describe(error)
    name = re.split("[:;]", described, maxsplit=1)[0]
    return replace(failure(f"{RAISED} {described}", output=output), raised=name)


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_describe, error.exceptions))
    if isinstance(error, AttributeError) and type(error.obj).__name__ == "Provide":
        return "AttributeError: its service was not injected. The host must wire() its container"
    message = _URL_PASSWORD.sub(r"\1[redacted]@", _message_of(error))
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message cannot be read)"


def from_value(value: object) -> ToolResult:
    """A string stays as it is, so do images and files, and anything else becomes JSON."""
    if type(value) is str:
        return ToolResult(value)
    try:
        if isinstance(value, ToolResult):
            return (
                value if type(value.text) is str else replace(value, text=_as_text(value.text, []))
            )
        parts = value if isinstance(value, list | tuple) else [value]
        if not any(isinstance(part, Attachment) for part in parts):
            parts = [value]
        attached: list[Attachment] = []
        texts = [_as_text(part, attached) for part in parts if not isinstance(part, Attachment)]
        images, files = apart([*parts, *attached])
        return ToolResult("\n".join(texts), images=images, files=files)
    except Exception as error:
        return not_shown(error)


def not_shown(error: Exception) -> ToolResult:
    """The function has returned, so whatever went wrong, the call must not be taken as undone."""
    log_failure("result_not_shown", error)
    if isinstance(error, NoDataError):
        return failure(f"{DID_RUN} {error}. The tool must return text or plain data.")
    return replace(failure(f"{DID_RUN} {RAISED} {_describe(error)}"), raised=type(error).__name__)


def _as_text(value: object, attached: list[Attachment]) -> str:
    """An image or a file inside the value is moved to `attached`."""
    if isinstance(value, str):
        return value

    def set_aside(part: object) -> str | None:
        if not isinstance(part, Attachment):
            return None
        attached.append(part)
        return f"(attached {type(part).__name__.lower()} {len(attached)})"

    data = plain_data(value, set_aside)
    try:
        return to_json(data, fallback=plain_data, inf_nan_mode="strings").decode()
    except ValueError:  # bytes that are no text, or half a surrogate pair
        cleaned = map_strings(data, clean)
        options: dict[str, Any] = {"bytes_mode": "base64", "inf_nan_mode": "strings"}
        return to_json(cleaned, fallback=plain_data, **options).decode()


def as_data(value: object) -> Any:
    """JSON data for any value at all: a tool that has run must not fail over its result's form."""
    try:
        cleaned = map_strings(value, clean)
        return from_json(
            to_json(cleaned, fallback=str, bytes_mode="base64", inf_nan_mode="strings")
        )
    except (ValueError, TypeError, RecursionError):
        return repr(value)


def sanitised(result: ToolResult, secrets: Sequence[str]) -> ToolResult:
    """Return the result in a form that any store and provider accepts, without `secrets`."""
    result = result if type(result.text) is str else from_value(result)
    text = redact(clean(result.text), secrets)
    if text is result.text and not (result.images or result.files or result.metadata):
        return result
    kept = []
    for given in attachments_in(result):
        try:
            kept.append(_without_secrets(checked_attachment(given), secrets))
        except ValueError as problem:
            what = "An image" if isinstance(given, Image) else "A file"
            text = f"{text}\n[{what} was left out: {problem}.]".lstrip("\n")
    images, files = apart(kept)
    metadata = {str(key): as_data(value) for key, value in result.metadata.items()}
    metadata = map_strings(metadata, lambda string: redact(clean(string), secrets))
    return replace(result, text=text, images=images, files=files, metadata=metadata)


def _without_secrets(given: Attachment, secrets: Sequence[str]) -> Attachment:
    if isinstance(given, File) and is_text(given):
        for secret in secrets:
            given = replace(given, data=given.data.replace(secret.encode(), b"[redacted]"))
    return given
