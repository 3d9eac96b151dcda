"""Logs a run's course. Names, counts and reasons only: never a prompt, argument or result."""

from logging import DEBUG, INFO

from andy_engine.events.types import ContinuationProgress, Event, ModelReplied, ToolCalled
from andy_tools.support.logs import log
from andy_tools.support.text import one_line


def log_event(event: Event) -> None:
    match event:
        case _ if event.origin:
            pass  # a child logs its own
        case ContinuationProgress(result=None):
            log(INFO, event.kind, window=event.window_number, turns=event.total_turns)
        case ContinuationProgress(result=result) if result is not None:
            log(
                INFO,
                event.kind,
                stop_reason=result.stop_reason.value,
                turns=result.turn_count,
                seconds=result.duration.total_seconds(),
                tokens=result.usage.total_tokens,
            )
        case ModelReplied(message=message):
            log(DEBUG, event.kind, finish=message.finish, calls=len(message.tool_calls))
        case ToolCalled(call=call):
            name = one_line(call.name, 64)
            log(DEBUG, event.kind, tool=name, call_key=call.key, is_error=event.result.is_error)
