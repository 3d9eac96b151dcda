"""What a session's conversation has let go of."""

from typing import Any

from andy_engine.context.conversation import Conversation
from andy_engine.journal.entries import Entry
from andy_engine.sessions import folds, history
from andy_engine.stores.spaces import Space
from andy_engine.stores.store import Store


class StoredPast:
    def __init__(self, store: Store, session: str, space: Space) -> None:
        self._store, self._session, self._space = store, session, space

    async def conversation(self, max_result_chars: int | None) -> Conversation:
        fold = await folds.whole(self._store, self._session, max_result_chars)
        fold.conversation.past = self
        return fold.conversation

    async def read(self, start: int, end: int) -> list[Entry]:
        return await history.read(self._store, self._session, start, end)

    def archive(self) -> Any:
        from andy_engine.sessions.archive import StoredArchive

        return StoredArchive(self._store, self._session, self._space)
