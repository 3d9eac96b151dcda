"""What the composer becomes while a person is asked something."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import replace

from rich.text import Text

from andy_engine.cli import asking
from andy_engine.cli.showing import brief, visible
from andy_tools import PermissionRequest, Question, Refuse

_OPTION_LINES = 8
_PAUSE_SECONDS, _PAUSE_BEFORE_A_GRANT = 0.35, 0.8
"""A letter is an answer only if no other follows it. "also, …" must not mean "always"."""


class Form(ABC):
    def __init__(self) -> None:
        self.answer: asyncio.Future[str | Refuse] = asyncio.get_running_loop().create_future()
        self.has_keys: bool | None = None
        """Not while a message is being typed, since a letter of it could pass for an answer."""
        self.draft = ""

    def owns(self, typed: str) -> bool:
        """If not, the text is the start of a message."""
        return True

    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def body(self) -> Text:
        """It may be long, and scrolls."""

    @abstractmethod
    def choices(self) -> Text: ...

    @abstractmethod
    def keys(self) -> str: ...

    @abstractmethod
    def press(self, key: str, typed: str) -> bool:
        """False leaves the key to the composer."""


class Approval(Form):
    def __init__(self, asked: PermissionRequest, subject: Text) -> None:
        super().__init__()
        self._asked, self._subject, self._offers = asked, subject, asking.offers(asked)
        self._answers: dict[str, str | Refuse] = {o.word[0]: o.answer for o in self._offers}
        self._answers["n"] = Refuse("")
        self._wants_reason = False
        self._timer: asyncio.TimerHandle | None = None

    def owns(self, typed: str) -> bool:
        return self._wants_reason or typed.lower() in ("", *self._answers)

    def title(self) -> str:
        return asking.title(self._asked)

    def body(self) -> Text:
        return self._subject

    def choices(self) -> Text:
        return Text("\n").join(
            Text.assemble((f"{offer.word[0]}  ", "bold yellow"), f"{offer.word} {offer.meaning}")
            for offer in self._offers[1:]
        )

    def keys(self) -> str:
        if self._wants_reason:
            return "Why not? Enter tells the model, and Esc goes back."
        words = [*(offer.word for offer in self._offers), "no", "reason for no"]
        return "  ".join(f"[{word[0]}]{word[1:]}" for word in words)

    def press(self, key: str, typed: str) -> bool:
        if self._timer is not None:
            self._timer.cancel()
        if self._wants_reason:
            if key == "enter":
                self.answer.set_result(Refuse(typed))
            self._wants_reason = key != "escape"
            return key in ("enter", "escape")
        if key == "enter" and typed:
            self._give(typed.lower())
        elif key.lower() == "r" and not typed:
            self._wants_reason = True
        else:
            if key.lower() in self._answers and not typed:
                pause = _PAUSE_SECONDS if key.lower() in "yn" else _PAUSE_BEFORE_A_GRANT
                self._timer = self.answer.get_loop().call_later(pause, self._give, key.lower())
            return False
        return True

    def _give(self, letter: str) -> None:
        if self.has_keys and not self.answer.done():
            self.answer.set_result(self._answers[letter])


class Questions(Form):
    def __init__(self, asked: Question) -> None:
        super().__init__()
        self._asked, self._steps = asked, asking.steps(asked)
        self._answers: list[asking.Answer] = [None] * len(self._steps)
        self._checked: list[set[int]] = [set() for _ in self._steps]
        self._pointers = [0] * len(self._steps)
        self._number = 0

    @property
    def _step(self) -> asking.Step | None:
        """None at the summary."""
        return self._steps[self._number] if self._number < len(self._steps) else None

    def title(self) -> str:
        if self._step is None:
            return "Send these answers?"
        return (
            f"Question {self._number + 1} of {len(self._steps)}" if self._steps[1:] else "Question"
        )

    def body(self) -> Text:
        if self._step is not None:
            preamble = asking.preamble(self._asked) * (self._number == 0)
            return Text(visible(f"{preamble}\n{self._step.text}".strip()))
        given = (", ".join(each) if isinstance(each, list) else each for each in self._answers)
        return Text("\n").join(
            Text.assemble((f"{brief(step.text, 200)} ", "dim"), visible(answer or "(skipped)"))
            for step, answer in zip(self._steps, given, strict=True)
        )

    def choices(self) -> Text:
        if (step := self._step) is None:
            return Text()
        lines, pointer = [], self._pointers[self._number]
        for number, option in enumerate(step.options):
            box = ("[x] " if number in self._checked[self._number] else "[ ] ") * step.takes_several
            mark, style = ("▸", "bold cyan") if number == pointer else (" ", "")
            lines.append(Text(f"{mark} {box}{brief(option, 300)}", style))
        first = max(min(pointer - _OPTION_LINES // 2, len(lines) - _OPTION_LINES), 0)
        count = [Text(f"  {pointer + 1} of {len(lines)}", "dim")] * (len(lines) > _OPTION_LINES)
        return Text("\n").join([*lines[first : first + _OPTION_LINES], *count])

    def keys(self) -> str:
        back = "Alt+← back" * bool(self._number)
        if (step := self._step) is None:
            return f"Enter sends · {back}"
        choosing = "Space checks" if step.takes_several else "↑↓ choose"
        how = f"{choosing}, or type your own" if step.options else "Type your answer"
        return " · ".join(filter(None, [how, "Enter", back, "Esc skips"]))

    def press(self, key: str, typed: str) -> bool:
        step, number = self._step, self._number
        if key == "escape" or (key == "enter" and step is None):
            self.answer.set_result(asking.reply(self._asked, self._answers))
        elif key in ("alt+left", "ctrl+left") and not typed:  # some terminals send one as the other
            self._number = max(number - 1, 0)
        elif step is None:
            return False
        elif key == "enter":
            self._take(step, typed.strip())
        elif key in ("up", "down") and step.options and not typed:
            self._pointers[number] += 1 if key == "down" else -1
            self._pointers[number] %= len(step.options)
        elif key == "space" and step.takes_several and step.options and not typed:
            self._checked[number] ^= {self._pointers[number]}
        else:
            return False
        return True

    def _take(self, step: asking.Step, typed: str) -> None:
        number, options = self._number, step.options
        if typed:  # it becomes an option, so that going back does not lose it
            options += (typed,) * (typed not in options)
            self._steps[number] = replace(step, options=options)
            self._pointers[number] = options.index(typed)
            if step.takes_several:
                self._checked[number].add(self._pointers[number])
        chosen = self._checked[number] or {self._pointers[number]}
        several = [option for place, option in enumerate(options) if place in chosen]
        self._answers[number] = several if step.takes_several else "".join(several)
        self._number += 1
        if len(self._steps) == 1:
            self.answer.set_result(asking.reply(self._asked, self._answers))
