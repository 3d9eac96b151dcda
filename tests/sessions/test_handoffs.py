import asyncio

import pytest
from pydantic import BaseModel

from andy_engine import AgentDefinition, AndyContainer, Budget, Hooks, Settings
from andy_engine.testing import ScriptedProvider, call, hang
from andy_tools import Permissions, tool
from tests.support.agents import collect, look, policy, results, until, visible_text

TO_SEATS, TO_TRIAGE = call("transfer_to_seats"), call("transfer_to_triage")


@tool
async def move(seat: str) -> str:
    return f"moved to {seat}"


def airline(triage=None, seats=None):
    first = {"system_prompt": "Triage.", "tool_selection": ["look"], "handoffs": ["seats"]}
    second = {"system_prompt": "Seats.", "tool_selection": ["move"], "handoffs": ["triage"]}
    return [
        AgentDefinition("triage", **first | (triage or {})),
        AgentDefinition("seats", description="Changes seats.", **second | (seats or {})),
    ]


def desk(steps, **options):
    llm, agents = ScriptedProvider(steps), airline(**options)
    container = AndyContainer(tools=[look, move], agents=agents, llm_provider=llm)
    return container.agent(agents[0]), llm


def prompts(llm):
    return [request.system_prompt for request in llm.requests]


async def test_the_next_agent_takes_over_with_its_prompt_tools_and_hooks():
    seen = []
    hooks = Hooks(before_model=lambda request, run: seen.append(run.agent))
    steps = [TO_SEATS, [call("look", key="a"), call("move", seat="2A")], "Moved.", "Welcome."]
    agent, llm = desk(steps, seats={"hooks": hooks})
    events = collect(agent.events)
    result = await agent.process_message("Window, please")
    assert (result.response, result.agent, seen) == ("Moved.", "seats", ["seats"] * 2)
    assert [r.is_error for r in results(llm.requests[2])] == [False, True, False]
    offered = [{t.name: t.description for t in request.tools} for request in llm.requests]
    assert "Changes seats." in offered[0]["transfer_to_seats"] and "look" not in offered[1]
    assert [(e.previous, e.agent) for e in events if e.kind == "agent_changed"] == [
        ("triage", "seats")
    ]
    assert (await agent.process_message("Thanks")).agent == "seats"
    assert prompts(llm) == ["Triage.", "Seats.", "Seats.", "Seats."]


async def test_the_next_agent_brings_its_model_and_its_output_type(server):
    class Seat(BaseModel):
        row: int

    agents = airline(seats={"model": "big", "output_type": Seat})
    container = AndyContainer(
        settings=Settings(models={"big": {"model": "big-one", "base_url": server.url}}),
        tools=[look, move],
        agents=agents,
        llm_provider=ScriptedProvider([TO_SEATS]),
    )
    server.script('{"row": 2}')
    async with container.lifespan():
        result = await container.agent(agents[0]).process_message("Go")
    assert result.output == Seat(row=2) and server.bodies[0]["model"] == "big-one"


async def test_the_run_keeps_its_limits_and_its_permission_ceiling():
    ceiling = {"max_turns": 3, "permissions": Permissions(deny=["move"])}
    wider = {"max_turns": 50, "permissions": Permissions(allow=["move"])}
    steps = [TO_SEATS, call("move", seat="1"), call("move", seat="2")]
    agent, llm = desk(steps, triage=ceiling, seats=wider)
    assert (await agent.process_message("Go")).stop_reason == "max_turns_exceeded"
    assert results(llm.requests[2])[-1].is_error


async def test_both_agents_spend_one_budget():
    budget = Budget(max_total_tokens=1_000_000)
    agent, _ = desk([TO_SEATS, "Done."], triage={"budget": budget})
    assert (await agent.process_message("Go")).usage.total_tokens == budget.usage.total_tokens


async def test_passing_it_back_and_forth_is_stopped_unless_work_is_done():
    agent, llm = desk([TO_SEATS, TO_TRIAGE] * 20, triage={"max_turns": 40})
    assert (await agent.process_message("Go")).stop_reason == "no_progress"
    assert len(llm.requests) <= 6
    trips = [s for n in range(4) for s in (TO_SEATS, call("move", seat=str(n)), TO_TRIAGE)]
    agent, _ = desk([*trips, "Done."], triage={"max_turns": 40})
    assert (await agent.process_message("Go")).success


async def test_of_two_handoffs_in_one_reply_the_first_wins_and_the_round_is_the_old_agents():
    steps = [[TO_SEATS, call("transfer_to_triage"), call("look", key="a")], "Done."]
    agent, llm = desk(steps, triage={"handoffs": ["seats", "triage"]})
    assert (await agent.process_message("Go")).agent == "seats"
    assert [r.is_error for r in results(llm.requests[1])] == [False, True, False]


async def test_an_answer_beside_a_transfer_is_dropped():
    steps = [[call("final_answer", value=1), TO_SEATS], "From seats."]
    agent, _ = desk(steps, triage={"output_type": int})
    assert (await agent.process_message("Go")).response == "From seats."


async def test_a_side_question_goes_to_the_holder():
    agent, llm = desk([TO_SEATS, "Done.", "Aside."])
    await agent.process_message("Go")
    assert (await agent.side_question("Who are you?")).response == "Aside."
    assert prompts(llm)[-1] == "Seats."


async def test_a_handoff_survives_checkpoints():
    steps = [TO_SEATS, *(call("move", seat=str(n)) for n in range(4)), "Done."]
    agent, llm = desk(steps, triage={"max_turns": 1, "continuation_policy": policy()})
    assert (await agent.process_message("Window, please")).agent == "seats"
    assert prompts(llm)[1:] == ["Seats."] * 5 and "Window" in visible_text(llm.requests[-1])


def test_an_unknown_name_is_refused_at_once():
    with pytest.raises(ValueError, match="seats"):
        desk([], triage={"handoffs": ["seets"]})


async def test_a_session_stays_with_its_holder_in_other_processes(replica):
    sessions, llm = await replica(
        [TO_SEATS, hang], [look, move], {"drain_timeout": 0}, agents=airline()
    )
    running = asyncio.create_task((await sessions.open("s", agent="triage")).run("Go"))
    await until(lambda: len(llm.requests) == 2)
    await sessions.aclose()
    await asyncio.wait([running])

    sessions, llm = await replica(
        [call("move", seat="2A"), "Moved."], [look, move], agents=airline()
    )
    result = await (await sessions.open("s")).resume()
    assert (result.response, result.agent, prompts(llm)) == ("Moved.", "seats", ["Seats."] * 2)

    sessions, llm = await replica([TO_TRIAGE, "Hello."], [look, move], agents=airline())
    result = await (await sessions.open("s", agent="triage")).run("Something else")
    assert (result.agent, prompts(llm)) == ("triage", ["Seats.", "Triage."])


async def test_an_approval_belongs_to_the_agent_that_asked(replica):
    agents = airline(seats={"permissions": Permissions(ask=["move"])})
    sessions, _ = await replica([TO_SEATS, call("move", seat="2A")], [look, move], agents=agents)
    (request,) = (await (await sessions.open("s", agent="triage")).run("Go")).pending
    sessions, llm = await replica(["Moved."], [look, move], agents=agents)
    assert (await (await sessions.open("s")).answer(request.id, approve=True)).agent == "seats"
    assert results(llm.requests[0])[-1].text == "moved to 2A"
