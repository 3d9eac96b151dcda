from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings, SettingsError
from andy_engine.testing import ScriptedProvider, call
from andy_tools import ToolExecutor, ToolRegistry
from andy_tools.skills import Skills
from tests.support.agents import results, scripted


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))


def skill(folder, body="Do it.", header="description: For tests."):
    write(f"{folder}/SKILL.md", f"---\n{header}\n---\n{body}\n")


async def test_the_model_sees_descriptions_and_loads_the_nearest_skill_on_demand():
    Path("repo/.git").mkdir(parents=True)
    skill("repo/app/.andy/skills/deploy", "Near.")
    skill("repo/.claude/skills/deploy", "Far.")
    skill("home/.agents/skills/team/review", header="description: Review code.")
    skill("repo/.agents/skills/secret", header="description: x\ndisable-model-invocation: true")
    skill(".andy/skills/beyond-the-repository")
    llm = ScriptedProvider([[call("skill", name="Deploy"), call("skill", name="secret")], "ok"])
    container = AndyContainer(
        settings=Settings(skills=True, working_directory="repo/app"), llm_provider=llm
    )
    async with container.lifespan():
        await container.agent().process_message("Go")
    (offered,) = llm.requests[0].tools
    assert offered.description.splitlines()[1:] == [
        "- deploy: For tests.",
        "- review: Review code.",
    ]
    deploy, secret = results(llm.requests[1])
    assert deploy.text == "Near." and secret.is_error
    assert await container.skills().read("secret") == "Do it."
    (line,) = container.skills().skipped
    assert ".claude/skills/deploy/SKILL.md: deploy is shadowed by" in line


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("---\r\nname: a\r\ndescription: Use when: é\r\n---\r\nBody", "utf-8-sig"),
        ("\n--- \nName: a\nDescription: >\n  Use when:\n  é\nversion: 1.0\n---\nBody", "utf-16"),
        ('---\ndescription:\t"Use when: é"\n---\nBody', "cp1252"),
    ],
)
async def test_a_skill_is_read_as_people_save_it(text, encoding):
    write("skills/a/skill.MD", text, encoding)
    skills = Skills(["skills"])
    assert [(s.name, s.description) for s in skills] == [("a", "Use when: é")]
    assert await skills.read("a") == "Body"


@pytest.mark.parametrize(
    "path, text, reason",
    [
        ("a/SKILL.md", "# Title", "SKILL.md, line 1: it must start with a header"),
        ("a/SKILL.md", "---\ndescription: x\nBody", "line 1: the header has no closing"),
        (
            "a/SKILL.md",
            "---\ndescription: x\ntags: [a\n---\nBody",
            "line 4: the header is not valid YAML",
        ),
        ("a/SKILL.md", "---\n- a\n---\nBody", "line 2: the header must be"),
        ("a/SKILL.md", "---\nname: a\n---\nBody", "SKILL.md, description: add one"),
        ("a/SKILL.md", "---\nname: ../a\ndescription: x\n---\nBody", "SKILL.md, name: it must be"),
        ("a/SKILL.md", "---\ndescription: x\n---\n", "no instructions"),
        ("a/SKILL.md", "---\na: " + "[" * 5000 + "\n---\nBody", "not valid YAML"),
        ("a/SKILL.md", "x" * 500_001, "over 500,000 bytes"),
        ("a/SKILL.md.txt", "", "called SKILL.md"),
        ("a.md", "", "move it to a/SKILL.md"),
    ],
    ids=lambda value: value[:25],
)
def test_a_skipped_file_is_reported_with_the_place_and_the_cause(path, text, reason):
    write(f"skills/{path}", text)
    skill("skills/good")
    skills = Skills(["skills"])
    assert [s.name for s in skills] == ["good"]
    (line,) = skills.skipped
    assert line.startswith(str(Path("skills", path).absolute())) and reason in line


async def test_a_skill_gives_its_own_files_and_no_others():
    skill("skills/a")
    write("skills/a/notes/long.md", "x" * 15_000 + "the end")
    write("skills/a/.env", "hidden")
    write("outside.txt", "outside")
    Path("skills/a/link.txt").symlink_to(Path("outside.txt").absolute())
    Path("skills/a/alias.md").symlink_to(".env")
    Skills(["skills"], registry := ToolRegistry())

    async def load(**arguments):
        return await ToolExecutor(registry).execute("skill", {"name": "a", **arguments})

    assert (await load()).text.endswith(": notes/long.md]")
    assert "offset=15000" in (await load(file="./notes/long.md")).text
    assert (await load(file="notes/long.md", offset=15_000)).text == "the end"
    for file in (
        "../../outside.txt",
        "link.txt",
        ".env",
        "alias.md",
        str(Path("outside.txt").absolute()),
    ):
        assert "has no file" in (await load(file=file)).text


async def test_an_edit_is_live_and_a_refresh_finds_new_skills():
    skills = Skills(["skills"], registry := ToolRegistry())
    assert "skill" not in registry
    skill("skills/a", "One.")
    skills.refresh()
    skill("skills/a", "Two.")
    assert (await ToolExecutor(registry).execute("skill", {"name": "a"})).text == "Two."


def test_a_missing_folder_in_the_settings_is_named():
    with pytest.raises(SettingsError, match="'skils' is not a folder"):
        Settings(skills="skils")


@pytest.mark.parametrize("is_on", [True, False])
async def test_project_instructions_follow_the_system_prompt_root_first(is_on):
    Path("repo/.git").mkdir(parents=True)
    write("AGENTS.md", "Beyond the repository.")
    write("repo/agents.md", "Root.\r\n", "utf-8-sig")
    write("repo/CLAUDE.md", "Passed over.")
    write("repo/a/b/CLAUDE.md", "Near.")
    Path("repo/a/AGENTS.md").symlink_to(Path("AGENTS.md").absolute())
    agent, llm = scripted(
        ["ok"],
        settings={"project_instructions": is_on},
        system_prompt="Ours.",
        working_directory="repo/a/b",
    )
    await agent.process_message("Go")
    lines = [
        line for line in llm.requests[0].system_prompt.splitlines() if line and "from" not in line
    ]
    left_out = "[Left out: it is a link that leads out of the project.]"
    assert lines == (["Ours.", "Root.", left_out, "Near."] if is_on else ["Ours."])


def test_a_description_is_prose():
    skill("skills/a", header="description: Posts to #sales: it's\n  for news.")
    assert [s.description for s in Skills(["skills"])] == ["Posts to #sales: it's for news."]
