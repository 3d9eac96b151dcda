"""Each turn of a session in a few numbers, for the chart and for counting turns."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import from_json

from andy_engine.stores.inspection import Inspection
from andy_engine.stores.store import Store
from andy_engine.stores.tables import SessionRow, Tables

_READ_AT_ONCE = 5000
_KIND = re.compile(r'"kind":"(\w+)"}$')  # the last field of every stored entry
_MARKED = ("masked", "checkpoint", "cleared", "handed_off")


@dataclass
class Outline:
    """The root's turns. What a child spends goes to the turn that it works for."""

    refs: list[int] = field(default_factory=list)
    context: list[int | None] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    cost: list[float] = field(default_factory=list)
    marks: list[tuple[int, str]] = field(default_factory=list)
    _awaits_reply: bool = False

    def add(self, rows: list[Any]) -> None:
        for ref, text in rows:
            kind = found[1] if (found := _KIND.search(text[-30:])) else ""
            if kind == "turn_started" and not self._awaits_reply:  # or it is asked again
                self._awaits_reply = True
                self.refs.append(ref)
                self.context.append(None)
                self.tokens.append(0)
                self.cost.append(0)
            elif kind in ("assistant", "run_started"):
                self._awaits_reply = False
            elif kind in _MARKED:
                self.marks.append((ref, kind))
            elif self.refs and (kind == "spent" or (kind == "child" and len(text) > 30)):
                with suppress(ValueError, LookupError, TypeError):  # the timeline shows damage
                    self._charge(from_json(text))

    def _charge(self, entry: Any) -> None:
        if entry["kind"] == "spent" and self._awaits_reply:
            purpose = entry.get("purpose")  # the first release recorded none
            if purpose == "turn" or (not purpose and self.context[-1] is None):
                self.context[-1] = entry["usage"]["input_tokens"]
        while entry["kind"] == "child":
            entry = entry["entry"]
        usage = entry["usage"]
        self.tokens[-1] += usage["input_tokens"] + usage["output_tokens"]
        self.cost[-1] += float(usage["cost"] or 0)


async def read(store: Store, row: SessionRow, start: int) -> Outline:
    """A page that follows a run asks again from the last turn that it has."""
    outline = Outline()
    for first in range(start, row.length, _READ_AT_ONCE):
        rows = await store.read(partial(_rows, row.id, first))
        await asyncio.to_thread(outline.add, rows)
    return outline


def _rows(session: str, first: int, db: Tables) -> list[Any]:
    return Inspection(db.sql).outline(session, first, first + _READ_AT_ONCE)
