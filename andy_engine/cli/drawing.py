"""What each row looks like, folded and open, in either terminal."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, TableElement
from rich.table import Table
from rich.text import Text

from andy_engine.cli import rows
from andy_engine.cli.showing import as_printed, brief, call_line, counted, visible

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable(["entity", "reference"])  # one could spell a control code, the other hides a URL
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_SAID_LINES, _SAID_CHARS = 6, 500
_TAIL_LINES = 6
_DIFF_LINES = 24
_FOLDED_LINE_CHARS = 400
_INDENT = "  "

Part = Text | str
"""A string is Markdown."""


class _WholeTable(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {"table_open": _WholeTable}


def markdown(text: str) -> Markdown:
    rendered = _Markdown("", hyperlinks=False, code_theme="ansi_dark")
    rendered.parsed = _PARSER.parse(visible(text))
    return rendered


def diff(text: str, indent: str = "") -> Text:
    return Text("\n").join(
        Text(
            indent + line,
            "bold" if line[:4] in ("--- ", "+++ ") else _DIFF_STYLES.get(line[:1], ""),
        )
        for line in visible(text).rstrip("\n").split("\n")
    )


def argument_lines(given: Mapping[str, Any]) -> str:
    as_json = partial(json.dumps, ensure_ascii=False, default=str)
    return "\n".join(f"{k}: {v if isinstance(v, str) else as_json(v)}" for k, v in given.items())


def is_shown(row: rows.Row, level: str) -> bool:
    if isinstance(row, rows.Call) and not (row.result and row.result.is_error):
        return level == "verbose" or (level != "quiet" and row.call.name != "update_plan")
    return level != "quiet" or not isinstance(row, rows.Thought)


def can_unfold(row: rows.Row) -> bool:
    if isinstance(row, rows.Said):
        return _folded_message(row.text) != row.text
    return isinstance(row, rows.Thought | rows.Call | rows.Folded)


def starts_open(row: rows.Row, log_level: str) -> bool:
    return log_level == "verbose" or (isinstance(row, rows.Folded) and row.is_asked_for)


def parts(row: rows.Row, *, is_open: bool) -> Iterator[Part]:
    match row:
        case rows.Said():
            text = visible(row.text if is_open else _folded_message(row.text))
            mark = f"{row.sender}: " if row.sender else "› "  # noqa: RUF001
            yield Text.assemble((mark, "bold cyan"), (text.replace("\n", f"\n{_INDENT}"), "bold"))
        case rows.Reply():
            yield from filter(str.strip, [*row.blocks, row.draft])
        case rows.Thought():
            yield _line(f"◆ {_thought_title(row)}", "dim")
            yield from [_indented(row.text.strip(), "dim italic")] * is_open
        case rows.Call():
            yield from _call(row, is_open)
        case rows.Worker():
            yield from _worker(row)
        case rows.Note():
            yield Text(visible(row.text), row.style)
        case rows.Styled():
            yield from [row.text] * bool(row.text)
        case rows.Printed():
            yield Text(as_printed(row.text))
        case rows.Changes():
            yield diff(row.diff)
        case rows.Folded():
            yield Text(visible(f"{'▾' if is_open else '▸'} {row.title}"), "dim")
            yield from [_indented(row.text.strip(), "")] * is_open
        case rows.Aside():
            yield _line("Aside, which the agent will not remember", "magenta")
            for question, answer in row.exchanges:
                yield Text(visible(f"? {question}"), "bold")
                yield from [answer] * bool(answer.strip())
            yield from [Text(visible(row.status), "dim")] * bool(row.status)


def _line(text: str, style: str) -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")


def _indented(text: str, style: str) -> Text:
    return Text(_INDENT + visible(text).replace("\n", f"\n{_INDENT}"), style)


def _folded_message(text: str) -> str:
    start = "\n".join(text[:_SAID_CHARS].split("\n")[:_SAID_LINES])
    rest = text[len(start) :]
    return f"{start} … ({counted(len(rest), 'more character')})" if len(rest) > 40 else text


def _thought_title(row: rows.Thought) -> str:
    words = counted(len(row.text.split()), "word")
    if not row.is_done:
        return f"Thinking… {words}"
    return (
        f"Thought for {row.seconds:.0f} s · {words}" if row.seconds >= 1 else f"Thought for {words}"
    )


def _call(row: rows.Call, is_open: bool) -> Iterator[Text]:
    result = row.result
    has_failed = result is not None and result.is_error
    output = as_printed(f"{row.live.rstrip()}\n{result.text if result else ''}").strip("\n")
    changes = str(result.metadata.get("diff") or "") if result else ""
    mark = ("✗" if has_failed else "✓") if result else ("?" if row.is_done else "…")
    line = _line("", "dim")
    line.append(mark, "not dim red" if has_failed else "not dim green")
    line.append(f" {call_line(row.call)}", "not dim red" if has_failed else "")
    if result is not None and not (is_open or has_failed or changes):
        count = output.count("\n") + 1
        line.append(f" → {brief(output, 160) if count == 1 else counted(count, 'line')}")
    yield line
    if is_open and not changes:
        yield _indented(argument_lines(json.loads(row.call.arguments)), "cyan")
    if changes:
        yield diff(changes if is_open else _start_of_diff(changes), _INDENT)
    elif output and (is_open or has_failed or result is None):
        yield _indented(output if is_open else _end_of(output), "red" if has_failed else "dim")


def _start_of_diff(changes: str) -> str:
    lines = changes.rstrip("\n").split("\n")
    if sum(line.startswith("+++ ") for line in lines) == 1:  # the row above names the file
        lines = lines[2:]
    kept = [line[:_FOLDED_LINE_CHARS] for line in lines[:_DIFF_LINES]]
    rest = len(lines) - len(kept)
    return "\n".join([*kept, *[f"… {counted(rest, 'more line')}"] * bool(rest)])


def _end_of(output: str) -> str:
    lines = output.split("\n")
    kept = [
        line if len(line) <= _FOLDED_LINE_CHARS else f"…{line[-_FOLDED_LINE_CHARS:]}"
        for line in lines[-_TAIL_LINES:]
    ]
    rest = len(lines) - len(kept)
    return "\n".join([*[f"… {counted(rest, 'earlier line')}"] * bool(rest), *kept])


def _worker(row: rows.Worker) -> Iterator[Text]:
    mark, colour = {"": ("◇", "cyan"), "completed": ("✓", "green")}.get(row.ending, ("✗", "red"))
    ending = f" · {row.ending}" * (row.ending not in ("", "completed"))
    line = _line("", "")
    line.append(f"{mark} {visible(row.origin[-1])}", colour)
    yield line.append(f" · {counted(row.calls, 'call')}{ending} · {brief(row.task, 200)}", "dim")
    if row.latest and not row.ending:
        yield _line(f"{_INDENT}{brief(row.latest, 200)}", "dim")
