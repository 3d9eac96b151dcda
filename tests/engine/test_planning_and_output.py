import json
from datetime import date

import pytest
from pydantic import BaseModel, Field, field_validator

from andy_engine.testing import call
from andy_tools import tool
from tests.support.agents import assert_round_trips, collect, look, results, scripted
from tests.support.wire import Say


def plan(*items):
    return call("update_plan", items=list(items))


async def test_plan_items_keep_their_ids_and_an_id_is_never_reused():
    script = [
        plan({"text": "Read"}, {"text": "Write"}),
        plan(
            {"text": "Write", "status": "in_progress"},
            {"id": 1, "text": "Read it all", "status": "completed"},
        ),
        plan(
            {"text": "Write", "status": "in_progress"},
            {"id": "1", "text": "Read it all", "status": "completed"},
        ),
        plan({"text": "Ship"}),
        "ok",
    ]
    agent, _ = scripted(script, enable_planning=True)
    changes = collect(agent.plan_changed)
    await agent.process_message("go")
    assert [(c.plan.revision, [(i.id, i.text) for i in c.plan.items]) for c in changes] == [
        (1, [("1", "Read"), ("2", "Write")]),
        (2, [("2", "Write"), ("1", "Read it all")]),
        (3, [("3", "Ship")]),
    ]
    assert agent.current_plan == changes[-1].plan
    assert_round_trips(agent)
    agent.clear_history()
    assert agent.current_plan is None


@pytest.mark.parametrize(
    "items",
    [
        [{"text": ""}],
        [{"text": "a", "status": "nearly"}],
        [{"id": "1", "text": "a"}] * 2,
        [{"text": "a"}] * 101,
    ],
)
async def test_a_bad_plan_is_an_error_result_and_changes_nothing(items):
    agent, llm = scripted([plan(*items), "ok"], enable_planning=True)
    await agent.process_message("go")
    assert results(llm.requests[1])[0].is_error and agent.current_plan is None


async def test_planning_is_off_unless_asked_for():
    agent, llm = scripted(["ok"])
    await agent.process_message("go")
    assert llm.requests[0].tools == (look,)


class Invoice(BaseModel):
    total: int = Field(alias="Total")
    due: date
    lines: list[str] = []

    @field_validator("total")
    @classmethod
    def _positive(cls, total):
        if total <= 0:
            raise ValueError("must be positive")
        return total


VALID = {"Total": 5, "due": "2030-01-02"}


async def test_typed_output_is_a_tool_that_validates_and_lets_other_tools_run(server, connect):
    def by_the_book(step):
        return lambda body: json.dumps(VALID) if "response_format" in body else step

    steps = [
        Say(calls=[("a", "look", {"key": "a"})]),
        "The total is five.",
        Say(calls=[("b", "final_answer", VALID | {"Total": -1})]),
        Say(calls=[("c", "final_answer", VALID | {"lines": '["x"]'})]),
    ]
    server.script(*map(by_the_book, steps))
    agent = await connect(output_type=Invoice)
    result = await agent.process_message("go")
    assert (result.output, result.turn_count) == (Invoice(**VALID, lines=["x"]), 4)
    assert "Total" in server.bodies[0]["tools"][1]["function"]["parameters"]["properties"]
    assert "final_answer" in server.bodies[2]["messages"][-1]["content"]
    assert "must be positive" in server.bodies[3]["messages"][-1]["content"]
    assert_round_trips(agent)


@pytest.mark.parametrize(
    "output_type, reply, expected",
    [
        (list[int], call("final_answer", value=[1, 2]), [1, 2]),
        (bool, call("final_answer", value=False), False),
        (dict[str, int], call("final_answer", value={"a": 1}), {"a": 1}),
        (Invoice, f"```json\n{json.dumps(VALID)}\n```", Invoice(**VALID)),
    ],
)
async def test_any_json_type_can_be_the_output(output_type, reply, expected):
    result = await scripted([reply], output_type=output_type, max_turns=1)[0].process_message("go")
    assert (result.success, result.output) == (True, expected)


async def test_a_model_that_never_gives_a_valid_answer_meets_the_turn_limit():
    result = await scripted(["no"] * 3, output_type=Invoice, max_turns=3)[0].process_message("go")
    assert (result.stop_reason, result.output) == ("max_turns_exceeded", None)


async def test_calls_beside_the_final_answer_still_run():
    agent, _ = scripted(
        [[call("final_answer", value=1), call("write")]],
        [tool(lambda: "ok", name="write")],
        output_type=int,
    )
    called = collect(agent.tool_called)
    assert (await agent.process_message("go")).output == 1
    assert [event.result.text for event in called] == ["1", "ok"]


async def test_native_mode_is_opt_in(server, connect):
    server.script('{"value": "five"}', '{"value": 5}')
    assert (
        await (await connect([], output_type=int, output_mode="native")).process_message("go")
    ).output == 5
    assert (
        server.bodies[0]["response_format"]["type"] == "json_schema"
        and "tools" not in server.bodies[0]
    )


async def test_an_answer_given_beside_a_failed_call_does_not_end_the_run():
    script = [
        [call("missing"), call("final_answer", value=True)],
        call("final_answer", value=False),
    ]
    assert (await scripted(script, output_type=bool)[0].process_message("go")).output is False
