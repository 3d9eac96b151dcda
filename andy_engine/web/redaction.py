"""What a client is not told: the server's own particulars, and the wording of its failures."""

import re
from dataclasses import replace

from andy_engine.events import types as events
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.entries import (
    Arrived,
    Checkpoint,
    ChildEntry,
    Configured,
    Entry,
    JobStarted,
    Prompted,
    RunEnded,
)
from andy_engine.journal.identity import Activation
from andy_engine.journal.messages import AssistantMessage, ToolMessage
from andy_engine.journal.sent import AttemptFailed, Requested
from andy_engine.llm.errors import ProviderError
from andy_tools.results import RAISED, ToolResult

# For a failure that other text quotes (a checkpoint, a recall, the work so far), to its row's end.
_EXCEPTION = re.compile(rf"({RAISED} \w+): .*?(?=\n(?:- )?\[ref |\n\n## |\Z)", re.DOTALL)


def discreet_event(event: events.Event) -> events.Event:
    match event:
        case events.ToolCalled():
            return replace(event, result=_result(event.result))
        case events.ModelReplied():
            return replace(event, message=replace(event.message, origin=""))
        case events.AttemptDiscarded():
            return replace(event, error=_error(event.error))
        case events.ContinuationProgress(result=result) if result is not None:
            return replace(event, result=discreet_result(result))
        case events.ContinuationProgress(checkpoint=str(text)):
            return replace(event, checkpoint=_text(text))
    return event


def discreet_result(result: SimpleAgentResult) -> SimpleAgentResult:
    error = _error(result.provider_error)
    return replace(result, response=_text(result.response), provider_error=error)


def discreet_entry(entry: Entry) -> Entry:
    match entry:
        case ChildEntry():
            return replace(entry, entry=discreet_entry(entry.entry))
        case AssistantMessage():
            return replace(entry, origin="")
        case ToolMessage():
            return replace(entry, result=_result(entry.result))
        case Arrived(message=ToolMessage(call_key=key)):  # no hook has checked it yet
            return replace(entry, message=ToolMessage(key, ToolResult()))
        case JobStarted():
            return replace(entry, at_due=ToolResult())
        case Checkpoint():
            return replace(entry, text=_text(entry.text))
        case Prompted():
            return Prompted("")
        case Configured():
            return replace(entry, options={})
        case Requested():
            return Requested()
        case RunEnded() | AttemptFailed():
            return replace(entry, detail="")
        case Activation():
            return Activation(entry.agent_id, entry.timestamp, 0, "", "", "")
    return entry


def _result(result: ToolResult) -> ToolResult:
    text = f"Error: {RAISED} {result.raised}." if result.raised else _text(result.text)
    return replace(result, text=text, metadata={})


def _text(text: str) -> str:
    return _EXCEPTION.sub(r"\1.", text)


def _error(error: ProviderError | None) -> ProviderError | None:
    if error is None:
        return None
    return ProviderError("the details are kept on the server", status=error.status, kind=error.kind)
