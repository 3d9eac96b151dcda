"""A permission request or a question, answered with lines of text."""

from collections.abc import Awaitable, Callable

from andy_engine.cli import asking
from andy_engine.cli.inline.screen import Screen
from andy_tools import PermissionRequest, Question, Refuse

ReadLine = Callable[[str], Awaitable[str]]


async def approval(
    asked: PermissionRequest, screen: Screen, read: ReadLine, keep: Callable[[str], None]
) -> str | Refuse:
    """`keep` gets the lines that are no answer."""
    subject, offers = await asking.subject(asked), asking.offers(asked)
    screen.say(asking.title(asked), "bold yellow")
    screen.console.print(subject)
    for offer in offers[1:]:
        screen.say(f"{offer.word} {offer.meaning}", "dim")
    words = [*(offer.word for offer in offers), "no and why"]
    label = ", ".join(f"[{word[0]}]{word[1:]}" for word in words)
    while True:
        word, _, reason = (line := await read(f"{label}: ")).strip().partition(" ")
        if word.lower().rstrip(",") in ("n", "no"):
            return Refuse(reason)
        for offer in offers:
            if word.lower() in (offer.word, offer.word[0]) and not reason:
                return offer.answer
        if line.strip():
            keep(line)
            screen.say("That is not one of the answers. You get the text back after this.", "dim")


async def question(asked: Question, screen: Screen, read: ReadLine) -> str | Refuse:
    if preamble := asking.preamble(asked):
        screen.say(preamble, "yellow")
    answers: list[asking.Answer] = []
    for step in asking.steps(asked):
        screen.say(step.text, "bold yellow")
        numbered = {str(number): option for number, option in enumerate(step.options, 1)}
        for number, option in numbered.items():
            screen.say(f"  {number}. {option}")
        what = "Your answers, with commas between" if step.takes_several else "Your answer"
        line = (await read(f"{what}, or nothing to skip: ")).strip()
        pieces = filter(None, map(str.strip, line.split(",")))
        several = [numbered.get(piece, piece) for piece in pieces]
        answers.append(several if step.takes_several else numbered.get(line, line))
    return asking.reply(asked, answers)
