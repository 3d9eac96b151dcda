"""The facts that a checkpoint carries forward: a fold that is caught up only when needed."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from andy_engine.context.facts import Fact, facts_in
from andy_engine.context.view import gives_instructions
from andy_engine.journal.entries import (
    CallStarted,
    Checkpoint,
    Entry,
    Filtered,
    NoteWritten,
    PlanRevised,
    RunEnded,
    RunStarted,
)
from andy_engine.journal.messages import (
    AssistantMessage,
    Notice,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_tools.arguments import parse
from andy_tools.support.frozen import frozen
from andy_tools.support.text import one_line
from andy_tools.tool import Effect

_ARGUMENT_CHARS = 200
_OUTCOME_CHARS = 200
_MAX_SOURCES = 300
_MAX_RULE_CHARS = 300
_SENTENCE = re.compile(r"(?:[^.!?\n。]|[.!?](?=\S))+[.!?。]?")
_RULE = re.compile(
    r"(^[\W\d_]*|[,;:] |\b(?:and|but|please|also) )\**(never|always|do not|don['\u2019]t|only|avoid"
    r"|remember|make sure|no longer|stop)\b|\b(from now on|going forward|at all times|in future"
    r"|under no circumstances|(you|we) must|(must|should) (never|always)|call me)\b",
    re.I,
)
_PATH_PARAMETER = re.compile(r"(^|_)(path|file|filename|filepath|file_name)s?$", re.I)


@frozen
class CallRecord:
    """One finished call, with excerpts of its arguments and its outcome."""

    ref: int
    name: str
    arguments: str
    outcome: str
    status: Literal["ok", "failed", "outcome unknown"]
    effect: Effect | None
    """None if the call was never started."""

    def __str__(self) -> str:
        return f"- [ref {self.ref}] {self.name}({self.arguments}) -> {self.status}: {self.outcome}"


@frozen
class Said:
    ref: int
    text: str


@dataclass
class Source:
    """A text that may hold identifiers."""

    ref: int
    label: str
    text: str
    is_arguments: bool = False

    @cached_property
    def facts(self) -> list[Fact]:
        return facts_in(self.text)


class Digest:
    def __init__(self, start: int = 0) -> None:
        self.calls: list[CallRecord] = []
        self.side_effects: list[CallRecord] = []
        self.failures: list[CallRecord] = []
        self.reads: list[CallRecord] = []
        self.earlier_requests: list[Said] = []
        self.earlier_answers: list[Said] = []
        self.rules: list[Said] = []
        """Sentences of the user's in previous runs that read like standing instructions."""
        self.instructions: dict[str, Said] = {}
        """What the model loaded, such as a skill, by the call that loads it."""
        self.sources: deque[Source] = deque(maxlen=_MAX_SOURCES)
        self.requests: list[Said] = []
        """This run's user messages: the request, then any corrections."""
        self.remarks: list[Said] = []
        """This run's model text."""
        self.notices: list[str] = []
        """What the engine told the model in this run, and still holds."""
        self.has_ended = False
        self.withdrawn: set[int] = set()
        self.files: dict[str, str] = {}
        """Each path that a call named, most recent last, and what was done to it."""
        self.notes: dict[int, str] = {}
        self.plan_ids: set[str] = set()
        self.summary = ""
        self.summarised_to = start
        self._seen = self._last_reply = start
        self._open: dict[str, ToolCall] = {}
        self._effects: dict[str, Effect] = {}

    def catch_up(self, entries: Sequence[Entry]) -> None:
        for ref in range(self._seen, len(entries)):
            self._apply(entries[ref], ref)
        self._seen = len(entries)

    def _apply(self, entry: Entry, ref: int) -> None:
        match entry:
            case RunStarted():
                self.earlier_requests += self.requests
                self.earlier_answers += self.remarks[-1:]
                self.rules += (rule for said in self.requests for rule in _rules_in(said))
                self.calls, self.requests, self.remarks, self.notices = [], [], [], []
                self.has_ended = False
            case UserMessage():
                self.requests.append(Said(ref, entry.text))
                self.sources.append(Source(ref, "the user", entry.text))
            case AssistantMessage():
                self._last_reply = ref
                self._open = {call.key: call for call in entry.tool_calls}
                if entry.text.strip():
                    self.remarks.append(Said(ref, entry.text))
                    self.sources.append(Source(ref, "you", entry.text))
            case CallStarted():
                self._effects[entry.call_key] = entry.effect
            case ToolMessage():
                self._add_call(entry, ref)
            case Notice(topic="answer_refused" | "soft_deadline"):
                self.notices.append(entry.text)
                while entry.topic == "answer_refused" and self._is_of_last_reply():
                    self.sources.pop()
            case Filtered():
                self.withdrawn.update(entry.withdrawn)
                self.requests = [said for said in self.requests if said.ref not in self.withdrawn]
            case RunEnded():
                self.has_ended = True
            case PlanRevised():
                self.plan_ids.update(item.id for item in entry.plan.items)
            case NoteWritten() if entry.text:
                self.notes[entry.number] = entry.text
            case NoteWritten():
                self.notes.pop(entry.number, None)
            case Checkpoint() if entry.summary != self.summary:
                self.summary, self.summarised_to = entry.summary, entry.keep_from

    def _is_of_last_reply(self) -> bool:
        return bool(self.sources) and self.sources[-1].ref >= self._last_reply

    def _add_call(self, message: ToolMessage, ref: int) -> None:
        call, result = self._open[message.call_key], message.result
        images = f" (with {len(result.images)} images)" if result.images else ""
        record = CallRecord(
            ref,
            one_line(call.name, 64),
            one_line(call.readable_arguments, _ARGUMENT_CHARS),
            one_line(result.text, _OUTCOME_CHARS) + images,
            "outcome unknown" if result.outcome_unknown else "failed" if result.is_error else "ok",
            self._effects.pop(call.key, None),
        )
        self.calls.append(record)
        if gives_instructions(result):
            self.instructions.pop(loader := f"{record.name}({record.arguments})", None)
            self.instructions[loader] = Said(ref, result.text)
            return
        if record.status == "failed":
            self.failures.append(record)
        elif record.effect == "read":
            self.reads.append(record)
        else:
            self.side_effects.append(record)
        is_in_ledger = record.status != "failed" and record.effect != "read"
        if not is_in_ledger or len(result.text) > _OUTCOME_CHARS:
            self.sources.append(Source(ref, record.name, result.text))
        if not is_in_ledger or len(call.arguments) > _ARGUMENT_CHARS:
            self.sources.append(Source(ref, record.name, call.arguments, is_arguments=True))
        if record.status != "failed":
            for path in _paths_in(parse(call.arguments)):
                was_changed = self.files.pop(path, None) == "changed" or record.effect != "read"
                self.files[path] = "changed" if was_changed else "read"


def _rules_in(said: Said) -> Iterator[Said]:
    for sentence in map(str.strip, _SENTENCE.findall(said.text)):
        if len(sentence) <= _MAX_RULE_CHARS and _RULE.search(sentence):
            yield Said(said.ref, sentence)


def _paths_in(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Tools do not declare the files they touch, so the names of their parameters decide."""
    for name, value in arguments.items():
        if isinstance(value, dict):
            yield from _paths_in(value)
        elif _PATH_PARAMETER.search(name):
            paths = value if isinstance(value, list) else [value]
            yield from (one_line(path, 200) for path in paths if isinstance(path, str))
