"""A person's replies to pending requests."""

from collections.abc import Sequence
from typing import NamedTuple

from andy_engine.context.conversation import Conversation
from andy_engine.journal.requests import Answered, PendingRequest
from andy_tools.support.text import clean, one_line


class Reply(NamedTuple):
    request_id: str
    approve: bool | None = None
    text: str = ""
    remember: str | None = None


def record_answers(conversation: Conversation, replies: Sequence[Reply]) -> None:
    """All of them or, with LookupError or ValueError, none."""
    pending, checked = {request.id: request for request in conversation.calls.pending}, []
    for reply in replies:
        if (request := pending.pop(reply.request_id, None)) is None:
            raise LookupError(
                f"There is no pending request {one_line(str(reply.request_id), 80)!r}."
            )
        checked.append((request.origin, _answered(request, reply)))
    for origin, answer in checked:
        asker = conversation
        for name in origin:
            _, asker = asker.children[name]
        asker.append(answer)


def _answered(request: PendingRequest, reply: Reply) -> Answered:
    _, approve, text, remember = reply
    if request.type == "question" and approve is not False:
        if not text.strip():
            raise ValueError("This request is a question: answer with text=..., or approve=False.")
        return Answered(request.id, True, clean(text))
    if not isinstance(approve, bool):
        raise ValueError("This request needs approve=True or approve=False.")
    if remember not in (None, "always", "trust"):
        raise ValueError("remember must be 'always' or 'trust'.")
    return Answered(request.id, approve, (remember or "once") if approve else clean(text))
