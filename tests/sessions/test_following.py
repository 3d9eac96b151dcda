"""What `follow()` replays from the store is what the run's own listeners heard."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import aclosing

import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel, computed_field

from andy_engine import AndyContainer, Hooks, ProviderError, Settings
from andy_engine.testing import ScriptedProvider, call, cut_off
from andy_tools import tool
from tests.support.agents import collect, look, policy

UNSTORED = (
    "options_changed",
    "text_delta",
    "reasoning_delta",
    "attempt_discarded",
    "model_called",
    "tool_progress",
)


class Verdict(BaseModel):
    amount: int


def pay(amount: int) -> str:
    """Pay it."""
    if amount < 0:
        raise OSError("the bank is closed")
    return f"paid {amount}"


def cap(asked):
    return {"amount": 57} if asked.arguments.get("amount") == 500 else None


async def followed(session, count):
    found = []
    async with asyncio.timeout(30), aclosing(session.follow()) as events:
        async for _, event in events:
            if len(found := [*found, event]) == count:
                return found


STEPS = [
    "done",
    "",
    cut_off("half"),
    call("look", key="a"),
    call("pay", amount=500),
    call("pay", amount=-1),
    call("risky"),
    call("missing"),
    [call("look", key="b"), call("pay", amount=5)],
    call("call_tool", name="pay", arguments={"amount": 500}),
    call("update_plan", items=[{"id": "1", "text": "Look", "status": "pending"}]),
    call("final_answer", amount=3),
    call("agent", task="Look into it."),
    ProviderError("no", status=400),
    ProviderError("later", status=429, retry_after=900),
    RuntimeError("crash"),
]


@settings(max_examples=80)
@given(
    script=st.lists(st.sampled_from(STEPS), min_size=2, max_size=12),
    is_typed=st.booleans(),
    is_tiered=st.booleans(),
    continues=st.booleans(),
    approve=st.booleans(),
)
def test_live_and_replayed_events_agree(script, is_typed, is_tiered, continues, approve):
    async def run():
        options = {"max_turns": 3, "enable_planning": True, "enable_delegation": True}
        options |= {"hooks": Hooks(before_tool=cap), "output_type": Verdict if is_typed else None}
        options |= {"core_tools": ["look"] if is_tiered else None}
        options |= {"continuation_policy": policy(8) if continues else None}
        container = AndyContainer(
            settings=Settings(store="sqlite://"),
            tools=[look, pay, tool(lambda: "risked", name="risky", needs_approval=True)],
            llm_provider=ScriptedProvider([*script, *["done"] * 60]),
            agents={"a": options},
        )
        async with container.lifespan():
            session = await container.sessions().open("s", agent="a")
            heard = collect(session.events)
            for text in ("first", "second"):
                result = await session.run(text)
                while result.pending:
                    result = await session.answer(result.pending[0].id, approve=approve)
            live = [event for event in heard if event.kind not in UNSTORED]
            return live, await followed(session, len(live))

    live, replayed = asyncio.run(run())
    assert [event.to_dict() for event in replayed] == [event.to_dict() for event in live]


async def test_a_follower_in_another_process_gets_the_typed_output(replica):
    agents = {"a": {"output_type": Verdict}}
    here, _ = await replica([call("final_answer", amount=3)], agents=agents)
    heard = collect((session := await here.open("s", agent="a")).events)
    await session.run("Decide.")
    count = sum(event.kind not in UNSTORED for event in heard)
    there, _ = await replica(agents=agents)
    assert (await followed(await there.get("s"), count))[-1].result.output == Verdict(amount=3)
    bare, _ = await replica()
    assert (await followed(await bare.get("s"), count))[-1].result.output == {"amount": 3}


async def test_the_record_shows_the_call_that_ran_and_the_model_sees_its_own(replica):
    asked = call("call_tool", name="pay", arguments={"amount": 500})
    sessions, llm = await replica([asked, "done"], [look, pay])
    session = await sessions.open("s", core_tools=["look"], hooks=Hooks(before_tool=cap))
    await session.run("Pay.")
    calls = [e.call for e in await followed(session, 5) if e.kind.startswith("tool_")]
    assert [(c.name, json.loads(c.arguments)) for c in calls] == [("pay", {"amount": 57})] * 2
    assert 'It ran as `pay {"amount":57}`' in await session.export("markdown")
    assert llm.requests[1].messages[1].tool_calls[0].arguments == asked.arguments
    assert list((await sessions.statistics()).by_tool) == ["pay"]


class Average(BaseModel):
    parts: Iterable[int]
    count: int

    @computed_field
    def mean(self) -> float:
        return 1 / self.count


@pytest.mark.parametrize("count", [0, 1])
async def test_storing_an_output_neither_spoils_it_nor_keeps_its_run_from_ending(replica, count):
    sessions, _ = await replica([call("final_answer", parts=[1, 2], count=count)])
    result = await (session := await sessions.open("s", output_type=Average)).run("Count.")
    assert list(result.output.parts) == [1, 2] and (await session.info()).status == "idle"


async def test_an_old_output_does_not_take_on_a_new_type(replica):
    class Wider(Verdict):
        reason: str = "invented"

    agents = {"old": {"output_type": Verdict}, "new": {"output_type": Wider}}
    sessions, _ = await replica([call("final_answer", amount=3)], agents=agents)
    heard = collect((session := await sessions.open("s", agent="old")).events)
    await session.run("Decide.")
    await sessions.open("s", agent="new")
    count = sum(event.kind not in UNSTORED for event in heard)
    assert (await followed(session, count))[-1].result.output == Verdict(amount=3)
    redefined, _ = await replica(agents=agents | {"old": agents["new"]})
    assert (await followed(await redefined.open("s"), count))[-1].result.output == {"amount": 3}
