import asyncio
import base64
import json
from pathlib import Path

import pytest

from andy_engine import ToolProgress
from andy_engine.testing import call
from andy_tools import Refuse, ToolContext
from tests.support.agents import PNG, collect, results, until
from tests.support.needs import is_alive, npm_package


def hinted(name, **hints):
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": hints}


@pytest.mark.parametrize(
    "permissions, runs",
    [
        ({}, []),
        ({"trusted": True}, []),
        ({"allow": ["s_*"]}, ["look", "plain"]),
        ({"allow": ["*"], "ask": ["s_*"]}, []),
        ({"allow": ["s_wipe"]}, ["wipe"]),
        ({"allow": ["s_wipe", "s_look"], "deny": ["s_w*"]}, ["look"]),
    ],
)
async def test_annotations_grant_nothing(raw, host, permissions, runs):
    server = raw(
        hinted("look", readOnlyHint=True),
        "plain",
        hinted("wipe", destructiveHint=True, readOnlyHint=True),
    )
    container = await host({"s": server.stdio}, permissions=permissions)
    for name in ("look", "plain", "wipe"):
        await container.use(f"s_{name}")
    assert [line[5:] for line in server.log if line.startswith("call")] == runs


async def test_a_person_can_allow_a_tool_for_good_even_a_destructive_one(raw, host):
    asked = []

    def prompt(request):
        asked.append((request.tool, request.always_rules))
        return "always"

    server = raw(
        "plain", hinted("wipe", destructiveHint=True), hinted("burn", destructiveHint=True)
    )
    container = await host({"s": server.stdio}, permissions={"ask": ["s_burn"]}, prompt=prompt)
    for name in ("plain", "plain", "wipe", "wipe", "burn"):
        assert not (await container.use(f"s_{name}")).is_error
    assert asked == [("s_plain", ("s_plain",)), ("s_wipe", ("s_wipe",)), ("s_burn", ())]


async def test_every_kind_of_content_reaches_the_model_and_the_raw_result_the_host(raw, host):
    picture = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}
    blocks = [
        {"type": "text", "text": "Two found."},
        picture,
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "a://b", "text": "inside"}},
        {"type": "resource_link", "uri": "a://c", "name": "elsewhere"},
    ]
    given = {
        "rich": {"content": blocks, "structuredContent": {"ids": [1, 2]}, "_meta": {"trace": 7}},
        "twice": {
            "content": [{"type": "text", "text": '{ "n": 1 }'}],
            "structuredContent": {"n": 1},
        },
        "failed": {"content": [{"type": "text", "text": "no such order"}], "isError": True},
        "garbled": {"content": "not a list"},
    }
    container = await host({"s": raw(*given, results=given).stdio})
    rich = await container.use("s_rich")
    assert [(f.media_type, f.data) for f in rich.files] == [("audio/wav", b"\0\0\0")]
    assert rich.images[0].data == PNG and rich.metadata["mcp"]["_meta"] == {"trace": 7}
    assert all(part in rich.text for part in ("Two found", "inside", "a://c", '{"ids":[1,2]}'))
    assert (await container.use("s_twice")).text == '{ "n": 1 }'
    failed = await container.use("s_failed")
    assert (failed.text, failed.is_error, failed.outcome_unknown) == (
        "Error: no such order",
        True,
        False,
    )
    assert (await container.use("s_garbled")).outcome_unknown


async def test_progress_resources_and_published_skills(sdk_server, host):
    steps = [
        [call("s_work"), call("s_list_resources"), call("s_read_resource", uri="note://menu")],
        [call("skill", name="booking"), call("skill", name="booking", file="faq.md")],
        "ok",
    ]
    container = await host({"s": sdk_server()}, steps)
    agent = container.agent()
    events = collect(agent.events)
    await agent.process_message("Go")
    _, listed, read, skill, faq = results(container.llm_provider().requests[-1])
    assert [(e.message, e.fraction) for e in events if isinstance(e, ToolProgress)] == [
        ("a quarter", 0.25)
    ]
    assert "note://menu: The menu" in listed.text and read.text == "soup"
    assert "Book early." in skill.text and faq.text == "No."
    client = await container.mcp().client("s")
    assert (await client.read_resource("note://menu")).contents[0].text == "soup"


eras = pytest.mark.parametrize("flags", [[], ["legacy"]], ids=["2026", "2025"])


@eras
async def test_a_request_for_input_goes_to_the_prompt_until_the_answer_fits(
    sdk_server, host, flags
):
    answers, asked = ["a few", "3", Refuse("no")], []

    def prompt(question):
        asked.append(question)
        return answers.pop(0)

    container = await host({"s": sdk_server(*flags)}, prompt=prompt)
    assert (await container.use("s_book")).text == "accept {'seats': 3}"
    assert "How many?" in asked[0].text and "does not fit" in asked[1].text
    assert asked[0].form["required"] == ["seats"]
    assert (await container.use("s_book")).text == "decline None"


@eras
async def test_with_nobody_to_ask_a_request_for_input_is_cancelled(sdk_server, host, flags):
    assert (await (await host({"s": sdk_server(*flags)})).use("s_book")).text == "cancel None"


@eras
async def test_a_request_for_input_pauses_a_session_and_the_call_is_not_begun_twice(
    sdk_server, host, flags
):
    container = await host({"s": sdk_server(*flags)}, [call("s_book"), "Booked."], permissions={})
    session = await container.sessions().open("a")
    (approval,) = (await session.run("Book")).pending
    (question,) = (await session.answer(approval.id, approve=True)).pending
    assert (question.type, question.tool) == ("question", "s_book")
    assert (await session.resume()).pending == (question,)
    assert (await session.answer(question.id, text='{"seats": 2}')).response == "Booked."
    assert results(container.llm_provider().requests[-1])[0].text == "accept {'seats': 2}"
    assert Path("sdk.log").read_text() == "deposit taken\n"


@pytest.mark.parametrize(
    "flags, said", [([], "accept {'seats': 2}"), (["legacy"], "outcome is unknown")]
)
async def test_an_answer_in_another_process_never_repeats_the_call(sdk_server, host, flags, said):
    first = await host({"s": sdk_server(*flags)}, [call("s_book")])
    (question,) = (await (await first.sessions().open("a")).run("Book")).pending
    second = await host({"s": sdk_server(*flags)}, ["Done."])
    await (await second.sessions().open("a")).answer(question.id, text="2")
    assert said in results(second.llm_provider().requests[-1])[0].text
    assert Path("sdk.log").read_text() == "deposit taken\n"


async def test_a_question_that_names_no_call_never_reaches_another_run(sdk_server, host):
    container = await host(
        {"s": sdk_server("legacy")}, prompt=lambda question: question.context.run_id
    )
    calls = [
        container.tool_executor().execute("s_book", {}, ToolContext(run_id=str(n)))
        for n in range(8)
    ]
    for number, result in enumerate(await asyncio.gather(*calls)):
        assert result.text in (f"accept {{'seats': {number}}}", "cancel None")


async def test_an_agent_uses_the_reference_servers(host, folder):
    def node(package, *arguments):
        script = npm_package(f"@modelcontextprotocol/{package}") / "dist/index.js"
        return {
            "command": "sh",
            "args": ["-c", 'echo $$ >> pids; exec node "$@"', "-", script, *arguments],
        }

    (folder / "a.txt").write_text("hello")
    steps = [
        [
            call("all_get-sum", a=2, b=3),
            call("all_get-tiny-image"),
            call("all_get-structured-content", location="Chicago"),
            call("all_trigger-elicitation-request"),
            call("files_read_text_file", path=str(folder / "a.txt")),
            call("files_write_file", path=str(folder / "a.txt"), content="gone"),
        ],
        "ok",
    ]
    servers = {"all": node("server-everything"), "files": node("server-filesystem", folder)}
    container = await host(servers, steps, prompt=lambda question: "Ada")
    await until(lambda: "all_trigger-elicitation-request" in container.tool_registry())
    assert (await container.agent().process_message("Go")).success
    total, image, structured, asked, read, write = results(container.llm_provider().requests[-1])
    assert "is 5" in total.text and image.images and "Ada" in asked.text and read.text == "hello"
    assert json.loads(structured.text) == structured.metadata["mcp"]["structuredContent"]
    assert "the user declined" in write.text and (folder / "a.txt").read_text() == "hello"
    assert all(not status.skipped for status in container.mcp().status.values())
    assert (await (await container.mcp().client("all")).list_prompts()).prompts

    await container.mcp().__aexit__()
    assert list(container.tool_registry()) == []
    assert [is_alive(int(pid)) for pid in Path("pids").read_text().split()] == [False, False]


async def test_denying_a_server_also_denies_its_skills(sdk_server, host):
    container = await host({"s": sdk_server()}, permissions={"deny": ["s_*"]})
    assert "out of reach" in (await container.use("skill", name="booking")).text
