import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import pytest
from acp import schema

from andy_engine import AndyContainer, Settings, TextDelta, ToolCalled
from andy_engine.acp import AcpAgent
from andy_engine.testing import call
from andy_tools import Permissions, ToolContext, tool
from tests.support.agents import results, scripted, until
from tests.support.needs import is_alive
from tests.support.server import Broken, Fail
from tests.support.terminals import ANDY
from tests.support.warm import warm_python
from tests.support.wire import Say

SUPPORT = Path(__file__).parents[1] / "support"


def andy(*flags):
    return [*warm_python("acp"), ANDY, "acp", *flags]


def calls(name, **arguments):
    return Say(calls=[("c", name, arguments)])


@pytest.fixture
def env(server):
    return {
        "ANDY_BASE_URL": server.url,
        "ANDY_MODEL": "m",
        "ANDY_DATA_DIRECTORY": os.environ["ANDY_DATA_DIRECTORY"],
    }


class Editor:
    def __init__(self):
        self.updates, self.asked, self.answers = [], [], asyncio.Queue()

    async def session_update(self, update, **_):
        self.updates.append(update)

    async def request_permission(self, tool_call, options, **_):
        self.asked.append(tool_call)
        kind = await self.answers.get()
        chosen = next(option.option_id for option in options if option.kind == kind)
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=chosen))

    def said(self, kind):
        return "".join(
            update.content.text for update in self.updates if update.session_update == kind
        )


@asynccontextmanager
async def editing(env, *flags):
    async with acp.spawn_agent_process(editor := Editor(), *andy(*flags), env=env) as (agent, _):
        assert (await agent.initialize(acp.PROTOCOL_VERSION)).agent_capabilities.load_session

        async def prompt(session, text):
            return (await agent.prompt(session, [schema.TextContentBlock(text=text)])).stop_reason

        yield editor, agent, prompt


async def test_the_official_client_drives_a_permission_request_a_cancel_and_a_load(
    server, env, folder
):
    Path("plan.json").write_text('{"tools": [{"name": "echo"}]}')
    mcp = schema.McpServerStdio(
        name="ed",
        command=sys.executable,
        args=[str(SUPPORT / "raw_mcp.py"), str(Path("plan.json").absolute())],
        env=[],
    )
    server.script(
        calls("update_plan", items=[{"text": "Write"}]),
        calls("write_file", path="a", content="x"),
        calls("ed_echo"),
        Say("Done.", thinking="Hm."),
    )
    async with editing(env) as (editor, agent, prompt):
        session = (await agent.new_session(str(folder), mcp_servers=[mcp])).session_id
        for kind in ("allow_once", "reject_once"):
            editor.answers.put_nowait(kind)
        assert await prompt(session, "Go") == "end_turn" and (folder / "a").read_text() == "x"
        assert (editor.said("agent_message_chunk"), editor.said("agent_thought_chunk")) == (
            "Done.",
            "Hm.",
        )
        assert (editor.asked[0].kind, editor.asked[0].content[0].new_text) == ("edit", "x")
        statuses = [
            u.status
            for u in editor.updates
            if getattr(u, "tool_call_id", "") == editor.asked[1].tool_call_id
        ]
        assert statuses == ["pending", "failed"] and "plan" in [
            u.session_update for u in editor.updates
        ]

        server.script(calls("run_shell", command="touch never"), Broken("Half", "hang"))
        for is_there in (lambda: len(editor.asked) == 3, server.holding.is_set):
            answering = asyncio.create_task(prompt(session, "More"))
            await until(is_there)
            await agent.cancel(session)
            assert await answering == "cancelled"

        server.script(Say("No.", finish="filter"), Fail(401, "Bad key"))
        assert await prompt(session, "Filtered") == "refusal"
        with pytest.raises(acp.RequestError, match="Bad key"):
            await prompt(session, "Failing")
        assert await prompt(session, "/stats") == "end_turn" and "tokens in" in editor.said(
            "agent_message_chunk"
        )

    server.script("Again.")
    async with editing(env) as (editor, agent, prompt):
        with pytest.raises(acp.RequestError, match="no session"):
            await agent.load_session(str(folder), "absent")
        await agent.load_session(str(folder), session)
        assert editor.said("user_message_chunk").startswith("GoMore") and editor.said(
            "agent_message_chunk"
        ).startswith("Done.")
        assert await prompt(session, "And?") == "end_turn" and not (folder / "never").exists()


async def test_an_overwrite_shows_the_old_text_asked_or_not_and_after_a_load(server, env, folder):
    old, large = "".join(f"line {n}\n" for n in range(200)), "long\n" * 300_000
    (folder / "a").write_text(old)
    (folder / "large").write_text(large)
    writes = [("a", "first\n"), ("a", "second\n"), ("new", "x"), ("large", "")]
    server.script(*(calls("write_file", path=p, content=c) for p, c in writes), "Done.")
    async with editing(env) as (editor, agent, prompt):
        session = (await agent.new_session(str(folder))).session_id
        for kind in ("allow_always", "allow_once", "allow_once"):
            editor.answers.put_nowait(kind)
        assert await prompt(session, "Go") == "end_turn"

        def shown():
            return [u.content[0] for u in editor.updates if hasattr(u, "status") and u.content]

        first, new, too_large = (asked.content[0] for asked in editor.asked)
        assert (first.old_text, first.new_text, new.old_text) == (old, "first\n", None)
        assert [each.old_text for each in shown()[:3]] == [old, "first\n", None]
        assert "-long" in too_large.content.text and "-long" in shown()[3].content.text
        editor.updates.clear()
        await agent.load_session(str(folder), session)
        assert "-first\n+second" in shown()[1].content.text


async def test_a_limit_is_mapped_and_printing_does_not_reach_the_wire(server, env, folder):
    (folder / "noisy.py").write_text(
        "from andy_engine import AndyContainer\nprint('noise', flush=True)\n"
        "def shout(): print('{', end='', flush=True)\n"
        "container = AndyContainer(tools=[shout], agents={'a': {'max_turns': 1}})"
    )
    server.script(calls("shout"))
    async with editing(env, "--app", "noisy:container") as (editor, agent, prompt):
        session = (await agent.new_session(str(folder))).session_id
        assert await prompt(session, "Go") == "max_turn_requests"
        assert [u.status for u in editor.updates if hasattr(u, "status")] == [
            "pending",
            "in_progress",
            "completed",
        ]


def watched(env, **options):
    return AcpAgent(
        ["sh", "-c", 'echo $$ >> pids; exec "$@"', "-", *andy()], name="coder", env=env, **options
    )


def alive():
    return [is_alive(int(pid)) for pid in Path("pids").read_text().split()]


async def test_one_andy_drives_another_through_its_gate_and_lends_it_tools(server, env):
    @tool(effect="read")
    def whoami(context: ToolContext) -> str:
        return context.values["user"]

    server.script(
        calls("write_file", path="allowed", content=""),
        calls("write_file", path="denied", content=""),
        calls("run_shell", command="touch unasked"),
        calls("host_whoami"),
        "Written.",
    )
    coder = watched(env, tools=["whoami"]).as_tool(description="Codes.")
    rules = Permissions(allow=["write_file", "coder_other"], deny=["write_file(denied)"])
    agent, llm = scripted(
        [call("coder", task="Write"), "Done."],
        [coder, whoami, tool(lambda: 1, name="kept")],
        permissions=rules,
    )
    events = [event async for event in agent.stream("Go", values={"user": "ada"})]
    assert results(llm.requests[1])[0].text == "Written." and alive() == [False]
    assert [Path(name).exists() for name in ("allowed", "denied", "unasked")] == [
        True,
        False,
        False,
    ]
    assert server.bodies[-1]["messages"][-1]["content"] == "ada" and "host_kept" not in str(
        server.bodies[-1]
    )
    assert (
        "".join(e.text for e in events if isinstance(e, TextDelta) and e.origin == ("coder",))
        == "Written."
    )
    assert [e.result.is_error for e in events if isinstance(e, ToolCalled) and e.origin] == [
        False,
        True,
        True,
        False,
    ]


async def test_as_the_model_it_is_never_prompted_twice_and_ends_with_the_run(server, env):
    server.script("Hello.", Fail(400, "An image is wrong"), Broken("Half", "hang"))

    def build():
        return AndyContainer(settings=Settings(), llm_provider=watched(env))

    async with (container := build()).lifespan():
        session = await container.sessions().open("s")
        assert (await session.run("Hi")).response == "Hello."
        assert (await session.run("Again")).stop_reason == "provider_error"
        assert "Hello." in server.bodies[1]["messages"][-1]["content"]
        await session.submit("Long")
        await server.holding.wait()
    assert alive() == [False] * 3
    async with (container := build()).lifespan():
        result = await (await container.sessions().open("s")).resume()
    assert "not sent again" in str(result.provider_error) and len(server.bodies) == 3


@pytest.mark.parametrize(
    "command, cause",
    [
        ("absent-program", "absent-program"),
        ("sh -c 'echo error: broken >&2; exit 4'", "code 4. error: broken"),
    ],
)
async def test_an_agent_that_does_not_start_is_a_plain_failure(command, cause):
    agent, llm = scripted(
        [call("acp_agent", task="t"), "ok"], [AcpAgent(command).as_tool(description="Breaks.")]
    )
    await agent.process_message("Go")
    (result,) = results(llm.requests[1])
    assert cause in result.text and not result.outcome_unknown


ASKER = """
import json, os, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for result in ({"protocolVersion": 1}, {"sessionId": "s"}):
    send(id=json.loads(input())["id"], result=result)
prompt = json.loads(input())["id"]
options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
asked = {"sessionId": "s", "toolCall": {"toolCallId": "c", **json.loads(sys.argv[1])}}
send(id="q", method="session/request_permission", params=asked | {"options": options})
text = json.loads(input())["result"]["outcome"]["optionId"] + " " + os.environ["API_KEY"]
update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
send(method="session/update", params={"sessionId": "s", "update": update})
send(id=prompt, result={"stopReason": "end_turn"})
input()
"""


@pytest.mark.parametrize(
    "kind, given, verdict",
    [
        ("execute", {"command": ["cat", "k"]}, "allow_once"),
        ("execute", {"command": "cat k", "cwd": "secrets"}, "reject_once"),
        ("execute", {"command": ["cat", "secrets/k"]}, "reject_once"),
        ("move", {"source": "secrets/k", "destination": "k"}, "reject_once"),
        ("search", {"path": "secrets/k"}, "reject_once"),
        ("search", {"path": "src"}, "allow_once"),
    ],
)
async def test_deny_rules_reach_every_form_of_request_and_its_key_reaches_no_event(
    kind, given, verdict
):
    Path("secrets").mkdir()
    command = [sys.executable, "-c", ASKER, json.dumps({"kind": kind, "rawInput": given})]
    coder = AcpAgent(command, name="coder", env={"API_KEY": "its-own-key-0123"})
    rules = Permissions(trusted=True, allow=["coder_*"], deny=["read_file(secrets/**)"])
    events = [event async for event in scripted(coder, permissions=rules)[0].stream("Go")]
    assert events[-1].result.response == f"{verdict} [redacted]"
    assert "its-own-key" not in str(events)
