"""Which of the identifiers that a conversation has met go into a checkpoint."""

import heapq
from collections.abc import Iterable, Sequence

from andy_engine.context.digest import Source
from andy_engine.context.facts import MAX_FACTS, Fact, listed

_FACTS = "## Identifiers and values seen\n"
_MAX_RANKED = 1000
_RANK_COSTS = (1, 2, 12)


def facts_seen(ranked: Iterable[tuple[str, Fact]], shown: str, limit: int) -> str:
    """By the tool that gave them, without those that the model has in `shown`."""
    room, chosen = limit - len(_FACTS) - 1, dict[str, list[Fact]]()
    keys: set[tuple[str, str]] = set()
    for label, fact in ranked:
        size = len(fact.value) + 2 + (len(label) + 3) * (label not in chosen)
        size += (len(fact.key) + 1) * ((label, fact.key) not in keys)
        if size <= room and fact.value not in shown:
            chosen.setdefault(label, []).append(fact)
            keys.add((label, fact.key))
            room -= size
    lines = (f"- {label}: {listed(facts)}\n" for label, facts in chosen.items())
    return f"{_FACTS}{''.join(lines)}\n" if chosen else ""


def ranked_facts(sources: Sequence[Source]) -> list[tuple[str, Fact]]:
    """Newer sources come first, but each gives its first few before any gives its hundredth."""
    best: dict[str, tuple[float, str, Fact]] = {}
    for age, source in enumerate(reversed(sources)):
        weight = (age + 8) ** 0.5 / (4 if source.is_arguments else 1)
        for place, fact in enumerate(source.facts[: MAX_FACTS * 20 // (age + 20)]):
            found = weight * _RANK_COSTS[fact.rank] * (place + 8), source.label, fact
            if known := best.get(fact.value):  # one that came up twice may well come up again
                _, label, named = known if known[2].key else found
                found = min(found[0], known[0]) * 0.7, label, named
            best[fact.value] = found
    return [(label, fact) for _, label, fact in heapq.nsmallest(_MAX_RANKED, best.values())]
