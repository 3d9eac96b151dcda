"""A stored session, played to a changed agent."""

import json
from contextlib import AsyncExitStack
from decimal import Decimal

import pytest
from pydantic import BaseModel

from andy_engine import (
    AgentDefinition,
    AndyContainer,
    AssistantMessage,
    Budget,
    Hooks,
    ModelReply,
    Prices,
    ProviderError,
    RunScope,
    Settings,
    Usage,
)
from andy_engine.testing import ScriptedProvider, call, rehearse
from andy_tools import Deferred, tool
from tests.support.agents import results, user_texts, visible_text
from tests.support.needs import shared

CHECK, PRICE = call("check", order="A"), call("price", order="A")
REFUND = call("refund", order="A", note="Broken.")


class Shop:
    """Records a session. `play` rehearses it in another container, whose tools must not run."""

    def __init__(self, stack, folder):
        self.stack, self.settings, self.ran = stack, Settings(store=f"sqlite:///{folder}/a.db"), []

    def tools(self):
        def check(order: str) -> str:
            self.ran.append("check")
            return "refunded" if "refund" in self.ran else "paid"

        def price(order: str) -> str:
            self.ran.append("price")
            return "$5"

        def refund(order: str, note: str = "") -> str:
            self.ran.append("refund")
            return "receipt 77"

        reads = [tool(each, effect="read") for each in (check, price)]
        return [*reads, refund, tool(lambda: Deferred(), name="ship")]

    async def open(self, steps, options, **overrides):
        self.llm = ScriptedProvider(steps, prices=Prices(1, 2))
        self.container = AndyContainer(
            settings=self.settings, tools=self.tools(), llm_provider=self.llm, **overrides
        )
        await self.stack.enter_async_context(self.container.lifespan())
        self.overrides = overrides
        self.session = await self.container.sessions().owned_by("ada").open("s", **options)
        return self.session

    async def record(self, steps, *messages, options=None, **overrides):
        session = await self.open(steps, options or {}, **overrides)
        for message in messages or ["Refund A"]:
            await session.run(message)
        return session

    async def play(self, steps, **options):
        ran, stored = self.ran.copy(), await self.session.export()
        rehearsal = await rehearse(await self.open(steps, {}, **self.overrides), **options)
        assert self.ran == ran and await self.session.export() == stored
        self.llm.assert_finished()
        return rehearsal


@pytest.fixture
async def shop(tmp_path):
    async with AsyncExitStack() as stack:
        yield Shop(stack, tmp_path)


def costing(text, tokens):
    return ModelReply(AssistantMessage(text), Usage(tokens, 0))


async def test_matching_calls_get_their_recorded_results_and_costs_stand_side_by_side(shop):
    await shop.record([CHECK, REFUND, CHECK, "Done.", costing("Bye.", 1000)], "Refund A", "Thanks")
    respelt = call("refund", note="Broken.", order="A")
    steps = [CHECK, respelt, CHECK, "Done.", costing("Goodbye.", 3000)]
    rehearsal = await shop.play(steps, system_prompt="Be polite.")

    last = shop.llm.requests[-1]
    assert [r.text for r in results(last)] == ["paid", "receipt 77", "refunded"]
    assert (last.system_prompt, user_texts(last)) == ("Be polite.", ["Refund A", "Thanks"])
    first, second = rehearsal.exchanges
    assert rehearsal.passed and first.difference is None and second.difference.kind == "wording"
    assert (second.recorded.usage.cost, second.rehearsed.usage.cost) == (
        Decimal("0.001"),
        Decimal("0.003"),
    )
    assert rehearsal.recorded_usage == (await shop.session.state()).usage
    assert "recorded:  Bye.\n    rehearsed: Goodbye." in str(rehearsal)


@pytest.mark.parametrize(
    "steps, kind, rehearsed",
    [
        ([[PRICE, CHECK], CHECK, REFUND, "Done."], None, None),
        ([CHECK, PRICE, call("refund", order="B")], "call", 'refund {"order": "B"}'),
        ([CHECK, PRICE, REFUND, REFUND], "call", "refund"),
        ([CHECK, PRICE, REFUND, CHECK], "call", "check"),  # "paid" would now be untrue
        ([CHECK, REFUND, "Done."], "missing_call", "answered: Done."),
        ([CHECK, PRICE, "No."], "missing_call", "answered: No."),
        ([call("nonesuch")], "call", "nonesuch"),
        ([CHECK] * 10, "stop_reason", "max_turns_exceeded"),
    ],
)
async def test_it_says_where_the_two_part(shop, steps, kind, rehearsed):
    await shop.record([CHECK, PRICE, REFUND, "Done."])
    rehearsal = await shop.play(steps)
    assert [each.kind for each in rehearsal.differences] == ([kind] if kind else [])
    assert rehearsal.passed == (kind is None)
    for found in rehearsal.differences:
        assert rehearsed in found.rehearsed
        assert await shop.session.request_at(found.ref)


async def test_the_order_within_one_recorded_reply_counts(shop):
    await shop.record([[REFUND, CHECK], "Done."])
    assert (await shop.play([REFUND, CHECK, "Done."])).passed
    assert not (await shop.play([[CHECK, REFUND]])).passed


async def test_what_could_not_be_played_has_not_passed_and_has_not_parted(shop):
    await shop.open([], {})
    assert "no user message" in (empty := await shop.play([])).problem and not empty.passed
    await shop.record([ProviderError("Down.", status=401), "Bye."], "Refund A", "Thanks")
    failed = await shop.play([ProviderError("Bad key.", status=401)])
    assert "Bad key." in failed.problem and not (failed.passed or failed.differences)
    assert [each.kind for each in (await shop.play([REFUND, "Bye."])).differences] == ["unchecked"]


async def test_another_definition_wins_over_stored_options_and_a_compaction_is_kept(shop):
    await shop.record([CHECK, "One.", "Two."], options={"system_prompt": "Old."})
    await shop.session.compact()
    await shop.session.run("And?")
    then = shop.llm.requests[-1].messages
    await shop.play([CHECK, "One.", "Two."], agent=AgentDefinition("new", system_prompt="New."))
    assert (shop.llm.requests[-1].system_prompt, shop.llm.requests[-1].messages) == ("New.", then)


async def test_after_parting_the_next_message_follows_the_record(shop):
    await shop.record([REFUND, "Refunded.", "Bye."], "Refund A", "Thanks")
    rehearsal = await shop.play(["I will not.", "Bye."])
    assert [bool(each.difference) for each in rehearsal.exchanges] == [True, False]
    shown = visible_text(shop.llm.requests[-1])
    assert "receipt 77" in shown and "I will not" not in shown


async def test_the_host_can_say_which_arguments_matter(shop):
    def same_order(recorded, new):
        return json.loads(recorded.arguments)["order"] == json.loads(new.arguments)["order"]

    await shop.record([REFUND, "Done."])
    reworded = call("refund", order="A", note="It broke.")
    assert (await shop.play([reworded, "Done."], same_call=same_order)).passed
    assert not (await shop.play([call("refund", order="B")], same_call=same_order)).passed
    assert not (await shop.play([REFUND], tool_selection=["check"])).passed


class Verdict(BaseModel):
    refund: bool


async def test_handoffs_and_typed_answers_work_and_are_compared(shop):
    agents = [
        AgentDefinition("triage", handoffs=["refunds"], enable_planning=True),
        AgentDefinition("refunds", system_prompt="Refunds.", output_type=Verdict),
    ]
    handoff, yes = call("transfer_to_refunds"), call("final_answer", refund=True)
    await shop.record([handoff, REFUND, yes], options={"agent": "triage"}, agents=agents)
    plan = call("update_plan", items=[{"text": "Refund", "status": "pending"}])
    rehearsal = await shop.play([plan, handoff, REFUND, yes], system_prompt="New.")
    assert rehearsal.differences == () and "'refunds' kept its own system_prompt" in str(rehearsal)
    assert shop.llm.requests[-1].system_prompt == "Refunds."
    no = call("final_answer", refund=False)
    assert [d.kind for d in (await shop.play([handoff, REFUND, no])).differences] == ["output"]


async def test_no_child_no_tool_hook_no_vendor_tool_and_no_tenants_budget_is_used(shop):
    seen, budget = [], Budget(max_cost=1, key="ada")
    agent = AgentDefinition(
        "a",
        enable_delegation=True,
        provider_tools=["web_search"],
        hooks=Hooks(before_tool=seen.append),
        system_prompt=lambda run: f"Serve {run.deps}.",
        run_scope=lambda run: RunScope(deps=run.owner, budget=budget),
    )
    task = call("agent", task="Refund A")
    await shop.record([task, REFUND, "Did it.", "Done."], options={"agent": "a"}, agents=[agent])
    spent, hooked = await shop.container.budgets().balance(budget), len(seen)
    assert (await shop.play([task, "Done."])).differences == ()
    assert (shop.llm.requests[0].system_prompt, len(seen)) == ("Serve ada.", hooked)
    assert shop.llm.requests[0].provider_tools == ()
    assert await shop.container.budgets().balance(budget) == spent


async def test_a_record_that_ends_early_is_no_difference(shop):
    await shop.record([call("ship")])
    assert (await shop.play([call("ship")])).differences == ()
    assert not (await shop.play(["No."])).passed


async def test_queued_text_comes_after_the_same_call_and_a_clear_is_kept(shop):
    async def interrupt(_):
        await shop.session.submit("Only half.", commands=False)
        await shop.session.notify("It is paid.")
        return CHECK

    await shop.record([interrupt, "Half.", "Hello."])
    await shop.session.clear()
    await shop.session.run("Hi")
    assert (await shop.play([CHECK, "Half.", "Hello."])).differences == ()
    said = [user_texts(request) for request in shop.llm.requests]
    assert said == [["Refund A"], ["Refund A", "Only half."], ["Hi"]]
    assert "It is paid." in visible_text(shop.llm.requests[1])


async def test_mistakes_are_named(shop):
    await shop.record(["Done."], options={"hooks": Hooks()})
    with pytest.raises(TypeError, match="Did you mean 'system_prompt'"):
        await shop.play([], system_promt="x")
    with pytest.raises(ValueError, match=r"hooks=..., which is code.*rehearse\(\)"):
        await shop.play([])


async def test_real_conversations_agree_with_themselves(tmp_path):
    for number, line in enumerate(shared("transcripts/airline.jsonl").read_text().splitlines()):
        messages = [m for m in json.loads(line)["messages"] if m["role"] != "system"]
        settings = Settings(store=f"sqlite:///{tmp_path}/{number}.db")
        container = AndyContainer(settings=settings, llm_provider=ScriptedProvider([]))
        async with container.lifespan():
            await (session := await container.sessions().open()).import_history(messages)
            said = (await session.messages()).values()
            replies = [message for message in said if message.kind == "assistant"]
            container.llm_provider.override(ScriptedProvider([*replies, "Goodbye."]))
            rehearsal = await rehearse(session, max_turns=50)
        assert rehearsal.differences == ()
        calls = sum(len(each.rehearsed.calls) for each in rehearsal.exchanges)
        assert calls == sum(len(reply.tool_calls) for reply in replies)
