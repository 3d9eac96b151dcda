"""What a run's model and tools must be able to do, checked before anything is sent."""

from collections.abc import Iterable

from andy_engine.journal.entries import Filtered
from andy_engine.journal.messages import Message, UserMessage
from andy_engine.llm.provider import load_profiles, takes_file
from andy_engine.runtime.run import Run
from andy_tools.attachments import label_of
from andy_tools.support.text import did_you_mean


class NotAdmittedError(ValueError):
    pass


async def admit(run: Run, message: UserMessage | None) -> None:
    """Raises ValueError while the conversation is still unchanged."""
    if not ((message and message.files) or run.options.tool_choice is not None):
        return
    if run.conversation.holder(run.options.agent) == run.options.agent:
        await load_profiles(run.providers)
        # A scope can take tools away, and never adds one. But it may choose another model.
        _check(run, [message] if message and run.setup.options["run_scope"] is None else [])


def admit_late(run: Run) -> None:
    """A scope or a handoff chooses the model once the message is in, so that is taken back."""
    view = run.conversation.view
    if run.state.is_fresh and (view.attachment_sizes or run.options.tool_choice is not None):
        try:
            _check(run, (row.shown for row in view.requests))
        except ValueError:
            run.record(Filtered("", view.unanswered))
            raise


def _check(run: Run, messages: Iterable[Message]) -> None:
    profile, choice = run.providers[0].profile, run.options.tool_choice
    for file in (file for each in messages if each.kind == "user" for file in each.files):
        if not takes_file(profile, file):
            raise NotAdmittedError(
                f"The model {profile.name!r} cannot take the file {label_of(file)}. Send its text, "
                "or choose a model that can."
            )
    names = [tool.name for tool in run.toolbox.declared]
    if choice not in (None, "auto", *names) and not (choice == "required" and names):
        raise NotAdmittedError(
            f"tool_choice must be 'required' or a tool that the model is offered, not {choice!r}."
            + did_you_mean(str(choice), names)
        )
