"""Limits, windows and guards. The first table is the design's worked cases."""

import asyncio
from datetime import timedelta

import pytest

from andy_engine import AgentContinuationPolicy, ToolCall
from andy_engine.testing import call, cut_off, hang
from andy_tools import Image, tool
from tests.support.agents import (
    PNG,
    assert_round_trips,
    collect,
    entries,
    kinds,
    look,
    notices,
    policy,
    results,
    scripted,
    until,
    user_texts,
)

X = "window_completed checkpoint_created window_started "


def steps(letters):
    """T is a new read, A and B repeat one, L is cut-off text, F a final answer."""
    fixed = {
        "A": call("look", key="A"),
        "B": call("look", key="B"),
        "L": cut_off("part "),
        "F": "final",
    }
    return [fixed.get(letter, call("look", key=f"T{n}")) for n, letter in enumerate(letters)]


@pytest.mark.parametrize(
    "limits, letters, reason, tools_run, events",
    [
        ((3,), "TTT", "max_turns_exceeded", 3, "stopped"),
        ((3,), "TTF", "completed", 2, "completed"),
        ((2, 6, 2), "TTTF", "completed", 3, X + "completed"),
        ((2, 3, 5), "TTT", "continuation_total_turns_exceeded", 3, X + "stopped"),
        ((1, 10, 1), "TT", "continuation_windows_exceeded", 2, X + "window_completed stopped"),
        ((10, 40, 3), "T" * 40, "continuation_total_turns_exceeded", 40, X * 3 + "stopped"),
        ((10, 20, 2), "AAA", "no_progress", 3, "no_progress_detected stopped"),
        ((10, 20, 2), "ABABA", "no_progress", 5, "no_progress_detected stopped"),
        (
            (1, 10, 5),
            "ABA",
            "continuation_no_progress",
            3,
            X * 2 + "window_completed checkpoint_created no_progress_detected stopped",
        ),
        ((20,), "LLL", "output_limit_exhausted", 0, "output_limit_reached " * 3 + "stopped"),
    ],
)
async def test_worked_case(limits, letters, reason, tools_run, events):
    turns, *rest = limits
    agent, llm = scripted(
        steps(letters), max_turns=turns, continuation_policy=policy(*rest) if rest else None
    )
    progress = collect(agent.continuation_progress)
    result = await agent.process_message("go")
    llm.assert_finished()
    assert (result.stop_reason, result.turn_count) == (reason, len(letters))
    assert len(entries(agent, "call_started")) == tools_run
    assert kinds(progress) == ["window_started", *events.split()]
    assert (progress[-1].result, progress[-1].total_turns) == (result, len(letters))
    assert progress[-1].window_number == kinds(progress).count("window_started")
    assert result.response
    assert_round_trips(agent)


async def test_worked_case_the_allowance_doubles_up_to_the_ceiling():
    limits = policy(10, 2, max_output_tokens_ceiling=4096)
    agent, llm = scripted(steps("LLF"), max_output_tokens=2048, continuation_policy=limits)
    progress = collect(agent.continuation_progress)
    assert (await agent.process_message("go")).response == "part part final"
    assert [request.max_output_tokens for request in llm.requests] == [2048, 4096, 4096]
    assert kinds(progress)[1:] == [
        *["output_limit_reached"] * 2,
        "output_limit_recovered",
        "completed",
    ]


async def test_worked_case_a_hanging_model_meets_the_time_limit(clock):
    agent, llm = scripted(
        [hang], clock=clock, max_turns=2, continuation_policy=policy(6, 2, max_elapsed_time=0.1)
    )
    progress = collect(agent.continuation_progress)
    running = asyncio.ensure_future(agent.process_message("go"))
    await until(lambda: llm.requests)
    clock.advance(0.1)
    result = await running
    assert (result.stop_reason, result.turn_count, len(llm.requests)) == (
        "continuation_time_exceeded",
        1,
        1,
    )
    assert kinds(progress) == ["window_started", "stopped"]


async def test_worked_case_the_soft_deadline_nudges_once(clock):
    @tool(effect="read")
    async def slow(n: int) -> str:
        await clock.sleep(0.05)
        return "done"

    limits = policy(10, 2, soft_deadline=timedelta(seconds=0.02))
    agent, llm = scripted(
        [call("slow", n=1), "final"], [slow], clock=clock, max_turns=5, continuation_policy=limits
    )
    progress = collect(agent.continuation_progress)
    assert (await agent.process_message("go")).success
    assert kinds(progress) == ["window_started", "soft_deadline_reached", "completed"]
    assert notices(llm.requests[1]) == ["soft_deadline"]


@pytest.mark.parametrize("stuck", ["tool", "stubborn tool", "factory"])
async def test_the_time_limit_interrupts_work_in_flight(clock, stuck):
    entered, released = asyncio.Event(), asyncio.Event()

    async def wait(_=None):
        entered.set()
        await released.wait()

    async def charge() -> str:
        try:
            if stuck != "factory":
                await wait()
        except asyncio.CancelledError:
            if stuck == "stubborn tool":
                await released.wait()
            raise
        return "charged"

    limits = policy(max_elapsed_time=60, checkpoint_factory=wait)
    agent, _ = scripted(
        [call("charge")], [charge], clock=clock, max_turns=1, continuation_policy=limits
    )
    called = collect(agent.tool_called)
    running = asyncio.ensure_future(agent.process_message("go"))
    await entered.wait()
    clock.advance(60)
    result = await running
    released.set()
    assert (result.stop_reason, result.duration) == (
        "continuation_time_exceeded",
        timedelta(seconds=60),
    )
    assert [event.result.outcome_unknown for event in called] == [stuck != "factory"]
    assert_round_trips(agent)


@pytest.mark.parametrize("turns, limits", [(3, None), (2, policy(3, 5)), (1, policy(10, 2))])
async def test_only_the_last_allowed_request_says_so(turns, limits):
    agent, llm = scripted(steps("TTT"), max_turns=turns, continuation_policy=limits)
    result = await agent.process_message("go")
    assert [notices(request) for request in llm.requests] == [[], [], ["last_turn"]]
    assert "value of T2" in result.response


async def test_the_model_is_warned_one_repeat_before_the_stop():
    agent, llm = scripted(steps("AAF"), continuation_policy=policy())
    assert (await agent.process_message("go")).success
    assert [notices(request) for request in llm.requests] == [[], [], ["repeating"]]


async def test_rounds_are_equivalent_whatever_their_ids_spacing_and_order():
    @tool(effect="read")
    async def pair(a: int, b: int) -> int:
        return a + b

    rounds = [
        [ToolCall("pair", '{"a":1,"b":2}', id="x"), call("look", key="k")],
        [call("look", key="k"), ToolCall("pair", '{ "b": 2, "a": 1 }', id="y")],
        [ToolCall("pair", '{"b":2,\n"a":1}', id="z"), call("look", key="k")],
    ]
    agent, _ = scripted(rounds, [pair, look], continuation_policy=policy())
    assert (await agent.process_message("go")).stop_reason == "no_progress"


@pytest.mark.parametrize(
    "outcomes, polling, reason",
    [
        (["running"] * 6 + ["done"], True, "completed"),
        ([f"{n}0%" for n in range(7)], False, "completed"),
        (["running"] * 7, False, "no_progress"),
    ],
)
@pytest.mark.parametrize("turns", [1, 10])
async def test_polling_and_changing_outcomes_are_not_loops(outcomes, polling, reason, turns):
    remaining = iter(outcomes)
    status = tool(lambda: next(remaining), name="status", effect="read", polling=polling)
    agent, _ = scripted(
        [call("status")] * 7 + ["final"], [status], max_turns=turns, continuation_policy=policy()
    )
    assert (await agent.process_message("go")).stop_reason.endswith(reason)


@pytest.mark.parametrize(
    "edits, reason", [("12345", "completed"), ("11111", "no_progress"), ("12121", "no_progress")]
)
@pytest.mark.parametrize("turns", [1, 20])
async def test_only_a_new_successful_write_resets_the_count(edits, reason, turns):
    async def edit(text: str) -> str:
        return "edited"

    script = [
        step for text in edits for step in (call("edit", text=text), call("look", key="tests"))
    ]
    agent, _ = scripted(
        [*script, "final"], [edit, look], max_turns=turns, continuation_policy=policy()
    )
    assert (await agent.process_message("go")).stop_reason.endswith(reason)


@pytest.mark.parametrize(
    "letters, fields",
    [
        ("AAAAF", {"rolling_tool_round_window": 0}),
        ("ATTATTAF", {"rolling_tool_round_window": 4}),
        ("AAAF", {"equivalent_tool_round_limit": 4}),
    ],
)
async def test_the_round_guard_can_be_loosened(letters, fields):
    agent, _ = scripted(steps(letters), continuation_policy=policy(**fields))
    assert (await agent.process_message("go")).success


async def test_the_window_guard_can_be_loosened():
    limits = policy(equivalent_checkpoint_limit=2, rolling_tool_round_window=0)
    agent, _ = scripted(steps("AAA"), max_turns=1, continuation_policy=limits)
    result = await agent.process_message("go")
    assert (result.stop_reason, result.turn_count) == ("continuation_no_progress", 3)


async def test_limits_and_repeat_counts_start_afresh_with_each_run():
    agent, _ = scripted(steps("AAFAAF"), max_turns=3, continuation_policy=policy(3, 0))
    assert [(await agent.process_message("go")).success for _ in range(2)] == [True, True]


async def test_cut_offs_are_also_limited_in_total():
    agent, _ = scripted(steps("LLT" * 3 + "LL"), max_turns=50)
    result = await agent.process_message("go")
    assert (result.stop_reason, result.turn_count, result.response) == (
        "output_limit_exhausted",
        11,
        "part part ",
    )


async def test_cut_off_calls_are_never_run_and_their_repeats_are_capped():
    broken = cut_off("", ToolCall("look", '{"key":"abc'))
    agent, llm = scripted([broken] * 3)
    assert (await agent.process_message("go")).stop_reason == "output_limit_exhausted"
    assert entries(agent, "call_started") == []
    assert "cut off" in results(llm.requests[1])[0].text


async def test_cut_off_text_is_continued_across_a_checkpoint():
    agent, llm = scripted(
        steps("TLF"), max_turns=2, continuation_policy=policy(recent_tool_call_rounds=0)
    )
    assert (await agent.process_message("go")).response == "part final"
    assert [message.kind for message in llm.requests[2].messages] == ["user", "assistant", "notice"]


async def test_a_checkpoint_holds_the_request_verbatim_and_the_work_and_then_recent_rounds(
    tmp_path,
):
    objective = "Do  this\n\n" + "exactly. " * 3000
    plan = call("update_plan", items=[{"text": "Look around", "status": "in_progress"}])
    agent, llm = scripted(
        [plan, *steps("TTTTF")],
        max_turns=5,
        enable_planning=True,
        working_directory=tmp_path,
        continuation_policy=policy(recent_tool_call_rounds=2),
    )
    await agent.process_message([objective, Image(PNG)])
    checkpoint, *rest = llm.requests[5].messages
    for expected in (
        objective,
        "value of T0",
        "[in_progress] Look around",
        str(tmp_path),
        "What remains",
    ):
        assert expected in checkpoint.text
    assert [image.data for image in checkpoint.images] == [PNG]
    assert [m.kind for m in rest] == ["assistant", "tool"] * 2
    assert [result.text for result in results(llm.requests[5])] == ["value of T2", "value of T3"]
    assert len(entries(agent, "tool")) == 5


async def test_a_factory_writes_the_checkpoint_but_cannot_drop_the_objective():
    seen = []

    async def factory(context):
        seen.append(context)
        return f"CUSTOM after {context.total_turns} turns " + "x" * 50_000

    limits = policy(checkpoint_factory=factory, max_checkpoint_chars=1000)
    agent, llm = scripted(steps("TTF"), max_turns=2, continuation_policy=limits)
    await agent.process_message("the goal")
    (text,) = user_texts(llm.requests[2])
    assert "the goal" in text and "CUSTOM after 2 turns" in text
    assert len(text) <= 1000 + len("the goal")
    assert (seen[0].objective, [c.outcome for c in seen[0].calls]) == (
        "the goal",
        ["value of T0", "value of T1"],
    )


@pytest.mark.parametrize("factory", [lambda _: 1 / 0, lambda _: " ", lambda _: None])
async def test_a_factory_that_fails_leaves_the_default_text(factory):
    agent, llm = scripted(
        steps("TF"), max_turns=1, continuation_policy=policy(checkpoint_factory=factory)
    )
    assert (await agent.process_message("go")).success
    assert "value of T0" in user_texts(llm.requests[1])[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"max_total_turns": 0},
        {"max_total_turns": 1.5},
        {"max_continuation_windows": -1},
        {"max_elapsed_time": 0},
        {"max_elapsed_time": "5"},
        {"soft_deadline": float("nan")},
        {"soft_deadline": 5, "max_elapsed_time": timedelta(seconds=5)},
        {"equivalent_tool_round_limit": 1},
        {"max_output_tokens_ceiling": 0},
        {"checkpoint_factory": "text"},
    ],
)
def test_a_bad_policy_is_refused_by_field_name(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        AgentContinuationPolicy(**{"max_total_turns": 5} | fields)
