"""Budgets that hold across processes."""

import asyncio
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from andy_engine import (
    AndyContainer,
    AssistantMessage,
    Budget,
    ModelProfile,
    ModelReply,
    Prices,
    RunScope,
    Settings,
    SimpleAgent,
    Usage,
)
from andy_engine.testing import FakeClock, ScriptedProvider
from andy_tools import ToolExecutor, ToolRegistry
from tests.support import spender
from tests.support.agents import until
from tests.support.warm import warm_python

REPLY = ModelReply(AssistantMessage("ok"), Usage(10, 900))


def container_on(url, steps, **parts):
    llm = ScriptedProvider(steps)
    llm.profile = ModelProfile("m", prices=Prices(1000, 1000))
    return AndyContainer(settings=Settings(store=url), llm_provider=llm, **parts)


async def test_four_processes_and_200_runs_never_pass_one_budget_despite_kills(url):
    sent, started = [], []

    async def process(dies_after=None):
        command = *warm_python(), spender.__file__, url, "50"
        started.append(child := await asyncio.create_subprocess_exec(*command, stdout=-1))
        own = 0
        async for line in child.stdout:
            sent.append(line)
            if (own := own + 1) == dies_after:
                child.kill()
        return await child.wait()

    async def killed_and_replaced():
        assert await process(dies_after=40) == -9
        return await process()

    try:
        codes = await asyncio.gather(
            process(), process(), killed_and_replaced(), killed_and_replaced()
        )
    finally:
        for child in (child for child in started if child.returncode is None):
            child.kill()
    async with (container := container_on(url, [])).lifespan():
        balance = await container.budgets().balance(spender.budget())
    assert codes == [0] * 4 and balance.reserved.total_tokens == 0
    used = len(sent) * spender.USED.total_tokens
    assert used < balance.spent.total_tokens <= spender.LIMIT and balance.tokens_left < 500


async def test_a_period_starts_afresh_and_a_key_is_charged_once(url):
    def budget(cost):
        return Budget(max_cost=cost, key="acme", period="month")

    clock, reasons = FakeClock(), []
    clock.advance(datetime(2026, 12, 31, 23, tzinfo=UTC).timestamp() - clock.now())
    for hours in (0, 0, 0, 1):
        clock.advance(hours * 3600)
        container = container_on(
            url, [REPLY], clock=clock, run_scope=lambda _: RunScope(budget=budget(2))
        )
        async with container.lifespan():
            agent = container.agent(budget=budget(5), max_output_tokens=900)
            reasons.append((await agent.process_message("Go")).stop_reason)
            balance = await container.budgets().balance(budget(2))
    assert reasons == ["completed", "completed", "cost_budget_exceeded", "completed"]
    assert (balance.cost_left, balance.tokens_left) == (Decimal("1.09"), None)
    assert balance.resets_at == datetime(2027, 2, 1, tzinfo=UTC)


async def test_a_frozen_process_is_charged_its_worst_case_until_it_settles(url):
    budget, may_answer = Budget(max_total_tokens=10_000, key="acme"), asyncio.Event()

    async def slow(_):
        await may_answer.wait()
        return REPLY

    frozen, other = (
        container_on(url, [slow], clock=FakeClock()),
        container_on(url, [], clock=FakeClock()),
    )
    async with frozen.lifespan(), other.lifespan():
        running = asyncio.create_task(frozen.agent(budget=budget).process_message("Go"))
        await until(lambda: frozen.llm_provider().requests)
        before = await other.budgets().balance(budget)
        other.clock().advance(31)
        assert (await other.budgets().balance(budget)).spent == before.reserved != before.spent
        may_answer.set()
        await running
        assert (await other.budgets().balance(budget)).tokens_left == 10_000 - 910


async def test_a_sessions_budget_holds_across_replicas_and_their_side_questions(replica):
    spent = []

    async def reply(_):
        spent.append(910)
        await asyncio.sleep(0.01)
        return REPLY

    first, second, third = [(await replica([reply] * 100))[0] for _ in range(3)]
    opener = await first.open("s", budget=Budget(max_total_tokens=10_000), max_output_tokens=900)
    for session in (await second.get("s"), opener):
        while (await session.run("Go")).success:
            pass
    assert 8000 < sum(spent) <= 10_000
    await first.open("s", budget=Budget(max_total_tokens=10_000))
    assert (await opener.run("A new object is a new allowance")).success

    spent.clear()
    await first.open("t", budget=Budget(max_total_tokens=10_000), max_output_tokens=900)
    both = [await sessions.get("t") for sessions in (second, third)]
    await asyncio.gather(*(session.side_question("?") for session in both * 10))
    assert 8000 < sum(spent) == (await both[0].state()).usage.total_tokens <= 10_000
    await both[0].clear()
    assert (await both[1].export()).count('"kind":"spent"') == len(spent)


def test_a_stored_budget_needs_a_key_and_a_store():
    with pytest.raises(ValueError, match="give it a key"):
        Budget(period="day")
    parts = ScriptedProvider([]), ToolRegistry(), ToolExecutor(ToolRegistry())
    with pytest.raises(ValueError, match="needs a store"):
        SimpleAgent(*parts, budget=Budget(key="a")).process_message_sync("Go")


async def test_two_budgets_taken_in_either_order_cannot_block_each_other(url):
    async def slow(_):
        await asyncio.sleep(0.01)
        return ModelReply(AssistantMessage("ok"), Usage(1, 1))

    both = [Budget(max_total_tokens=7000, key=key) for key in "xy"]
    container = container_on(
        url, [slow] * 6, run_scope=lambda run: RunScope(budget=both[run.values["n"]])
    )
    async with container.lifespan(), asyncio.timeout(30):
        runs = (
            container.agent(budget=both[1 - n]).process_message("Go", values={"n": n})
            for n in [0, 1] * 3
        )
        assert all(result.success for result in await asyncio.gather(*runs))


async def test_a_limit_can_be_changed_on_the_object():
    budget = Budget(max_total_tokens=10**6)
    budget.max_total_tokens = 0
    result = await container_on(None, []).agent(budget=budget).process_message("Go")
    assert result.stop_reason == "token_budget_exceeded"
