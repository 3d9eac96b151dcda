"""Where a rehearsed run parts from the recorded one."""

from andy_engine.events.json_data import as_json
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.stop_reason import StopReason
from andy_engine.testing.rehearsal.report import Difference, Exchange, Take
from andy_engine.testing.rehearsal.scenes import Scene
from andy_engine.testing.rehearsal.understudy import Understudy, described

_BROKEN = (
    *(StopReason.PROVIDER_ERROR, StopReason.ERROR),
    *(StopReason.TOKEN_BUDGET_EXCEEDED, StopReason.COST_BUDGET_EXCEEDED),
)


def problem_in(result: SimpleAgentResult) -> str:
    """A run that ends so says nothing of the agent, and nor would the next."""
    return f"The rehearsal {_ending(result)}." if result.stop_reason in _BROKEN else ""


def compared(scene: Scene, understudy: Understudy, result: SimpleAgentResult) -> Exchange:
    old, (ref, message) = scene.result, scene.messages[0]
    calls = tuple(each.call for each in scene.calls)
    said, ending = ("", None) if old is None else (old.response, old.stop_reason)
    recorded = Take(calls, said, ending, len(scene.replies), scene.usage)
    has_ended = result.stop_reason is not StopReason.AWAITING_INPUT
    said, ending = (result.response, result.stop_reason) if has_ended else ("", None)
    rehearsed = Take(tuple(understudy.calls), said, ending, result.turn_count, result.usage)
    return Exchange(ref, message.text, recorded, rehearsed, _difference(scene, understudy, result))


def _difference(scene: Scene, understudy: Understudy, new: SimpleAgentResult) -> Difference | None:
    old, due = scene.result, next(iter(understudy.unused), None)
    ref = due.ref if due else max(scene.replies, default=scene.messages[0][0])
    expected = described(due.call) if due else _ending(old)
    if problem_in(new):
        return None
    if understudy.stray:
        is_checked = due is not None or scene.is_whole
        return Difference("call" if is_checked else "unchecked", ref, expected, understudy.stray)
    if due is None and not scene.is_whole:
        return None  # the record ends here, so it cannot say what should come next
    if new.stop_reason is StopReason.AWAITING_INPUT:
        return None  # it has reached the call that the recorded run still waits for
    if due is not None or old is None or not new.success:
        return Difference(
            "missing_call" if new.success else "stop_reason", ref, expected, _ending(new)
        )
    if old.output is not None or new.output is not None:
        is_same = as_json(old.output) == as_json(new.output)
        return None if is_same else Difference("output", ref, old.response, new.response)
    is_same = old.response.strip() == new.response.strip()
    return None if is_same else Difference("wording", ref, old.response, new.response)


def _ending(result: SimpleAgentResult | None) -> str:
    if result is None:
        return "(no reply)"
    if result.success:
        return f"answered: {result.response}"
    cause = result.provider_error or (result.error and type(result.error).__name__)
    return f"stopped: {result.stop_reason}" + (f" ({cause})" if cause else "")
