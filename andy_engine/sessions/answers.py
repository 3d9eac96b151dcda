"""A person's replies to pending requests."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from andy_engine.context.conversation import Conversation
from andy_engine.journal import transcript
from andy_engine.journal.identity import Owner, checked_owner
from andy_engine.journal.requests import Answered, PendingRequest
from andy_engine.stores.records import Receipt
from andy_tools.arguments import ArgumentError
from andy_tools.registry import Toolbox
from andy_tools.results import as_data
from andy_tools.support.text import clean, one_line

EXPIRED = "Nobody answered in time, so the request has expired."


class Reply(NamedTuple):
    request_id: str
    approve: bool | None = None
    text: str = ""
    remember: str | None = None
    arguments: Mapping[str, Any] | None = None
    by: Owner | None = None


def record_answers(conversation: Conversation, replies: Sequence[Reply], tools: Toolbox) -> None:
    """Record all the replies, or raise LookupError or ValueError and record none."""
    pending, checked = {request.id: request for request in conversation.calls.pending}, []
    for reply in replies:
        if (request := pending.pop(reply.request_id, None)) is None:
            raise not_pending(reply)
        checked.append((request, answer := _answered(request, reply)))
        if answer.arguments is not None and (tool := tools.by_name.get(request.tool)):
            try:
                tool.validate(answer.arguments)
            except ArgumentError as problem:
                raise ValueError(f"The arguments do not suit {tool.name}: {problem}.") from None
    for request, answer in checked:
        _record(conversation, request, answer)


def expire_requests(conversation: Conversation, now: float) -> None:
    for request in conversation.calls.pending:
        if request.type != "result" and request.due is not None and request.due <= now:
            _record(conversation, request, Answered(request.id, False, EXPIRED))


def not_pending(reply: Reply) -> LookupError:
    return LookupError(f"There is no pending request {one_line(str(reply.request_id), 80)!r}.")


def receipt_key(request_id: str) -> str:
    return f"answer:{one_line(str(request_id), 200)}"


def receipt_of(request: PendingRequest, answer: Answered, ref: int) -> Receipt:
    content = f"{transcript.encode(request)}\n{transcript.encode(answer)}"
    return Receipt(receipt_key(request.id), content, "started", ref)


def read_receipt(content: str) -> tuple[PendingRequest, Answered]:
    request, answer = transcript.decode(content.split("\n"))
    assert isinstance(request, PendingRequest) and isinstance(answer, Answered)
    return request, answer


def require_same(receipt: Receipt, reply: Reply) -> None:
    """Raises LookupError unless `reply` repeats the answer that was given."""
    request, first = read_receipt(receipt.content)
    if replace(_answered(request, reply), by=first.by) != first:
        how = "has expired" if first.text == EXPIRED else "was answered otherwise"
        raise LookupError(f"{not_pending(reply)} It {how}.")


def _record(conversation: Conversation, request: PendingRequest, answer: Answered) -> None:
    for name in request.origin:
        _, conversation = conversation.children[name]
    conversation.append(answer)


def _answered(request: PendingRequest, reply: Reply) -> Answered:
    _, approve, text, remember, arguments, _ = reply
    by = None if reply.by is None else checked_owner(reply.by)
    if request.type == "result":
        raise ValueError("This request waits for a result, which only complete() can give.")
    if arguments is not None and not (request.type == "approval" and approve is True):
        raise ValueError("Only an approval with approve=True takes arguments.")
    if request.type == "question" and approve is not False:
        if not text.strip():
            raise ValueError("This request is a question: answer with text=..., or approve=False.")
        return Answered(request.id, True, clean(text), by=by)
    if not isinstance(approve, bool):
        raise ValueError("This request needs approve=True or approve=False.")
    if remember not in (None, "always", "trust"):
        raise ValueError("remember must be 'always' or 'trust'.")
    if not approve:
        return Answered(request.id, False, clean(text), by=by)
    if not isinstance(edited := as_data(arguments), dict | None):
        raise ValueError("arguments must be a JSON object, with every argument of the call.")
    edited = None if edited == request.arguments else edited
    note = clean(text).strip()
    return Answered(request.id, True, remember or "once", note=note, arguments=edited, by=by)
