"""Nothing crosses from one owner to another."""

import asyncio
import subprocess
from pathlib import Path

import pytest
import sqlalchemy as sa
from hypothesis import given, settings, strategies as st

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider, call
from andy_tools import ToolContext, tool
from tests.support.agents import until, visible_text

# Chosen to collide if an owner and an id were simply joined, or matched with LIKE.
OWNERS = ["ada", "Ada", "ada/s", "ada%2Fs", "a_a", "%", "web", "ädä"]
IDS = ["s", "s/s", "../Ada/s", "web/ada/s", "%"]
STEPS = st.tuples(
    st.sampled_from(["run", "run", "pause", "fork", "delete", "prune", "forget"]),
    st.sampled_from(OWNERS),
    st.sampled_from(IDS),
)


@tool(needs_approval=True)
async def pay() -> str:
    return "paid"


def obliging(request):
    return call("pay") if request.messages[-1].text.startswith("pause") else "ok"


async def test_no_sequence_of_steps_shows_one_owner_anything_of_anothers(url):
    async def play(steps):
        llm = ScriptedProvider([obliging] * 100)
        container = AndyContainer(settings=Settings(store=url), tools=[pay], llm_provider=llm)
        async with container.lifespan():
            views = {owner: container.sessions().owned_by(owner) for owner in OWNERS}
            expected, cache_keys = {owner: set() for owner in OWNERS}, {}
            for verb, owner, name in steps:
                own, known, word = views[owner], expected[owner], f"<{OWNERS.index(owner)}>"
                if verb in ("run", "pause"):
                    await (await own.open(name)).run(f"{verb} {word}")
                    known.add(name)
                    assert cache_keys.setdefault(llm.requests[-1].cache_key, owner) == owner
                    assert_only(word, visible_text(llm.requests[-1]))
                elif verb == "prune":
                    known -= set(await own.prune(0))
                elif verb == "forget":
                    await own.forget()
                    known.clear()
                elif name not in known:
                    with pytest.raises(LookupError):
                        await getattr(own, verb)(name)
                elif verb == "fork":
                    known.add((await own.fork(name)).id)
                else:
                    await own.delete(name)
                    known.remove(name)
            spent = 0
            for owner, own in views.items():
                assert {info.id for info in await own.list()} == expected[owner]
                assert all(waiting.owner == owner for waiting in await own.waiting())
                spent += (await own.statistics()).total.total_tokens
                for name in expected[owner]:
                    session = await own.get(name)
                    listed = await session.submit("/sessions all", commands=True)
                    assert_only(f"<{OWNERS.index(owner)}>", listed.output + await session.export())
            assert spent == (await container.sessions().statistics()).total.total_tokens
            for own in views.values():
                await own.forget()
            assert await container.sessions().list() == []

    @settings(max_examples=12)
    @given(st.lists(STEPS, min_size=6, max_size=14))
    def check(steps):
        asyncio.run(play(steps))

    await asyncio.to_thread(check)


def assert_only(word, text):
    assert [n for n in range(len(OWNERS)) if f"<{n}>" in text] == [int(word[1:-1])]


async def test_commands_are_text_for_an_owner_and_warn_by_default_for_the_host(replica):
    sessions, _ = await replica(["ok"])
    session = await sessions.owned_by("ada").open("s")
    assert (await (await session.submit("/sessions all")).result()).response == "ok"
    assert (await session.submit("/plugin load x", commands=True)).failed
    with pytest.warns(UserWarning, match="commands=False"):
        assert "web/ada/s" in (await (await sessions.open("t")).submit("/sessions all")).output
    with pytest.raises(ValueError, match="another owner"):
        sessions.owned_by("ada").owned_by("bob")


@pytest.mark.parametrize("owner", [None, "", True, "a\0", "x" * 201])
async def test_a_missing_owner_never_means_everyone(owner):
    with pytest.raises((TypeError, ValueError), match="An owner is"):
        AndyContainer().sessions().owned_by(owner)


async def test_a_remembered_permission_is_the_owners_alone_until_it_is_forgotten(replica, folder):
    write = call("write_file", path="a.txt", content="x")
    chosen = {"builtin_tools": True, "working_directory": folder}
    sessions, _ = await replica([write, "ok", write, "ok", write, write], settings=chosen)

    async def run(owner, name):
        return await (await sessions.owned_by(owner).open(name)).run("Write")

    asked = (await run("ada", "s")).pending[0]
    await (await sessions.owned_by("ada").get("s")).answer(
        asked.id, approve=True, remember="always"
    )
    assert (await run("ada", "t")).success and (await run("bob", "s")).pending
    await sessions.owned_by("ada").forget()
    assert (await run("ada", "s")).pending


async def test_forget_ends_runs_and_leaves_no_word_in_the_store(replica, engine, sql, url):
    async def hang(_):
        await asyncio.Event().wait()

    @tool(needs_approval=True)
    async def note(text: str) -> str:
        return text

    sessions, llm = await replica(
        ["kept", call("note", text="zebra"), "zebra", "zebra", hang], [note]
    )
    await (await sessions.owned_by("bob").open("s")).run("giraffe")
    await (await sessions.owned_by("ada").open("paused")).run("zebra " * 5000)
    await (await sessions.owned_by("ada", namespace="staff").open("s")).run("zebra")
    await (await sessions.owned_by("ada").open("indexed", enable_memory=True)).run("zebra")
    busy = await sessions.owned_by("ada").open("busy")
    await busy.submit("zebra")
    await until(lambda: len(llm.requests) == 5)
    assert (await busy.submit("zebra, queued")).status == "queued"

    await (await replica())[0].owned_by("ada").forget()

    if url.startswith("sqlite"):
        files = Path(url.removeprefix("sqlite:///")).parent.iterdir()
        stored = await asyncio.to_thread(
            subprocess.check_output, ["cat", *files]
        )  # keeps our locks
        assert b"giraffe" in stored and b"zebra" not in stored
    tables = set(sa.inspect(engine).get_table_names()) - {"andy_words"}  # it has no rows to read
    stored = str([sql(f"select * from {name}") for name in tables])
    assert "giraffe" in stored and "zebra" not in stored and "/ada/" not in stored


async def test_a_tool_can_forget_its_own_owner(replica):
    async def delete_account(context: ToolContext) -> None:
        await sessions.owned_by(context.owner).forget()

    sessions, _ = await replica([call("delete_account")], [delete_account])
    assert (await (await sessions.owned_by("ada").open()).run("Go")).stop_reason == "cancelled"
    await sessions.aclose()
    assert await sessions.list() == []
