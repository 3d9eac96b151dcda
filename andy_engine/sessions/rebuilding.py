"""Any request of a stored session, rebuilt from its journal alone."""

import asyncio
import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, Self, cast

from andy_engine.context.conversation import MAX_RESULT_CHARS
from andy_engine.context.sent import Sent
from andy_engine.context.view import View
from andy_engine.journal.entries import Entry, within
from andy_engine.journal.messages import Message
from andy_engine.llm.provider import ModelRequest
from andy_engine.sessions import folds, history, snapshots
from andy_engine.stores.store import Store
from andy_tools.support.text import without_secrets
from andy_tools.tool import Tool

_LEAD_ENTRIES = 100  # between a snapshot and the place asked for, to see the turn before
_MAX_BOOKMARKS = 32
ABOUT_A_TURN = ("turn_started", "requested", "attempt_failed", "assistant")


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
        return ModelRequest(messages=self.messages, missing=missing, **without_secrets(known))


class Position:
    """One conversation of a session's tree, as it stood after so many of the session's entries."""

    def __init__(self, path: tuple[str, ...], result_chars: int) -> None:
        self.path, self.length = path, 0
        self.view = View(result_chars)
        self.view_before: tuple[Message, ...] = ()
        """What the model could see before the conversation's latest entry."""
        self.turn: Turn | None = None
        self.turn_before: Turn | None = None
        self.is_in_turn = False
        """The latest entry is part of `turn`, which an imported reply is not."""
        self._is_open = False
        self._ref, self._sent = 0, Sent()
        self._options: Mapping[str, Any] = {}
        self._has_skipped = False

    @classmethod
    def at(cls, fold: folds.Whole, path: tuple[str, ...]) -> Self:
        conversation = fold.conversation
        (position := cls(path, conversation.view.max_result_chars)).length = fold.length
        for name in path:
            if name not in conversation.children:
                return position
            conversation = conversation.children[name][1]
        position.view, position._sent = conversation.view, conversation.sent
        position._ref, position._has_skipped = conversation.length, True
        if not path:
            summary = fold.standing.summary
            position._options = {**summary.config.options, **getattr(summary.terms, "limits", {})}
        return position

    @property
    def is_blind(self) -> bool:
        """It began at a snapshot, too late to see the latest two turns."""
        return self._has_skipped and self.turn_before is None

    @property
    def result_chars(self) -> int:
        recorded = self._sent.fields.get("max_result_chars")
        return recorded or self._options.get("max_tool_result_chars") or MAX_RESULT_CHARS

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
        if entry.kind == "images_withheld" and self.turn and not self._sent.fields:
            # The first release left only this sign that it sent the request again without them.
            self.turn = self.turn._replace(messages=self.view.messages)
        self.is_in_turn = self._is_open and entry.kind in ABOUT_A_TURN
        self._is_open &= entry.kind not in ("assistant", "user", "run_ended")
        self._ref += 1


class Rebuilder:
    """Reads a journal up to the place asked for. Bookmarks in memory make later visits quick."""

    def __init__(self, store: Store, session: str) -> None:
        self._store, self._session = store, session
        self._bookmarks: dict[tuple[tuple[str, ...], int], tuple[str, bytes]] = {}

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
        position = await self._read(await self._start(ref + 1, path), ref + 1)
        if position.is_blind:
            position = await self._read(Position(path, position.view.max_result_chars), ref + 1)
        # A session that is given another limit folds its whole view again, so this must too.
        if (chars := position.result_chars) != position.view.max_result_chars:
            position = await self._read(Position(path, chars), ref + 1)
        return position

    async def _start(self, end: int, path: tuple[str, ...]) -> Position:
        """The nearest earlier place that is known: a bookmark, a snapshot or the beginning."""
        length = max((n for own, n in self._bookmarks if own == path and n <= end), default=0)
        mark, data = self._bookmarks.get((path, length), ("", b""))
        if length and mark != await self._mark(length):  # it is another session with the same id
            self._bookmarks, length = {}, 0
        if end - length > folds.Whole.spacing:
            fold = await snapshots.load(
                self._store, self._session, folds.Whole, end - _LEAD_ENTRIES
            )
            if fold is not None and fold.length > length:
                return Position.at(fold, path)
        if length:
            return cast(Position, await asyncio.to_thread(pickle.loads, data))
        return Position(path, MAX_RESULT_CHARS)

    async def _read(self, position: Position, end: int) -> Position:
        marked = position.length
        async for page in history.pages(self._store, self._session, position.length, end):
            is_last, since = position.length + len(page) == end, position.length - marked
            if since >= (_LEAD_ENTRIES if is_last else folds.Whole.spacing):
                await self._bookmark(position)
                marked = position.length
            await asyncio.to_thread(position.advance, page)
        return position

    async def _bookmark(self, position: Position) -> None:
        data = await asyncio.to_thread(pickle.dumps, position)
        mark = await self._mark(position.length)
        latest = list(self._bookmarks.items())[-_MAX_BOOKMARKS:]
        self._bookmarks = dict(latest) | {(position.path, position.length): (mark, data)}

    async def _mark(self, length: int) -> str:
        return await self._store.read(lambda db: db.journals.mark(self._session, length))
