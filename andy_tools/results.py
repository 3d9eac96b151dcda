"""What a tool call produces."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field, replace
from datetime import datetime, timedelta
from typing import Any

from pydantic_core import from_json, to_json

from andy_tools.attachments import Image, checked
from andy_tools.support.clock import Duration, Moment, to_seconds
from andy_tools.support.frozen import frozen
from andy_tools.support.text import clean, map_strings, redact

RAISED = "The tool raised"
"""Marks an exception that a tool did not mean to show."""
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}@")


@frozen
class ToolResult:
    """Return one from a tool to give more than a value."""

    text: str = ""
    _: KW_ONLY
    images: Sequence[Image] = ()
    is_error: bool = False
    outcome_unknown: bool = False
    """The call failed, but may have taken effect or may still do so."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """JSON data for the host. The model never sees it."""
    ends_run: bool = False
    """The text is the run's final answer, so the model is not asked again."""
    raised: str = field(default="", compare=False)
    """The type of an exception that the tool did not mean to show. `text` quotes its message."""

    def __post_init__(self) -> None:
        if not isinstance(self.images, tuple):
            object.__setattr__(self, "images", tuple(self.images))
        if self.images and not all(isinstance(image, Image) for image in self.images):
            raise TypeError("ToolResult.images holds Image objects: wrap bytes in Image(...)")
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
    """Raise from a tool to give the model this message, and the output so far, as a failure."""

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


def from_exception(error: BaseException, output: str) -> ToolResult:
    # subprocess errors carry their output under the same names as ToolError.
    for name in ("output", "stderr"):
        kept = getattr(error, name, None)
        if isinstance(kept, str | bytes):
            output += kept if isinstance(kept, str) else kept.decode(errors="replace")
    if isinstance(error, ToolError):
        return failure(str(error), output=output)
    described = _URL_PASSWORD.sub(r"\1[redacted]@", _describe(error))
    name = re.split("[:;]", described, maxsplit=1)[0]
    return replace(failure(f"{RAISED} {described}", output=output), raised=name)


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_describe, error.exceptions))
    if isinstance(error, AttributeError) and type(error.obj).__name__ == "Provide":
        return "AttributeError: its service was not injected. The host must wire() its container"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def from_value(value: object) -> ToolResult:
    """A string stays as it is, images stay images, and anything else becomes JSON."""
    if isinstance(value, ToolResult):
        return value
    if isinstance(value, Image):
        return ToolResult(images=(value,))
    if isinstance(value, list | tuple) and any(isinstance(item, Image) for item in value):
        text = "\n".join(_as_text(item) for item in value if not isinstance(item, Image))
        return ToolResult(text, images=[item for item in value if isinstance(item, Image)])
    return ToolResult(_as_text(value))


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return to_json(value, fallback=str, inf_nan_mode="strings").decode()
    except ValueError:
        return to_json(as_data(value), inf_nan_mode="strings").decode()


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
    text = redact(clean(_as_text(result.text)), secrets)
    if text is result.text and result.images == () and not result.metadata:
        return result
    images = []
    for image in result.images:
        try:
            images.append(checked(image))
        except ValueError as problem:
            text = f"{text}\n[An image was left out: {problem}.]".lstrip("\n")
    metadata = {str(key): as_data(value) for key, value in result.metadata.items()}
    metadata = map_strings(metadata, lambda string: redact(clean(string), secrets))
    return replace(result, text=text, images=images, metadata=metadata)
