"""Reading the journal back: bounded searches, and pages of one entry."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import islice

from andy_engine.journal.entries import Entry, NoteWritten, PlanRevised
from andy_engine.journal.messages import AssistantMessage, ToolMessage, UserMessage

_EXCERPT_MARGIN = 150
_MAX_MATCHES_PER_ENTRY = 3
_MAX_WORDS = 12


def readable(entry: Entry) -> tuple[str, str] | None:
    """Whose words an entry holds, and those words."""
    match entry:
        case ToolMessage():
            return "tool result", entry.result.text
        case UserMessage():
            return "user", entry.text
        case AssistantMessage():
            calls = (f"{c.name}({c.broken_arguments or c.arguments})" for c in entry.tool_calls)
            return "you", "\n".join(filter(None, (entry.text, *calls)))
        case NoteWritten():
            return "your note", entry.text
        case PlanRevised():
            return "plan", str(entry.plan)
    return None


def page(text: str, ref: int, offset: int, limit: int) -> str:
    end = min(offset + limit, len(text))
    more = f" Go on with offset={end}." if end < len(text) else ""
    return f"[ref {ref}, characters {offset} to {end} of {len(text)}.{more}]\n{text[offset:end]}"


def search(entries: Sequence[Entry], refs: Sequence[int], query: str, skip: int, limit: int) -> str:
    """Excerpts around the phrase or, failing that, from entries that hold all of its words."""
    phrase = query.strip().lower()
    words = sorted(set(re.findall(r"\w+", phrase)), key=lambda w: (-len(w), w))[:_MAX_WORDS]
    for terms in [[phrase]] if words in ([], [phrase]) else [[phrase], words]:
        shown: list[str] = []
        room = limit
        for excerpt in islice(_excerpts(entries, refs, terms), skip, None):
            room -= len(excerpt) + 2
            if room < 0 and shown:
                return "\n\n".join(
                    [*shown, f"[More match. Go on with offset={skip + len(shown)}.]"]
                )
            shown.append(excerpt)
        if shown:
            return "\n\n".join(shown)
    return "No hidden message matches. Try other words, or get it with another tool."


def searchable(entries: Sequence[Entry], in_view: Container[int], own_name: str) -> list[int]:
    """Newest first, without what is in view and without earlier searches, which would echo."""
    refs, own_calls = [], set[str]()
    for ref, entry in enumerate(entries[:]):
        if isinstance(entry, AssistantMessage):
            own_calls = {call.key for call in entry.tool_calls if call.name == own_name}
            if own_calls and len(own_calls) == len(entry.tool_calls) and not entry.text:
                continue
        if ref not in in_view and not (
            isinstance(entry, ToolMessage) and entry.call_key in own_calls
        ):
            refs.append(ref)
    return refs[::-1]


def _excerpts(entries: Sequence[Entry], refs: Sequence[int], terms: Sequence[str]) -> Iterator[str]:
    per_entry = _MAX_MATCHES_PER_ENTRY if len(refs) > 1 else None
    for ref in refs:
        if (found := readable(entries[ref])) is None:
            continue
        source, text = found
        lowered = text.lower()
        if len(lowered) != len(text):  # one letter lowers to two, which would shift offsets
            lowered = text.replace("İ", "i").lower()
        if all(term in lowered for term in terms):
            anchor = min(terms, key=lowered.count) if len(terms) > 1 else terms[0]
            for start, end in islice(_spans(lowered, anchor), per_entry):
                yield f"[ref {ref}, {source}, offset {start}] {text[start:end]}"


def _spans(text: str, term: str) -> Iterator[tuple[int, int]]:
    place = text.find(term)
    while place >= 0:
        yield max(place - _EXCERPT_MARGIN, 0), place + len(term) + 2 * _EXCERPT_MARGIN
        place = text.find(term, place + len(term) + _EXCERPT_MARGIN)
