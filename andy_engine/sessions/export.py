"""A journal as text to keep or to read."""

from collections.abc import Sequence
from typing import Literal

from andy_engine.journal import transcript
from andy_engine.journal.entries import Entry, innermost, within
from andy_engine.journal.usage import NO_USAGE, in_words
from andy_engine.sessions.timeline import Timeline, code
from andy_tools.support.text import one_line

ExportFormat = Literal["json", "markdown", "full-markdown"]


def exported(
    session: str,
    entries: Sequence[Entry],
    format: ExportFormat,
    turns: int | None = None,
    child: str | None = None,
) -> str:
    _check(format, turns)
    own = entries if child is None else _of_child(entries, child)
    if format == "json":
        return transcript.export(own)
    starts = [ref for ref, entry in enumerate(own) if entry.kind == "user"]
    first = starts[-turns] if turns and turns < len(starts) else 0
    timeline = Timeline(is_full=format == "full-markdown")
    for ref, entry in enumerate(own):
        if first and ref == first:
            timeline.start_here()
        timeline.add(entry)
    facts = {
        "Agent": child and code(child),
        "Folder": _folder(entries),
        "Turns": first and f"the last {turns} of {len(starts)}",
        **_spending(own[first:]),
    }
    header = "\n".join(f"- {name}: {fact}" for name, fact in facts.items() if fact)
    return "\n\n".join([f"# Session {code(session)}", header, *timeline.text()]) + "\n"


def _check(format: str, turns: int | None) -> None:
    if format not in ("json", "markdown", "full-markdown"):
        raise ValueError("format must be 'json', 'markdown' or 'full-markdown'.")
    if turns is not None and not (isinstance(turns, int) and turns > 0):
        raise ValueError("turns must be a whole number above 0, or None for all of them.")
    if turns is not None and format == "json":
        raise ValueError("A part of a transcript could not be restored. Use Markdown with turns.")


def _of_child(entries: Sequence[Entry], child: str) -> list[Entry]:
    path = child.split("/")
    if not (found := [own for entry in entries if (own := within(entry, path)) is not None]):
        raise LookupError(f"There is no agent {one_line(child, 80)!r}, or it has not begun.")
    return found


def _folder(entries: Sequence[Entry]) -> str:
    options = next((each.options for each in reversed(entries) if each.kind == "configured"), {})
    return code(str(folder), 1000) if (folder := options.get("working_directory")) else ""


def _spending(entries: Sequence[Entry]) -> dict[str, str]:
    spent = [entry for entry in map(innermost, entries) if entry.kind == "spent"]
    return {
        "Model": ", ".join(map(code, dict.fromkeys(each.model for each in spent))),
        "Spent": in_words(sum((each.usage for each in spent), NO_USAGE)),
    }
