"""`/diff` in a repository whose own config names a program."""

import subprocess
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings


@pytest.mark.parametrize("is_trusted", [False, True])
@pytest.mark.usefixtures("git")
async def test_a_repositorys_filter_runs_only_in_a_trusted_folder(is_trusted):
    Path("a.txt").write_text("one\n")
    Path(".gitattributes").write_text("*.txt filter=mark\n")
    subprocess.run(
        "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
        " && git config filter.mark.clean 'touch ran; cat'",
        shell=True,
        check=True,
    )
    Path("a.txt").write_text("two\n")
    container = AndyContainer(settings=Settings(permissions={"trusted": is_trusted}))
    async with container.lifespan():
        session = await container.sessions().open()
        receipt = await session.submit("/diff", commands=True)
        assert Path("ran").exists() == is_trusted
        assert ("+two" if is_trusted else "andy trust") in receipt.output
        assert not (await session.submit("/diff --staged", commands=True)).failed
