"""Documents and recordings, in messages and in results."""

import base64
import json

import pytest

from andy_engine import Budget
from andy_engine.testing import call
from andy_tools import File, tool
from tests.conftest import ROUTES
from tests.support.agents import PDF, WAV, assert_round_trips, entries, policy, results, scripted
from tests.support.server import Fail
from tests.support.wire import Say


def encoded(data):
    return base64.b64encode(data).decode()


def pdf_tool(data):
    return tool(lambda: ["Here.", File(data, "application/pdf")], name="fetch", effect="read")


@pytest.mark.parametrize("route", ROUTES)
async def test_a_pdf_goes_in_a_message_and_in_a_result(server, connect, ask):
    server.script(Say(calls=[("c1", "fetch", {})]), "Both read.")
    agent = await connect([pdf_tool(b"other" + PDF)])
    assert (await ask(agent, ["Compare", File(PDF, "application/pdf", "a.pdf")])).success
    sent = json.dumps(server.bodies[1])
    assert sent.count(encoded(PDF)) == 1 and encoded(b"other" + PDF) in sent
    assert_round_trips(agent)


@pytest.mark.parametrize("route", ROUTES)
async def test_any_model_reads_a_text_file_as_people_save_it(server, connect, tmp_path):
    (tmp_path / "Prices.CSV").write_bytes("item,price\r\ncafé,3\r\n".encode("utf-8-sig"))
    server.script("3")
    assert (await (await connect()).process_message(File.from_path("Prices.CSV"))).success
    sent = json.dumps(server.bodies[0], ensure_ascii=False)
    assert "Prices.CSV" in sent and "café,3" in sent and "\ufeff" not in sent


@pytest.mark.parametrize("route", ["direct", "generate"])
async def test_audio_goes_to_a_model_that_hears(server, connect):
    server.script("A hum.")
    assert (await (await connect()).process_message(File(WAV, "audio/x-wav"))).success
    assert encoded(WAV) in json.dumps(server.bodies[0])


@pytest.mark.parametrize("route", ["messages", "responses", "anthropic"])
async def test_a_file_that_the_model_cannot_take_changes_nothing(server, connect):
    agent = await connect()
    with pytest.raises(ValueError, match=r"cannot take the file 'call.wav' \(audio/wav\)"):
        await agent.process_message(["Listen", File(WAV, "audio/wav", "call.wav")])
    assert entries(agent, "user") == server.bodies == []
    server.script("Hello.")
    assert (await agent.process_message("Hi")).success


@pytest.mark.parametrize("route", ["messages"])
async def test_such_a_file_in_a_result_is_named_in_words(server, connect):
    record = tool(lambda: File(WAV, "audio/wav", "call.wav"), name="record")
    server.script(Say(calls=[("c1", "record", {})]), "I cannot hear it.")
    assert (await (await connect([record])).process_message("Go")).success
    assert "you cannot read it" in json.dumps(server.bodies[1])


async def test_a_file_that_the_endpoint_refuses_does_not_end_the_conversation(server, connect):
    server.script(Fail(400, "unsupported content part"), "I could not see it.", "Yes.")
    agent = await connect()
    await agent.process_message(["Read", File(PDF, "application/pdf")])
    assert (await agent.process_message("Still there?")).response == "Yes."
    assert encoded(PDF) not in json.dumps(server.bodies[-1])


@pytest.mark.parametrize(
    "file, problem",
    [
        (File(b"", "application/pdf"), "from 1 to"),
        (File(b"x", "pdf"), "needs a media type"),
        (File("a.pdf", "application/pdf"), "from_path"),
        (File(b"x" * 20_000_001, "application/pdf"), "20,000,000"),
    ],
)
async def test_a_bad_file_is_refused(file, problem):
    with pytest.raises(ValueError, match=problem):
        await scripted([])[0].process_message(file)


async def test_pages_count_against_the_budget():
    book = File(PDF + b"<< /Type /Page >>" * 50, "application/pdf")
    for file, reason in (File(PDF, book.media_type), "completed"), (book, "token_budget_exceeded"):
        agent, _ = scripted(["Read."], budget=Budget(max_total_tokens=50_000))
        assert (await agent.process_message(file)).stop_reason == reason


async def test_an_old_file_leaves_the_request_and_can_be_recalled():
    @tool(effect="read")
    def fetch(number: int):
        return File(PDF + bytes([number]), "application/pdf")

    def recall_first(request):
        assert PDF + b"\0" not in [f.data for r in results(request) for f in r.files]
        ref = next(i for i, e in enumerate(entries(agent, None)) if e["kind"] == "tool")
        return call("recall", ref=ref)

    steps = [*(call("fetch", number=n) for n in range(12)), recall_first, "Done."]
    agent, llm = scripted(
        steps, [fetch], max_turns=20, max_context_tokens=20_000, continuation_policy=policy()
    )
    with llm:
        assert (await agent.process_message("Go")).success
    assert results(llm.requests[-1])[-1].files[0].data == PDF + b"\0"
