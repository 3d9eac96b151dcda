"""Edits to JSON with comments and trailing commas, which leave the rest of the text as it was."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

Keys = tuple[str, ...]

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


@dataclass
class _Member:
    start: int
    key_end: int
    value_start: int
    end: int


@dataclass
class _Object:
    start: int
    end: int = 0
    members: dict[str, _Member] = field(default_factory=dict)


def parse(text: str) -> Any:
    """A ValueError gives the place and the cause."""
    plain = _TRAILING_COMMA.sub(_blank, _uncommented(text))
    try:
        return json.loads(plain, object_pairs_hook=_without_twins) if plain.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def put(text: str, keys: Keys, value: Any) -> str:
    """None deletes."""
    if not _uncommented(text).strip():
        text = f"{text.rstrip()}\n{{}}\n".lstrip("\n")
    parent, (key, *inner) = _deepest(text, keys)
    member = parent.members.get(key)
    if value is None:
        return text if member is None or inner else _without(text, member)
    for name in reversed(inner):
        value = {name: value}
    if member is None:
        return _added(text, parent, key, value)
    written = _written(value, _indent(text, member.start), _step(text))
    return text[: member.value_start] + written + text[member.end :]


def rename(text: str, keys: Keys, name: str) -> str:
    member = _deepest(text, keys)[0].members[keys[-1]]
    return text[: member.start] + json.dumps(name, ensure_ascii=False) + text[member.key_end :]


def _deepest(text: str, keys: Keys) -> tuple[_Object, Keys]:
    """The last object on the way to `keys`, and the keys that are left."""
    plain = _TRAILING_COMMA.sub(_blank, _uncommented(text))
    found = _object(plain, plain.index("{"))
    while keys[1:] and (member := found.members.get(keys[0])) and plain[member.value_start] == "{":
        found, keys = _object(plain, member.value_start), keys[1:]
    return found, keys


def _object(plain: str, start: int) -> _Object:
    def skip(place: int) -> int:
        return between.end() if (between := _BETWEEN.match(plain, place)) else place

    found, place = _Object(start), skip(start + 1)
    while plain[place] != "}":
        key, key_end = _DECODER.raw_decode(plain, place)
        end = _DECODER.raw_decode(plain, skip(key_end))[1]
        found.members.pop(key, None)  # "//" may repeat, and the last must come last
        found.members[key], place = _Member(place, key_end, skip(key_end), end), skip(end)
    found.end = place
    return found


def _added(text: str, parent: _Object, key: str, value: Any) -> str:
    last = next(reversed(parent.members.values()), None)
    outer, step = _indent(text, parent.start), _step(text)
    body, name = text[: parent.end].rstrip(), json.dumps(key, ensure_ascii=False)
    gap, rest = text[len(body) : parent.end], text[parent.end :]
    has_comma = last is not None and "," in _uncommented(text)[last.end : parent.end]
    if last is not None and not has_comma:
        body = f"{body[: last.end]},{body[last.end :]}"
    if last is not None and "\n" not in text[parent.start : parent.end]:
        return f"{body} {name}: {json.dumps(value, ensure_ascii=False)}{gap}{rest}"
    indent = _indent(text, last.start) if last else outer + step
    line = f"\n{indent}{name}: {_written(value, indent, step)}{',' * has_comma}"
    return body + line + (gap if "\n" in gap else f"\n{outer}") + rest


def _without(text: str, member: _Member) -> str:
    plain = _uncommented(text)
    before, after = text[: member.start], text[member.end :]
    if comma := re.match(r"\s*,", plain[member.end :]):
        after = after[: comma.end() - 1] + after[comma.end() :]
    elif (previous := plain[: member.start].rstrip()).endswith(","):
        before = before[: len(previous) - 1] + before[len(previous) :]
    if re.search(r"\n[ \t]*\Z", before) and re.match(r"[ \t]*\n", after):  # its line goes too
        return before.rstrip(" \t") + after.partition("\n")[2]
    return before + after.lstrip(" ")


def _written(value: Any, indent: str, step: str) -> str:
    if not (isinstance(value, dict) and value):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + step
    lines = (f"{inner}{_written(k, '', '')}: {_written(v, inner, step)}" for k, v in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _indent(text: str, place: int) -> str:
    line = text[text.rfind("\n", 0, place) + 1 : place]
    return line[: len(line) - len(line.lstrip())]


def _step(text: str) -> str:
    return found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "


def _uncommented(text: str) -> str:
    return _COMMENT.sub(_blank, text.replace("\xa0", " "))


def _blank(found: re.Match[str]) -> str:
    """Every other character keeps its place."""
    return found[0] if found[0][0] == '"' else re.sub(r"[^\n]", " ", found[0])


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and key not in ("//", "_comment"):
            raise ValueError(f"{key[:80]!r} is there twice")
        found[key] = value
    return found
