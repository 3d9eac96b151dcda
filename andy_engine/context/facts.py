"""The identifiers and short values in a text: what a model copies into its later calls."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from pydantic_core import from_json

MAX_FACTS = 150
_MAX_VALUE_CHARS = 48
_MAX_TOKEN_CHARS = 200
_MAX_LEAVES = 1000
_SCANNED_CHARS = 4000  # of each end of a long text
_IN_TOKEN = r"""[^\s"`*<>()\[\]{}|\\,;\u2010-\u206f\u3000-\u9fff\uff00-\uffef]"""
# Digits in groups stay together, so that a hook that redacts such a number still sees it.
_TOKEN = re.compile(rf"(?:{_IN_TOKEN}|(?<=\d),(?=\d\d\d\b)|(?<=\d\d) (?=\d\d+(?![\w:/-])))+")
_SECRET_KEY = re.compile(r"(?i)passw|secret|api.?key|authorization|(?<!page.)(?<!page)token$")
_MARKED = re.compile(r"\d|\w[_@/]\w|\w\.\w\w|[a-z][A-Z]|^[A-Z]{4,}$")
_QUANTITY = re.compile(r"[-$#]?[\d.,]+%?|\d\d?:\d\d.*|\d{4}-\d\d-\d\dT.*")
_LABELLED = re.compile(r"(?m)^[ \t*-]{0,8}([^\W\d][\w ]{0,30})\**[:=]\** +(\S.{0,47})$")


class Fact(NamedTuple):
    key: str
    value: str
    rank: int
    """0 for an identifier or a name, 1 for a word or a choice, 2 for a quantity or a time."""


def facts_in(text: str) -> list[Fact]:
    """Each value once, the likeliest to be needed first."""
    try:
        data = from_json(text) if text.lstrip()[:1] in ("{", "[") else text
    except ValueError:
        data = text
    found: dict[str, Fact] = {}
    for fact in islice(_walk("", data), _MAX_LEAVES):
        if not _SECRET_KEY.search(fact.key):
            found.setdefault(fact.value, fact)
    return sorted(found.values(), key=lambda fact: fact.rank)[:MAX_FACTS]


def listed(facts: Iterable[Fact]) -> str:
    """On one line, as `key=value, value; key=value`."""
    by_key: dict[str, list[str]] = {}
    for fact in facts:
        by_key.setdefault(fact.key, []).append(fact.value)
    return "; ".join(f"{key}{'=' * bool(key)}{', '.join(v)}" for key, v in by_key.items())


def _walk(key: str, value: object) -> Iterator[Fact]:
    if isinstance(value, dict):
        for name, inner in value.items():
            if re.search(r"\d\d", name):  # a table that is keyed by identifiers or dates
                yield from _walk(key, name)
                yield from _walk(key, inner)
            else:
                yield from _walk(name if name.isprintable() and len(name) <= 30 else "", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _walk(key, inner)
    elif isinstance(value, str) and not (key and len(value) <= _MAX_VALUE_CHARS):
        yield from _in_prose(key, value)
    elif (
        isinstance(value, str | int | float) and (text := str(value)).strip() and text.isprintable()
    ):
        yield Fact(key, text, _rank(key, text))


def _in_prose(key: str, text: str) -> Iterator[Fact]:
    if len(text) > 2 * _SCANNED_CHARS:
        head, tail = text[:_SCANNED_CHARS], text[-_SCANNED_CHARS:]
        text = head.rpartition(" ")[0] + " …\n" + tail.partition(" ")[2]
    for name, value in _LABELLED.findall(text):
        if (value := value.strip()).isprintable():
            yield Fact(name.strip(), value, _rank(name, value))
    for found in dict.fromkeys(_TOKEN.findall(text)):
        token = found.strip("':").rstrip(".!?")
        is_marked = token.isupper() or _MARKED.search(token)
        if 2 < len(token) <= _MAX_TOKEN_CHARS and is_marked and token.isprintable():
            yield Fact(key, token, _rank(key, token))


def _rank(key: str, value: str) -> int:
    if re.search(r"(?i:\b|_)(?i:id|code|number|key|name)s?$|[a-z]Ids?$", key):
        return 0
    if _QUANTITY.fullmatch(value):
        return 0 if value.lstrip("#").isdigit() and len(value) >= 5 else 2
    return 0 if " " not in value and _MARKED.search(value) else 1
