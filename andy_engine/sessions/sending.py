"""What is sent to a session from outside. Each thing is stored first, and only once."""

import hashlib
import math
from typing import NamedTuple

from andy_engine.context.reading import attachments_of
from andy_engine.journal import transcript
from andy_engine.journal.entries import Arrived
from andy_engine.journal.identity import checked_name, new_id
from andy_engine.journal.messages import Notice, ToolMessage, UserMessage
from andy_engine.sessions import folds
from andy_engine.sessions.services import SessionServices
from andy_engine.stores.errors import SessionBusyError
from andy_engine.stores.post import MAX_QUEUED
from andy_engine.stores.records import Arrival, Mail, Receipt
from andy_tools.executor import secrets_of
from andy_tools.results import from_exception, from_value, sanitised
from andy_tools.support.clock import Moment, to_timestamp
from andy_tools.support.text import one_line, redact

MESSAGE = "message:"


class KeyReusedError(ValueError):
    """An idempotency key has come with other text than the first time."""


class Sender(NamedTuple):
    services: SessionServices
    session: str

    async def message(self, mail: Mail, key: str) -> Receipt | None:
        """Returns the first receipt if this is a repeat, as `schedule` does."""
        return await self._once(mail, _receipt(key, mail.data or mail.text, "queued"))

    async def schedule(self, message: UserMessage, key: str | None, at: Moment) -> Receipt | None:
        if not math.isfinite(due := to_timestamp(at, self.services.clock.now())):
            raise ValueError("`at` must be a time.")
        content = mail_of(message, None).data or message.text
        receipt = _receipt(new_id() if key is None else key, content, "scheduled")
        data = transcript.encode(Arrived(receipt.key, message))
        return await self._once(Arrival(receipt.key, due, data), receipt)

    async def first_command(self, text: str, key: str) -> bool:
        receipt = _receipt(key, text, "handled")
        return await self._once(None, receipt._replace(key=f"command:{receipt.key}")) is None

    async def notice(self, topic: str, text: str, wakes: bool = True) -> None:
        standing = await folds.standing(self.services.store, self.session)
        if len(standing.summary.news.unheard) >= MAX_QUEUED:
            raise SessionBusyError(f"{MAX_QUEUED} notices already wait for the session's next run.")
        text = redact(text, secrets_of(self.services.executor()))
        await self._arrive(
            Arrived(id := new_id(), Notice(topic, text), wakes), Receipt(id, "", "", 0)
        )

    async def result(self, call_key: str, value: object) -> bool:
        """False if the call has had one. Raises LookupError if it expects none."""
        key = f"result:{one_line(str(call_key), 200)}"
        standing = await folds.standing(self.services.store, self.session)
        is_running = standing.replay.root.state.calls.is_open(call_key, must_have_started=True)
        if is_running or call_key in standing.summary.news.expected:
            made = from_exception(value, "") if isinstance(value, Exception) else from_value(value)
            message = ToolMessage(call_key, sanitised(made, secrets_of(self.services.executor())))
            return await self._arrive(Arrived(key, message), Receipt(key, "", "", 0))
        if await self.receipt(key) is None:
            raise LookupError(f"No call {one_line(str(call_key), 80)!r} waits for a result.")
        return False

    async def queued(self, id: str) -> Mail | None:
        """The message with this id, while no run has taken it."""
        waiting = await self.services.store.read(lambda db: db.post.mail(self.session))
        return next((mail for mail in waiting if mail.id == id), None)

    async def receipt(self, key: str) -> Receipt | None:
        return await self.services.store.read(lambda db: db.post.receipt(self.session, key))

    async def keep(self, key: str, status: str = "", ref: int = 0) -> None:
        """Store a receipt, or change the status and the ref of the one that has this key."""
        receipt = Receipt(key, "", status, ref)
        await self.services.store.write(lambda db: db.post.keep(self.session, receipt))

    async def _arrive(self, arrived: Arrived, receipt: Receipt) -> bool:
        # Due at no clock's time, since another replica's may be behind.
        arrival = Arrival(arrived.id, 0, transcript.encode(arrived))
        return await self._once(arrival, receipt) is None

    async def _once(self, item: Mail | Arrival | None, receipt: Receipt) -> Receipt | None:
        first = await self.services.store.write(
            lambda db: db.post.send(self.session, item, receipt)
        )
        if first is not None and first.content != receipt.content:
            raise KeyReusedError("This key was used for another message. Give each its own.")
        return first


def mail_of(message: UserMessage, agent: str | None) -> Mail:
    data = transcript.encode(message) if attachments_of(message) else None
    return Mail(new_id(), message.text, agent, data)


def message_in(mail: Mail) -> UserMessage:
    (message,) = transcript.decode([mail.data]) if mail.data else [UserMessage(mail.text)]
    assert isinstance(message, UserMessage)
    return message


def message_key(key: str) -> str:
    return MESSAGE + checked_name("A message's key", key)


def _receipt(key: str, text: str, status: str) -> Receipt:
    digest = hashlib.sha256(f"{status}:{text}".encode()).hexdigest()
    return Receipt(message_key(key), digest, status, 0)
