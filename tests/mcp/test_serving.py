import asyncio
import base64
import re
import stat
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.oauth import BearerAuth
from mcp.extensions.skills.client import SkillsClientExtension
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.routing import Mount

from andy_engine import AndyContainer, Settings
from andy_engine.testing import call
from andy_tools import Image, ToolContext, tool
from andy_tools.mcp import McpError
from andy_tools.mcp.serving import Caller, JwtAuth, McpServer
from andy_tools.skills import Skills
from tests.support.agents import PNG, results, scripted, user_texts
from tests.support.asgi import serving
from tests.support.authority import Authority

eras = pytest.mark.parametrize("mode, version", [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
modes = pytest.mark.parametrize("mode", ["auto", "legacy"])


class Order(BaseModel):
    id: int
    status: str


@tool(effect="read")
def order(id: int, context: ToolContext) -> Order:
    """Look up an order."""
    context.report_progress("looking", 0.5)
    return Order(id=id, status="sent")


@tool(effect="read")
async def whoami(context: ToolContext) -> str:
    return context.values["caller"].id


@tool
async def admin() -> Image:
    return Image(PNG)


@pytest.fixture
async def serve():
    """Mounts a server in a host's app, which knows nothing of its lifespan."""
    async with AsyncExitStack() as stack:

        async def start(build):
            def app(url):
                server = build if isinstance(build, McpServer) else build(f"{url}/mcp/")
                stack.push_async_callback(server.aclose)
                return Starlette(routes=[Mount("/mcp", server)])

            return await stack.enter_async_context(serving(app)) + "/mcp/"

        yield start


@pytest.fixture
async def authority():
    async with serving((authority := Authority()).app):
        yield authority


@pytest.fixture
async def guarded(serve, authority):
    def build(url):
        scopes = {"*": ["mcp"], "adm*": ["admin"]}
        auth = JwtAuth(
            issuer=authority.url, resource=url, jwks_url=f"{authority.url}/keys", scopes=scopes
        )
        return McpServer([whoami, admin], authenticate=auth)

    return await serve(build)


def answering(action, asked, **content):
    async def callback(_, params):
        asked.append(params.message)
        return types.ElicitResult(action=action, content=content)

    return callback


@modes
async def test_only_a_read_is_declared_harmless(serve, mode):
    effects = ["read", "idempotent", "write", "destructive"]
    server = McpServer([tool(lambda: 1, name=effect, effect=effect) for effect in effects])
    async with Client(await serve(server), mode=mode) as client:
        hints = [each.annotations for each in (await client.list_tools()).tools]
    assert [h.read_only_hint for h in hints] == [True, False, False, False]
    assert [h.idempotent_hint for h in hints] == [True, False, False, False]
    assert [h.destructive_hint for h in hints] == [False, None, None, True]  # the default is true


@pytest.mark.parametrize(
    "fractions, shares",
    [
        ([0, 0, 0.5, None, 0.25, 0.5, 1, 7], [0, None, 0.5, 0.5, 0.5, 0.5, 1, 1]),
        ([None, None, None, 0.01, float("nan"), -1, 0.9], [*[None] * 3, 0.01, 0.01, 0.01, 0.9]),
    ],
)
async def test_progress_always_rises(serve, fractions, shares):
    reports = []

    async def work(context: ToolContext) -> None:
        for fraction in fractions:
            context.report_progress("going", fraction)

    async def note(done, total, _):
        reports.append((done, total and round(done / total, 6)))

    async with Client(await serve(McpServer([work]))) as client:
        await client.call_tool("work", progress_callback=note)
    values = [done for done, _ in reports]
    assert values == sorted(set(values)) and [share for _, share in reports] == shares


@eras
async def test_the_official_client_lists_and_calls(serve, mode, version):
    reports = []

    async def note(*report):
        reports.append(report)

    async with Client(await serve(McpServer([order, admin])), mode=mode) as client:
        listed, _ = (await client.list_tools()).tools
        assert client.protocol_version == version and listed.annotations.read_only_hint
        assert listed.output_schema["required"] == ["id", "status"]
        found = await client.call_tool("order", {"id": 7}, progress_callback=note)
        assert found.structured_content == {"id": 7, "status": "sent"}
        assert reports == [(50, 100, "looking")]
        wrong = await client.call_tool("order", {"id": "seven"})
        assert wrong.is_error and "Invalid arguments" in wrong.content[0].text
        assert base64.b64decode((await client.call_tool("admin")).content[0].data) == PNG
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("absent")


@eras
async def test_over_stdio_stray_output_does_no_harm(mode, version):
    source = """
import asyncio
from andy_tools.mcp.serving import McpServer
def shout(text: str) -> str:
    print("noise", flush=True)
    return text.upper()
asyncio.run(McpServer([shout]).run_stdio())"""
    async with Client(
        StdioServerParameters(command=sys.executable, args=["-c", source]), mode=mode
    ) as client:
        assert (await client.call_tool("shout", {"text": "a"})).content[0].text == "A"
        assert client.protocol_version == version


@modes
@pytest.mark.parametrize("action, runs", [("accept", 1), ("decline", 0), (None, 0)])
async def test_a_call_waits_for_confirmation(serve, mode, action, runs):
    ran, asked = [], []
    tools = [
        tool(lambda n: ran.append(n), name="pay", needs_approval=True),
        tool(lambda n: ran.append(n), name="ship"),
    ]
    url = await serve(McpServer(tools, confirm=["ship"]))
    async with Client(
        url, mode=mode, elicitation_callback=action and answering(action, asked)
    ) as client:
        outcomes = [await client.call_tool(name, {"n": 1}) for name in ("pay", "ship")]
    assert [result.is_error for result in outcomes] == [not runs] * 2 and len(ran) == 2 * runs
    assert asked == (["Run pay(n=1)?", "Run ship(n=1)?"] if action else [])


@modes
@pytest.mark.parametrize("caller_approves", [False, True])
async def test_a_caller_cannot_grant_itself_what_the_gate_asks_about(
    serve, folder, mode, caller_approves
):
    container = AndyContainer(settings=Settings(builtin_tools=True, working_directory=folder))
    url = await serve(McpServer(container.tool_executor(), caller_approves=caller_approves))
    async with Client(
        url, mode=mode, elicitation_callback=answering("accept", [], answer="blue")
    ) as client:
        await client.call_tool("write_file", {"path": "a", "content": "a"})
        assert (await client.call_tool("ask_user", {"question": "Colour?"})).content[
            0
        ].text == "blue"
    assert (folder / "a").exists() == caller_approves


@modes
async def test_the_host_names_each_caller_and_chooses_their_tools(serve, mode):
    def authenticate(request):
        name = request.headers.get("authorization", "").removeprefix("Bearer ")
        return Caller(name) if name in ("ada", "bob") else None

    server = McpServer(
        [whoami, admin],
        authenticate=authenticate,
        tools_for=lambda c: ["*"] if c.id == "ada" else ["whoami"],
    )
    url = await serve(server)
    async with (
        Client(url, mode=mode, auth=BearerAuth("ada")) as ada,
        Client(url, mode=mode, auth=BearerAuth("bob")) as bob,
    ):
        assert [len((await c.list_tools()).tools) for c in (ada, bob)] == [2, 1]
        assert (await bob.call_tool("whoami")).content[0].text == "bob"
        with pytest.raises(MCPError, match="Unknown tool"):
            await bob.call_tool("admin")


async def test_wrong_expired_and_underscoped_tokens_are_refused(guarded, authority):
    async def post(token, name="whoami"):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}}
        return await http.post(guarded, json=message, headers={"Authorization": f"Bearer {token}"})

    wrong = [
        "nonsense",
        authority.token(guarded, ec.generate_private_key(ec.SECP256R1())),
        authority.token("http://127.0.0.1/other"),
        authority.token(guarded, iss="http://127.0.0.1/other"),
        authority.token(guarded, exp=time.time() - 60),
        authority.token(guarded, exp=None),
    ]
    async with httpx2.AsyncClient() as http:
        assert [(await post(token)).status_code for token in wrong] == [401] * len(wrong)
        assert (await post(authority.token(guarded, scope="other"))).status_code == 403
        refusal = await post(authority.token(guarded), "admin")
        challenge = refusal.headers["www-authenticate"]
        assert refusal.status_code == 403 and 'scope="admin mcp"' in challenge
        described = await http.get(re.search('resource_metadata="(.*?)"', challenge)[1])
        assert described.json()["authorization_servers"] == [authority.url]
    for mode in ("auto", "legacy"):
        async with Client(guarded, mode=mode, auth=BearerAuth(authority.token(guarded))) as client:
            assert (await client.call_tool("whoami")).content[0].text == "ada"


async def test_an_open_server_refuses_other_hosts_and_large_bodies(serve):
    url = await serve(McpServer([order]))
    async with httpx2.AsyncClient() as http:
        assert (await http.post(url, json={}, headers={"Host": "other.test"})).status_code == 421
        assert (
            await http.post(url, json={}, headers={"Origin": "http://other.test"})
        ).status_code == 403
        assert (await http.post(url, content=b" " * 4_000_001)).status_code == 413


async def test_skills_are_published(serve):
    for name, header in [
        ("refunds", ""),
        ("Not Valid", ""),
        ("private", "disable-model-invocation: true\n"),
    ]:
        Path("skills", name).mkdir(parents=True)
        Path("skills", name, "SKILL.md").write_text(
            f"---\ndescription: Use when: asked\n{header}---\nBe kind."
        )
    Path("skills/refunds/limits.md").write_text("100")
    url = await serve(McpServer([], skills=Skills(["skills"])))
    async with Client(url, extensions=[SkillsClientExtension()]) as client:
        skills = client.extension(SkillsClientExtension)
        (skill,) = (await skills.list_skills()).skills
        assert "Be kind." in (await skills.read_file(skill)).text
        assert (await skills.read_file(skill, "limits.md")).text == "100"


async def visit(url, follow=True):
    """What a browser does. Without `follow`, returns the address that it is sent to."""
    async with httpx2.AsyncClient(follow_redirects=follow) as http:
        return (await http.get(re.search(r"http\S+", url)[0])).headers.get("location")


async def test_a_browser_login_is_kept_privately(guarded, authority, host):
    container = await host({"s": {"url": guarded}})
    assert container.mcp().status["s"].state == "needs_login"
    visits = []
    await container.mcp().login(
        "s", open_url=lambda url: visits.append(asyncio.create_task(visit(url)))
    )
    await visits[0]
    assert (await container.use("s_whoami")).text == "ada"
    assert "s_login" not in container.tool_registry()

    later = await host({"s": {"url": guarded}})
    assert (await later.use("s_whoami")).text == "ada"
    assert authority.grants == ["authorization_code"]
    files = [path for path in Path("data/mcp-tokens").rglob("*") if path.is_file()]
    assert files and all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in files)


@pytest.mark.parametrize("oauth", [{}, {"clientId": "known"}])
async def test_a_login_and_a_step_up_pause_the_run(guarded, authority, host, oauth):
    servers = {"s": {"url": guarded, "oauth": oauth}}
    first = await host(servers, [call("s_login")])
    (request,) = (await (await first.sessions().open("a")).run("Go")).pending

    second = await host(servers, [call("s_whoami"), call("s_admin"), "Done."])
    session = await second.sessions().open("a")
    (more,) = (await session.answer(request.id, text=await visit(request.text, False))).pending
    await second.mcp().finish_login("s", await visit(more.text, False))
    assert (await session.answer(more.id, text="done")).success
    _, who, image = results(second.llm_provider().requests[-1])
    assert who.text == "ada" and image.images
    exported = await session.export()
    assert not any(token in exported for token in authority.issued)


async def test_each_user_logs_in_for_themselves(guarded, authority, host):
    async def prompt(question):
        authority.user = question.context.values["user_id"]
        return await visit(question.text, False)

    container = await host({"s": {"url": guarded, "perUser": True}}, prompt=prompt)

    async def use(name, user):
        return (
            await container.tool_executor().execute(name, {}, ToolContext(values={"user_id": user}))
        ).text

    await use("s_login", "ada")
    assert [await use("s_whoami", user) for user in ("bob", "ada", "bob")] == ["bob", "ada", "bob"]
    assert len(authority.grants) == 2 and "user_id" in await use("s_whoami", None)
    await container.sessions().owned_by("bob").forget()
    assert [await use("s_whoami", user) for user in ("ada", "bob")] == ["ada", "bob"]
    assert len(authority.grants) == 3


async def test_the_host_supplies_each_users_token(guarded, authority, host):
    def credentials(server, user):
        return None if user == "eve" else authority.token(guarded, sub=user or "lister")

    container = await host(
        {"s": {"url": guarded, "perUser": True, "oauth": False}}, mcp_credentials=credentials
    )
    calls = [
        container.tool_executor().execute("s_whoami", {}, ToolContext(values={"user_id": u}))
        for u in ("ada", "bob", "eve")
    ]
    ada, bob, eve = await asyncio.gather(*calls)
    assert (ada.text, bob.text) == ("ada", "bob") and "no token for this user" in eve.text


async def test_an_owner_is_the_user_and_a_failing_token_function_is_named(guarded, authority, host):
    tokens = {user: authority.token(guarded, sub=user or "lister") for user in (None, "ada", "bob")}
    servers = {"s": {"url": guarded, "perUser": True, "oauth": False}}
    container = await host(servers, mcp_credentials=lambda _, user: tokens[user])
    context = ToolContext(owner="ada", values={"user_id": "bob"})
    assert (await container.tool_executor().execute("s_whoami", {}, context)).text == "ada"
    del tokens["ada"]
    for owner in ("ada", "eve"):
        result = await container.tool_executor().execute("s_whoami", {}, ToolContext(owner=owner))
        assert "mcp_credentials raised KeyError" in result.text


async def test_a_bearer_header_and_client_credentials(guarded, authority, host):
    machine = {
        "clientId": "m",
        "clientSecret": "s",
        "issuer": authority.url,
        "clientCredentials": True,
        "scopes": ["mcp"],
    }
    container = await host(
        {
            "good": {
                "url": guarded,
                "headers": {"Authorization": f"Bearer {authority.token(guarded)}"},
            },
            "stale": {"url": guarded, "headers": {"Authorization": "Bearer stale"}},
            "machine": {"url": guarded, "oauth": machine},
        }
    )
    assert (await container.use("good_whoami")).text == "ada"
    assert (await container.use("machine_whoami")).text == "machine"
    assert "HTTP 401" in container.mcp().status["stale"].reason
    with pytest.raises(McpError, match="does not use OAuth"):
        await container.mcp().login("stale")


async def test_a_server_that_lists_only_to_users_is_listed_by_the_first(guarded, authority, host):
    servers = {"s": {"url": guarded, "perUser": True, "oauth": False}}
    steps = [call("s_login"), call("s_whoami"), "ok"]
    container = await host(
        servers, steps, mcp_credentials=lambda _, user: user and authority.token(guarded, sub=user)
    )
    await container.agent().process_message("Go", values={"user_id": "bob"})
    assert results(container.llm_provider().requests[-1])[1].text == "bob"
    assert container.mcp().status["s"].state == "ready"


async def test_a_whole_agent_is_one_tool_with_a_fresh_conversation_for_each_call(serve):
    agent, llm = scripted(["One.", "Two."])
    async with Client(await serve(McpServer([agent.as_tool(description="Answers.")]))) as client:
        answers = [await client.call_tool("ask_agent", {"task": task}) for task in "ab"]
    assert [answer.content[0].text for answer in answers] == ["One.", "Two."]
    assert user_texts(llm.requests[1]) == ["b"]
