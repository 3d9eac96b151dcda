"""`andy inspect` and `andy rehearse`."""

import json
import shutil
from pathlib import Path

import httpx

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider, call
from tests.support.agents import look
from tests.support.wire import Say

RELEASED = Path(__file__).parents[1] / "sessions/fixtures/store-v1-router.db"
APP = """
from andy_engine import AndyContainer
def look(key: str) -> str:
    raise SystemExit("a tool ran")
container = AndyContainer(tools=[look])
"""


async def test_inspect_needs_its_token_and_leaves_a_released_store_as_it_was(andy):
    shutil.copy(RELEASED, "old.db")
    process = await andy.start("inspect", "--store", "old.db")
    assert b"reads a copy" in await process.stderr.readline()
    link = (await process.stderr.readline()).decode().split()[-1]
    assert link.startswith("http://127.0.0.1:")
    async with httpx.AsyncClient(base_url=link.partition("open")[0], follow_redirects=True) as http:
        for route in ("", "api/sessions", "static/app.js", "open?token=é"):
            assert (await http.get(route)).status_code == 401
        assert "token" not in str((await http.get(link)).raise_for_status().url)
        wanted = {"stop_reason": "completed", "owner": "ada lovelace"}
        found = (await http.get("api/sessions", params=wanted)).json()["sessions"]
        assert [(each["name"], each["tokens"] > 0) for each in found] == [("idle", True)]
        query = {"id": found[0]["id"]}
        (first, *_) = (await http.get("api/outline", params=query)).json()["refs"]
        entry = (await http.get("api/entry", params=query | {"ref": first})).json()
        assert "tools" in entry["request"]["missing"]
    process.terminate()
    assert await process.wait() == 0
    assert Path("old.db").read_bytes() == RELEASED.read_bytes()


async def test_a_store_that_is_not_there_is_not_created(andy):
    done = await andy("inspect", "--store", "sqlite:///typo.db")
    assert done.code == 2 and "There is no store at typo.db" in done.err
    assert not Path("typo.db").exists()


async def test_rehearse_gives_progress_a_table_and_an_exit_status(andy, model):
    llm = ScriptedProvider([call("look", key="a"), "One.", "Two."])
    container = AndyContainer(
        settings=Settings(store="sqlite:///s.db"), tools=[look], llm_provider=llm
    )
    async with container.lifespan():
        await (await container.sessions().owned_by("ada").open("first")).run("A?")
        await (await container.sessions().open("[red]second")).run("B?\x1b[2J")
    Path("shop.py").write_text(APP)
    Path("prompt.txt").write_bytes("\ufeffBe brief.\r\nBe kind.\r\n".encode())
    command = ("rehearse", "--app", "shop:container", "--store", "s.db", "--jobs", "1")
    looks = Say(calls=[("c", "look", {"key": "a"})])

    model.script(looks, looks, "One.")
    done = await andy(*command, "--system-prompt", "prompt.txt")
    assert model.bodies[0]["messages"][0]["content"] == "Be brief.\nBe kind."
    assert done.err == "[1/2] [red]second: PARTED (call)\n[2/2] web/ada/first: passed\n"
    assert done.code == 1 and "1 of 2 passed" in done.out and "\x1b" not in done.out
    assert "recorded:  answered: Two." in done.out and "Tokens then" in done.out

    model.script(looks, "Uno.")
    done = await andy(*command, "--owner", "ada", "fir", "--json")
    report = json.loads(done.out)
    assert (done.code, report["exchanges"][0]["difference"]["kind"]) == (0, "wording")

    done = await andy(*command, "--owner", "nobody")
    assert done.code == 2 and "nothing would be checked" in done.err
