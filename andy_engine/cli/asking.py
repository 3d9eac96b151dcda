"""What a person is asked, and the answers that they can give. Each terminal draws it its way."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from andy_engine.cli import drawing
from andy_engine.cli.showing import brief, visible
from andy_tools import PermissionRequest, Question, Refuse

Answer = str | list[str] | None
"""None skips a step."""
_IN_THE_DIFF = {"path", "content", "old_text", "new_text"}


@dataclass(frozen=True)
class Offer:
    word: str
    """Its first letter is its key."""
    answer: str
    meaning: str


@dataclass(frozen=True)
class Step:
    text: str
    options: tuple[str, ...] = ()
    takes_several: bool = False


def title(asked: PermissionRequest) -> str:
    name = asked.context.identity and asked.context.identity.name
    return visible(f"Allow {asked.tool}{f' for {name}' if name else ''}?")


async def subject(asked: PermissionRequest) -> Text:
    """What the call would do, with nothing that it was given left out."""
    given = asked.arguments
    if changes := await asked.diff():
        shown, covered = drawing.diff(changes), _IN_THE_DIFF
    elif asked.tool == "run_shell" and "command" in given:
        shown, covered = Text(visible(f"$ {given['command']}")), {"command"}
    else:
        shown, covered = Text(), set()
    others = drawing.argument_lines({k: v for k, v in given.items() if k not in covered})
    reasons = Text(visible("\n".join(asked.reasons)), "dim")
    return Text("\n").join(filter(None, [shown, Text(visible(others)), reasons]))


def offers(asked: PermissionRequest) -> list[Offer]:
    """Every way to say yes."""
    found = [Offer("yes", "once", "")]
    if rules := asked.prefix_rules or asked.always_rules:
        answer = "always-prefix" if asked.prefix_rules else "always"
        found.append(Offer("always", answer, f"allows {brief(', '.join(rules), 300)}"))
    if asked.always_rules and asked.always_rules != rules:
        found.append(Offer("exactly", "always", "allows this very command, and no other"))
    if asked.can_trust:
        found.append(
            Offer("trust", "trust", "lets edits run unasked, and this folder's settings apply")
        )
    return found


def steps(asked: Question) -> list[Step]:
    if not (fields := _fields(asked)):
        return [Step(asked.text, asked.options)]
    return [
        Step(_label(name, field), tuple(_options(field)), field.get("type") == "array")
        for name, field in fields.items()
    ]


def preamble(asked: Question) -> str:
    """What the question says that its steps do not."""
    labels = tuple(step.text for step in steps(asked))
    is_covered = asked.text in labels or asked.text.startswith(labels[0])
    return "" if is_covered else asked.text.partition("\nAnswer with a JSON object.")[0]


def reply(asked: Question, answers: Sequence[Answer]) -> str | Refuse:
    if not any(answers):
        return Refuse("They skipped the question. Decide for yourself.")
    if not (fields := _fields(asked)):
        return str(answers[0])
    given = {
        name: _value(answer, field)
        for (name, field), answer in zip(fields.items(), answers, strict=False)
        if answer
    }
    return json.dumps(given, ensure_ascii=False)


def _fields(asked: Question) -> dict[str, Mapping[str, Any]]:
    properties = (asked.form or {}).get("properties") or {}
    return {name: field for name, field in properties.items() if isinstance(field, Mapping)}


def _label(name: str, field: Mapping[str, Any]) -> str:
    return ": ".join(map(str, filter(None, [field.get("title") or name, field.get("description")])))


def _options(field: Mapping[str, Any]) -> dict[str, object]:
    """Their values, by what is shown."""
    if field.get("type") == "boolean":
        return {"yes": True, "no": False}
    if isinstance(items := field.get("items"), Mapping):
        return _options(items)
    titled = (each for each in field.get("oneOf") or field.get("anyOf") or () if "const" in each)
    plain = field.get("enum") or field.get("examples") or ()
    return {str(o.get("title") or o["const"]): o["const"] for o in titled} | {
        str(o): o for o in plain
    }


def _value(answer: str | list[str], field: Mapping[str, Any]) -> object:
    options = _options(field)
    if isinstance(answer, list):
        return [options.get(each, each) for each in answer]
    if answer not in options and field.get("type") in ("number", "integer"):
        with suppress(ValueError, RecursionError):
            return json.loads(answer)
    return options.get(answer, answer)
