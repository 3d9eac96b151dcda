"""What the composer becomes while a person is asked something."""

import asyncio
from abc import ABC, abstractmethod

from rich.text import Text

from andy_engine.cli import asking
from andy_engine.cli.showing import brief, visible
from andy_tools import PermissionRequest, Question, Refuse

_OPTION_LINES = 8


class Form(ABC):
    def __init__(self) -> None:
        self.answer: asyncio.Future[str | Refuse] = asyncio.get_running_loop().create_future()
        self.has_keys: bool | None = None
        """Not while a message is being typed, since a letter of it could pass for an answer."""
        self.takes_text = True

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
        self.takes_text = False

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
        if self.takes_text:
            return "Why not? Enter tells the model, and Esc goes back."
        words = [*(offer.word for offer in self._offers), "no", "reason for no"]
        return "  ".join(f"[{word[0]}]{word[1:]}" for word in words)

    def press(self, key: str, typed: str) -> bool:
        offered = {offer.word[0]: offer.answer for offer in self._offers}
        if self.takes_text:
            if key == "enter":
                self.answer.set_result(Refuse(typed))
            self.takes_text = key != "escape"
            return key in ("enter", "escape")
        if key.lower() in offered:
            self.answer.set_result(offered[key.lower()])
        elif key.lower() == "n":
            self.answer.set_result(Refuse(""))
        elif key.lower() == "r":
            self.takes_text = True
        else:
            return False
        return True


class Questions(Form):
    def __init__(self, asked: Question) -> None:
        super().__init__()
        self._asked, self._steps = asked, asking.steps(asked)
        self._answers: list[asking.Answer] = [None] * len(self._steps)
        self._checked: list[set[int]] = [set() for _ in self._steps]
        self._number = self._option = 0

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
        lines = []
        for number, option in enumerate(step.options):
            box = ("[x] " if number in self._checked[self._number] else "[ ] ") * step.takes_several
            mark, style = ("▸", "bold cyan") if number == self._option else (" ", "")
            lines.append(Text(f"{mark} {box}{brief(option, 300)}", style))
        first = max(min(self._option - _OPTION_LINES // 2, len(lines) - _OPTION_LINES), 0)
        count = [Text(f"  {self._option + 1} of {len(lines)}", "dim")] * (
            len(lines) > _OPTION_LINES
        )
        return Text("\n").join([*lines[first : first + _OPTION_LINES], *count])

    def keys(self) -> str:
        back = "Alt+← back" * bool(self._number)
        if (step := self._step) is None:
            return f"Enter sends · {back}"
        choosing = "Space checks" if step.takes_several else "↑↓ choose"
        how = f"{choosing}, or type your own" if step.options else "Type your answer"
        return " · ".join(filter(None, [how, "Enter", back, "Esc skips"]))

    def press(self, key: str, typed: str) -> bool:
        step = self._step
        if key == "escape" or (key == "enter" and step is None):
            self.answer.set_result(asking.reply(self._asked, self._answers))
        elif key in ("alt+left", "ctrl+left") and not typed:  # some terminals send one as the other
            self._number, self._option = max(self._number - 1, 0), 0
        elif step is None:
            return False
        elif key == "enter":
            self._take(step, typed.strip())
        elif key in ("up", "down") and step.options and not typed:
            self._option = (self._option + (1 if key == "down" else -1)) % len(step.options)
        elif key == "space" and step.takes_several and step.options and not typed:
            self._checked[self._number] ^= {self._option}
        else:
            return False
        return True

    def _take(self, step: asking.Step, typed: str) -> None:
        pointed = list(step.options[self._option : self._option + 1])
        checked = [step.options[number] for number in sorted(self._checked[self._number])]
        several = [*checked, *[typed] * bool(typed)] or pointed
        self._answers[self._number] = several if step.takes_several else "".join(several)
        self._number, self._option = self._number + 1, 0
        if len(self._steps) == 1:
            self.answer.set_result(asking.reply(self._asked, self._answers))
