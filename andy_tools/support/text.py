"""Making text from users, models and tools safe to store, send and show."""

import codecs
import difflib
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

SHORTEST_SECRET = 12  # shorter keys are placeholders such as "ollama", and ordinary words
_JOINERS = "\u200c\u200d"  # part of Persian words, and of emoji
_SECRET_NAME = re.compile(
    r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH(?!OR_)|(^|_)(PASS|PAT|DSN)($|_)|^ANDY_", re.I
)
_SECRET_VALUE = re.compile(r"://[^/\s]*:[^/\s]*@|^sk-")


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


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[redacted]")
    return text


def looks_secret(variable: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(variable) or _SECRET_VALUE.search(value))


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence naming the nearest known name, or nothing."""
    nearest = difflib.get_close_matches(name[:100], list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def decode_file(data: bytes) -> str:
    """Decode a small text file as editors save it: with a BOM, in UTF-16 or in cp1252."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def read_text(path: Path, max_bytes: int) -> str:
    """A small file that a person wrote, with LF line ends. ValueError says why there is none."""
    try:
        if path.exists() and not path.is_file():  # opening a pipe would never return
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror})") from None
    if len(data) > max_bytes:
        raise ValueError(f"it is over {max_bytes:,} bytes")
    return decode_file(data).replace("\r\n", "\n").replace("\r", "\n")


def file_named(folder: Path, name: str) -> Path | None:
    """The file called `name`, in any letter case."""
    try:
        if (folder / name).is_file():
            return folder / name
        found = (p for p in folder.iterdir() if p.name.lower() == name.lower() and p.is_file())
        return min(found, default=None)
    except OSError:
        return None
