import pytest
from pydantic import BaseModel

from andy_engine.testing import call
from andy_tools import Refuse
from tests.support.agents import assert_round_trips, scripted, visible_text


class Query(BaseModel):
    sql: str


async def only_reads(query, run):
    if not query.sql.lower().startswith("select"):
        return Refuse(f"{run.values['user']} may only read.")
    return Query(sql=f"{query.sql} limit 10")


@pytest.mark.parametrize("mode", ["tool", "native"])
async def test_the_validator_refuses_and_replaces_typed_values(mode):
    def answer(sql):
        return call("final_answer", sql=sql) if mode == "tool" else Query(sql=sql).model_dump_json()

    steps = ["no JSON", answer("drop table t"), answer("select 1")]
    agent, llm = scripted(steps, output_type=Query, output_mode=mode, validate_output=only_reads)
    result = await agent.process_message("Go", values={"user": "Ada"})
    assert result.output == Query(sql="select 1 limit 10") and "limit 10" in result.response
    assert "Ada may only read." in visible_text(llm.requests[2])
    assert_round_trips(agent)


async def test_with_no_type_it_gets_the_text():
    agent, _ = scripted(["hello"], validate_output=lambda text, run: text.upper())
    assert (await agent.process_message("Go")).response == "HELLO"


async def test_a_validator_that_always_refuses_ends_with_the_turns():
    agent, _ = scripted(["a", "b", "c"], max_turns=3, validate_output=lambda *_: Refuse("No."))
    assert (await agent.process_message("Go")).stop_reason == "max_turns_exceeded"


@pytest.mark.parametrize("wrong", [False, 3, ["too long"]])
@pytest.mark.parametrize("output_type", [None, Query])
async def test_a_replacement_of_another_type_is_an_error(wrong, output_type):
    agent, _ = scripted(['{"sql": ""}'], output_type=output_type, validate_output=lambda *_: wrong)
    assert "Refuse(reason)" in str((await agent.process_message("Go")).error)
