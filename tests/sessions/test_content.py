"""Files, imported histories and replaced answers in the store."""

from pydantic import BaseModel

from andy_engine import AgentDefinition
from andy_engine.testing import call
from andy_tools import File
from tests.support.agents import PDF, reaches, user_texts

REPORT = File(PDF + b"x" * 100_000, "application/pdf", "report.pdf")


async def test_a_file_is_stored_once_and_goes_with_its_last_session(replica, sql):
    sessions, _ = await replica(["a", "b"])
    await (await sessions.open("a")).run(["Read", REPORT])
    await (second := await sessions.open("b")).submit(["Read", REPORT], key="k")
    await reaches(second, "idle")
    assert sql("select count(*) from andy_blobs") == [(1,)]
    await sessions.delete("a")

    sessions, llm = await replica(["c"])
    await (await sessions.open("b")).run("Again")
    assert llm.requests[0].messages[0].files == (REPORT,)
    await sessions.delete("b")
    assert sql("select count(*) from andy_blobs") == [(0,)]


async def test_an_imported_history_is_there_in_another_process(replica):
    sessions, _ = await replica()
    said = [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello."}]
    await (await sessions.open("s")).import_history(said)
    sessions, llm = await replica(["Ada."])
    session = await sessions.open("s")
    assert await session.resume() is None
    await session.run("Who am I?")
    assert user_texts(llm.requests[0]) == ["I am Ada.", "Who am I?"]


async def test_a_follower_gets_the_replaced_answer(replica):
    class Count(BaseModel):
        n: int

    agents = [
        AgentDefinition("a", output_type=Count, validate_output=lambda c, _: Count(n=c.n + 1))
    ]
    sessions, _ = await replica([call("final_answer", n=1)], agents=agents)
    await (await sessions.open("s", agent="a")).run("Go")
    sessions, _ = await replica(agents=agents)
    async for _, event in (await sessions.open("s")).follow(0):
        if event.kind == "completed":
            break
    assert event.result.output == Count(n=2)
