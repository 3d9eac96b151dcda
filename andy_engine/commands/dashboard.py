"""What `/stats` shows."""

from collections.abc import Iterator, Mapping, Sequence
from textwrap import indent

from andy_engine.commands.services import columns, counted
from andy_engine.journal.usage import Usage, in_words
from andy_engine.sessions.activity import Activity, TypeUse

_BAR_CELLS = 16
_MAX_TOOLS = 10
_MAX_DAYS = 14
Rows = Sequence[Sequence[str]]


def dashboard(period: str, found: Activity, own: Usage) -> str:
    if not found.requests:
        return f"No usage is recorded for {period}.\nThis session: {in_words(own)}"
    days = dict(sorted(found.by_day.items(), reverse=True))
    sections = {
        "What fills the context, in characters returned": _tools(found),
        "By model": _spenders(_largest_first(found.by_model)),
        "By agent type": [_of_type(*each) for each in sorted(found.by_type.items())],
        "By day": _spenders(days) if len(days) > 1 else [],
    }
    limits = _MAX_TOOLS, None, None, _MAX_DAYS
    blocks = [f"Usage for {period}", indent("\n".join(_totals(found, own)), "  ")]
    for (title, rows), limit in zip(sections.items(), limits, strict=True):
        if rows:
            more = f"\nand {len(rows) - limit:,} more" if limit and len(rows) > limit else ""
            blocks.append(f"{title}\n{indent(columns(rows[:limit]) + more, '  ')}")
    return "\n\n".join(blocks)


def _totals(found: Activity, own: Usage) -> Iterator[str]:
    total, workers = found.total.total_tokens, found.workers.total_tokens
    yield in_words(found.total) + ", partly estimated" * found.total.estimated
    counts = [counted(len(found.sessions), "session"), counted(found.requests, "request")]
    if cached := found.total.cache_read_tokens - found.aside.cache_read_tokens:
        sent = found.total.input_tokens - found.aside.input_tokens
        counts.append(f"{cached / max(sent, cached):.0%} of input from the cache")
    yield ", ".join(counts)
    if workers:
        yield f"{_bar(workers / total)} {workers / total:.0%} to workers ({workers:,} of {total:,})"
    if found.aside.total_tokens:
        yield f"Aside: {in_words(found.aside)}"
    yield f"This session: {in_words(own)}"


def _tools(found: Activity) -> Rows:
    whole = sum(use.chars for use in found.by_tool.values()) or 1
    return [
        (
            name,
            _bar(use.chars / whole),
            f"{use.chars:,}",
            counted(use.calls, "call") + f", {use.failures:,} failed" * bool(use.failures),
        )
        for name, use in sorted(found.by_tool.items(), key=lambda pair: -pair[1].chars)
    ]


def _largest_first(table: Mapping[str, Usage]) -> dict[str, Usage]:
    return dict(sorted(table.items(), key=lambda pair: -pair[1].total_tokens))


def _spenders(table: Mapping[str, Usage]) -> Rows:
    return [(name, in_words(usage)) for name, usage in table.items()]


def _of_type(name: str, use: TypeUse) -> Sequence[str]:
    runs, tokens = use.endings.total(), use.usage.total_tokens
    short = (f"{n:,} {ending}" for ending, n in use.endings.items() if ending != "completed")
    each = f"{tokens // runs:,} a run" if runs else ""
    return name, counted(runs, "run"), f"{tokens:,} tokens", each, ", ".join(sorted(short))


def _bar(share: float) -> str:
    return ("█" * round(share * _BAR_CELLS)).ljust(_BAR_CELLS, "─")
