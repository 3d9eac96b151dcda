"""Saved prompts and typed skills, as they are written for other agents."""

from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider, call
from tests.extensions.test_skills import skill, write
from tests.support.agents import results, user_texts


@pytest.fixture
async def host():
    """A container whose `sent` types a line, and gives what reached the model or the refusal."""
    async with AsyncExitStack() as stack:

        async def start(steps=("ok",)):
            settings = Settings(
                saved_prompts=True,
                skills=True,
                builtin_tools=True,
                permissions={"allow": ["run_shell(echo *)"]},
            )
            container = AndyContainer(settings=settings, llm_provider=ScriptedProvider(steps))
            await stack.enter_async_context(container.lifespan())

            async def sent(line):
                receipt = await (await container.sessions().open()).submit(line, commands=True)
                if receipt.status != "started":
                    return receipt.output
                await receipt.result()
                return user_texts(container.llm_provider().requests[-1])[0]

            container.sent = sent
            return container

        yield start


def listed(container):
    commands = container.sessions().commands.all().values()
    return {c.name: c.usage for c in commands if c.is_prompt and c.name != "init"}


async def test_subfolders_give_names_with_colons_and_edits_are_seen(host):
    header = "---\r\nArgument-Hint: [pr] [who]\r\n---\r\n"
    write(".claude/commands/Git/pr/open.md", f"{header}Open $1.", "utf-8-sig")
    for name in ("git/help", "speckit.plan", ".hidden/x", "two words/x"):
        write(f".claude/commands/{name}.md", "Text.")
    write("elsewhere/x.md", "Secret.")
    Path(".claude/commands/out").symlink_to("../../elsewhere")
    Path(".claude/commands/git/loop").symlink_to("..")
    skill(".claude/skills/fix", header="description: x\nargument-hint: [issue]")
    skill(".claude/skills/lore", header="description: x\nuser-invocable: false")
    container = await host()
    expected = {"git:pr:open": "[pr] [who]", "git:help": "", "speckit.plan": "", "fix": "[issue]"}
    assert listed(container) == expected
    shown = await container.sent("/commands")
    assert "/git:pr:open [pr] [who]: Open $1." in shown and shown.count("Skipped:") == 3
    write(".claude/commands/Git/pr/open.md", "Close $1.")
    Path(".claude/commands/git/help.md").unlink()
    assert await container.sent("/git:pr:open 7") == "Close 7."
    assert "git:help" not in listed(container)


@pytest.mark.parametrize(
    "body, typed, expected",
    [
        ("$4,050 $1.50 $20 $2k \\$1: $1,$2.", "a b c d", "$4,050 $1.50 $20 $2k $1: a,b."),
        ("<$1> <$2> for $5", "a", "<a> <> for $5"),
        ("It costs $5.", "a", "It costs $5.\n\na"),
        ("$0 to $1", "a 'b c'", "a to b c"),
        ("$1 $0.10\n```sh\necho $0\n```", "a b", "a $0.10\n```sh\necho $0\n```"),
        ("$1 `{print $0}`", "a b", "a `{print $0}`"),
        ("$ARGUMENTS[1]: $ARGUMENTS", "it's $1", "$1: it's $1"),
        ("---\narguments: [to, top]\n---\n$top $to $total", "a b", "b a $total"),
        ("Use `vec!` or `dbg!`.\n!NOTE this\n```\n!keep.txt\n```", "", None),
        ("@param " * 30 + "@.claude", "", None),
        ("!echo a $2 '$2'\n```!\necho $1\n```", "b", "a $2\nb"),
    ],
)
async def test_places_are_filled_and_other_text_survives(host, body, typed, expected):
    write(".claude/commands/p.md", body)
    assert await (await host()).sent(f"/p {typed}") == (expected or body)


async def test_a_skill_takes_arguments_from_the_user_and_from_the_model(host):
    skill(".claude/skills/fix", "Fix $ARGUMENTS in ${CLAUDE_SKILL_DIR}: !`echo $0`\n!touch ran")
    skill(".claude/skills/risky", "!`touch ran`")
    container = await host(["ok", call("skill", name="fix", arguments="9"), "ok"])
    folder = Path(".claude/skills/fix").resolve()
    assert await container.sent("/fix 7 8") == f"Fix 7 8 in {folder}: 7\n!touch ran"
    assert "not sent" in await container.sent("/risky") and not Path("ran").exists()
    await container.sent("Go")
    (result,) = results(container.llm_provider().requests[-1])
    assert result.text == f"Fix 9 in {folder}: !`echo 9`\n!touch ran"
    assert "arguments" in container.tool_registry().get("skill").parameters["properties"]
    skill(".claude/skills/fix")
    container.skills().refresh()
    assert "arguments" not in container.tool_registry().get("skill").parameters["properties"]
