"""What a release stored opens whole in every later one, and can be carried on.

tests/sessions/fixtures/README.md says which release wrote each file.
"""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from andy_engine import AndyContainer, Settings
from andy_engine.cli.typed_history import history_in
from andy_engine.testing import FakeClock, ReplayProvider, call
from andy_engine.workers.workflow import RunWorkflow
from andy_tools import ToolContext, granted, is_trusted, trust
from tests.edges.test_media import studio  # noqa: F401
from tests.sessions.fixtures import program, write_v2
from tests.sessions.fixtures.program import HERE, PNG, SHOP
from tests.support.agents import reaches, results, scripted, until, user_texts, visible_text
from tests.support.postgres import programs

RULES = ["run_shell(touch 'a b')", "run_shell(mkdir -p out)", "write_file(./notes.txt)"]


def read_json(name):
    return json.loads((HERE / name).read_text("utf-8"))


def holds(today, stored):
    """Whether nothing that was stored is lost or changed. A field may have been added."""
    if isinstance(stored, dict):
        return all(key in today and holds(today[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(today) == len(stored) and all(map(holds, today, stored))
    return today == stored


@pytest.fixture(params=["sqlite", "postgresql"])
def restore(request, tmp_path):
    """Makes a database from the fixture of a version, and returns its URL."""

    def sqlite(version):
        return f"sqlite:///{shutil.copy(HERE / f'store-v{version}-shop.db', tmp_path)}"

    def postgresql(version):
        url, dump = server.new_database(), HERE / f"store-v{version}-shop.sql"
        psql = [os.path.join(programs(), "psql"), "-Xq1", "-v", "ON_ERROR_STOP=1", "-f", dump, url]
        subprocess.run(psql, check=True, stdout=subprocess.DEVNULL)
        return url

    if request.param == "sqlite":
        return sqlite
    server = request.getfixturevalue("postgres")
    return postgresql


@pytest.mark.parametrize("version", [1, 2])
async def test_a_store_reads_as_it_did_and_gives_the_request_of_every_turn(restore, version):
    expected = read_json(f"store-v{version}-shop.json")
    async with program.host(restore(version), []) as container:
        sessions = container.sessions()
        assert await program.readings(sessions) == expected["sessions"]
        for name, turns in expected["requests"].items():
            session = await sessions.get(name)
            for ref, sent in turns.items():
                request = await session.request_at(int(ref))
                assert bool(request.missing) == (version == 1)
                for part in {*sent} - {*request.missing}:
                    assert program.asked(request)[part] == sent[part], (name, ref)


async def test_every_session_of_a_version_1_store_carries_on(restore):
    steps = [call("recall", query="order"), *["Done."] * 11]
    agents = {"support": {"system_prompt": "You help."}}
    async with program.host(restore(1), steps, agents=agents) as container:
        sessions, sent = container.sessions(), container.llm_provider().requests

        assert (await (await sessions.get("long")).run("Which order?")).success
        assert sent[0].system_prompt.startswith("You find orders.")
        assert all(text in visible_text(sent[0]) for text in ("Never email", "It is a lamp."))
        assert [image.data for r in results(sent[0]) for image in r.images] == [PNG]
        assert "order is née 4711" in results(sent[1])[-1].text

        assert (await (await sessions.get("troubled")).run("Again")).success
        assert (sent[-1].system_prompt, user_texts(sent[-1])) == ("You help.", ["Hello?", "Again"])
        for name in ("crowded", "approved"):
            assert (await (await sessions.get(name)).run("Thanks")).success

        assert (await answer(sessions, "paused", approve=True)).success
        assert results(sent[-1])[-1].text == "Refunded 20 of A-1042"
        assert user_texts(sent[-1]) == ["Go", "Be quick."]
        assert (await (await sessions.get("paused")).options())["permissions"].deny == ("ship",)

        assert (await answer(sessions, "asking", text="blue")).success
        assert results(sent[-1])[-1].text == "blue"

        assert (await answer(sessions, "parent", approve=True)).success
        assert results(sent[-2])[-1].text == "Refunded 5 of B-2001"
        assert "Seven." in results(sent[-1])[0].text

        assert (await (await sessions.owned_by("ada").get("shipping")).resume()).success
        assert results(sent[-1])[-1].outcome_unknown
        assert {info.status for info in await sessions.list()} == {"idle"}


async def answer(sessions, name, **given):
    session = await sessions.get(name)
    (request,) = (await session.state()).pending
    return await session.answer(request.id, **given)


async def test_every_session_of_a_version_2_store_carries_on(restore):
    steps, clock = [call("recall", query="order"), *["Done."] * 11], FakeClock()
    async with write_v2.host(restore(2), steps, clock) as container:
        ada, sent = container.sessions().owned_by("ada"), container.llm_provider().requests
        assert {waiting.session_id for waiting in await ada.waiting()} == {"paused", "parent"}

        assert (await (await ada.get("long")).run("Which order?")).success
        assert all(text in visible_text(sent[0]) for text in ("Never email", "It is a lamp."))
        assert "order is née 4711" in results(sent[1])[-1].text
        assert (await (await ada.get("crowded")).run("Thanks")).success

        spent = (await container.budgets().balance(write_v2.ACME)).spent.total_tokens
        assert spent == read_json("store-v2-shop.json")["acme"] > 0
        result = await (await ada.get("refund")).run("Thanks")
        assert (result.agent, sent[-1].system_prompt) == ("refunds", "You refund.")
        assert sent[-1].messages[0].files == (write_v2.RECEIPT,)
        assert all(text in visible_text(sent[-1]) for text in ("Refunded 50", "Half was used."))
        balance = await container.budgets().balance(write_v2.ACME)
        assert balance.spent.total_tokens == spent + result.usage.total_tokens

        (job,) = (await (session := await ada.get("job")).state()).pending
        assert (await session.complete(job.call_key, "end.mp4")).success
        assert results(sent[-1])[-1].text == "end.mp4" and "intro.mp4" in visible_text(sent[-1])

        await (await ada.get("paused")).submit("Be quick.", key="quick")
        assert (await answer(ada, "paused", approve=True)).success
        assert user_texts(sent[-1]) == ["Go", "Be quick."]

        assert (await answer(ada, "parent", approve=True)).success
        assert results(sent[-2])[-1].text == "Refunded 5 of B-2001"

        assert (await (await ada.get("shipping")).resume()).success
        assert results(sent[-1])[-1].outcome_unknown

        timer = await ada.get("timer")
        async with container.sessions().supervise():
            for seconds, latest in ((601, "600 seconds have passed."), (86_400, "Report.")):
                clock.advance(seconds)
                await until(lambda latest=latest: visible_text(sent[-1]).endswith(latest))
                await reaches(timer, "idle")
        assert {info.status for info in await ada.list()} == {"idle"}


@pytest.mark.parametrize("name", sorted(file.name for file in HERE.glob("transcript-*.json")))
async def test_a_transcript_is_restored_whole_and_carried_on(name):
    stored = read_json(name)["entries"]
    async with write_v2.host("sqlite://", ["Done."]) as container:
        agent = container.agent("desk" if "refund" in name else None)
        agent.restore_transcript((HERE / name).read_text("utf-8"))
        assert holds(json.loads(agent.export_transcript())["entries"][: len(stored)], stored)
        result = await agent.process_message("Thanks")
    assert (result.response, result.agent) == ("Done.", "refunds" if "refund" in name else None)
    first = next(entry["text"] for entry in stored if entry["kind"] == "user")
    assert first in visible_text(container.llm_provider().requests[0])


async def test_a_version_2_recording_replays():
    with ReplayProvider(HERE / "recording-v2.jsonl") as llm:
        result = await write_v2.recorded_program(llm)
    assert (result.response, result.agent) == ("It is paid.", "refunds")


def data_folder(version):
    """Becomes the test's data folder."""
    return Path(shutil.copytree(HERE / f"data-v{version}", "data")).resolve()


def move_grants(data, stored, real):
    """A file is named after its folder's path, and a test cannot have the fixture's folder."""
    old, new = (hashlib.sha256(bytes(each)).hexdigest()[:32] for each in (stored, real))
    for file in list(data.rglob(f"{old}.json")):
        file.rename(file.with_stem(new))


async def test_stored_rules_and_trust_still_hold_and_can_grow(builtins, folder):
    data = data_folder(1)
    assert is_trusted(SHOP, data) and list(granted(SHOP, data)) == RULES
    move_grants(data, SHOP, folder)
    use = await builtins()
    assert not (await use("run_shell", command="touch 'a b' && mkdir -p out")).is_error
    assert not (await use("write_file", path="trusted.txt", content="")).is_error
    assert (await use("run_shell", command="touch c")).is_error
    use = await builtins({"prompt": lambda _: "always"})
    assert not (await use("run_shell", command="touch c")).is_error
    assert is_trusted(folder, data) and list(granted(folder, data))[:-1] == RULES


async def test_each_owners_stored_permissions_stay_its_own(folder):
    move_grants(data_folder(2), SHOP, folder)
    container = AndyContainer(settings=Settings(builtin_tools=True, working_directory=folder))

    async def may(owner, name, **arguments):
        context = ToolContext(owner=owner, working_directory=folder)
        return not (await container.tool_executor().execute(name, arguments, context)).is_error

    async with container.lifespan():
        for owner in ("ada", "bob", None):
            assert await may(owner, "run_shell", command="mkdir -p out") == (owner == "ada")
            assert await may(owner, "write_file", path="a", content="") == (owner == "bob")


async def test_an_approved_plugin_loads_unasked(folder):
    move_grants(data_folder(1), SHOP / "calc", plugin := program.make_plugin(folder / "calc"))
    container = AndyContainer(settings=Settings(plugins=[{"source": plugin}]))
    async with container.lifespan():
        assert (await container.tool_executor().execute("double", {"n": 4})).text == "8"


@pytest.mark.parametrize(
    "context, user",
    [({}, "everyone"), ({"values": {"user_id": "ada"}}, "ada"), ({"owner": "ada"}, "ada")],
)
async def test_an_mcp_login_still_holds(context, user):
    data_folder(1)
    with program.orders_server():
        async with (container := program.with_orders(per_user=bool(context))).lifespan():
            executor = container.tool_executor()
            assert (
                await executor.execute("orders_whoami", {}, ToolContext(**context))
            ).text == user


def test_the_terminals_earlier_input_is_kept():
    history_in(data := data_folder(1)).store_string("New")
    assert [*history_in(data).load_history_strings()] == ["New", "Two lines,\nand a café", "/help"]


def voice(description):
    return AndyContainer(settings=Settings(media={"clone_voice": {"service": description}}))


async def test_a_media_description_still_drives_its_service(studio):  # noqa: F811
    studio.polls = ["done"]
    async with (container := voice(HERE / "media-v1.json")).lifespan():
        made = await container.media().run("clone_voice", text="Hello", sample="sample.wav")
    assert made.data == b"sound" and json.loads(studio.submitted[0])["say"] == "Hello"


async def test_a_workflow_that_was_open_at_the_upgrade_replays():
    history = WorkflowHistory.from_json("andy/web/ada/shipping", read_json("workflow-v1.json"))
    replayed = await Replayer(workflows=[RunWorkflow]).replay_workflow(history)
    assert replayed.replay_failure is None


async def test_a_newer_file_is_refused_with_the_cause(studio, caplog):  # noqa: F811
    """tests/sessions/test_sessions.py does the same for a store."""

    def newer(name):
        text = (HERE / name).read_text("utf-8")
        for old in ('"version": 1', '"version": 2', '"version":2'):
            text = text.replace(old, '"version": 9', 1)
        (file := Path(name)).write_text(text, "utf-8")
        return file

    with pytest.raises(ValueError, match="upgrade andy-engine"):
        scripted([])[0].restore_transcript(newer("transcript-v2-job.json").read_text("utf-8"))
    with pytest.raises(ValueError, match="upgrade andy-engine"):
        ReplayProvider(newer("recording-v2.jsonl"))
    with pytest.raises(ValueError, match="upgrade andy-engine"):
        async with (container := voice(newer("media-v1.json"))).lifespan():
            await container.media().run("clone_voice", text="Hello", sample="sample.wav")

    for file in (data := data_folder(1)).glob("permissions/*.json"):
        file.write_text(file.read_text().replace('"version": 1', '"version": 9'))
    assert not is_trusted(SHOP, data) and "upgrade andy-engine" in caplog.text
    with pytest.raises(ValueError, match="newer release"):
        trust(SHOP, data)
