"""What a claimed session does next, when no user has asked for anything."""

import logging

from andy_engine.delegation.tools import delegator_of
from andy_engine.journal.entries import Arrived, Hushed, Received, Woken
from andy_engine.journal.identity import new_id
from andy_engine.runtime.options import Values
from andy_engine.sessions.loaded import LoadedSession, Opening
from andy_engine.sessions.summary import Summary
from andy_tools.support.logs import log


def idle_children(loaded: LoadedSession, summary: Summary) -> list[str]:
    """Background children with something to do, or to report, and no task."""
    running = loaded.conversation.workers if loaded.workers else {}
    return [
        name
        for name, needs_process in summary.background.items()
        if (needs_process or summary.frees_a_call) and (name not in running or running[name].done())
    ]


def tend_children(loaded: LoadedSession, summary: Summary, values: Values) -> None:
    if not (names := idle_children(loaded, summary)):
        return
    anchor = loaded.anchor_run(values)
    conversation, delegator = anchor.conversation, delegator_of(anchor)
    for name in names:
        member, _ = conversation.children[name]
        if delegator is None:  # its options have changed
            conversation.end_child(name, anchor.setup.clock.now())
            conversation.append(Received(name))
        elif member.is_at_work:
            delegator.wake(anchor, member)
        else:
            wakes = member.stop_reason != "cancelled"
            conversation.append(
                Arrived(new_id(), delegator.team(anchor).take_notice(member), wakes)
            )
    if delegator is not None:
        delegator.team(anchor).stop_listening()


def next_opening(loaded: LoadedSession, summary: Summary, values: Values) -> Opening | None:
    """The run to resume or to start, if any. `summary` must be up to date."""
    if loaded.unfinished and (summary.frees_a_call or summary.run_status == "interrupted"):
        return loaded.resumed_run(values, True)
    if not summary.is_roused:
        return None
    loaded.require_values(values)
    opening = loaded.new_run(loaded.unprompted(values), lambda: [Woken()], True)
    has_user = bool(summary.news.due_messages)
    if has_user or summary.news.wakes < opening[0].setup.options["max_wakes"]:
        return opening
    log(logging.WARNING, "wake_refused", fix="raise max_wakes, or send a message")
    loaded.conversation.append(Hushed(ends_jobs=False))
    return None
