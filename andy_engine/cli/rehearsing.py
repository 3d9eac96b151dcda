"""`andy rehearse`: many sessions, as progress, a table and an exit status."""

import asyncio
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json, to_jsonable_python
from rich.console import Console
from rich.table import Column, Table

from andy_engine import Budget, StoreError, Usage
from andy_engine.cli.choices import COMPLETED, STOPPED, Choices, Rehearsing, UsageError
from andy_engine.cli.reading import existing_store
from andy_engine.cli.servers import begin
from andy_engine.cli.showing import brief, visible
from andy_engine.sessions import Session, Sessions
from andy_engine.testing import Rehearsal, rehearse


class Outcome(NamedTuple):
    rehearsal: Rehearsal
    has_passed: bool

    @property
    def verdict(self) -> str:
        kinds = dict.fromkeys(each.kind.replace("_", " ") for each in self.rehearsal.differences)
        word = "not played" if self.rehearsal.problem else "passed" if self.has_passed else "PARTED"
        return f"{word} ({', '.join(kinds)})" if kinds else word


async def rehearse_many(choices: Choices, asked: Rehearsing, as_lines: bool) -> int:
    container = (launch := begin(choices)).container()
    launch.require_model()
    if choices.model and not choices.mock and container.llm_provider.overridden:
        raise UsageError("--model would have no effect: the container has its own llm_provider.")
    if choices.agent is not None:
        launch.definition(container)
    options = await asyncio.to_thread(_changes, choices, asked)
    slots, done = asyncio.Semaphore(asked.jobs), list[Outcome]()

    async def play(session: Session) -> Outcome:
        async with slots:
            done.append(outcome := await _outcome(session, options, asked.same_wording))
        print(
            f"[{len(done)}/{len(chosen)}] {brief(session.id, 80)}: {outcome.verdict}",
            file=sys.stderr,
        )
        return outcome

    async with existing_store(container, choices.store), container.lifespan():
        chosen = await _chosen(container.sessions(), asked)
        outcomes = await asyncio.gather(*map(play, chosen))
    (_print_lines if as_lines else _print_table)(outcomes)
    return COMPLETED if all(each.has_passed for each in outcomes) else STOPPED


def _changes(choices: Choices, asked: Rehearsing) -> dict[str, Any]:
    options: dict[str, Any] = {"agent": choices.agent}
    if choices.model or choices.mock:
        options["model"] = None  # the container's own, which those flags have set
    if asked.system_prompt is not None:
        try:
            options["system_prompt"] = asked.system_prompt.read_text(encoding="utf-8-sig").strip()
        except UnicodeDecodeError:
            raise UsageError(f"{asked.system_prompt} is not UTF-8 text. Save it as that.") from None
    if choices.max_tokens is not None or choices.max_cost is not None:
        options["budget"] = Budget(max_total_tokens=choices.max_tokens, max_cost=choices.max_cost)
    return options


async def _chosen(sessions: Sessions, asked: Rehearsing) -> list[Session]:
    if asked.ids:
        view = sessions.owned_by(asked.owner) if asked.owner else sessions
        try:
            return [await view.get((await view.find(id)).id) for id in asked.ids]
        except LookupError as problem:
            raise UsageError(f"{problem} For an owner's session, add --owner.") from None
    found = [
        info.id
        for info in await sessions.list(None)
        if info.title
        and asked.owner in ("", info.owner)
        and asked.recorded_agent in ("", info.agent)
    ]
    if not found:
        raise UsageError("No session with a message matches, so nothing would be checked.")
    return [await sessions.get(id) for id in found[: asked.limit]]


async def _outcome(session: Session, options: dict[str, Any], same_wording: bool) -> Outcome:
    try:
        rehearsal = await rehearse(session, **options)
    except (ValueError, LookupError, StoreError) as problem:
        return Outcome(Rehearsal(session.id, (), str(problem)), False)
    is_reworded = any(each.kind == "wording" for each in rehearsal.differences)
    return Outcome(rehearsal, rehearsal.passed and not (same_wording and is_reworded))


def _print_lines(outcomes: Sequence[Outcome]) -> None:
    for rehearsal, has_passed in outcomes:
        data = to_jsonable_python(rehearsal) | {"passed": has_passed}
        print(to_json(data, ensure_ascii=True).decode())


def _print_table(outcomes: Sequence[Outcome]) -> None:
    for rehearsal, has_passed in outcomes:
        if not has_passed or rehearsal.notes:
            print(f"{visible(str(rehearsal))}\n")
    figures = ("Messages", "Tokens then", "Tokens now", "Cost then", "Cost now")
    columns = [Column(name, justify="right", overflow="fold") for name in figures]
    table = Table(Column("Session", overflow="fold"), "Result", *columns, box=None, pad_edge=False)
    for each in outcomes:
        table.add_row(brief(each.rehearsal.session_id, 80), each.verdict, *_figures([each]))
    passed = sum(each.has_passed for each in outcomes)
    table.add_row("All", f"{passed} of {len(outcomes)} passed", *_figures(outcomes), style="bold")
    width = None if sys.stdout.isatty() else 200
    Console(width=width, markup=False, emoji=False, highlight=False).print(table)


def _figures(outcomes: Sequence[Outcome]) -> list[str]:
    then = sum((each.rehearsal.recorded_usage for each in outcomes), Usage())
    now = sum((each.rehearsal.rehearsed_usage for each in outcomes), Usage())
    return [
        str(sum(len(each.rehearsal.exchanges) for each in outcomes)),
        *(f"{usage.total_tokens:,}" for usage in (then, now)),
        *("unknown" if usage.cost is None else f"${usage.cost:.4f}" for usage in (then, now)),
    ]
