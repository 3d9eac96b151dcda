"""`/stats`, on each kind of store."""

from andy_engine.testing import FakeClock, call
from andy_tools import tool
from tests.support.agents import look
from tests.support.cast import Cast


@tool(effect="read")
async def dump() -> str:
    """Return much."""
    return "x" * 9000


async def test_it_says_where_the_tokens_and_the_context_went(replica):
    children = [call("agent", task="find"), call("agent", task="roam", type="brief")]
    cast = Cast(
        {
            "root": [children, "Done.", "An aside."],
            "find": [call("dump"), "Found."],
            "roam": [[call("look", key="a"), call("look")]],
            "later": ["Later."],
        }
    )
    settings = {"agent_types": {"brief": {"description": "Brief.", "max_turns": 1}}}
    sessions, _ = await replica(cast, [look, dump], settings, clock=(clock := FakeClock()))

    async def stats(session, days=""):
        output = (await session.submit(f"/stats {days}", commands=True)).output
        return [
            " ".join(line.replace("█", "").replace("─", "").split()) for line in output.split("\n")
        ]

    await (session := await sessions.open("s", enable_delegation=True)).run("root")
    await session.side_question("Why?")
    await sessions.fork("s")
    shown = await stats(session)
    assert {
        "1 session, 6 requests",
        "50% to workers (330 of 660)",
        "Aside: 100 tokens in, 10 out, an unknown cost",
        "cast 600 tokens in, 60 out, an unknown cost",
        "brief 1 run 110 tokens 110 a run 1 capped",
        "general 1 run 220 tokens 220 a run",
    } <= {*shown}
    tools = shown[shown.index("What fills the context, in characters returned") + 1 :]
    assert tools[0] == "dump 9,000 1 call" and any("2 calls, 1 failed" in row for row in tools)

    clock.advance(8 * 86_400)
    assert await stats(session) == [
        "No usage is recorded for the last 7 days.",
        next(line for line in shown if line.startswith("This session: ")),
    ]
    await (owned := await sessions.owned_by("ann").open()).run("later")
    assert "1 session, 1 request" in await stats(owned, "all")
    assert {"2 sessions, 7 requests", "By day"} <= {*await stats(session, "30")}
    assert await stats(session, "0") == ["Give a number of days, or all."]
