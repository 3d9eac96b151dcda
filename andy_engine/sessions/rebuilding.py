"""Any request of a stored session, rebuilt from its journal alone."""

import asyncio
import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from andy_engine.context.conversation import MAX_RESULT_CHARS
from andy_engine.context.sent import Sent
from andy_engine.context.view import View
from andy_engine.journal.entries import Entry, within
from andy_engine.journal.messages import Message
from andy_engine.llm.provider import ModelRequest
from andy_engine.sessions import history
from andy_engine.stores.store import Store
from andy_tools.tool import Tool

_BOOKMARK_ENTRIES = 2000
_ABOUT_A_TURN = ("turn_started", "requested", "attempt_failed", "assistant")


class DeclaredTool(Tool):
    """What the model was told of a tool. It equals any tool that is declared in the same way."""

    def __init__(self, name: str, description: str, parameters: Mapping[str, Any]) -> None:
        super().__init__(_not_here, name=name, description=description)
        self.parameters = dict(parameters)

    def __repr__(self) -> str:
        return f"<Tool {self.name} (recorded)>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tool) and self.declaration == other.declaration

    def __hash__(self) -> int:
        return hash(self.declaration)


def _not_here() -> NoReturn:
    raise RuntimeError("This tool was read from a record, which holds no code.")


class Turn(NamedTuple):
    messages: tuple[Message, ...]
    sent: Sent
    options: Mapping[str, Any]
    """The session's stored options, which are all that the first release kept."""

    @property
    def result_chars(self) -> int:
        chars = self.sent.fields.get("max_result_chars") or self.options.get(
            "max_tool_result_chars"
        )
        return chars or MAX_RESULT_CHARS

    def request(self) -> ModelRequest:
        if not (fields := self.sent.fields):
            return self._unrecorded()
        return ModelRequest(
            system_prompt=self.sent.prompt,
            messages=self.messages,
            tools=tuple(DeclaredTool(**self.sent.declarations[name]) for name in fields["tools"]),
            max_output_tokens=fields["max_output_tokens"],
            extra_body=fields.get("extra_body"),
            cache_key=fields.get("cache_key"),
            tool_choice=fields.get("tool_choice"),
            provider_tools=tuple(fields.get("provider_tools") or ()),
        )

    def _unrecorded(self) -> ModelRequest:
        names = ("system_prompt", "max_output_tokens", "extra_body")
        known = {name: self.options[name] for name in names if self.options.get(name) is not None}
        missing = (*(name for name in names if name not in known), "tools", "cache_key", "hooks")
        return ModelRequest(messages=self.messages, missing=missing, **known)


class Position:
    """One conversation of a session's tree, as it stood after so many of the session's entries."""

    def __init__(self, path: tuple[str, ...], result_chars: int) -> None:
        self.path, self.length = path, 0
        self.view = View(result_chars)
        self.view_before: tuple[Message, ...] = ()
        """Before the conversation's latest entry."""
        self.turn: Turn | None = None
        self.turn_before: Turn | None = None
        self.is_in_turn = False
        """The latest entry is part of `turn`, which an imported reply is not."""
        self._is_open = False
        self._ref, self._sent = 0, Sent()
        self._options: Mapping[str, Any] = {}

    def advance(self, page: history.Page) -> None:
        for entry, _ in page:
            if (own := within(entry, self.path)) is not None:
                self._apply(own)
        self.length += len(page)

    def _apply(self, entry: Entry) -> None:
        self.view_before = messages = self.view.messages
        if entry.kind == "turn_started":
            self.turn_before, self.turn = self.turn, Turn(messages, self._sent, self._options)
            self._is_open = True
        elif entry.kind == "requested":
            self._sent = self._sent.after(entry, messages)
            shown = messages if entry.messages is None else self._sent.rewritten
            self.turn = Turn(shown, self._sent, self._options)
        elif entry.kind == "configured":
            self._options = entry.options
        elif entry.kind == "run_terms":
            self._options = {**self._options, **entry.limits}
        elif entry.kind == "cleared":
            self.view = View(self.view.max_result_chars)
        elif entry.kind not in ("spent", "call_started"):
            self.view.apply(entry, self._ref)
        self.is_in_turn = self._is_open and entry.kind in _ABOUT_A_TURN
        self._is_open &= entry.kind not in ("assistant", "user", "run_ended")
        self._ref += 1


class Rebuilder:
    """Reads a journal up to the place asked for. Bookmarks in memory make later visits quick."""

    def __init__(self, store: Store, session: str) -> None:
        self._store, self._session = store, session
        self._result_chars = MAX_RESULT_CHARS
        self._bookmarks: dict[tuple[tuple[str, ...], int], dict[int, tuple[str, bytes]]] = {}

    async def request_at(self, ref: int) -> ModelRequest:
        is_ref = type(ref) is int and 0 <= ref < 2**31
        found = await history.read(self._store, self._session, ref, ref + 1) if is_ref else []
        if not found or found[0].kind != "assistant":
            raise ValueError(f"{ref!r} is not the ref of a reply. Session.messages() lists them.")
        position = await self.after(ref)
        if position.turn is None or not position.is_in_turn:
            raise ValueError(f"The reply at ref {ref} was imported, so no request was sent for it.")
        return position.turn.request()

    async def after(self, ref: int, path: tuple[str, ...] = ()) -> Position:
        position = await self._read(ref + 1, path, self._result_chars)
        # A session that is given another limit folds its whole view again, so this must too.
        if (
            position.turn
            and (chars := position.turn.result_chars) != position.view.max_result_chars
        ):
            self._result_chars = chars
            return await self._read(ref + 1, path, chars)
        return position

    async def _read(self, end: int, path: tuple[str, ...], chars: int) -> Position:
        bookmarks = self._bookmarks.setdefault((path, chars), {})
        start = max((length for length in bookmarks if length <= end), default=0)
        position = Position(path, chars)
        if start and (bookmark := bookmarks[start])[0] == await self._mark(start):
            position = await asyncio.to_thread(pickle.loads, bookmark[1])
        marked = position.length
        async for page in history.pages(self._store, self._session, position.length, end):
            await asyncio.to_thread(position.advance, page)
            if position.length - marked >= _BOOKMARK_ENTRIES:
                data = await asyncio.to_thread(pickle.dumps, position)
                bookmarks[marked := position.length] = await self._mark(position.length), data
        return position

    async def _mark(self, length: int) -> str:
        return await self._store.read(lambda db: db.journals.mark(self._session, length))
