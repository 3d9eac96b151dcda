"""How a reply's calls are run: order, context, selection, tiers and hooks."""

import asyncio
import json
from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import AfterValidator

from andy_engine import AndyContainer, Hooks, Settings, TextDelta
from andy_engine.testing import ScriptedProvider, call
from andy_tools import Refuse, ToolContext, ToolSelection, tool
from tests.support.agents import collect, kinds, look, policy, results, scripted, visible_text


def declared(request):
    return [made.name for made in request.tools]


async def test_neighbouring_reads_overlap_and_everything_else_keeps_its_order():
    log = []

    async def step(n: int, ticks: int) -> int:
        log.append(f"+{n}")
        for _ in range(ticks):
            await asyncio.sleep(0)
        log.append(f"-{n}")
        return n

    tools = [
        tool(step, name="r", effect="read"),
        tool(step, name="w"),
        tool(step, name="p", parallel=True),
    ]
    plan = [("r", 9), ("r", 1), ("w", 9), ("w", 1), ("p", 9), ("p", 1)]
    agent, llm = scripted(
        [[call(name, n=n, ticks=t) for n, (name, t) in enumerate(plan)], "ok"], tools
    )
    await agent.process_message("go")
    assert " ".join(log) == "+0 +1 -1 -0 +2 -2 +3 -3 +4 +5 -5 -4"
    assert [result.text for result in results(llm.requests[1])] == list("012345")


async def test_a_tool_gets_its_context_and_reports_progress_from_a_thread(tmp_path):
    seen = []

    def work(context: ToolContext) -> str:
        seen.append(context)
        context.report_progress("half", 0.5)
        context.identity.set_name(context.values["user"])
        return "ok"

    agent, _ = scripted([call("work"), "ok"], [work], settings={"working_directory": tmp_path})
    events = collect(agent.events)
    result = await agent.process_message("go", values={"user": "ada"})
    started, progress, called = [event for event in events if event.kind.startswith("tool")]
    assert (progress.message, progress.fraction, called.result.text) == ("half", 0.5, "ok")
    assert (seen[0].call_key, seen[0].run_id) == (started.call.key, result.run_id)
    assert (seen[0].working_directory, agent.identity.name) == (tmp_path, "ada")


async def test_a_request_can_only_narrow_the_agent_s_tools_and_a_withheld_one_is_refused():
    ran = []
    tools = [
        tool(lambda: ran.append(1), name=name) for name in ("orders_get", "orders_refund", "shell")
    ]
    script = [[call("orders_refund"), call("shell")], "ok", "ok"]
    agent, llm = scripted(script, tools, tool_selection=ToolSelection(include=["orders_*"]))
    await agent.process_message(
        "go", tool_selection=ToolSelection(["*"], exclude=["orders_refund"])
    )
    await agent.process_message("go")
    assert [declared(request) for request in llm.requests[1:]] == [
        ["orders_get"],
        ["orders_get", "orders_refund"],
    ]
    assert ran == [] and all("refused" in result.text for result in results(llm.requests[1]))


async def test_a_misspelt_selection_is_refused_and_the_agent_stays_usable():
    agent, _ = scripted(["ok"])
    with pytest.raises(ValueError, match="Did you mean 'look'"):
        await agent.process_message("go", tool_selection=ToolSelection(exclude=["lok"]))
    assert (await agent.process_message("go")).success


async def test_a_tool_registered_during_a_run_is_offered_at_the_next_request():
    def install() -> None:
        container.tool_registry().register(look)

    llm = ScriptedProvider([call("install"), call("look", key="a"), "ok"])
    container = AndyContainer(settings=Settings(), tools=[install], llm_provider=llm)
    await container.agent().process_message("go")
    assert results(llm.requests[2])[1].text == "value of a"


async def test_with_tiers_other_tools_are_found_and_called_and_the_gate_sees_the_real_one():
    @tool(effect="destructive")
    def wipe() -> str:
        """Erase the disk."""
        raise AssertionError("must be refused")

    def weather(city: str) -> str:
        """Tell the forecast."""
        return f"Sunny in {city}"

    hooked = []
    wrapped = [
        call("call_tool", name="weather", arguments={"city": "Oslo"}),
        call("call_tool", name="wipe"),
    ]
    agent, llm = scripted(
        [call("find_tools", query="forecast for a city"), wrapped, call("call_tool"), "ok"],
        [look, weather, wipe],
        core_tools=["look"],
        hooks=Hooks(before_tool=lambda c: hooked.append(c.name)),
    )
    called = collect(agent.tool_called)
    await agent.process_message("go")
    found, sunny, refused, invalid = results(llm.requests[3])
    assert {tuple(declared(request)) for request in llm.requests} == {
        ("look", "find_tools", "call_tool")
    }
    assert json.loads(found.text)["parameters"]["required"] == ["city"]
    assert (
        sunny.text == "Sunny in Oslo" and "destructive" in refused.text and "name" in invalid.text
    )
    assert hooked == [event.call.name for event in called][:3] == ["find_tools", "weather", "wipe"]


async def test_hooks_change_the_request_the_reply_the_arguments_and_the_result():
    async def shout(reply, run):
        return replace(reply, text=reply.text.upper())

    first = Hooks(
        before_model=lambda request, run: replace(
            request, system_prompt=f"For {run.values['user']}"
        ),
        after_model=shout,
        before_tool=lambda c: {"key": c.arguments["key"] + "1"},
        after_tool=lambda c, result: result.text + "!",
    )
    second = Hooks(before_tool=lambda c: {"key": c.arguments["key"] + "2"})
    agent, llm = scripted([call("look", key="a"), "done"], hooks=[first, second])
    events = [event async for event in agent.stream("go", values={"user": "ada"})]
    assert (llm.requests[0].system_prompt, results(llm.requests[1])[0].text) == (
        "For ada",
        "value of a12!",
    )
    shown = [
        e.text if isinstance(e, TextDelta) else "|"
        for e in events
        if e.kind in ("text_delta", "attempt_discarded")
    ]
    assert (shown, events[-1].result.response) == (["done", "|", "DONE"], "DONE")


async def test_hooks_and_the_gate_see_decoded_arguments():
    def total(items: list[int]) -> int:
        return sum(items)

    seen = []
    agent, _ = scripted(
        [call("total", items="[1,2]"), "ok"],
        [total],
        hooks=Hooks(before_tool=lambda c: seen.append(c.arguments)),
    )
    await agent.process_message("go")
    assert seen == [{"items": [1, 2]}]


@pytest.mark.parametrize(
    "hook, shown",
    [
        (lambda c: Refuse("Not today."), "Not today."),
        (lambda c: 1 / 0, "hook failed"),
        (lambda c: False, "hook failed"),
        (lambda c: {"key": []}, "Invalid"),
    ],
)
async def test_a_before_tool_hook_that_refuses_or_breaks_stops_the_call(hook, shown):
    agent, llm = scripted([call("look", key="a"), "ok"], hooks=Hooks(before_tool=hook))
    events = collect(agent.events)
    assert (await agent.process_message("go")).success
    assert "tool_started" not in kinds(events) and shown in results(llm.requests[1])[0].text


@pytest.mark.parametrize("hook", [lambda c, r: Refuse("Private."), lambda c, r: 1 / 0])
async def test_an_after_tool_hook_that_refuses_or_breaks_withholds_the_output(hook):
    agent, _ = scripted([call("look", key="a"), "ok"], hooks=Hooks(after_tool=hook))
    await agent.process_message("go")
    assert "value of a" not in agent.export_transcript() and "ran, but" in agent.export_transcript()


@pytest.mark.parametrize("point, requests", [("before_model", 0), ("after_model", 1)])
async def test_a_model_hook_that_refuses_ends_the_run(point, requests):
    agent, llm = scripted(
        [call("look", key="a")], hooks=Hooks(**{point: lambda *_: Refuse("Off topic.")})
    )
    result = await agent.process_message("go")
    assert (result.stop_reason, result.response, len(llm.requests)) == (
        "content_filtered",
        "Off topic.",
        requests,
    )
    assert "value of a" not in agent.export_transcript()
    assert (result.usage.total_tokens > 0) == bool(requests)


async def test_a_model_hook_that_breaks_ends_the_run_with_its_error():
    agent, _ = scripted(["ok"], hooks=Hooks(before_model=lambda *_: 1 / 0))
    result = await agent.process_message("go")
    assert result.stop_reason == "error" and isinstance(result.error, ZeroDivisionError)


async def test_a_refused_answer_goes_back_to_the_model():
    hooks = Hooks(
        before_finish=lambda answer, _: None if "please" in answer else Refuse("Be polite.")
    )
    agent, llm = scripted(["Go.", "Go, please."], hooks=hooks)
    assert (await agent.process_message("go")).response == "Go, please."
    assert llm.requests[1].messages[-1].text == "Be polite."


async def test_a_value_from_an_after_tool_hook_leaves_a_failure_a_failure():
    hooks = Hooks(after_tool=lambda c, result: result.text[:7])
    agent, llm = scripted(
        [call("bad"), call("final_answer", value=1)],
        [tool(lambda: 1 / 0, name="bad")],
        hooks=hooks,
        output_type=int,
    )
    assert (await agent.process_message("go")).output == 1
    assert [(r.text, r.is_error) for r in results(llm.requests[1])] == [("Error: ", True)]


async def test_arguments_that_a_hook_leaves_alone_are_converted_only_once():
    def pay(cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)], memo: str = None):  # noqa: RUF013
        return cents

    agent, llm = scripted(
        [call("pay", cents=5), "ok"], [pay], hooks=Hooks(before_tool=lambda c: {**c.arguments})
    )
    await agent.process_message("go")
    assert results(llm.requests[1])[0].text == "500"


async def test_a_message_that_a_hook_refused_never_goes_out_later():
    hooks = Hooks(
        before_model=lambda request, _: (
            Refuse("No cards.") if "4111" in visible_text(request) else None
        )
    )
    agent, llm = scripted(
        [call("recall", query="card"), "ok"], hooks=hooks, max_turns=1, continuation_policy=policy()
    )
    assert (await agent.process_message("card 4111")).stop_reason == "content_filtered"
    assert (await agent.process_message("hello")).success
    assert "4111" in agent.export_transcript() and len(llm.requests) == 2


async def test_concurrent_sleeps_on_the_fake_clock_overlap(clock):
    @tool(effect="read", timeout=15)
    async def nap(seconds: int) -> float:
        await clock.sleep(seconds)
        return clock.monotonic()

    agent, llm = scripted(
        [[call("nap", seconds=n) for n in (10, 4, 10, 99)], "ok"], [nap], clock=clock
    )
    await agent.process_message("go")
    assert [r.is_error or r.text for r in results(llm.requests[1])] == ["10.0", "4.0", "10.0", True]


async def test_an_override_takes_effect_after_first_use_and_ends_with_its_block():
    container = AndyContainer(settings=Settings(), tools=[look])

    async def outcome():
        return (await container.tool_executor().execute("look", {"key": "a"})).text

    assert await outcome() == "value of a"
    with container.tools.override([tool(lambda key: "fake", name="look")]):
        assert await outcome() == "fake"
    with container.settings.override(Settings(permissions={"deny": ["*"]})):
        assert "refused" in await outcome()
    assert await outcome() == "value of a"
