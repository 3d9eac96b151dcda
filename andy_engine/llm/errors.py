"""One error type for every provider, and what each failure means for the run."""

import math
import re
from collections.abc import Iterable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from andy_engine.journal.usage import Usage
from andy_tools.support.text import clean, one_line, redact

ErrorKind = Literal["transient", "quota", "overflow", "filtered", "rejected"]
MAX_MESSAGE_CHARS = 500
_RETRYABLE = {408, 409, 425, 429}
_QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|credit balance is too low", re.I)
_FILTERED = re.compile(r"content_filter|policy_violation|ContentPolicyViolation|bio_policy")
_BAD_GENERATION = re.compile(r"tool_use_failed|output_parse_failed|json_validate_failed")
_STALE_REASONING = re.compile(
    r"signature|thinking`? block|redacted_thinking|encrypted[ _]content|type 'reasoning'"
    r"|'reasoning' item",
    re.I,
)
_WAIT_IN_BODY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")
_STATUS_BY_NAME = {
    r"overloaded": 529,
    r"rate_limit": 429,
    r"authentication": 401,
    r"permission": 403,
    r"invalid_|context_length|policy|content_filter|image_": 400,
}
_FIXES = {
    r"tools with reasoning_effort are not supported": (
        "This model cannot both reason and call tools on chat completions. Set provider='openai' "
        "if the server has the Responses API, or else thinking='off'."
    ),
    r"must be verified to generate reasoning summaries": (
        "To do without summaries, set extra_body={'reasoning': {'summary': None}}."
    ),
}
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
    """A request to a model failed. A run that it stops has it as `result.provider_error`.

    A provider of your own raises it. With no `kind`, that is worked out from `status` and the
    wording.
    """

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
        """What went wrong, on one line of at most 500 characters."""
        super().__init__(self.message)
        self.provider = provider
        """The name of the provider, such as "anthropic"."""
        self.status = status
        """The HTTP status, or None if no response came."""
        self.retry_after = retry_after
        """The seconds that the provider asked to be left alone, if it said."""
        self.details = (details or message)[:4000]
        """The whole error object, with codes that the message may lack."""
        self.kind = kind or classify(status, self.details)
        """What the failure means for the run.

        - "transient": the request is sent again, and then to a fallback.
        - "quota": the account has run out, so the request goes to a fallback.
        - "overflow": the request was too long, so it is made smaller.
        - "filtered": the provider's filter refused it.
        - "rejected": the same request would fail again.
        """
        self.usage: Usage | None = None
        """What the provider had reported before it failed."""
        self.may_be_billed = status is None and self.kind == "transient"
        """The model may have worked on the request, although no usage came back."""

    def __str__(self) -> str:
        source = self.provider or "The provider"
        return f"{source} {f'answered {self.status}' if self.status else 'failed'}: {self.message}"


def is_about_reasoning(error: ProviderError) -> bool:
    """The request was refused over reasoning that was sent back, such as another account's."""
    return error.kind == "rejected" and bool(_STALE_REASONING.search(error.details))


def classify(status: int | None, text: str) -> ErrorKind:
    if status == 402 or _QUOTA.search(text):
        return "quota"
    # A 429 about "too many tokens" is a rate limit, so the status is looked at first.
    if status in _RETRYABLE or _BAD_GENERATION.search(text):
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
        message = redact(_message_of(error), secrets)
        status = status or _status_of(error)
    if retry_after is None and (wait := _WAIT_IN_BODY.search(details)):
        retry_after = float(wait[1])
    fixes = [fix for pattern, fix in _FIXES.items() if re.search(pattern, details)]
    return ProviderError(
        " ".join([*fixes, message]).strip() or "no details were given",
        provider=provider,
        status=status,
        retry_after=retry_after,
        details=details,
    )


def _message_of(error: Mapping[str, Any]) -> str:
    message = str(error.get("message") or error.get("detail") or error)
    match error:
        case {"metadata": {"raw": inner}} if inner:  # OpenRouter's own words say nothing
            return f"{message}: {inner}"
    return message


def _status_of(error: Mapping[str, Any]) -> int | None:
    """For an error inside a stream, which has no status of its own."""
    code = str(error.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    names = f"{code} {error.get('type')}"
    return next((s for pattern, s in _STATUS_BY_NAME.items() if re.search(pattern, names)), None)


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
