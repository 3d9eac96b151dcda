"""A thread of side questions, in one row of the transcript."""

import asyncio

from andy_engine import Event
from andy_engine.cli.chat import Chat
from andy_engine.cli.record import ASIDE
from andy_engine.cli.rows import Aside
from andy_engine.cli.showing import call_line, ending


class SideThread:
    """Its work is not the chat's, so that stopping either leaves the other going."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._row = chat, Aside()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_answering(self) -> bool:
        return self._task is not None and not self._task.done()

    def ask(self, question: str) -> None:
        rows, earlier = self._chat.transcript.rows, [e for e in self._row.exchanges if e[1]]
        if self._row.exchanges:
            rows.remove(self._row)
        rows.append(self._row)  # where the person is looking
        self._row.exchanges.append((question, ""))
        self._update("", "Waiting for the model…")
        self._task = asyncio.create_task(self._answer(question, earlier))

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _answer(self, question: str, earlier: list[tuple[str, str]]) -> None:
        session, status = self._chat.session, "Stopped."
        unsubscribe = session.events.subscribe(self._hear)
        try:
            result = await session.side_question(question, earlier=earlier)
            self._row.exchanges[-1] = question, result.response
            status = "" if result.success else f"Stopped. {ending(result)}"
        except Exception as error:
            status = str(error)
        finally:
            unsubscribe()
            self._update("", status, is_done=True)

    def _hear(self, event: Event) -> None:
        if event.origin != ASIDE:
            return
        if event.kind == "text_delta":
            self._update(event.text, "")
        elif event.kind == "reasoning_delta":
            self._update("", "Thinking…")
        elif event.kind == "tool_started":
            self._update("\n\n", f"… {call_line(event.call)}")

    def _update(self, more: str, status: str, *, is_done: bool = False) -> None:
        question, answer = self._row.exchanges[-1]
        self._row.exchanges[-1], self._row.status = (question, answer + more), status
        self._chat.transcript.changed(self._row, is_done=is_done)
