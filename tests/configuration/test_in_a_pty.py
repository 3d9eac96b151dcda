"""The settings dialog in the real program."""

import json
import shlex
import tomllib

from tests.support.terminals import in_pty

IDLE = "/ for commands"


async def type_and_see(andy, text):
    await andy.paste(text)
    await andy.sees(text[:12])


async def test_from_a_first_start_to_an_answer_a_server_and_a_type(own, endpoint, mcp_command):
    async with in_pty() as andy:
        await andy.sees("Andy needs a model")
        await andy.press("end", "up", "enter", sees="Endpoint")
        await type_and_see(andy, endpoint.url)
        await andy.move("enter")
        await andy.press("enter", sees="small")
        await andy.press("enter")
        await andy.loses("small")
        await andy.press("ctrl+s", sees="default model")
        await andy.press("escape", sees=IDLE)
        await andy.loses("F8 adds a model")
        await andy.enter("Hi", "I am big.")

        await andy.enter("/mcp edit", "+ Add")
        await andy.move("enter")
        await type_and_see(andy, "local")
        await andy.move("tab")
        await type_and_see(andy, shlex.join(mcp_command))
        await andy.press("ctrl+s", sees="Apply now")
        await andy.press("enter", sees="Running, with 1 tool")
        await andy.press("escape", sees=IDLE)

        await andy.enter("/agents edit", "explorer")
        await andy.press("end", sees="what a parent asks for")
        await andy.move("enter")
        await type_and_see(andy, "critic")
        await andy.move("tab")
        await type_and_see(andy, "Finds fault.")
        await andy.press("ctrl+s", sees="Saved to")
        await andy.press("escape", sees=IDLE)
        await andy.enter("/agents critic", "Finds fault.")
    assert list(json.loads((own / "mcp.json").read_text())["mcpServers"]) == ["local"]
    assert list(tomllib.loads((own / "andy.toml").read_text())["agent_types"]) == ["critic"]
