"""Who may see and answer an approval."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from andy_engine.sessions.answers import Reply, read_receipt, receipt_key
from andy_engine.sessions.manager import WaitingRequest, waiting_in
from andy_engine.stores.spaces import Space, space_around
from andy_engine.stores.store import Store
from andy_tools.calls import MaybeAwaitable, resolved

_PAGE = 500
Rule = Callable[[WaitingRequest], MaybeAwaitable[bool]]


class Caller(NamedTuple):
    owner: str
    rule: Rule | None
    """None if the host has no rules, so that each owner answers its own."""

    async def may_answer(self, waiting: WaitingRequest) -> bool:
        if self.rule is None:
            return waiting.owner == self.owner
        return await resolved(self.rule(waiting)) is True

    async def may_give(self, waiting: WaitingRequest, reply: Reply) -> bool:
        """An edit is a new request, which the rule must allow as well."""
        edited = replace(waiting.request, arguments=reply.arguments or {})
        return await self.may_answer(waiting) and (
            reply.arguments is None or await self.may_answer(replace(waiting, request=edited))
        )


async def approvals_in(
    store: Store, space: Space, request_id: str | None = None
) -> AsyncGenerator[WaitingRequest, None]:
    """The oldest first, each with its session's id as the owner knows it."""
    for offset in count(0, _PAGE):
        for waiting in (page := await waiting_in(store, space, request_id, offset, _PAGE)):
            if waiting.request.type == "approval" and (own := space_around(waiting.session_id)):
                name = waiting.session_id.removeprefix(own.prefix)
                yield replace(waiting, owner=own.owner, session_id=name)
        if len(page) < _PAGE:
            return


async def answered_in(store: Store, space: Space, request_id: str) -> list[WaitingRequest]:
    found = await store.read(lambda db: db.post.receipts(space, receipt_key(request_id)))
    return [
        WaitingRequest(own.owner, key.removeprefix(own.prefix), read_receipt(content)[0], 0)
        for key, content in found
        if (own := space_around(key))
    ]
