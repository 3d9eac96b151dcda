"""The kinds of question, how each is put, and how its answer is read."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal

from andy_tools.support.frozen import frozen

Band = Literal["yes", "no", "uncertain"]
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0, "unsure": 0.5, "uncertain": 0.5}


@frozen
class Answer:
    """A judge's answer to one question."""

    band: Band
    """Where `value` falls among the judge's `bands`. For a `Choice` it is never "no"."""
    value: float | None = None
    """From 0 to 1: the chance of yes, the score, or the confidence in `choice`."""
    choice: str | None = None
    """The option that was chosen, for a `Choice`."""
    error: str | None = None
    """Why there is no answer. The band is then uncertain."""


@frozen
class YesNo:
    """A question whose answer is yes or no. A plain string means the same."""

    text: str


@frozen
class Score:
    """A question whose answer is a number from 0, for not at all, to 1, for entirely."""

    text: str


@frozen
class Choice:
    """A question whose answer is one of `options`: a list of names, or names and descriptions."""

    text: str
    options: Sequence[str] | Mapping[str, str]

    def __post_init__(self) -> None:
        if isinstance(self.options, str) or {isinstance(o, str) for o in self.options} != {True}:
            raise ValueError("A Choice needs a list of options, each of them a string.")


Question = YesNo | Score | Choice


def wording(question: Question) -> str:
    match question:
        case YesNo():
            how = 'Answer "yes" or "no". If unsure, the probability of yes, from 0 to 1.'
        case Score():
            how = "Answer with a number from 0 for not at all to 1 for entirely."
        case Choice(options=options):
            notes = options if isinstance(options, Mapping) else dict.fromkeys(options, "")
            listed = (f'"{o}" for: {note}' if note else f'"{o}"' for o, note in notes.items())
            how = f'Answer with one of: {"; ".join(listed)}. If none clearly fits, "unsure".'
    return f"{question.text} ({how})"


def read_answer(question: Question, given: object) -> tuple[float, str | None]:
    """Its value from 0 to 1, and the option that was chosen."""
    if not isinstance(question, Choice):
        word = str(given).strip(" .!").lower() if isinstance(question, YesNo) else ""
        return _WORDS[word] if word in _WORDS else _fraction(given), None
    confidence = 1.0
    if isinstance(given, dict):
        confidence, given = _fraction(given.get("confidence", 1)), given.get("choice")
    word = str(given).strip().lower()
    if chosen := next((option for option in question.options if option.lower() == word), None):
        return confidence, chosen
    if word in ("unsure", "uncertain"):
        return 0.0, None
    raise ValueError("it is not one of the options")


def _fraction(given: object) -> float:
    with suppress(ValueError):
        percent = re.fullmatch(r"(.*)%", text := str(given).strip())
        if 0 <= (number := float(percent[1]) / 100 if percent else float(text)) <= 1:
            return number
    raise ValueError("it is not a number from 0 to 1")
