"""Where a run stands: a fold over its journal entries."""

from pathlib import Path
from typing import Literal

from andy_engine.journal.calls import Calls
from andy_engine.journal.entries import (
    AnswerReplaced,
    CallStarted,
    Checkpoint,
    ChildEntry,
    Delegated,
    Entry,
    Filtered,
    HandedOff,
    Overflowed,
    Prompted,
    RunEnded,
    RunResumed,
    RunStarted,
    RunSuspended,
    Spent,
    TurnDropped,
    TurnStarted,
    WindowClosed,
    WindowOpened,
    innermost,
)
from andy_engine.journal.messages import (
    AssistantMessage,
    Citation,
    Notice,
    ToolMessage,
    UserMessage,
)
from andy_engine.journal.usage import NO_USAGE
from andy_engine.policies.progress import FinishedCall, Handoffs, Progress

ANSWER_REFUSED = "answer_refused"


class RunState:
    def __init__(self, calls: Calls, progress: Progress | None) -> None:
        """`calls` is the conversation's fold, which sees each entry before this one does."""
        self.calls = calls
        self.progress = progress
        self.agent: str | None = None
        self.prompts: dict[str | None, str] = {}
        """What each agent's `system_prompt` function gave for this run."""
        self.handoffs: Handoffs | None = None
        self.citations: dict[Citation, None] = {}
        self.is_answer_replaced = False
        self.stalls = 0
        """How often it has been resumed after a crash, since its last reply or result."""
        self.scope_failures = 0
        self.delegated = 0
        """Tasks that models have given out, in the whole tree."""
        self.asks = 0
        """Requests since the latest user message, counting one that a crash cut short."""
        self._is_suspended = False
        self.is_fresh = False
        """The run has its message, and no reply yet."""
        self.turns = 0
        self.window = 1
        self.window_turns = 0
        self.boundary: Literal["closed", "checkpointed"] | None = None
        self.is_compacted = False
        """A checkpoint was written since the last request."""
        self.overflows_in_a_row = 0
        self._is_turn_open = False
        self.usage = NO_USAGE
        self.files: dict[Path, None] = {}
        self.reply: AssistantMessage | None = None
        self.pieces: list[str] = []
        """Text that the output limit cut off, waiting for its continuation."""
        self.answer: str | None = None
        self.refusal: str | None = None
        self.cut_offs = 0
        self.cut_offs_in_a_row = 0
        self.has_recovered = False
        self.empties_in_a_row = 0
        self.told: set[str] = set()
        """Topics of the notices since the last reply."""
        self.knows_deadline = False
        self.accepts_input = False
        self._finished: list[FinishedCall] = []

    def apply(self, entry: Entry) -> None:
        match entry:
            case TurnStarted():
                self.turns += 1
                self.asks += 1
                self.window_turns += 1
                self.accepts_input = False
                self.is_compacted = False
                self._is_turn_open = True
            case Spent():
                self.usage += entry.usage
            case AssistantMessage():
                self._add_reply(entry)
            case ToolMessage():
                self._add_result(entry)
                self.count(entry)
            case CallStarted():
                pass  # it comes every turn, so it need not try the cases below
            case RunResumed():
                self.stalls += not self._is_suspended
                self._is_suspended = False
                if self._is_turn_open:
                    self._refund_turn()  # asking again is a retry
            case RunEnded():
                self._is_suspended, self.stalls = True, 0  # `retry` may carry it on
            case RunSuspended():
                self._is_suspended = True
                self.scope_failures = self.scope_failures + 1 if entry.scope_raised else 0
            case Delegated():
                self.count(entry)
            case TurnDropped():
                self._refund_turn()
                self.accepts_input, self.asks = True, self.asks - 1
            case Overflowed():
                self._refund_turn()
                self.overflows_in_a_row += 1
            case ChildEntry():
                self.count(innermost(entry))
            case Notice():
                self.told.add(entry.topic)
                self.knows_deadline |= entry.topic == "soft_deadline"
                if entry.topic == ANSWER_REFUSED:
                    self.answer, self.is_answer_replaced = None, False
            case UserMessage():
                self.is_fresh, self.asks = self.reply is None, 0
                self.handoffs = None
                self.accepts_input = False
            case Prompted():
                self.prompts[entry.agent] = entry.text
            case RunStarted():
                self.agent = entry.agent
            case HandedOff():
                self.agent, self.handoffs = entry.to, self.handoffs or Handoffs()
                self.handoffs.add(entry)
            case AnswerReplaced():
                self.answer, self.is_answer_replaced = entry.text, True
            case Filtered():
                self.refusal = entry.reason
            case WindowClosed():
                self.boundary = "closed"
                if self.progress is not None:
                    self.progress.close_window()
            case Checkpoint():
                self.is_compacted = True
                self.boundary = "checkpointed" if self.boundary else None
            case WindowOpened():
                self.window, self.window_turns, self.boundary = self.window + 1, 0, None

    def count(self, entry: Entry) -> None:
        """What a run's result sums over its whole tree."""
        if isinstance(entry, Spent):
            self.usage += entry.usage
        elif isinstance(entry, Delegated):
            self.delegated += entry.call_key is not None
        elif entry.kind in ("tool", "assistant"):
            self.stalls = 0
        if isinstance(entry, ToolMessage) and entry.result.metadata:
            listed = entry.result.metadata.get("files")
            names = listed if isinstance(listed, list) else ()
            self.files |= dict.fromkeys(Path(name) for name in names if isinstance(name, str))

    def _refund_turn(self) -> None:
        self.turns, self.window_turns = self.turns - 1, self.window_turns - 1
        self._is_turn_open = False

    def _add_reply(self, reply: AssistantMessage) -> None:
        self.reply, self.is_fresh, self._is_turn_open = reply, False, False
        self.overflows_in_a_row = self.stalls = 0
        self.told.clear()
        if reply.citations:
            self.citations |= dict.fromkeys(reply.citations)
        is_cut = reply.finish == "length"
        self.has_recovered = reply.finish == "stop" and self.cut_offs_in_a_row > 0
        self.cut_offs += is_cut
        self.cut_offs_in_a_row = self.cut_offs_in_a_row + 1 if is_cut else 0
        self.pieces = [] if reply.tool_calls else [*self.pieces, reply.text]
        if self.progress is not None:
            self.progress.round_occurrences = 0
        if reply.finish == "content_filter":
            self.refusal = "".join(self.pieces)
        elif reply.finish == "stop" and not reply.tool_calls:
            text, self.pieces = "".join(self.pieces), []
            self.answer = text if text.strip() else None
        is_empty = not (is_cut or reply.tool_calls or self.answer or reply.finish == "paused")
        self.empties_in_a_row = self.empties_in_a_row + 1 if is_empty else 0

    def _add_result(self, message: ToolMessage) -> None:
        key, result = message.call_key, message.result
        self._finished.append((self.calls.round[key], self.calls.started.get(key), result))
        if self.handoffs is not None and not result.is_error:
            self.handoffs.add_call(self.calls.round[key])
        if not self.calls.open:
            results = [finished for _, _, finished in self._finished]
            is_handed_off = self.handoffs is not None and self.handoffs.call_key in self.calls.round
            # An answer is stale if it was given blind to a failure, or by an agent that is leaving.
            if not (is_handed_off or any(r.is_error for r in results)):
                self.answer = next((r.text for r in results if r.ends_run), None)
            if self.progress is not None and not self.cut_offs_in_a_row:
                self.progress.add_round(self._finished)
            self._finished, self.accepts_input = [], True
