"""One agent's events, stored or live, folded into rows."""

import re
from collections.abc import Iterable

from andy_engine import AssistantMessage, Event, SimpleAgentResult, ToolCall
from andy_engine.cli import showing
from andy_engine.cli.rows import Call, Folded, Note, Reply, Row, RowListener, Said, Thought

_FENCE = re.compile(r"^\s*(```|~~~)", re.MULTILINE)
_BLOCK_END = re.compile(r"\n\n(?=[^\s\d]|\d+[^\d.)])")  # not inside a numbered list
_LIVE_CHARS = 2000


class Transcript:
    def __init__(self, listener: RowListener) -> None:
        self.rows: list[Row] = []
        self.typed_as: dict[str, str] = {}
        """What the person typed, by the text that is sent for it."""
        self.sender = ""
        """The name to show beside the messages that the person did not type."""
        self.thought: Thought | None = None
        self.reply: Reply | None = None
        self.calls: dict[str, Call] = {}
        """These three are the rows that are still growing."""
        self.shows_checkpoints = True
        self._listener = listener

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self._listener(row)

    def say(self, text: str, style: str = "") -> None:
        self.add(Note(text, style))

    def changed(self, row: Row, *, is_done: bool = False) -> None:
        row.revision, row.is_done = row.revision + 1, is_done
        self._listener(row)

    def latest(self, kind: type[Row]) -> Row | None:
        return next((row for row in reversed(self.rows) if isinstance(row, kind)), None)

    def hear(self, event: Event) -> None:
        if event.kind == "reasoning_delta":
            self._think(event.text, event.timestamp)
        elif event.kind == "text_delta":
            self._end_thought(event.timestamp)
            self._write(event.text)
        elif event.kind == "model_replied":
            self._take_reply(event.message, event.timestamp)
        elif event.kind == "attempt_discarded":
            if event.retry_in is not None or event.error is None:  # else it is the last word
                self._drop([self.thought, self.reply])
            if event.retry_in is not None:
                self.say(f"That reply was dropped. Trying again: {event.error}", "yellow")
        elif event.kind == "message_added":
            typed = self.typed_as.pop(event.message.text, None)
            self.add(Said(typed or event.message.text, "" if typed else self.sender))
        elif event.kind == "tool_started":
            self._call(event.call)
        elif event.kind == "tool_progress":
            (row := self._call(event.call)).live = event.message
            self.changed(row)
        elif event.kind == "task_output" and (running := self.calls.get(event.call_key)):
            running.live = (running.live + event.text)[-_LIVE_CHARS:]
            self.changed(running)
        elif event.kind == "tool_called":
            (row := self._call(event.call)).result = event.result
            if not event.result.is_error or "exit_code" in event.result.metadata:
                row.live = ""  # otherwise it was cut short, and the result lacks what was shown
            self.changed(self.calls.pop(event.call.key), is_done=True)
        elif event.kind == "agent_changed":
            self.say(f"{event.agent} has taken over.", "dim")
        elif event.kind == "checkpoint_created" and self.shows_checkpoints:
            self.add(Folded("Checkpoint written.", event.checkpoint or ""))
        elif event.kind in ("completed", "stopped") and event.result is not None:
            self._end_run(event.result, event.timestamp)

    def settle(self, now: float = 0) -> None:
        """Nothing more is coming for the rows that were growing."""
        self._end_thought(now)
        self._end_reply()
        while self.calls:
            self.changed(self.calls.popitem()[1], is_done=True)

    def _call(self, call: ToolCall) -> Call:
        if call.key not in self.calls:
            self.calls[call.key] = Call(call, is_done=False)
            self.add(self.calls[call.key])
        return self.calls[call.key]

    def _think(self, text: str, now: float) -> None:
        if self.thought is None:
            self.thought = Thought("", now, is_done=False)
            self.add(self.thought)
        self.thought.text += text
        self.changed(self.thought)

    def _end_thought(self, now: float) -> None:
        if (thought := self.thought) is not None:
            self.thought, thought.seconds = None, max(now - thought.began, 0)
            self.changed(thought, is_done=True)

    def _write(self, text: str) -> None:
        if (reply := self.reply) is None:
            self.reply = reply = Reply(is_done=False)
            self.add(reply)
        reply.draft += text
        if "\n" in reply.draft[-len(text) - 6 :]:
            _cut_finished_blocks(reply)
        self.changed(reply)

    def _end_reply(self) -> None:
        if (reply := self.reply) is not None:
            reply.blocks += [reply.draft] * bool(reply.draft.strip())
            self.reply, reply.draft = None, ""
            self.changed(reply, is_done=True)

    def _take_reply(self, message: AssistantMessage, now: float) -> None:
        was_streamed = self.thought is not None or self.reply is not None
        if message.reasoning and not was_streamed:
            self.add(Thought(message.reasoning))
        self._end_thought(now)
        if self.reply is None and message.text.strip():
            self.add(Reply([message.text]))
        self._end_reply()

    def _drop(self, rows: Iterable[Row | None]) -> None:
        self.thought = self.reply = None
        for row in filter(None, rows):
            self.rows.remove(row)
            self.changed(row)

    def _end_run(self, result: SimpleAgentResult, now: float) -> None:
        self.settle(now)
        if not result.success:
            self.say(f"Stopped. {showing.ending(result)}", "yellow")


def _cut_finished_blocks(reply: Reply) -> None:
    for found in reversed(list(_BLOCK_END.finditer(reply.draft))):
        if len(_FENCE.findall(finished := reply.draft[: found.start()])) % 2 == 0:
            reply.blocks += [finished] * bool(finished.strip())
            reply.draft = reply.draft[found.end() :]
            return
