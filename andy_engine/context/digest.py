"""The facts that a checkpoint carries forward: a fold that is caught up only when needed."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from andy_engine.context.facts import Fact, facts_in
from andy_engine.context.recent import Recent, Said
from andy_engine.context.view import ends_of, gives_instructions
from andy_engine.context.work import ARGUMENT_CHARS, OUTCOME_CHARS, CallRecord, Work
from andy_engine.journal.entries import (
    Checkpoint,
    Entry,
    Filtered,
    NoteWritten,
    PlanRevised,
    RunEnded,
    RunResumed,
    RunStarted,
)
from andy_engine.journal.messages import (
    AssistantMessage,
    Notice,
    ToolMessage,
    UserMessage,
)
from andy_engine.journal.plan import Plan, is_finished
from andy_tools.arguments import parse
from andy_tools.support.text import one_line, shorten

_MAX_ROWS = 300  # of each list: more than a checkpoint has room for
_SOURCE_CHARS = 64_000
_EARLIER_MESSAGES = 4
_MAX_EARLIER_CHARS = 1000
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


class Digest(Work):
    def __init__(self, start: int = 0) -> None:
        super().__init__(_MAX_ROWS)
        self.side_effects: Recent[CallRecord] = Recent(_MAX_ROWS)
        self.failures: Recent[CallRecord] = Recent(_MAX_ROWS)
        self.reads: Recent[CallRecord] = Recent(_MAX_ROWS)
        self.first_request: Said | None = None
        self.earlier_requests: Recent[Said] = Recent(_MAX_ROWS)
        """The user's messages in previous runs, apart from the first."""
        self.earlier_answers: Recent[Said] = Recent(_MAX_ROWS)
        self.rules: dict[str, Said] = {}
        """Sentences of the user's in previous runs that read like standing instructions."""
        self.lead_up: tuple[tuple[str, str], ...] = ()
        """The last few things said before this run, each with who said it."""
        self._spoken: deque[tuple[str, str]] = deque(maxlen=_EARLIER_MESSAGES)
        self.run_start = start
        self.instructions: dict[str, Said] = {}
        """What the model loaded, such as a skill, by the call that loads it."""
        self.sources: deque[Source] = deque(maxlen=_MAX_SOURCES)
        self.requests: list[Said] = []
        """This run's user messages: the request, then any corrections."""
        self.notices: list[str] = []
        """What the engine told the model in this run, and still holds."""
        self.has_ended = False
        self.withdrawn: set[int] = set()
        self.files: dict[str, str] = {}
        """Each path that a call named, most recent last, and what was done to it."""
        self.notes: dict[int, str] = {}
        self.plan: Plan | None = None
        """The latest, until a run ends with nothing in it left to do."""
        self.plan_ids: set[str] = set()
        self.summary = ""
        self.summarised_to = start
        self._seen = self._last_reply = start

    def catch_up(self, entries: Sequence[Entry], first_ref: int) -> None:
        for ref in range(self._seen, end := first_ref + len(entries)):
            self.apply(entries[ref - first_ref], ref)
        self._seen = end

    def apply(self, entry: Entry, ref: int) -> None:
        if isinstance(entry, RunStarted):
            self._close_run()
            self.run_start = ref
        super().apply(entry, ref)
        match entry:
            case ToolMessage():
                self._add_call(entry, self.calls.kept[-1])
            case UserMessage() | AssistantMessage():
                if entry.text:
                    self._spoken.append((entry.kind, shorten(entry.text, _MAX_EARLIER_CHARS)))
                if isinstance(entry, UserMessage):
                    self.requests.append(Said(ref, entry.text))
                    self._add_source(ref, "the user", entry.text)
                else:
                    self._last_reply = ref
                    if entry.text.strip():
                        self._add_source(ref, "you", entry.text)
            case Notice(topic="answer_refused" | "soft_deadline"):
                self.notices.append(entry.text)
                while entry.topic == "answer_refused" and self._is_of_last_reply():
                    self.sources.pop()
            case Notice(topic="result" | "host"):
                self.notices = [*self.notices, f"[ref {ref}] {one_line(entry.text, 400)}"][
                    -_MAX_ROWS:
                ]
                self._add_source(ref, "a notice", entry.text)
            case Filtered():
                self.withdrawn.update(entry.withdrawn)
                self.requests = [said for said in self.requests if said.ref not in self.withdrawn]
            case RunEnded() | RunResumed():
                self.has_ended = isinstance(entry, RunEnded)
                if self.has_ended and self.plan is not None and is_finished(self.plan):
                    self.plan = None
            case PlanRevised():
                self.plan = entry.plan
                self.plan_ids.update(item.id for item in entry.plan.items)
            case NoteWritten() if entry.text:
                self.notes[entry.number] = entry.text
            case NoteWritten():
                self.notes.pop(entry.number, None)
            case Checkpoint() if entry.summary != self.summary:
                self.summary, self.summarised_to = entry.summary, entry.keep_from

    def _is_of_last_reply(self) -> bool:
        return bool(self.sources) and self.sources[-1].ref >= self._last_reply

    def _close_run(self) -> None:
        for said in self.requests:
            if self.first_request is None:
                self.first_request = said
            else:
                self.earlier_requests.append(said)
            for rule in _rules_in(said):
                self.rules[rule.text] = self.rules.get(rule.text, rule)
        for said in self.remarks.kept[-1:]:
            self.earlier_answers.append(said)
        for oldest in list(self.rules)[_MAX_ROWS // 2 : -_MAX_ROWS // 2]:  # the first ones stay
            del self.rules[oldest]
        self.requests, self.notices, self.has_ended = [], [], False
        self.lead_up = tuple(self._spoken)

    def _add_source(self, ref: int, label: str, text: str, is_arguments: bool = False) -> None:
        self.sources.append(Source(ref, label, ends_of(text, _SOURCE_CHARS), is_arguments))

    def _add_call(self, message: ToolMessage, record: CallRecord) -> None:
        call, result, ref = self.open[message.call_key], message.result, record.ref
        if gives_instructions(result):
            self.instructions.pop(loader := f"{record.name}({record.arguments})", None)
            self.instructions[loader] = Said(ref, result.text)
            return
        if self.plan_ids and record.name == "update_plan" and record.status == "ok":
            return  # it would show an old revision
        if record.status == "failed":
            self.failures.append(record)
        elif record.effect == "read":
            self.reads.append(record)
        else:
            self.side_effects.append(record)
        is_in_ledger = record.status != "failed" and record.effect != "read"
        if not is_in_ledger or len(result.text) > OUTCOME_CHARS:
            self._add_source(ref, record.name, result.text)
        if not is_in_ledger or len(call.arguments) > ARGUMENT_CHARS:
            self._add_source(ref, record.name, call.arguments, is_arguments=True)
        if record.status != "failed":
            for path in _paths_in(parse(call.arguments)):
                was_changed = self.files.pop(path, None) == "changed" or record.effect != "read"
                self.files[path] = "changed" if was_changed else "read"
                if len(self.files) > _MAX_ROWS:
                    del self.files[next(iter(self.files))]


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
