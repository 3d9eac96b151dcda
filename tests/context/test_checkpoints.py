"""What a checkpoint carries, and the optional summary."""

import json

from andy_engine import AndyContainer, Budget, Hooks, ProviderError, Settings
from andy_engine.testing import ScriptedProvider, call, cut_off
from andy_tools import Refuse, ToolError
from tests.context.test_fitting import fetch
from tests.support.agents import (
    assert_round_trips,
    collect,
    entries,
    kinds,
    policy,
    results,
    scripted,
    user_texts,
    visible_text,
)
from tests.support.wire import Say


def reads(count, start=0, size=3000):
    return [call("fetch", n=n, size=size) for n in range(start, start + count)]


async def charge(card: str) -> str:
    if card == "expired":
        raise ToolError("The card has expired.")
    return f"receipt-{card}"


async def save(path: str) -> str:
    return "saved"


async def test_the_first_window_s_facts_are_still_there_after_many_checkpoints():
    first = [
        call("charge", card="visa"),
        call("charge", card="expired"),
        call("save", path="report.md"),
        call("write_note", text="The customer prefers email."),
        call("update_plan", items=[{"text": "Settle the bill"}]),
    ]
    agent, llm = scripted(
        [first, *reads(150), "done"],
        [charge, save, fetch],
        max_turns=5,
        enable_planning=True,
        continuation_policy=policy(200, 50, max_checkpoint_chars=3000),
    )
    queue = ["Correction:  use euros,\nnot dollars."]
    agent.pending_input_provider = lambda: queue and [queue.pop()]
    assert (await agent.process_message("Bill the customer.")).success
    (text,) = user_texts(llm.requests[-1])
    words = ("Bill the customer.", "Correction:  use euros,\nnot dollars.")
    for fact in (
        *words,
        "receipt-visa",
        "card has expired",
        "report.md (changed)",
        "prefers email",
        "Settle the bill",
    ):
        assert fact in text
    assert len(text) <= 3000 + len("".join(words))


async def test_ledger_rows_that_do_not_fit_are_counted_and_left_to_recall():
    script = [
        *(call("charge", card=f"n{n}x") for n in range(100)),
        call("recall", query="receipt-n0x"),
        "done",
    ]
    agent, llm = scripted(
        script, [charge], continuation_policy=policy(200, max_checkpoint_chars=1500)
    )
    await agent.process_message("go")
    (text,) = user_texts(llm.requests[-1])
    assert (
        f"({100 - text.count('receipt-')} older, left to recall)" in text and "receipt-n99x" in text
    )
    assert "receipt-n0x" in results(llm.requests[-1])[-1].text


async def test_notes_can_be_replaced_and_deleted_and_are_bounded():
    script = [
        [call("write_note", text=text) for text in ("alpha", "beta", "x" * 5000)],
        [call("write_note", text="gamma", replace=1), call("write_note", text="", replace=2)],
        "done",
    ]
    agent, llm = scripted(script, max_turns=2, continuation_policy=policy())
    await agent.process_message("go")
    assert "Shorten" in results(llm.requests[1])[2].text
    assert "## Your notes\n1. gamma\n\n" in user_texts(llm.requests[2])[0]
    assert_round_trips(agent)


async def test_code_keeps_the_current_request_whatever_the_summary_says():
    writer = ScriptedProvider(["The user wanted X."] * 2)
    script = [*reads(1), "X is done.", call("charge", card="visa"), *reads(3, 1), "Y is done."]
    agent, llm = scripted(
        script,
        [fetch, charge],
        max_turns=4,
        summarizer=writer,
        continuation_policy=policy(recent_tool_call_rounds=1),
    )
    await agent.process_message("Do X.")
    await agent.process_message("Now do Y, exactly so.")
    (text,) = user_texts(llm.requests[-1])
    assert "## Objective\nNow do Y, exactly so." in text and "receipt-visa" in text
    assert "The user wanted X." in text and "X is done." in text
    assert "<fact 3" in results(llm.requests[-1])[-1].text


async def test_only_a_valid_summary_is_committed_and_the_last_good_one_is_kept():
    failures = [
        ProviderError("busy", status=429),
        "",
        cut_off("half a summ"),
        call("look"),
        RuntimeError(),
    ]
    writer = ScriptedProvider(["Good summary.", *failures])
    limits = policy(recent_tool_call_rounds=0)
    agent, _ = scripted(
        [*reads(12), "done"], [fetch], max_turns=2, summarizer=writer, continuation_policy=limits
    )
    assert (await agent.process_message("go")).success
    writer.assert_finished()
    assert [entry["summary"] for entry in entries(agent, "checkpoint")] == ["Good summary."] * 6
    assert "Good summary." in visible_text(writer.requests[1]) and len(entries(agent, "tool")) == 12


async def test_a_small_region_is_not_worth_a_summary():
    writer = ScriptedProvider([])
    agent, _ = scripted(
        [*reads(4, size=10), "done"],
        [fetch],
        max_turns=1,
        summarizer=writer,
        continuation_policy=policy(),
    )
    assert (await agent.process_message("go")).success
    assert writer.requests == []


async def test_the_cheaper_instance_gets_bounded_plain_text_and_is_paid_for(server):
    def answer(body):
        if body["model"] == "cheap":
            return Say("Summary.", usage=(100, 5))
        done = len(server.bodies) > 2
        return (
            Say("done")
            if done
            else Say(calls=[("", "fetch", {"n": len(server.bodies), "size": 200_000})])
        )

    server.always = answer
    cheap = {"model": "cheap", "base_url": server.url, "context_window": 2000}
    settings = Settings(
        model="main", base_url=server.url, models={"small": cheap}, summary_model="small"
    )
    budget = Budget()
    agent = AndyContainer(settings=settings, tools=[fetch]).agent(
        max_turns=2, budget=budget, continuation_policy=policy(recent_tool_call_rounds=1)
    )
    result = await agent.process_message("go")
    _, _, summary, after = server.bodies
    assert "tools" not in summary and [m["role"] for m in summary["messages"]] == ["system", "user"]
    assert len(server.raw_bodies[2]) / 4 + summary["max_tokens"] <= 2000
    assert after["tools"] and "Summary." in after["messages"][0]["content"]
    assert (
        budget.by_model["cheap"].total_tokens,
        result.usage.total_tokens,
        result.turn_count,
    ) == (105, 159, 3)


async def test_compact_shrinks_the_next_request_and_not_the_transcript():
    agent, llm = scripted(
        [*reads(8), "first answer", call("recall", query="fact 0 is"), "second"], [fetch]
    )
    progress = collect(agent.continuation_progress)
    await agent.compact()
    await agent.process_message("first request")
    await agent.compact()
    assert kinds(progress).count("checkpoint_created") == 1
    await agent.process_message("second request")
    before, after = (visible_text(request) for request in llm.requests[8:10])
    assert len(after) < len(before) * 0.6 and "first request" in after and "first answer" in after
    assert "<fact 0 is 0>" in results(llm.requests[-1])[-1].text
    assert_round_trips(agent)


async def test_the_reason_for_a_refused_answer_survives_checkpoints():
    hooks = Hooks(
        before_finish=lambda answer, _: None if answer == "good" else Refuse("Cite ZX-9.")
    )
    limits = policy(recent_tool_call_rounds=1)
    agent, llm = scripted(
        ["bad", *reads(4), "good"], [fetch], max_turns=2, hooks=hooks, continuation_policy=limits
    )
    await agent.process_message("go")
    assert "Cite ZX-9." in user_texts(llm.requests[-1])[0]


async def test_every_note_that_was_accepted_is_in_the_checkpoint():
    notes = [call("write_note", text=f"{n}番目の大切なメモです" * 3) for n in range(20)]
    agent, llm = scripted(
        [notes, *reads(30), "ok"],
        [fetch],
        max_turns=31,
        max_context_tokens=8192,
        continuation_policy=policy(),
    )
    called = collect(agent.tool_called)
    await agent.process_message("go")
    kept = [json.loads(e.call.arguments)["text"] for e in called[:20] if not e.result.is_error]
    section = user_texts(llm.requests[-1])[0].partition("## Your notes")[2].partition("##")[0]
    assert 0 < len(kept) < 20 and all(note in section for note in kept)
