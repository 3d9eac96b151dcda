"""The prompt of a session with nobody at hand: it journals the request, and the call waits."""

import hashlib
import json

from pydantic_core import to_jsonable_python

from andy_engine.journal.requests import PendingRequest
from andy_engine.runtime.run import RunToolContext, run_of
from andy_tools.calls import CallDeferred, Refuse
from andy_tools.prompts import PermissionRequest, Question
from andy_tools.support.clock import to_seconds
from andy_tools.support.text import clean, map_strings


async def ask_later(asked: PermissionRequest | Question) -> str | Refuse:
    run, request = run_of(asked.context), _request(asked)
    calls = run.conversation.calls
    if (answer := calls.answers.get(request.id)) is not None:
        return answer.text if answer.is_granted else Refuse(answer.text)
    if (edit := calls.edits.get(request.call_key)) is not None and request.type == "approval":
        first, approval = edit
        # It covers the arguments that the approver wrote, for the reasons that they were shown.
        is_covered = {*request.text.splitlines()} <= {*first.text.splitlines()}
        if is_covered and request.arguments == approval.arguments:
            return approval.text
    if request.id not in (pending.id for pending in calls.pending):
        run.record(request)
    raise CallDeferred


def was_put_off(asked: PermissionRequest | Question) -> bool:
    """A person has been asked this, so no model may now settle it in their place."""
    if not isinstance(asked.context, RunToolContext):
        return False
    calls, key = run_of(asked.context).conversation.calls, _request(asked).id
    return key in calls.answers or key in (pending.id for pending in calls.pending)


def _request(asked: PermissionRequest | Question) -> PendingRequest:
    key, run = asked.context.call_key, run_of(asked.context)
    tool = run.conversation.calls.as_run[key].name
    is_question = isinstance(asked, Question)
    text = asked.text if isinstance(asked, Question) else "\n".join(asked.reasons)
    given = {} if isinstance(asked, Question) else to_jsonable_python(asked.arguments, fallback=str)
    serial = filter(None, [getattr(asked, "_serial", None)])
    bound_to = json.dumps([key, tool, is_question, text, given, *serial], sort_keys=True)
    timeout = run.setup.options["approval_timeout"]
    return PendingRequest(
        due=None if timeout is None else run.setup.clock.now() + to_seconds(timeout),
        id=hashlib.sha256(bound_to.encode()).hexdigest()[:24],
        call_key=key,
        type="question" if is_question else "approval",
        tool=tool,
        arguments=map_strings(given, clean),
        text=clean(text),
        options=tuple(map(clean, getattr(asked, "options", ()))),
        form=map_strings(getattr(asked, "form", None), clean),
        always_rules=tuple(map(clean, getattr(asked, "always_rules", ()))),
        can_trust=getattr(asked, "can_trust", False),
    )
