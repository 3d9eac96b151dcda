"""A budget is never passed, and one ledger counts everything."""

import asyncio
from decimal import Decimal

import pytest
from hypothesis import given, settings, strategies as st

from andy_engine import (
    AndyContainer,
    AssistantMessage,
    Budget,
    ModelReply,
    Prices,
    ProviderError,
    Usage,
)
from andy_engine.testing import FakeClock, ScriptedProvider, call, hang
from tests.support.agents import look, scripted, until, visible_text
from tests.support.server import Broken, Fail, Raw
from tests.support.wire import Say, chunk, sse

PRICES = Prices(input=Decimal(2), output=Decimal(10), cache_write=Decimal(3))


def costing(input_tokens, output_tokens, text="ok"):
    return ModelReply(AssistantMessage(text), Usage(input_tokens, output_tokens))


@settings(max_examples=25)
@given(
    tokens=st.none() | st.integers(0, 60_000),
    dollars=st.none() | st.decimals("0", "0.3", places=3),
    random=st.randoms(use_true_random=True),
)
def test_fifty_concurrent_runs_never_pass_one_budget(tokens, dollars, random):
    budget, served = Budget(max_total_tokens=tokens, max_cost=dollars), []

    async def answer(request):
        size = (len(visible_text(request)) + 150) // 3
        output = random.choice([1, request.max_output_tokens])
        served.append(Usage(size, output, cache_write_tokens=random.choice([0, size])))
        assert tokens is None or sum(usage.total_tokens for usage in served) <= tokens
        assert dollars is None or sum(map(PRICES.cost, served)) <= dollars
        usage = served[-1]
        for _ in range(random.randrange(6)):
            await asyncio.sleep(0)
        if random.random() < 0.1:
            return ProviderError("connection lost")
        calls = (call("look", key="k" * random.randrange(200)),) if random.random() < 0.7 else ()
        return ModelReply(AssistantMessage("ok", calls), usage)

    llm = ScriptedProvider([answer] * 5000, prices=PRICES)

    async def fleet():
        container = AndyContainer(tools=[look], llm_provider=llm)
        agents = []
        for _ in range(50):
            with container.clock.override(FakeClock()):
                agents.append(container.agent(budget=budget, max_output_tokens=100))
        runs = [asyncio.ensure_future(agent.process_message("go")) for agent in agents]
        for run in random.sample(runs, 10):
            await asyncio.sleep(0)
            run.cancel()
        await asyncio.wait(runs, timeout=30)
        return [run.result() for run in runs if not run.cancelled()]

    assert [result.error for result in asyncio.run(fleet()) if result.error] == []
    assert sum(usage.total_tokens for usage in served) <= budget.usage.total_tokens
    assert tokens is None or budget.usage.total_tokens <= tokens
    assert dollars is None or budget.usage.cost <= dollars
    assert (
        sum(budget.by_agent.values(), Usage())
        == sum(budget.by_model.values(), Usage())
        == budget.usage
    )


@pytest.mark.parametrize(
    "limit, reason",
    [
        ({"max_total_tokens": 1500}, "token_budget_exceeded"),
        ({"max_cost": "0.015"}, "cost_budget_exceeded"),
    ],
)
async def test_a_request_whose_worst_case_does_not_fit_is_never_sent(limit, reason):
    round = ModelReply(AssistantMessage("", (call("look", key="a"),)), Usage(100, 900))
    llm = ScriptedProvider([round], prices=PRICES)
    agent, _ = scripted(llm, budget=Budget(**limit), max_output_tokens=1000)
    asked = []
    agent.pending_input_provider = lambda: asked.append(1)
    result = await agent.process_message("go")
    assert (result.stop_reason, result.turn_count, asked) == (reason, 1, [])
    assert "value of a" in result.response
    assert (await agent.process_message("again")).stop_reason == reason


async def test_a_request_blocked_only_by_a_reservation_waits_for_it():
    budget, release = Budget(max_total_tokens=1800), asyncio.Event()

    async def slow(_):
        await release.wait()
        return costing(20, 5)

    llm = ScriptedProvider([slow] * 3)
    runs = asyncio.gather(
        *(
            scripted(llm, budget=budget, max_output_tokens=1000)[0].process_message("go")
            for _ in range(3)
        )
    )
    await until(lambda: llm.requests)
    assert len(llm.requests) == 1
    release.set()
    assert [result.success for result in await runs] == [
        True
    ] * 3 and budget.usage.total_tokens == 75


async def test_one_budget_serves_blocking_calls_in_several_threads():
    budget = Budget(max_total_tokens=1800)

    async def slow(_):
        await asyncio.sleep(0.001)
        return costing(20, 5)

    agents = [scripted([slow], budget=budget, max_output_tokens=1000)[0] for _ in range(6)]
    await asyncio.gather(*(asyncio.to_thread(agent.process_message_sync, "go") for agent in agents))
    assert budget.usage.total_tokens == 150


async def test_a_request_lost_in_flight_is_charged_at_its_reservation():
    budget = Budget(max_total_tokens=10_000)
    agent, llm = scripted([hang], budget=budget, max_output_tokens=1000)
    running = asyncio.ensure_future(agent.process_message("go"))
    await until(lambda: llm.requests)
    running.cancel()
    await asyncio.wait([running])
    assert (budget.usage.output_tokens, budget.usage.estimated) == (1000, True)


def test_max_cost_on_a_model_with_no_price_is_refused_at_the_start():
    with pytest.raises(ValueError, match="price of 'scripted' is unknown"):
        scripted([], budget=Budget(max_cost=1))


@pytest.mark.parametrize(
    "limit", [{"max_cost": "two"}, {"max_cost": -1}, {"max_cost": "nan"}, {"max_total_tokens": 1e6}]
)
def test_a_bad_limit_is_refused_by_name(limit):
    with pytest.raises(ValueError, match=next(iter(limit))):
        Budget(**limit)


async def test_cache_buckets_survive_a_later_report_of_zero(server, connect):
    def usage(written, output):
        return {
            "prompt_tokens": 1200,
            "completion_tokens": output,
            "prompt_tokens_details": {"cache_write_tokens": written},
        }

    server.script(
        Raw(
            [
                chunk({"content": "ok"}, usage=usage(1000, 0)),
                chunk(finish="stop", usage=usage(0, 200)),
                sse("[DONE]"),
            ]
        )
    )
    budget = Budget()
    agent = await connect(settings={"prices": PRICES}, budget=budget)
    agent.identity.set_name("cedar")
    result = [event async for event in agent.stream("go")][-1].result
    expected = Usage(1200, 200, cache_write_tokens=1000, cost=Decimal("0.0054"))
    assert result.usage == budget.by_agent["cedar"] == budget.by_model["test-model"] == expected


async def test_failed_attempts_count_and_estimates_are_marked(server, connect):
    server.script(Fail(503), "ok", Broken("Hello there", "end"), "ok", Say("ok", usage=None))
    agent = await connect()
    refused, broken, unreported = [
        [e async for e in agent.stream("go")][-1].result.usage for _ in range(3)
    ]
    assert refused == Usage(11, 7, cost=None)
    assert broken.estimated and broken.input_tokens > 11 and broken.output_tokens > 7
    assert unreported.estimated and unreported.total_tokens > 0


async def test_a_long_prompt_is_priced_at_the_table_s_higher_tier(server, connect):
    server.script(Say("ok", usage=(100_000, 0)), Say("ok", usage=(300_000, 0)))
    agent = await connect(settings={"model": "gemini/gemini-2.5-pro"})
    short, long = [(await agent.process_message("go")).usage.cost for _ in range(2)]
    assert long == 2 * 3 * short > 0


async def test_one_model_s_count_is_not_trusted_for_another():
    def counting(per_char):
        return lambda request: costing(int(len(visible_text(request)) * per_char), 1)

    down = ProviderError("no credit", status=402)
    main, spare = (
        ScriptedProvider([down, counting(0.4)]),
        ScriptedProvider([counting(0.15)], name="spare"),
    )
    budget = Budget(max_total_tokens=33_000)
    agent, _ = scripted(main, fallbacks=[spare], budget=budget, max_output_tokens=10)
    assert (await agent.process_message("word " * 10_000)).success
    assert (await agent.process_message("again")).stop_reason == "token_budget_exceeded"


def test_extra_body_cannot_raise_the_output_past_its_reservation():
    with pytest.raises(ValueError, match="max_output_tokens"):
        scripted([], extra_body={"max_tokens": 16_000})
