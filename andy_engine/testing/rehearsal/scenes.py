"""A journal cut into runs, each with the calls that its agent made and their results."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace

from andy_engine.events.replay import Replay
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.entries import Configured, Entry, RunTerms
from andy_engine.journal.messages import Notice, ToolCall, UserMessage
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_tools.results import ToolResult
from andy_tools.tool import Effect

_FROM_OUTSIDE = ("host", "task", "result", "report")


@dataclass(slots=True, eq=False)
class RecordedCall:
    call: ToolCall
    ref: int
    """That of its reply, and so the same for a whole round."""
    effect: Effect | None = None
    result: ToolResult | None = None


@dataclass(slots=True)
class Scene:
    """One run."""

    start: int
    config: Configured
    follows_on: bool
    """Nothing but the run before has shaped the conversation that it starts with."""
    terms: RunTerms | None = None
    messages: list[tuple[int, UserMessage]] = field(default_factory=list)
    notices: list[tuple[int, Notice]] = field(default_factory=list)
    """Those from outside the agent, which it cannot bring about again."""
    calls: list[RecordedCall] = field(default_factory=list)
    replies: list[int] = field(default_factory=list)
    usage: Usage = NO_USAGE
    result: SimpleAgentResult | None = None

    @property
    def is_whole(self) -> bool:
        """It went on to its answer. An imported history may end before that."""
        was_ended = any(each.result and each.result.ends_run for each in self.calls)
        return bool(self.result and self.result.success and (self.result.response or was_ended))

    @property
    def is_users(self) -> bool:
        """A user began it, and not a timer, a job or the host."""
        return bool(self.messages) and self.messages[0][0] < min(self.replies, default=2**31)


def scenes_in(entries: Sequence[Entry], left_out: Container[str]) -> Iterator[Scene]:
    """Only those that a user began. `left_out` are tools whose calls are not compared."""
    replay, config, follows_on = Replay(), Configured(None, {}), False
    scene: Scene | None = None
    by_key: dict[str, RecordedCall] = {}
    for ref, entry in enumerate(entries):
        if entry.kind == "run_started":
            if scene is not None and scene.is_users:
                yield scene
            follows_on &= scene is not None and scene.is_users
            scene, follows_on = Scene(ref, config, follows_on), True
        replay.apply(entry, 0)
        if entry.kind == "configured":
            config, follows_on = entry, False
        elif scene is not None and scene.result and entry.kind in ("cleared", "checkpoint"):
            follows_on = False
        elif scene is not None:
            _add(scene, entry, ref, by_key, left_out)
            if entry is replay.root.ending:
                scene.result = replay.root.result(entry)
    if scene is not None and scene.is_users:
        yield scene


def _add(
    scene: Scene, entry: Entry, ref: int, by_key: dict[str, RecordedCall], left_out: Container[str]
) -> None:
    if entry.kind == "user":
        scene.messages.append((ref, entry))
    elif entry.kind == "notice" and entry.topic in _FROM_OUTSIDE:
        scene.notices.append((ref, entry))
    elif entry.kind == "run_terms":
        scene.terms = entry
    elif entry.kind == "run_resumed":
        scene.result = None
    elif entry.kind == "spent" and entry.purpose != "aside" and scene.result is None:
        scene.usage += entry.usage
    elif entry.kind == "assistant":
        scene.replies.append(ref)
        if entry.finish not in ("length", "content_filter"):  # whose calls are never run
            made = {c.key: RecordedCall(c, ref) for c in entry.tool_calls if c.name not in left_out}
            by_key |= made
            scene.calls += made.values()
    elif (known := by_key.get(getattr(entry, "call_key", ""))) is not None:
        if entry.kind == "tool":
            known.result = entry.result
        elif entry.kind == "call_started":
            known.effect = entry.effect
        elif entry.kind == "call_revised" and entry.name != known.call.name:  # it was forwarded
            known.call = replace(known.call, name=entry.name, arguments=entry.arguments)
