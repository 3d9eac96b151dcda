"""Which of the identifiers that a conversation has met go into a checkpoint."""

from andy_engine.context.digest import Digest
from andy_engine.context.facts import Fact, listed

_FACTS = "## Identifiers and values seen\n"
_RANK_COSTS = (1, 2, 12)


def facts_seen(digest: Digest, shown: str, limit: int) -> str:
    """By the tool that gave them, without those that the model has in `shown`."""
    room, chosen = limit - len(_FACTS) - 1, dict[str, list[Fact]]()
    keys: set[tuple[str, str]] = set()
    for _, label, fact in sorted(_costs(digest).values()):
        size = len(fact.value) + 2 + (len(label) + 3) * (label not in chosen)
        size += (len(fact.key) + 1) * ((label, fact.key) not in keys)
        if size <= room and fact.value not in shown:
            chosen.setdefault(label, []).append(fact)
            keys.add((label, fact.key))
            room -= size
    lines = (f"- {label}: {listed(facts)}\n" for label, facts in chosen.items())
    return f"{_FACTS}{''.join(lines)}\n" if chosen else ""


def _costs(digest: Digest) -> dict[str, tuple[float, str, Fact]]:
    """Newer sources come cheaper, but each gives its first few before any gives its hundredth."""
    best: dict[str, tuple[float, str, Fact]] = {}
    sources = (s for s in reversed(digest.sources) if s.ref not in digest.withdrawn)
    for age, source in enumerate(sources):
        weight = (age + 8) ** 0.5 / (4 if source.is_arguments else 1)
        for place, fact in enumerate(source.facts):
            found = weight * _RANK_COSTS[fact.rank] * (place + 8), source.label, fact
            if known := best.get(fact.value):  # one that came up twice may well come up again
                _, label, named = known if known[2].key else found
                found = min(found[0], known[0]) * 0.7, label, named
            best[fact.value] = found
    return best
