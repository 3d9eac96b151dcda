"""Edits to TOML that leave every other line as it was.

tomlkit writes the values. It does not hold the document, since it cannot rename a key in place,
and deletes with a table the comment above the next one.
"""

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomlkit
from tomlkit.items import Item

from andy_engine.cli.spelling import normal

Keys = tuple[str, ...]

_PART = re.compile(r"""[A-Za-z0-9_-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'""")
_KEY = re.compile(rf"[ \t\[]*((?:{_PART.pattern})(?:[ \t]*\.[ \t]*(?:{_PART.pattern}))*)")


def value_at(table: Any, keys: Keys) -> Any:
    for key in keys:
        table = table.get(_spelling(table, key)) if isinstance(table, dict) else None
    return table


@dataclass
class _Statement:
    """A header, a key with its value, or a line with neither, which has no `keys`."""

    text: str
    table: Keys
    keys: Keys = ()

    @property
    def is_header(self) -> bool:
        return self.text.lstrip().startswith("[")

    @property
    def key_end(self) -> int:
        return found.end() if (found := _KEY.match(self.text)) else 0

    def is_in(self, keys: Keys) -> bool:
        return bool(self.keys) and _starts(self.keys, keys)

    def holds(self, keys: Keys) -> bool:
        return bool(self.keys) and not self.is_header and _starts(keys, self.keys)

    @property
    def value(self) -> Any:
        return tomllib.loads(f"v{self.text[self.key_end :]}")["v"]

    @value.setter
    def value(self, value: Any) -> None:
        (document := tomlkit.parse(f"v{self.text[self.key_end :]}"))["v"] = _item(value)
        self.text = self.text[: self.key_end] + document.as_string()[1:]


def put(text: str, keys: Keys, value: Any) -> str:
    """None deletes."""
    statements = [*_split(text)]
    if holder := next((each for each in statements if each.holds(keys)), None):
        if inner := keys[len(holder.keys) :]:
            holder.value = _with(holder.value, inner, value)
        elif value is not None:
            holder.value = value
        else:
            statements.remove(holder)
        return _joined(statements)
    statements = _without(statements, keys)
    if value is None:
        return _joined(statements)
    parent = _spelt(statements, keys[:-1])
    siblings = [
        (place, each.table)
        for place, each in enumerate(statements, 1)
        if each.is_in(parent) and len(each.table) <= len(parent)
    ]
    place, table = siblings[-1] if siblings else (_top(statements), parent)
    line = f"{_dotted((*parent[len(table) :], keys[-1]))} = {_item(value).as_string()}\n"
    if parent and not siblings:
        return _appended(_joined(statements), parent, line)
    rest = _joined(statements[place:])
    gap = "\n" * (not siblings and rest[:1] not in ("", "\n"))
    return _ended(_joined(statements[:place])) + line + gap + rest


def rename(text: str, keys: Keys, name: str) -> str:
    for each in (statements := [*_split(text)]):
        place = len(keys) - 1 - (0 if each.is_header else len(each.table))
        if each.is_in(keys) and place >= 0:
            part = [*_PART.finditer(each.text, 0, each.key_end)][place]
            each.text = each.text[: part.start()] + _dotted((name,)) + each.text[part.end() :]
        elif each.holds(keys) and value_at(each.value, inner := keys[len(each.keys) :]) is not None:
            table = value_at(each.value, inner[:-1])
            old = _spelling(table, inner[-1])
            renamed = {name if key == old else key: value for key, value in table.items()}
            each.value = _with(each.value, inner[:-1], renamed)
    return _joined(statements)


def nest(text: str, names: Collection[str], table: Keys) -> str:
    """Moves those top-level keys into a new table, each with the comment on its line."""
    values = {key: value for key, value in tomllib.loads(text).items() if normal(key) in names}
    lines = {s.keys[0]: s.text for s in _split(text) if len(s.keys) == 1 and not s.is_header}
    for key, value in values.items():
        text = put(put(text, (key,), None), (*table, key), value)
        for each in (statements := [*_split(text)]):
            if key in lines and each.is_in((*table, key)) and len(each.table) == len(table):
                each.text = _ended(lines[key])
        text = _joined(statements)
    return text


def _split(text: str) -> Iterator[_Statement]:
    """`text` is valid, so a statement ends at the first line where it can be parsed."""
    table: Keys = ()
    pending = ""
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        is_continued, pending = bool(pending), pending + line
        if is_continued and not re.search(r"\"\"\"|'''|[\]}]", line):
            continue
        try:
            tomllib.loads(pending)
        except tomllib.TOMLDecodeError:
            continue
        statement, pending = _Statement(pending, table), ""
        if found := _KEY.match(statement.text):
            keys = tuple(next(iter(tomllib.loads(f"{p}=0"))) for p in _PART.findall(found[1]))
            statement.keys = keys if statement.is_header else table + keys
            table = statement.table = keys if statement.is_header else table
        yield statement


def _without(statements: list[_Statement], keys: Keys) -> list[_Statement]:
    """Comments on lines of their own stay. The blank line above a header goes with it."""
    kept: list[_Statement] = []
    for each in statements:
        if not each.is_in(keys):
            kept.append(each)
        elif each.is_header and kept and not kept[-1].text.strip():
            kept.pop()
    return kept


def _top(statements: list[_Statement]) -> int:
    """Where the first top-level key goes: above the first header and the comments that touch it."""
    place = next((n for n, each in enumerate(statements) if each.keys), len(statements))
    while 0 < place < len(statements) and statements[place - 1].text.strip():
        place -= 1
    return place


def _spelt(statements: list[_Statement], keys: Keys) -> Keys:
    """`keys` as the file spells them, for `[Models.a]` and `[models.b]` would be two tables."""
    for size in range(len(keys), 0, -1):
        if found := next((each for each in statements if each.is_in(keys[:size])), None):
            return found.keys[:size] + keys[size:]
    return keys


def _with(table: Any, keys: Keys, value: Any) -> Any:
    if not keys:
        return value
    if not isinstance(table, dict):
        return table if value is None else _with({}, keys, value)
    key = _spelling(table, keys[0])
    changed = table | {key: _with(table.get(key), keys[1:], value)}
    return {key: value for key, value in changed.items() if value is not None}


def _item(value: Any) -> Item:
    if isinstance(value, dict):
        (table := tomlkit.inline_table()).update({k: _item(v) for k, v in value.items()})
        return table
    if isinstance(value, str) and "\n" in value.strip():
        with suppress(ValueError):
            lines = tomlkit.string(value, multiline=True)
            if tomllib.loads(f"v = {lines.as_string()}")["v"] == value:
                return lines
    item: Item = tomlkit.item(value)
    return item


def _spelling(table: dict[str, Any], key: str) -> str:
    return next((each for each in table if normal(each) == normal(key)), key)


def _starts(keys: Keys, start: Keys) -> bool:
    return [*map(normal, keys[: len(start)])] == [*map(normal, start)]


def _dotted(keys: Keys) -> str:
    return ".".join(tomlkit.key(key).as_string() for key in keys)


def _joined(statements: list[_Statement]) -> str:
    return "".join(each.text for each in statements)


def _ended(text: str) -> str:
    return text + "\n" * (text[-1:] not in ("", "\n"))


def _appended(text: str, table: Keys, line: str) -> str:
    gap = "\n" * (bool(text.strip()) and not text.endswith("\n\n"))
    return f"{_ended(text)}{gap}[{_dotted(table)}]\n{line}"
