"""One error type for every provider, and what each failure means for the run."""

import math
import re
from collections.abc import Iterable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from andy_engine.journal.usage import Usage
from andy_tools.text import clean, one_line, redact

ErrorKind = Literal["transient", "quota", "overflow", "filtered", "rejected"]
MAX_MESSAGE_CHARS = 500
_RETRYABLE = {408, 409, 425, 429}
_QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|credit balance is too low", re.I)
_FILTERED = re.compile(r"content_filter|content_policy_violation|ContentPolicyViolation")
_OVERFLOW = re.compile(
    r"ContextWindowExceeded|maximum (context|prompt|model) length|(prompt|input) (is )?too long"
    r"|(exceed|than).{0,60}(context[_ ](length|size|window|limit)|input tokens)"
    r"|(context[_ ](length|size|window|limit)|input.{0,60}tokens?).{0,60}(exceed|overflow)"
    r"|too many (input )?tokens|reduce the length of the",
    re.I,
)
_N = r"(\d[\d,]{1,11})"
_WINDOW_PATTERNS = (
    rf"n_ctx\W+{_N}",
    rf"> {_N}",
    rf"(?:context|model|prompt)[ _](?:length|size|window|limit)(?: is| of| is only)?[ :(]+{_N}",
    rf"(?:tokens allowed|limit of|maximum of)[ (]+{_N}",
)
_INPUT_PATTERNS = (
    rf"n_prompt_tokens\W+{_N}",
    rf"{_N} (?:in|of|from) (?:the |your )?(?:messages|prompt|text input)",
    rf"(?:too long:|context limit:|resulted in|request has|token count)[ (]+{_N}",
)


class ProviderError(Exception):
    """A failed attempt. `status` is None when no HTTP response came."""

    def __init__(
        self,
        message: str,
        *,
        provider: str = "",
        status: int | None = None,
        retry_after: float | None = None,
        kind: ErrorKind | None = None,
        details: str = "",
    ) -> None:
        self.message = one_line(clean(message), MAX_MESSAGE_CHARS)
        super().__init__(self.message)
        self.provider = provider
        self.status = status
        self.retry_after = retry_after
        self.details = (details or message)[:4000]
        """The whole error object, with codes that the message may lack."""
        self.kind = kind or classify(status, self.details)
        self.usage: Usage | None = None
        """What the provider had reported before it failed."""
        self.may_be_billed = status is None and self.kind == "transient"
        """The model may have worked on the request, although no usage came back."""

    def __str__(self) -> str:
        source = self.provider or "The provider"
        return f"{source} {f'answered {self.status}' if self.status else 'failed'}: {self.message}"


def classify(status: int | None, text: str) -> ErrorKind:
    if status == 402 or _QUOTA.search(text):
        return "quota"
    # A 429 about "too many tokens" is a rate limit, so the status is looked at first.
    if status in _RETRYABLE:
        return "transient"
    if status == 413 or (status in (400, 422, 500) and _OVERFLOW.search(text)):
        return "overflow"
    if status is None or status >= 500:
        return "transient"
    return "filtered" if _FILTERED.search(text) else "rejected"


def from_payload(
    payload: Any,
    *,
    provider: str,
    secrets: Iterable[str],
    status: int | None = None,
    retry_after: float | None = None,
) -> ProviderError:
    """Read an error body or an in-stream error event, whatever its vendor's shape."""
    if isinstance(payload, list) and payload:
        payload = payload[0]
    error = payload.get("error") or payload if isinstance(payload, dict) else payload
    details = redact(str(error), secrets)
    message = details
    if isinstance(error, dict):
        message = redact(str(error.get("message") or error.get("detail") or error), secrets)
        status = status or _status_of(error)
    return ProviderError(
        message.strip() or "no details were given",
        provider=provider,
        status=status,
        retry_after=retry_after,
        details=details,
    )


def _status_of(error: Mapping[str, Any]) -> int | None:
    code = str(error.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return 400 if "invalid_request" in str(error.get("type")) else None


def stated_sizes(error: ProviderError) -> tuple[int | None, int | None]:
    """The window and the input size that an overflow error names, if it does."""

    def first(patterns: Iterable[str]) -> int | None:
        found = (re.search(pattern, error.details, re.I) for pattern in patterns)
        return next((int(match[1].replace(",", "")) for match in found if match), None) or None

    return first(_WINDOW_PATTERNS), first(_INPUT_PATTERNS)


def retry_after_from(headers: Mapping[str, str] | None, now: float) -> float | None:
    """Seconds to wait, from `Retry-After` (seconds or a date) or `retry-after-ms`."""
    lowered = {name.lower(): value for name, value in (headers or {}).items()}
    for name, scale in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        try:
            seconds = float(lowered[name]) * scale
        except KeyError:
            continue
        except ValueError:
            try:
                seconds = parsedate_to_datetime(lowered[name]).timestamp() - now
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None
