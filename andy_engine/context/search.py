"""Reading the journal back: bounded searches, and pages of one entry."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import accumulate, islice

from andy_engine.journal.entries import Entry, NoteWritten, PlanRevised
from andy_engine.journal.messages import AssistantMessage, Notice, ToolMessage, UserMessage
from andy_tools.images import Image

_EXCERPT_MARGIN = 150
_MAX_MATCHES_PER_ENTRY = 3
_MAX_WORDS = 12
_MAX_EXCERPTS = 200  # more than one answer can hold


def readable(entry: Entry) -> tuple[str, str] | None:
    """Whose words an entry holds, and those words."""
    match entry:
        case ToolMessage():
            return "tool result", entry.result.text
        case UserMessage():
            return "user", entry.text
        case AssistantMessage():
            calls = (f"{c.name}({c.readable_arguments})" for c in entry.tool_calls)
            return "you", "\n".join(filter(None, (entry.text, *calls)))
        case Notice():
            return "notice", entry.text
        case NoteWritten():
            return "your note", entry.text
        case PlanRevised():
            return "plan", str(entry.plan)
    return None


def page(entry: Entry, ref: int, offset: int, limit: int) -> str:
    """An entry's images follow its text, one to a page, as if each were one more character."""
    _, text = readable(entry) or ("", "")
    if offset < len(text):
        end = min(offset + max(limit, 1), len(text))
        shown = f"characters {offset} to {end} of {len(text)}"
    else:
        end = offset + 1
        shown = f"image {end - len(text)}" if image_at(entry, offset) else "nothing more"
    more = f" Go on with offset={end}." if end < len(text) + len(_images(entry)) else ""
    return f"[ref {ref}, {shown}.{more}]\n{text[offset:end]}"


def image_at(entry: Entry, offset: int) -> Sequence[Image]:
    place = offset - len((readable(entry) or ("", ""))[1])
    return _images(entry)[place : place + 1] if place >= 0 else ()


def search(entries: Sequence[Entry], refs: Sequence[int], query: str, skip: int) -> list[str]:
    """Excerpts around the phrase or, failing that, from entries that hold all of its words."""
    phrase = query.strip().lower()
    words = sorted(set(re.findall(r"\w+", phrase)), key=lambda w: (-len(w), w))[:_MAX_WORDS]
    found = list(islice(_excerpts(entries, refs, [phrase]), skip + _MAX_EXCERPTS))
    if not found and words not in ([], [phrase]):
        found = list(islice(_excerpts(entries, refs, words), skip + _MAX_EXCERPTS))
    return found[skip:]


def listing(excerpts: Sequence[str], skipped: int, limit: int) -> str:
    """As many excerpts as fit in `limit` characters, and at least one."""
    if not excerpts:
        return "No hidden message matches. Try other words, or get it with another tool."
    count = max(sum(total <= limit for total in accumulate(len(e) + 2 for e in excerpts)), 1)
    more = [f"[More match. Go on with offset={skipped + count}.]"] if count < len(excerpts) else []
    return "\n\n".join([*excerpts[:count], *more])


def _images(entry: Entry) -> Sequence[Image]:
    if isinstance(entry, ToolMessage):
        return entry.result.images
    return entry.images if isinstance(entry, UserMessage) else ()


def searchable(entries: Sequence[Entry], skipped: Container[int], own_name: str) -> list[int]:
    """Newest first, without `skipped`, and without earlier searches, which would echo."""
    refs, own_calls = [], set[str]()
    for ref, entry in enumerate(entries[:]):
        if isinstance(entry, AssistantMessage):
            own_calls = {call.key for call in entry.tool_calls if call.name == own_name}
            if own_calls and len(own_calls) == len(entry.tool_calls) and not entry.text:
                continue
        if ref not in skipped and not (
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
