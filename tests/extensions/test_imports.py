"""`@path` in AGENTS.md and CLAUDE.md."""

from pathlib import Path

import pytest

from andy_engine import AndyContainer, RunScope, Settings
from andy_engine.testing import ScriptedProvider
from andy_tools import Permissions
from tests.extensions.test_skills import write


async def prompt(*, host=None, agent=None, scope=None, run=None, own="Ours."):
    llm = ScriptedProvider(["ok"])
    settings = Settings(project_instructions=True, working_directory="repo", permissions=host or {})
    await (
        AndyContainer(settings=settings, llm_provider=llm)
        .agent(
            system_prompt=own,
            permissions=agent,
            run_scope=scope and (lambda _: RunScope(permissions=scope)),
        )
        .process_message("Go", permissions=run)
    )
    return llm.requests[0].system_prompt


async def test_imports_are_relative_to_their_file_and_come_once():
    write(
        "repo/CLAUDE.md",
        "See @docs/rules.md#style, (@a\\ b.md) and @logo.png. Ask @bob or me@no.md.\r\n"
        "`see @no.md` <!-- @no.md -->\r\n```\r\n@no.md\r\n```\r\n@docs/rules.md",
    )
    write("repo/docs/rules.md", "RULES @more.md @../CLAUDE.md", "utf-16")
    for name, text in {"docs/more.md": "MORE", "a b.md": "SPACED", "no.md": "NEVER"}.items():
        write(f"repo/{name}", text)
    write("repo/logo.png", "\x89PNG\0\0\0\1")
    text = await prompt(own=lambda run: "Ours.")
    assert text.startswith("Ours.\n\n") and "NEVER" not in text and text.count("RULES") == 1
    assert text.index("RULES") < text.index("from docs/more.md:\n\nMORE") < text.index("SPACED")
    assert text.count("Ask @bob") == 1 and text.endswith("[Left out: it is not text.]")


@pytest.mark.parametrize("where", ["host", "agent", "scope", "run"])
@pytest.mark.parametrize("rule", [{"deny": ["read_file(./private/**)"]}, {"ask": ["read_*"]}])
async def test_every_rule_of_the_run_covers_an_import(where, rule):
    write("repo/AGENTS.md", "@private/key.md")
    write("repo/private/key.md", "SECRET")
    text = await prompt(**{where: Permissions(**rule)})
    assert "SECRET" not in text and "[Left out: the rule read_" in text


async def test_an_import_from_outside_needs_a_rule():
    write("repo/AGENTS.md", "@../a.md @link.md @~/c.md")
    for name in ("a.md", "b.md", "home/c.md"):
        write(name, "SECRET")
    Path("repo/link.md").symlink_to("../b.md")
    text = await prompt()
    assert "SECRET" not in text and text.count("outside the working directory") == 3
    assert (await prompt(host={"allow": ["read_file(~/c.md)"]})).count("SECRET") == 1


async def test_imports_are_bounded_in_depth_number_and_size():
    write("repo/AGENTS.md", "@1.md")
    for n in range(1, 80):
        write(f"repo/{n}.md", f"<{n}> @{n + 1}.md")
    text = await prompt()
    assert "<5>" in text and "<6>" not in text and "too deep" in text
    write("repo/AGENTS.md", " ".join(f"@{n}.md" for n in range(79, 0, -1)))
    assert (await prompt()).count("<") == 50
    for n in range(70, 80):
        write(f"repo/{n}.md", "word " * 10_000)
    assert 100_000 < len(await prompt()) < 106_000
