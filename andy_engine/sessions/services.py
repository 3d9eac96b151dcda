"""What the sessions of one container share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from andy_engine.journal.entries import Entry
from andy_engine.runtime.options import Setup
from andy_engine.sessions.claim import Summary
from andy_engine.sessions.feed import Feeds
from andy_engine.stores.store import Store
from andy_tools.support.clock import Clock


@dataclass(slots=True, eq=False)
class SessionServices:
    store: Store
    set_up: Callable[..., Setup]
    """Takes what `container.agent` takes, and raises for a mistake."""
    definitions: Mapping[str, Mapping[str, Any]]
    lease: float
    clock: Clock
    listeners: Sequence[Callable[[Any], object]]
    feeds: Feeds = field(init=False)

    def __post_init__(self) -> None:
        self.feeds = Feeds(self.store)

    def definition(self, name: str | None) -> Mapping[str, Any]:
        if name is not None and name not in self.definitions:
            raise ValueError(
                f"No agent is defined as {name!r}. Register it with AndyContainer(agents=...); "
                f"this container has: {', '.join(self.definitions) or 'none'}."
            )
        return {} if name is None else self.definitions[name]

    async def create(self, session_id: str, entries: Sequence[Entry]) -> bool:
        """False if there is such a session already."""
        now = self.clock.now()

        def create() -> bool:
            batch = Summary().batch(entries, [now] * len(entries), 0)
            # A fork's past was spent by the original, and is counted there.
            batch = replace(batch, rows=[r._replace(tally=None, label=None) for r in batch.rows])
            return self.store.transact(lambda db: db.create(session_id, batch, now))

        return await self.store.in_thread(create)
