"""Asking a person, and what is remembered."""

import asyncio

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider, call
from andy_tools import Permissions, Refuse, granted, is_trusted, revoke, tool
from tests.support.agents import results, scripted


class Person:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def prompt(self, request):
        self.asked.append(request)
        await asyncio.sleep(0)
        return self.answers.pop(0)


async def write(use, path="a.txt"):
    return not (await use("write_file", path=path, content="x")).is_error


@pytest.mark.parametrize(
    "answer, same, other", [("once", False, False), ("always", True, False), ("trust", True, True)]
)
async def test_an_answer_lasts_as_long_as_it_says_and_is_stored_outside_the_folder(
    builtins, folder, answer, same, other
):
    assert await write(await builtins({"prompt": Person(answer).prompt}))
    later = await builtins()
    assert (await write(later), await write(later, "b.txt")) == (same, other)
    assert {path.name for path in folder.iterdir()} <= {"a.txt", "b.txt"}


@pytest.mark.parametrize(
    "answers, told",
    [
        (["deny"], "declined"),
        ([Refuse("Use b.txt.")], "Use b.txt."),
        ([True], "declined"),
        ([], "failed"),
    ],
)
async def test_anything_but_a_clear_yes_is_a_refusal(builtins, folder, answers, told):
    use = await builtins({"prompt": Person(*answers).prompt})
    assert (
        told in (await use("write_file", path="a.txt", content="x")).text
        and not (folder / "a.txt").exists()
    )


async def test_grants_belong_to_the_real_folder(builtins, folder, tmp_path):
    await write(await builtins({"prompt": Person("trust").prompt}))
    (tmp_path / "alias").symlink_to(folder)
    for directory, may_write in [("alias", True), ("outside", False)]:
        executor = AndyContainer(
            settings=Settings(builtin_tools=True, working_directory=tmp_path / directory)
        ).tool_executor()
        assert (
            await executor.execute("write_file", {"path": "c", "content": ""})
        ).is_error != may_write


async def test_the_root_folder_cannot_be_trusted_nor_the_stored_grants_edited(tmp_path):
    person = Person("deny", "deny")
    for directory, path in [("/", tmp_path / "x"), (tmp_path, "data/permissions/x.json")]:
        settings = Settings(
            builtin_tools=True, working_directory=directory, permissions={"trusted": True}
        )
        await (
            AndyContainer(settings=settings, prompt=person.prompt)
            .tool_executor()
            .execute("write_file", {"path": str(path), "content": ""})
        )
    assert [request.can_trust for request in person.asked] == [False, False]


@pytest.mark.parametrize(
    "permissions, path", [({"ask": ["write_file"]}, "a.txt"), ({}, ".git/config")]
)
async def test_always_is_not_offered_or_stored_where_no_rule_could_hold(
    builtins, permissions, path
):
    person = Person("always")
    assert await write(await builtins({"prompt": person.prompt}, **permissions), path)
    assert person.asked[0].always_rules == () and not await write(await builtins(), path)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:20], lambda text: text.replace('"version": 1', '"version": 2')]
)
async def test_a_damaged_or_newer_file_grants_nothing_and_is_left_alone(builtins, tmp_path, damage):
    await write(await builtins({"prompt": Person("trust").prompt}))
    (file,) = (tmp_path / "data/permissions").glob("*.json")
    file.write_text(damaged := damage(file.read_text()))
    assert not await write(await builtins())
    assert (
        await write(await builtins({"prompt": Person("always").prompt}))
        and file.read_text() == damaged
    )


async def test_an_approval_does_not_follow_a_link_swapped_in_while_the_person_thought(
    builtins, folder
):
    async def prompt(request):
        (folder / "a.txt").symlink_to("../outside/marker.txt")
        return "once"

    assert not await write(await builtins({"prompt": prompt}))
    assert (folder / "a.txt").read_text() == "outside marker\n"


async def test_one_run_s_prompts_come_one_at_a_time_and_an_answer_can_settle_the_next(folder):
    person = Person("always")
    llm = ScriptedProvider([[call("read_file", path="../outside/marker.txt")] * 3, "ok"])
    settings = Settings(builtin_tools=True, working_directory=folder)
    await (
        AndyContainer(settings=settings, llm_provider=llm, prompt=person.prompt)
        .agent()
        .process_message("go", values={"user": "ada"})
    )
    assert [result.text for result in results(llm.requests[1])] == ["outside marker\n"] * 3
    assert [request.context.values for request in person.asked] == [{"user": "ada"}]


async def test_the_host_s_tools_keep_their_defaults():
    person = Person("once")
    tools = [
        tool(lambda: "ran", name="plain"),
        tool(lambda: "ran", name="refund", needs_approval=True),
        tool(lambda: "ran", name="wipe", effect="destructive"),
        tool(lambda: "ran", name="named"),
    ]
    settings = Settings(permissions={"deny": ["named(anything)", "*(secrets/**)"]})
    executor = AndyContainer(settings=settings, tools=tools, prompt=person.prompt).tool_executor()
    assert [(await executor.execute(made.name, {})).text == "ran" for made in tools] == [
        True,
        True,
        False,
        False,
    ]
    assert [(request.tool, request.always_rules) for request in person.asked] == [("refund", ())]


async def test_a_run_s_permissions_add_to_the_settings_and_cannot_lift_a_denial(folder):
    writes = [call("write_file", path=name, content="") for name in ("a", "b")]
    settings = {
        "builtin_tools": True,
        "working_directory": folder,
        "permissions": {"deny": ["write_file(b)"], "processes": False},
    }
    agent, llm = scripted(
        [[*writes, call("run_shell", command="true")], "ok", writes[0], "ok"], settings=settings
    )
    await agent.process_message("go", permissions=Permissions(allow=["*"], processes=True))
    await agent.process_message("again")
    assert [result.is_error for result in results(llm.requests[3])] == [False, True, True, True]


@pytest.mark.parametrize("rule", ["", "run shell", "run_shell(git", "read_file()", "(x)"])
def test_a_malformed_rule_is_refused(rule):
    with pytest.raises(ValueError, match="is not a rule"):
        Permissions(deny=[rule])


async def test_a_prefix_rule_is_stored_and_covers_other_arguments(builtins, folder):
    person = Person("always-prefix", "deny")
    use = await builtins({"prompt": person.prompt})
    for command in ("git status -s", "git status", "git stash"):
        await use("run_shell", command=command)
    assert [asked.arguments["command"] for asked in person.asked] == ["git status -s", "git stash"]
    assert granted(folder, folder.parent / "data") == ("run_shell(git status *)",)


async def test_revoking_holds_at_once_in_a_running_gate(builtins, folder):
    data = folder.parent / "data"
    use = await builtins({"prompt": Person("always", "always", "deny", "trust", "deny").prompt})
    assert await write(use, "a") and await write(use, "b")
    first, second = granted(folder, data)
    assert revoke(folder, first, data) and not revoke(folder, first, data)
    assert granted(folder, data) == (second,) and await write(use, "b")
    assert not await write(use, "a")
    assert await write(use, "c") and is_trusted(folder, data)
    assert revoke(folder, None, data) and not revoke(folder, None, data)
    assert not (granted(folder, data) or is_trusted(folder, data) or await write(use, "b"))
