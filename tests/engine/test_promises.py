"""The promises, for any script of replies, failures and cancellation points."""

import asyncio
from collections import Counter

from hypothesis import given, settings, strategies as st

from andy_engine import AssistantMessage, ProviderError, ToolCall
from andy_engine.testing import FakeClock, ScriptedProvider
from andy_tools import ToolContext, tool
from tests.support.agents import (
    assert_paired,
    assert_round_trips,
    collect,
    entries,
    policy,
    scripted,
)

EFFECTS = ["read", "idempotent", "write", "destructive"]
calls = st.builds(
    ToolCall,
    st.sampled_from([*EFFECTS, "withheld", "missing"]),
    st.sampled_from(
        [f'{{"act": "{act}"}}' for act in ("ok", "ok", "big", "raise", "slow")] + ["", "{"]
    ),
    id=st.sampled_from(["", "a", "b"]),
)
replies = st.builds(
    AssistantMessage,
    st.sampled_from(["", "", "text"]),
    st.lists(calls, max_size=3).map(tuple),
    finish=st.sampled_from(["stop"] * 12 + ["length"] * 2 + ["content_filter"]),
)
rounds = st.builds(
    AssistantMessage, st.just(""), st.lists(calls, min_size=1, max_size=3).map(tuple)
)
failures = st.sampled_from([429, 500, 400, 413, "crash", "slow"])
policies = st.none() | st.builds(
    policy,
    st.integers(1, 20),
    st.integers(0, 6),
    max_elapsed_time=st.sampled_from([None, 15, 200]),
    soft_deadline=st.sampled_from([None, 5]),
    recent_tool_call_rounds=st.integers(0, 3),
)


@settings(max_examples=400)
@given(
    script=st.lists(st.one_of(rounds, rounds.map(lambda r: r), replies, failures), max_size=25),
    limits=policies,
    max_turns=st.integers(1, 6),
    window=st.sampled_from([None, 3000]),
    cancel_after=st.lists(st.none() | st.integers(0, 60), min_size=2, max_size=2),
)
def test_every_run_ends_within_its_limits_and_does_nothing_twice_or_unpermitted(
    script, limits, max_turns, window, cancel_after
):
    clock, ran, remaining = FakeClock(), [], iter(script)

    async def act(context: ToolContext, act: str = "ok") -> str:
        ran.append(context.call_key)
        await clock.sleep(50 if act == "slow" else 0)
        if act == "raise":
            raise RuntimeError("broken")
        return "word " * (3000 if act == "big" else 1)

    async def answer(request):
        assert_paired(request)
        step = next(remaining, "the end")
        await clock.sleep(10 if step == "slow" else 0)
        if isinstance(step, int):
            return ProviderError("failed", status=step)
        return RuntimeError("crash") if step == "crash" else step

    tools = [tool(act, name=effect, effect=effect, timeout=20) for effect in EFFECTS]
    llm = ScriptedProvider([answer] * 200)
    agent, _ = scripted(
        llm,
        [*tools, tool(act, name="withheld")],
        clock=clock,
        max_turns=max_turns,
        max_context_tokens=window,
        continuation_policy=limits,
        tool_selection=EFFECTS,
    )
    events = collect(agent.events)

    async def run_twice():
        for ticks in cancel_after:
            running = asyncio.ensure_future(agent.process_message("go"))
            if ticks is not None:
                for _ in range(ticks + 1):
                    await asyncio.sleep(0)
                running.cancel()
            await asyncio.wait([running])
            assert running.cancelled() or running.result() is events[-1].result
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(run_twice())

    run_ids = list(dict.fromkeys(event.run_id for event in events))
    assert len(run_ids) == 2
    for run_id in run_ids:
        first, *middle, last = [event for event in events if event.run_id == run_id]
        assert first.kind == "window_started" and last.kind in ("completed", "stopped")
        assert not [event for event in middle if event.kind in ("completed", "stopped")]
        result = last.result
        assert result.error is None or str(result.error) == "crash"
        assert result.turn_count <= (limits.max_total_turns if limits else max_turns)
        assert result.turn_count <= last.window_number * max_turns
        assert sum(event.kind == "model_replied" for event in middle) <= result.turn_count
        assert last.window_number <= 1 + (limits.max_continuation_windows if limits else 0)
        if limits and limits.max_elapsed_time:
            assert all(
                e.timestamp - first.timestamp < limits.max_elapsed_time
                for e in middle
                if e.kind == "tool_started"
            )

    names = {c["key"]: c["name"] for e in entries(agent, "assistant") for c in e["tool_calls"]}
    assert Counter(entry["call_key"] for entry in entries(agent, "tool")) == Counter(names.keys())
    assert len(ran) == len(set(ran))
    assert {names[key] for key in ran} <= {"read", "idempotent", "write"}
    assert_round_trips(agent)
