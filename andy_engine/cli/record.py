"""All that a session's events say: its transcripts, its commands' output, and its figures."""

from collections import defaultdict

from andy_engine import ContinuationProgress, Event, ModelCalled, Plan, Usage
from andy_engine.cli import showing
from andy_engine.cli.rows import Printed, RowListener, Worker
from andy_engine.cli.transcript import Transcript

ASIDE = ("aside",)
_CHUNK_CHARS = 4000
_KEPT_CHUNKS = 250
_LATEST_CHARS = 200


class Record:
    def __init__(self, listener: RowListener) -> None:
        self._listener = listener
        self.own = Transcript(listener)
        self.children: dict[tuple[str, ...], tuple[Worker, Transcript]] = {}
        self.outputs: dict[str, list[Printed]] = {}
        """By task id, and by call key."""
        self.is_running = False
        self.plan: Plan | None = None
        self.window, self.turns, self.context = 1, 0, 0
        self.usage = Usage()
        self.by_model = defaultdict[str, Usage](Usage)
        self.by_child = defaultdict[str, Usage](Usage)

    def hear(self, event: Event) -> None:
        if event.kind == "model_called":
            self._count(event)
        elif event.kind == "task_output":
            self.keep_output(event.task_id, event.call_key, event.text)
            for transcript in (self.own, *(each for _, each in self.children.values())):
                transcript.hear(event)  # it may not say whose it is
        elif event.origin[:1] != ASIDE:
            if event.kind == "tool_called" and "exit_code" in event.result.metadata:
                self.outputs.pop(event.call.key, None)  # its row has it now
            (self._hear_child if event.origin else self._hear_own)(event)

    def child(self, origin: tuple[str, ...]) -> tuple[Worker, Transcript]:
        if origin not in self.children:
            worker, transcript = Worker(origin, "", is_done=False), Transcript(self._listener)
            transcript.sender = "From the parent"
            self.children[origin] = worker, transcript
            (self.child(origin[:-1])[1] if origin[:-1] else self.own).add(worker)
        return self.children[origin]

    def settle(self) -> None:
        """What the store left unfinished is not going on here."""
        self.is_running = False
        self.own.settle()
        for worker, transcript in self.children.values():
            worker.is_done, worker.ending = True, worker.ending or "interrupted"
            transcript.settle()

    def _hear_own(self, event: Event) -> None:
        if event.kind == "plan_changed":
            self.plan = event.plan
        elif event.kind == "task_ended" and (event.task_id,) not in self.children:
            self.own.say(
                f"Task {event.task_id} {'finished' if event.success else 'failed or was stopped'}.",
                "dim",
            )
        elif event.kind == "model_replied":
            self.turns += 1
        elif isinstance(event, ContinuationProgress):
            self.window, self.turns = event.window_number, event.total_turns
            self.is_running |= event.kind == "window_started"
            if event.result is not None:
                self.is_running = False
                self.plan = self.plan if self.plan and _has_work_left(self.plan) else None
        self.own.hear(event)

    def _hear_child(self, event: Event) -> None:
        worker, transcript = self.child(event.origin)
        transcript.hear(event)
        if event.kind == "message_added":
            worker.task, worker.ending = worker.task or event.message.text, ""
        elif event.kind == "window_started":
            worker.ending = ""
        elif event.kind == "tool_started":
            worker.calls, worker.latest = worker.calls + 1, showing.call_line(event.call)
        elif event.kind == "reasoning_delta" and transcript.thought is not None:
            worker.latest = transcript.thought.text[-_LATEST_CHARS:].strip().rpartition("\n")[2]
        elif event.kind in ("completed", "stopped") and event.result is not None:
            worker.ending = event.result.stop_reason
        else:
            return
        transcript.changed(worker, is_done=bool(worker.ending))

    def _count(self, event: ModelCalled) -> None:
        if event.usage is None:
            return
        self.usage += event.usage
        self.by_model[event.model] += event.usage
        if spender := "aside" if event.purpose == "aside" else "/".join(event.origin):
            self.by_child[spender] += event.usage
        elif event.purpose == "turn":
            self.context = event.usage.total_tokens

    def keep_output(self, task_id: str, call_key: str, text: str) -> None:
        # A command that moves to the background gets another id.
        rows = self.outputs.get(task_id, self.outputs.get(call_key, []))
        self.outputs[task_id] = self.outputs[call_key] = rows
        if not rows:
            rows.append(Printed(""))
        for start in range(0, len(text), _CHUNK_CHARS):
            last = rows[-1]
            last.text += text[start : start + _CHUNK_CHARS]
            last.revision += 1
            if len(last.text) > _CHUNK_CHARS:
                whole, _, rest = last.text.rpartition("\n")
                last.text, rest = (whole, rest) if whole else (rest, "")
                rows.append(Printed(rest))
        del rows[:-_KEPT_CHUNKS]
        self._listener(rows[-1])


def _has_work_left(plan: Plan) -> bool:
    return any(item.status in ("pending", "in_progress") for item in plan.items)
