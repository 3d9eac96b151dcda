"""`rehearse`: each recorded run again, with the changed agent, in memory."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from andy_engine.context.conversation import Conversation
from andy_engine.events.result import SimpleAgentResult
from andy_engine.features.handoffs import OF_THE_RUN
from andy_engine.journal.entries import Configured, Entry
from andy_engine.journal.identity import AgentIdentity
from andy_engine.runtime.budget import Budget, local_ledger
from andy_engine.runtime.definition import AgentDefinition
from andy_engine.runtime.ledger import Ledger
from andy_engine.runtime.lifecycle import run_to_end, start
from andy_engine.runtime.options import AgentOptions, RunOptions, Setup, Values, check_option_names
from andy_engine.runtime.run import Run
from andy_engine.sessions import stored_options
from andy_engine.sessions.selections import allow_stale_names
from andy_engine.sessions.session import Session, core_of
from andy_engine.testing.rehearsal.comparing import compared, problem_in
from andy_engine.testing.rehearsal.report import Exchange, Rehearsal
from andy_engine.testing.rehearsal.scenes import Scene, scenes_in
from andy_engine.testing.rehearsal.understudy import SameCall, Understudy, journal_tools
from andy_tools.support.signals import Listeners


async def rehearse(
    session: Session,
    *,
    agent: AgentDefinition | str | None = None,
    values: Values = None,
    same_call: SameCall | None = None,
    **options: Unpack[AgentOptions[Any]],
) -> Rehearsal:
    """Play a session's user messages to a changed agent, and report where it acts differently.

    The model is really asked, but none of your tools runs: calls get their recorded results. The
    session is not changed.

    Args:
        session: The stored session to play.
        agent: A definition or its name, in place of the session's own.
        values: The run's values for hooks and scopes, since those are not stored.
        same_call: Given a recorded call and a new one to the same tool with other arguments, says
            whether the recorded result answers the new one.
        options: The agent's options to change, such as `system_prompt` or `model`.
    """
    check_option_names(options, AgentOptions.__annotations__)
    core = core_of(session)
    entries, left_out = await core.entries(), journal_tools(core.services.executor())
    scenes = await asyncio.to_thread(lambda: list(scenes_in(entries, left_out)))
    exchanges: list[Exchange] = []
    conversation, notes = None, dict[str, None]()
    problem = "" if scenes else "The session has no user message to play."
    for scene in scenes:
        name, setup = _set_up(session, scene, agent, options)
        if conversation is None or not scene.follows_on:
            chars = setup.options["max_tool_result_chars"]
            conversation = await asyncio.to_thread(Conversation, entries[: scene.start], chars)
        understudy = Understudy(setup.options["executor"], scene, same_call)
        setup.options["executor"] = understudy
        given = _run_options(session, scene, name, values, setup)
        result = await _play(setup, conversation, entries, given, scene, understudy)
        exchanges.append(exchange := compared(scene, understudy, result))
        if result.agent not in (None, name) and (kept := _not_handed_on(options)):
            notes[f"After a handoff, {result.agent!r} kept its own {kept}."] = None
        if problem := problem_in(result):
            break
        is_like = exchange.difference is None or exchange.difference.kind == "wording"
        if not (is_like and result.success and scene.is_whole):
            conversation = None  # the user's next message answers the record, so go back to that
    return Rehearsal(session.id, tuple(exchanges), problem, tuple(notes))


def _not_handed_on(changes: Mapping[str, Any]) -> str:
    kept = (name for name in changes if name not in OF_THE_RUN)
    return ", ".join("model, if it names one" if name == "model" else name for name in kept)


class _NoBooks:
    """A rehearsal is not the tenant's doing, so no stored budget pays for it or stops it."""

    def ledger(self, budget: Budget) -> Ledger:
        return local_ledger(Budget())


def _set_up(
    session: Session, scene: Scene, agent: AgentDefinition | str | None, changes: Mapping[str, Any]
) -> tuple[str | None, Setup]:
    services = core_of(session).services
    if isinstance(agent, AgentDefinition):
        name: str | None = agent.name
        defined = agent.options
    else:
        defined = services.definitions.options(name := agent or scene.config.agent)
    own = _own_options(session, scene.config, changes)
    base = {**defined, **own} if agent is None else {**own, **defined}
    setup = services.set_up(**{**base, "budget": None, "provider_tools": (), **changes})
    setup.keeps_model = setup.has_scopes_model = "model" in changes  # through handoffs too
    if getattr(changes.get("budget"), "key", None) is None:
        setup.wiring = setup.wiring._replace(books=_NoBooks())
    stored = (own.get(option) for option in ("tool_selection", "core_tools"))
    allow_stale_names(setup, stored, None)
    return name, setup


def _own_options(
    session: Session, config: Configured, changes: Mapping[str, Any]
) -> dict[str, Any]:
    code = core_of(session).loaded.code_options(config)
    if missing := {*config.code} - code.keys() - changes.keys():
        raise ValueError(
            f"Session {session.id!r} was opened with {min(missing)}=..., which is code and is not "
            "stored. Pass it to rehearse() too, or use an agent definition."
        )
    own = {**stored_options.load(config.options), **code}
    if not Path(own.get("working_directory") or "").is_dir():  # it is another machine's
        del own["working_directory"]
    return own


def _run_options(
    session: Session, scene: Scene, name: str | None, values: Values, setup: Setup
) -> RunOptions:
    scope = stored_options.load(scene.terms.scope) if scene.terms else {}
    allow_stale_names(setup, [scope.get("tool_selection")], None)
    known = session.id.removeprefix(core_of(session).loaded.space.prefix)
    if values is None and scene.terms and scene.terms.value_names == ("user_id",):
        values = {"user_id": session.owner}  # as the router gives it
    return RunOptions(values, **scope, owner=session.owner, session_id=known, agent=name)


async def _play(
    setup: Setup,
    conversation: Conversation,
    entries: Sequence[Entry],
    options: RunOptions,
    scene: Scene,
    understudy: Understudy,
) -> SimpleAgentResult:
    first_reply = min(scene.replies, default=len(entries))
    inputs: list[tuple[int, Entry]] = [*scene.messages, *scene.notices]
    inputs.sort(key=lambda each: each[0])
    opening = [message for ref, message in inputs if ref < first_reply]
    queued = inputs[len(opening) :]

    def take_queued() -> None:
        """What came during the run comes after the same calls as it did then."""
        next_call = min((each.ref for each in understudy.unused), default=len(entries))
        while queued and queued[0][0] < next_call:
            run.record(queued.pop(0)[1])

    identity = AgentIdentity(lambda _: None, setup.clock, entries[: scene.start])
    run = Run(setup, conversation, Listeners(), identity, options)
    return await run_to_end(run, partial(start, run, opening), lambda _: None, take_queued)
