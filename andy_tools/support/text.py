"""Making text from users, models and tools safe to store, send and show."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Any

SHORTEST_SECRET = 12  # shorter keys are placeholders such as "ollama", and ordinary words
_JOINERS = "\u200c\u200d"  # part of Persian words, and of emoji
_SECRET_NAME = re.compile(
    r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH(?!OR_)|(^|_)(PASS|PAT|DSN)($|_)|^ANDY_", re.I
)
_SECRET_VALUE = re.compile(r"://[^/\s]*:[^/\s]*@|^sk-")
_SECRET_FIELD = re.compile(
    r"authorization|headers|secret(?!ar)|passw|credential|(api|access).?key"
    r"|(^|auth|access|api|session|bearer).?token$",
    re.I,
)


def clean(text: str) -> str:
    """Replace NULs and lone surrogates, which databases and providers refuse."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            # The detour also rejoins a surrogate pair that arrived in two stream chunks.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd") if "\0" in text else text


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Copy JSON-like data with `change` applied to every string, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(k, change): map_strings(v, change) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else (text[: limit - 1] + "…" if limit > 0 else "")


def one_line(text: str, limit: int) -> str:
    """A bounded excerpt with no line breaks or terminal control codes."""
    words = " ".join(text[: 4 * limit].split())
    if not words.isprintable():
        words = "".join(c if c.isprintable() or c in _JOINERS else "\ufffd" for c in words)
    return shorten(words + "…" if len(text) > 4 * limit else words, limit)


def quoted(text: str) -> str:
    """A Markdown quotation, so that no line of it can pass for one of ours."""
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[redacted]")
    return text


def looks_secret(variable: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(variable) or _SECRET_VALUE.search(value))


def without_secrets(data: Any, is_secret: bool = False) -> Any:
    """JSON data for a vendor, less the text that its name or its form marks as a secret."""
    if isinstance(data, dict):
        marked = {name: is_secret or bool(_SECRET_FIELD.search(name)) for name in data}
        return {name: without_secrets(value, marked[name]) for name, value in data.items()}
    if isinstance(data, list):
        return [without_secrets(each, is_secret) for each in data]
    if isinstance(data, str) and (
        is_secret or (len(data) >= SHORTEST_SECRET and _SECRET_VALUE.search(data))
    ):
        return "[redacted]"
    return data


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence naming the nearest known name, or nothing."""
    nearest = difflib.get_close_matches(name[:100], list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
