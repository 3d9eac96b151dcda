"""JSON as people write it: with comments and trailing commas."""

import json
import re
from pathlib import Path
from typing import Any

from andy_tools.support.text import one_line
from andy_tools.support.text_files import read_text

MAX_FILE_BYTES = 1_000_000
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")


def read_jsonc(path: Path) -> object:
    """A ValueError names the file, the place and the cause."""

    def blank(found: re.Match[str]) -> str:  # lines and columns stay as they were
        return found[0] if found[0][0] == '"' else re.sub(r"[^\n]", " ", found[0])

    try:
        text = read_text(path.expanduser(), MAX_FILE_BYTES).replace("\xa0", " ")
        text = _TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text))
        return json.loads(text, object_pairs_hook=_without_twins) if text.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}, line {error.lineno}, column {error.colno}: {error.msg}."
        ) from None
    except RecursionError:
        raise ValueError(f"{path}: it is nested too deeply.") from None
    except ValueError as problem:
        raise ValueError(f"{path}: {problem}.") from None


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and key not in ("//", "_comment"):
            raise ValueError(f"{one_line(key, 80)!r} is there twice. Remove or rename one")
        found[key] = value
    return found
