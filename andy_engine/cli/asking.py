"""Putting a permission request or a question to the person."""

import difflib
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from andy_engine.cli.screen import Screen
from andy_tools import PermissionRequest, Question, Refuse

_MAX_DIFF_LINES = 300
_MAX_OLD_BYTES = 1_000_000
ReadLine = Callable[[str], Awaitable[str]]


async def ask(
    asked: PermissionRequest | Question, screen: Screen, read: ReadLine, keep: Callable[[str], None]
) -> str | Refuse:
    """`keep` gets the lines that are no answer."""
    if isinstance(asked, Question):
        return await _question(asked, screen, read)
    name = asked.context.identity and asked.context.identity.name
    screen.say(f"Allow {asked.tool}{f' for {name}' if name else ''}?", "bold yellow")
    if (changes := _changes(asked)) is not None:
        screen.diff(changes)
    elif asked.tool == "run_shell" and "command" in asked.arguments:
        screen.say(f"$ {asked.arguments['command']}")
    else:
        as_text = partial(json.dumps, ensure_ascii=False, default=str)
        screen.say("\n".join(f"{name}: {as_text(v)}" for name, v in asked.arguments.items()))
    screen.say("\n".join(asked.reasons), "dim")
    answers = {"yes": "once"}
    if asked.always_rules:
        answers["always"] = "always"
        screen.say(f"always allows {', '.join(asked.always_rules)}", "dim")
    if asked.can_trust:
        answers["trust"] = "trust"
        screen.say(
            "trust lets edits here run unasked, and this folder's own settings take effect", "dim"
        )
    while True:
        label = ", ".join(f"[{word[0]}]{word[1:]}" for word in [*answers, "no and why"])
        word, _, reason = (line := await read(f"{label}: ")).strip().partition(" ")
        if word.lower().rstrip(",") in ("n", "no"):
            return Refuse(reason)
        for name, answer in answers.items():
            if word.lower() in (name, name[0]) and not reason:
                return answer
        if line.strip():
            keep(line)
            screen.say("That is not one of the answers. You get the text back after this.", "dim")


async def _question(asked: Question, screen: Screen, read: ReadLine) -> str | Refuse:
    screen.say(asked.text, "bold yellow")
    for number, option in enumerate(asked.options, 1):
        screen.say(f"  {number}. {option}")
    if not (answer := (await read("Your answer, or nothing to skip: ")).strip()):
        return Refuse("They skipped the question.")
    return dict(zip(map(str, range(1, 100)), asked.options, strict=False)).get(answer, answer)


def _changes(asked: PermissionRequest) -> str | None:
    given, old = asked.arguments, ""
    if asked.tool == "edit_file" and "old_text" in given:
        old, new = given["old_text"], given["new_text"]
    elif asked.tool == "write_file" and "content" in given:
        new, file = given["content"], asked.context.working_directory / given["path"]
        with suppress(OSError, ValueError):
            if file.is_file():
                with file.open(errors="replace") as opened:
                    old = opened.read(_MAX_OLD_BYTES)
    else:
        return None
    before, path = old.split("\n") if old else [], given["path"]
    lines = list(difflib.unified_diff(before, new.split("\n"), path, path, lineterm=""))
    if not lines:
        return None
    if len(lines) > _MAX_DIFF_LINES:
        lines[_MAX_DIFF_LINES:] = [f"[{len(lines) - _MAX_DIFF_LINES:,} more lines are not shown]"]
    others = [
        f"{k}: {v}"
        for k, v in given.items()
        if k not in ("path", "content", "old_text", "new_text")
    ]
    return "\n".join([*lines, *others])
