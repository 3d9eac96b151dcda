"""Writing a checkpoint: code's record, a model's summary if wanted, or the host's own text."""

from collections.abc import Callable

from andy_engine.actions.summary import summarise
from andy_engine.context import checkpoint
from andy_engine.context.tokens import text_weight
from andy_engine.journal.entries import Checkpoint
from andy_engine.run import Run
from andy_tools.calls import resolved
from andy_tools.logs import log_failure
from andy_tools.text import clean, shorten

_CHARS_PER_WEIGHT = 3


def record_chars(run: Run) -> int:
    """How long a checkpoint's record may be, given the policy and the window."""
    limit = run.setup.limits.policy.max_checkpoint_chars
    return min(limit, run.fit().record_weight * _CHARS_PER_WEIGHT)


async def write_checkpoint(run: Run) -> None:
    conversation, state, setup = run.conversation, run.state, run.setup
    fit, digest, policy = run.fit(), conversation.digest, setup.limits.policy
    keep_from = fit.cut(state, setup.limits, len(conversation.entries))
    words = checkpoint.user_words(digest, keep_from)
    framing = len(words) - sum(len(said.text) for said in digest.requests if said.ref < keep_from)
    limit = max(min(record_chars(run), policy.max_checkpoint_chars - framing), 0)
    summary = await summarise(run, keep_from, limit // 5) or digest.summary
    where = (
        f"Working directory: {setup.working_directory}\n"
        f"Turns used on this request: {state.turns} of {policy.max_total_turns}."
    )

    def render(chars: int) -> str:
        return checkpoint.record(
            digest, plan=conversation.plan, summary=summary, state=clean(where), limit=chars
        )

    text = _within(render, limit, fit.record_weight)
    if custom := await _from_factory(run, text):
        text = _within(lambda chars: shorten(custom, chars), limit, fit.record_weight)
    run.record(Checkpoint(words + text, keep_from, summary))


def _within(render: Callable[[int], str], chars: int, weight: int) -> str:
    text = render(chars)
    while text_weight(text) > weight:
        text = render(chars := min(chars, len(text)) * 9 // 10)
    return text


async def _from_factory(run: Run, default_text: str) -> str | None:
    """A factory that fails costs the run nothing: the default text is used."""
    if (factory := run.setup.limits.policy.checkpoint_factory) is None:
        return None
    digest = run.conversation.digest
    objective, *corrections = [said.text for said in digest.requests] or [""]
    context = checkpoint.AgentCheckpointContext(
        objective=objective,
        corrections=tuple(corrections),
        calls=tuple(digest.calls),
        plan=run.conversation.plan,
        working_directory=run.setup.working_directory,
        window_number=run.state.window,
        total_turns=run.state.turns,
        default_text=default_text,
    )
    try:
        return clean(await resolved(factory(context))).strip()
    except Exception as error:
        log_failure("checkpoint_factory_raised", error)
        return None
