"""The client that another agent talks to: its updates become a run's events."""

from typing import Any

from acp import schema
from pydantic_core import to_json

from andy_engine.acp.requests import is_permitted
from andy_engine.events import types as events
from andy_engine.journal.identity import new_id
from andy_engine.journal.messages import ToolCall
from andy_engine.journal.plan import Plan, PlanItem
from andy_engine.llm.provider import DeltaSink
from andy_engine.runtime.run import Run
from andy_tools.results import ToolResult
from andy_tools.support.text import clean, one_line, redact

MAX_ANSWER_CHARS = 1_000_000


class Relay:
    def __init__(
        self, run: Run, name: str, origin: tuple[str, ...], voice: DeltaSink | None
    ) -> None:
        self._run, self._name, self._origin, self._voice = run, name, origin, voice
        self._calls: dict[str, dict[str, Any]] = {}
        self._prefix = new_id()
        self._plans = 0
        self.answer = ""
        self.secrets: list[str] = []

    async def session_update(self, update: Any, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=piece)):
                if len(self.answer) < MAX_ANSWER_CHARS:
                    self.answer += (piece := self.safe(piece))
                    self._say(events.TextDelta, piece)
            case schema.AgentThoughtChunk(content=schema.TextContentBlock(text=piece)):
                self._say(events.ReasoningDelta, self.safe(piece))
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._follow_call(update)
            case schema.AgentPlanUpdate(entries=entries):
                self._plans += 1
                items = (
                    PlanItem(str(n), self.safe(e.content), e.status)
                    for n, e in enumerate(entries, 1)
                )
                self._emit(events.PlanChanged, Plan(self._plans, tuple(items)))

    async def request_permission(
        self, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        """Never "always": the agent would then stop asking, and the gate would be out of it."""
        call = self._calls.get(tool_call.tool_call_id, {}) | tool_call.model_dump(exclude_none=True)
        kind = "allow_once" if await is_permitted(self._run, self._name, call) else "reject_once"
        if (option := next((option for option in options if option.kind == kind), None)) is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome())
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(option_id=option.option_id)
        )

    def _follow_call(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        is_new = update.tool_call_id not in self._calls
        known = self._calls.setdefault(update.tool_call_id, {})
        known |= update.model_dump(exclude_none=True)
        given = known["raw_input"] if isinstance(known.get("raw_input"), dict) else {}
        call = ToolCall(
            one_line(self.safe(known.get("name") or known.get("title") or "tool"), 64),
            self.safe(to_json(given).decode()),
            key=f"{self._prefix}-{one_line(update.tool_call_id, 100)}",
        )
        if is_new:
            self._emit(events.ToolStarted, call)
        if update.status in ("completed", "failed"):
            blocks = (
                item.get("content", {})
                for item in self._calls.pop(update.tool_call_id).get("content", ())
            )
            text = self.safe("\n".join(block["text"] for block in blocks if "text" in block))
            self._emit(
                events.ToolCalled, call, ToolResult(text, is_error=update.status == "failed")
            )

    def _say(self, kind: type[events.TextDelta | events.ReasoningDelta], piece: str) -> None:
        if self._voice is not None:
            (self._voice.text if kind is events.TextDelta else self._voice.reasoning)(piece)
        elif self._origin and self._run.streamed:
            self._emit(kind, piece)

    def _emit(self, kind: type, *fields: object) -> None:
        run = self._run
        run.listeners.emit(kind(run.id, run.setup.clock.now(), *fields, origin=self._origin))

    def safe(self, text: str) -> str:
        return self._run.redacted(redact(clean(text), self.secrets))
