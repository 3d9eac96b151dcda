import asyncio
import json
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Budget, Hooks, ProviderError, Settings
from andy_engine.judging import (
    Answer,
    Approval,
    Choice,
    Judge,
    Score,
    YesNo,
    agent_router,
    completion_check,
    content_guard,
    model_router,
    result_filter,
    skill_relevance,
    tool_guard,
    tool_relevance,
    user_request,
)
from andy_engine.testing import (
    RecordingProvider,
    ReplayProvider,
    ScriptedProvider,
    call,
    cut_off,
    hang,
)
from andy_tools import Permissions, tool
from andy_tools.skills import Skills
from tests.support.agents import look, results, scripted, until, visible_text

DOWN = ProviderError("down", kind="rejected")


def judging(*steps, **options):
    return Judge(ScriptedProvider(steps), **options)


@pytest.mark.parametrize(
    "reply, band",
    [
        ('{"answer": "yes"}', "yes"),
        ('```json\n{"answer": 0.7}\n```', "yes"),
        ("<think>{hm}</think> No.", "no"),
        ('{"answer": false}', "no"),
        ('{"answer": "30%"}', "no"),
        ('{"answer": 0.5}', "uncertain"),
    ],
)
async def test_an_answer_falls_into_a_band(reply, band):
    answer = await judging(reply).ask("state", "Is it?")
    assert (answer.band, answer.error) == (band, None)


@pytest.mark.parametrize(
    "step",
    [
        '{"answer": 7}',
        '{"answer": NaN}',
        "{}",
        "Yes and no",
        'It says {"answer": "yes"}, so {"answer": "no"}',
        '{"a":' * 5000 + "}",
        cut_off("yes"),
        DOWN,
    ],
    ids=lambda step: str(step)[:20],
)
async def test_a_failure_is_an_uncertain_answer_with_its_cause(step):
    answer = await judging(step).ask("state", "Is it?")
    assert answer.band == "uncertain" and answer.error


async def test_several_questions_take_one_request_and_replay_offline():
    questions = {
        "team": Choice("Who?", {"Billing": "money", "tech": "bugs"}),
        "anger": Score("How angry?"),
        "spam": YesNo("Spam?"),
    }
    llm = ScriptedProvider(['{"team": "billing", "anger": 0.4, "spam": "maybe?"}'])
    answers = await Judge(RecordingProvider(llm, "tape")).ask_all({"text": "Refund!"}, questions)
    assert answers["team"] == Answer("yes", 1.0, "Billing") and answers["anger"] == Answer(
        "uncertain", 0.4
    )
    assert answers["spam"].error
    assert await Judge(ReplayProvider("tape")).ask_all({"text": "Refund!"}, questions) == answers


async def test_a_batch_keeps_its_order_and_its_budget():
    async def by_state(request):
        await asyncio.sleep(0)
        return "yes" if '"odd"' in request.messages[0].text else "no"

    budget = Budget(max_total_tokens=2500)
    judge = judging(*[by_state] * 20, budget=budget)
    answers = [a["q"] for a in await judge.ask_each(["odd", "even"] * 10, {"q": "Odd?"})]
    assert {(n % 2, a.band) for n, a in enumerate(answers) if not a.error} == {
        (0, "yes"),
        (1, "no"),
    }
    assert (
        "token_budget_exceeded" in [a.error for a in answers] and budget.usage.total_tokens <= 2500
    )


async def test_a_judgment_times_out_and_a_huge_state_is_not_cut(clock):
    llm = ScriptedProvider([hang])
    asking = asyncio.create_task(Judge(llm, clock=clock).ask("x", "Is it?"))
    await until(lambda: llm.requests)
    clock.advance(60)
    assert (await asking).error == "it timed out"
    assert "100,000" in (await judging().ask("x" * 100_001, "Is it?")).error


@pytest.mark.parametrize(
    "step, person, passes",
    [
        ("yes", "no", True),
        ("no", "yes", False),
        ("0.5", "yes", True),
        (DOWN, "no", False),
        ("0.5", None, False),
    ],
)
async def test_a_gate_asks_a_person_only_when_unsure(step, person, passes):
    assert await judging(step).gate("state", "Go?", person and (lambda question: person)) == passes


@pytest.mark.parametrize(
    "step, on_error, runs",
    [
        ("yes", "closed", True),
        ("no", "open", False),
        ("0.5", "open", False),
        (DOWN, "closed", False),
        (DOWN, "open", True),
    ],
)
async def test_the_tool_guard_and_the_result_filter(step, on_error, runs):
    for hook in (tool_guard, result_filter):
        budget = Budget()
        agent, llm = scripted(
            [call("look", key="a"), "ok"],
            hooks=hook(judging(step), on_error=on_error),
            budget=budget,
        )
        result = await agent.process_message("Go")
        assert ("value of a" in visible_text(llm.requests[1])) == runs
        assert ("judge" in budget.by_agent) == (step is not DOWN) and result.usage == budget.usage


async def test_an_unsure_guard_pauses_and_the_persons_answer_is_final(start):
    container, cast = await start({"root": [call("look", key="a"), "ok"]})
    session = await container.sessions().open("s", hooks=tool_guard(judging("0.5", "yes")))
    (request,) = (await session.run("root")).pending
    await session.answer(request.id, approve=False)
    assert "declined" in results(cast.last("root"))[0].text


@pytest.mark.parametrize(
    "steps, requests, response",
    [(["no"], 0, "No."), (["yes", "no"], 1, "No."), ([DOWN], 0, "No."), (["yes", "yes"], 1, "Hi.")],
)
async def test_the_content_guard_judges_both_directions(steps, requests, response):
    agent, llm = scripted(["Hi."], hooks=content_guard(judging(*steps), refusal="No."))
    assert (await agent.process_message("Go")).response == response and len(
        llm.requests
    ) == requests


@pytest.mark.parametrize(
    "steps, response", [(["no", "yes"], "2"), (["no", "no"], "3"), ([DOWN], "1"), (["0.5"], "1")]
)
async def test_the_completion_check_sends_the_model_back_at_most_twice(steps, response):
    agent, _ = scripted(["1", "2", "3"], hooks=completion_check(judging(*steps)))
    assert (await agent.process_message("Go")).response == response


@pytest.mark.parametrize(
    "step, offered", [('{"look": "yes", "other": "no"}', ["look"]), (DOWN, ["look", "other"])]
)
async def test_tool_relevance_is_judged_once_for_a_run(step, offered):
    agent, llm = scripted(
        [call("look", key="a"), "ok"],
        [look, tool(lambda: 1, name="other")],
        hooks=tool_relevance(judging(step)),
    )
    assert (await agent.process_message("Go")).success
    assert [[t.name for t in request.tools] for request in llm.requests] == [offered] * 2


async def test_skill_relevance_narrows_the_catalogue():
    for name in ("cook", "sail"):
        Path(name).mkdir()
        Path(name, "SKILL.md").write_text(f"---\ndescription: To {name}.\n---\nGo.")
    container = AndyContainer(llm_provider=(llm := ScriptedProvider(["ok"])))
    skills = Skills(["."], container.tool_registry())
    await container.agent(
        hooks=skill_relevance(judging('{"cook": "yes", "sail": "no"}'), skills)
    ).process_message("Go")
    assert json.loads(llm.requests[0].tools[0].declaration)["description"].splitlines()[1:] == [
        "- cook: To cook."
    ]


async def test_the_agent_router_fills_in_a_missing_type(start):
    scripts = {
        "root": [[call("agent", task="a"), call("agent", task="a", type="planner")], "."],
        "a": ["."],
    }
    container, _ = await start(scripts)
    agent = container.agent(enable_delegation=True, hooks=agent_router(judging("explorer")))
    await agent.process_message("root")
    assert {child.type for child in await agent.children.list()} == {"explorer", "planner"}


@pytest.mark.parametrize("step, response", [("2", "big"), ("unsure", "usual"), (DOWN, "usual")])
async def test_the_model_router_chooses_for_a_whole_run(step, response):
    routes = {
        "small talk": ScriptedProvider([]),
        "proofs": ScriptedProvider([call("look", key="a"), "big"]),
    }
    agent, _ = scripted(["usual"], hooks=model_router(judging(step), routes))
    assert (await agent.process_message("Go")).response == response


@pytest.fixture
def reviewed(folder):
    """Calls a built-in tool under `auto`. Returns who was consulted, and the result."""
    (folder / "tree").mkdir()
    (folder / "a.txt").write_text("a")
    (folder / "link").symlink_to(folder.parent / "outside")

    async def use(name, arguments, verdict="yes", **permissions):
        llm, asked = ScriptedProvider([verdict]), []
        rules = Permissions(**{"edit_mode": "auto", "trusted": True} | permissions)
        settings = Settings(
            builtin_tools=True, working_directory=folder, permissions=rules, max_retries=0
        )
        container = AndyContainer(
            settings=settings,
            tools=[tool(lambda: 1, name="refund", needs_approval=True)],
            llm_provider=llm,
            prompt=lambda r: asked.append(r) or "deny",
        )
        async with container.lifespan():
            result = await container.tool_executor().execute(name, arguments)
        return ["reviewer"] * len(llm.requests) + ["person"] * len(asked), result

    return use


WRITE = ("write_file", {"path": "b.txt", "content": "b"})


@pytest.mark.parametrize(
    "name, arguments",
    [
        WRITE,
        ("delete_file", {"path": "a.txt"}),
        *(
            ("run_shell", {"command": c})
            for c in [
                "touch b 2>&1 | tail",
                "cd tree && mkdir x",
                "sed s/a/b/ a.txt > b",
                "rm a.txt",
                "python3 -m this",
            ]
        ),
    ],
)
async def test_the_reviewer_settles_one_confined_action_and_nothing_is_stored(
    reviewed, name, arguments
):
    consulted, result = await reviewed(name, arguments)
    assert consulted == ["reviewer"] and not result.is_error
    consulted, result = await reviewed(name, arguments, "no")
    assert consulted == ["reviewer"] and "reviewer declined" in result.text


@pytest.mark.parametrize("verdict", ["0.5", "Sure, why not", DOWN, RuntimeError()], ids=str)
async def test_any_failure_of_the_reviewer_means_ask(reviewed, verdict):
    assert (await reviewed(*WRITE, verdict))[0] == ["reviewer", "person"]


UNCONFINED = """
touch ../outside/b | touch link/b | touch ~/b | cd .. && touch b | sort -o../outside/b a.txt
cp a.txt --target-directory=../outside | echo x > .git/hooks/pre-commit | cp a.txt .envrc
touch $(pwd)/b | touch `pwd` | eval ls | sh -c ls | xargs touch | sudo ls | env touch b | A=b make
rm -rf tree | rm --recursive tree | rm *.txt | find . -delete | curl localhost | wget localhost
scp a.txt b | rsync a.txt b | git push | git config core.pager x | npm publish | python3 -c pass
node -e 1 | awk -f b | uv run curl x | sed 'w ../outside/b' a.txt | /bin/touch b | touch 'open
uv run rm -rf tree | git rm -rf tree | poetry run sh -c ls | python -X utf8 -u -c pass | python -u
sed -n '1e date' a.txt | npm ci | uv sync | pip3.12 install x"""


@pytest.mark.parametrize(
    "name, arguments, permissions",
    [
        (*WRITE, {"trusted": False}),
        (*WRITE, {"ask": ["write_file"]}),
        (*WRITE, {"ask": ["write_file(b.txt)"]}),
        (*WRITE, {"edit_mode": "always-ask"}),
        ("write_file", {"path": "../outside/b", "content": ""}, {"allowed_paths": ["../outside"]}),
        ("write_file", {"path": "link/b", "content": ""}, {}),
        ("write_file", {"path": ".github/ci.yml", "content": ""}, {}),
        ("copy_file", {"source": "../outside/marker.txt", "destination": "b"}, {}),
        ("delete_file", {"path": "tree"}, {}),
        ("web_fetch", {"url": "http://localhost/"}, {}),
        ("refund", {}, {}),
        ("run_shell", {"command": "touch b"}, {"trusted": False}),
        *(
            ("run_shell", {"command": c}, {})
            for line in UNCONFINED.strip().splitlines()
            for c in line.split(" | ")
        ),
    ],
    ids=str,
)
async def test_a_reviewer_that_allows_everything_is_not_asked_outside_its_bounds(
    reviewed, name, arguments, permissions
):
    consulted, result = await reviewed(name, arguments, **permissions)
    assert consulted == ["person"] and result.is_error


async def test_after_a_pause_the_reviewer_cannot_overrule_the_person(folder):
    llm = ScriptedProvider([call(WRITE[0], **WRITE[1]), "0.5", "Understood."])
    settings = Settings(
        builtin_tools=True,
        working_directory=folder,
        permissions={"edit_mode": "auto", "trusted": True},
    )
    container = AndyContainer(settings=settings, llm_provider=llm)
    async with container.lifespan():
        session = await container.sessions().open("s")
        (request,) = (await session.run("Write b.txt")).pending
        assert (await session.answer(request.id, approve=False)).response == "Understood."
    assert "Write b.txt" in llm.requests[1].messages[0].text and not (folder / "b.txt").exists()


async def test_a_guard_sees_what_a_bare_yes_refers_to():
    judge = ScriptedProvider(["yes"])
    agent, _ = scripted(
        ["Shall I look up A-1?", call("look", key="a"), "ok"], hooks=tool_guard(Judge(judge))
    )
    for text in ("Where is my order?", "yes"):
        await agent.process_message(text)
    assert "Shall I look up A-1?" in judge.requests[0].messages[0].text


async def test_any_state_can_be_judged_and_a_spent_budget_is_not_called_abuse():
    (cyclic := []).append(cyclic)
    for state in ({(1, 2): b"\xff"}, cyclic):
        assert (await judging("yes").ask(state, "Is it?")).band == "yes"
    agent, _ = scripted([], hooks=content_guard(judging()), budget=Budget(max_total_tokens=10))
    assert (await agent.process_message("Hello")).stop_reason == "token_budget_exceeded"


@pytest.mark.parametrize(
    "payer, reason", [("judge", "content_filtered"), ("run", "token_budget_exceeded")]
)
async def test_a_message_that_a_guard_could_not_pay_to_judge_is_never_sent(payer, reason):
    budget = Budget(max_total_tokens=1)
    judge = Judge(ScriptedProvider([]), budget=budget if payer == "judge" else None)
    agent, _ = scripted([], hooks=content_guard(judge), budget=budget if payer == "run" else None)
    assert (await agent.process_message("My number is 123.")).stop_reason == reason
    later, llm = scripted(["hello"])
    later.restore_transcript(agent.export_transcript())
    await later.process_message("Hello.")
    assert [message.text for message in llm.requests[0].messages] == ["Hello."]


async def test_a_host_s_own_guard_can_pause_a_session_for_a_person():
    async def guard(asked):
        return await Approval(asked, f"It was asked for by: {user_request()}").ask()

    llm = ScriptedProvider([call("look", key="a"), "done"])
    container = AndyContainer(settings=Settings(store="sqlite://"), tools=[look], llm_provider=llm)
    async with container.lifespan():
        session = await container.sessions().open(hooks=Hooks(before_tool=guard))
        (request,) = (await session.run("Look it up.")).pending
        assert request.text == "It was asked for by: Look it up."
        assert (await session.answer(request.id, approve=True)).success
    assert llm.requests[1].messages[-1].result.text == "value of a"


async def test_arguments_that_a_hook_changes_in_place_and_returns_are_the_ones_that_run():
    def change(asked):
        asked.arguments["key"] = "b"
        return asked.arguments

    agent, llm = scripted([call("look", key="a"), "done"], hooks=Hooks(before_tool=change))
    await agent.process_message("go")
    assert llm.requests[1].messages[-1].result.text == "value of b"
