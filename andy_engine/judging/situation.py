"""What a hook can learn of the run that it is in, and how it reaches a person."""

from contextlib import nullcontext

from andy_engine.journal.messages import UserMessage
from andy_engine.runtime.pausing import was_put_off
from andy_engine.runtime.run import current_run
from andy_tools.calls import Invocation, Refuse, resolved
from andy_tools.context import state_of
from andy_tools.prompts import ALLOWING_ANSWERS, PermissionRequest
from andy_tools.support.text import shorten

_MAX_REQUEST_CHARS = 20_000


def user_request() -> str:
    """Return what the user asked for in the current run, as text for a judge. Call it in a hook.

    The last few earlier messages come first, so that a bare "yes" has a meaning. In a sub-agent,
    its task comes last. Outside a run it returns "".
    """
    run, texts = current_run(), list[str]()
    while run is not None:
        view, above = run.conversation.view, run.parent
        said = [getattr(row.original, "text", "") for row in view.requests]
        if above is not None and above.conversation.children[run.conversation.name][0].is_for_model:
            texts[:0] = [f"Task given to a sub-agent, not by the user: {text}" for text in said]
            run = above
        else:
            lead_up = run.conversation.digest.lead_up if view.requests else ()
            earlier = [f"Earlier, the {who} said: {text}" for who, text in lead_up]
            return shorten("\n".join([*earlier, *said, *texts]), _MAX_REQUEST_CHARS)
    return ""


def unanswered_text() -> str:
    """Return what the user has said in this run that the model has not yet replied to.

    Call it in a hook. Outside a run it returns "".
    """
    if (run := current_run()) is None:
        return ""
    view = run.conversation.view
    new = (row.original for row in view.requests if row.ref > view.last_reply)
    return "\n".join(message.text for message in new if isinstance(message, UserMessage))


class Approval:
    """Lets a `before_tool` hook ask a person whether a call may run.

    The question goes to the host's prompt callback. With none, a session pauses. An answer is
    bound to `reason`, so give the same one each time that the hook sees the call.

        async def guard(call: Invocation) -> Refuse | None:
            return await Approval(call, "It spends money.").ask()
    """

    def __init__(self, call: Invocation, reason: str) -> None:
        self._run, self._prompt = current_run(), state_of(call.context).prompt
        started = self._run.conversation.calls.started if self._run else ()
        self._has_passed = call.context.call_key in started
        self._request = PermissionRequest(
            tool=call.name,
            arguments=call.given,
            reasons=(reason,),
            always_rules=(),
            can_trust=False,
            context=call.context,
        )

    @property
    def is_possible(self) -> bool:
        """Whether there is anyone to ask."""
        return self._prompt is not None

    @property
    def is_under_way(self) -> bool:
        """Whether the run has resumed since this was asked, or since the call started.

        If so, do not decide afresh: return what `ask` gives.
        """
        return self._has_passed or was_put_off(self._request)

    async def ask(self) -> Refuse | None:
        """Ask, and return what the hook should: None if the call may run, or else a `Refuse`."""
        if self._has_passed:
            return None
        if self._prompt is None:
            return Refuse("it needs approval, and there is nobody to ask.")
        async with self._run.asking if self._run else nullcontext():
            reply = await resolved(self._prompt(self._request))
        if reply in ALLOWING_ANSWERS:
            return None
        return Refuse(f"the user declined. {getattr(reply, 'reason', '')}".strip())
