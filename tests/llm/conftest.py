import pytest

from tests.support.server import ModelServer


@pytest.fixture(params=["whole", "streamed"])
def ask(request):
    async def ask(agent, message="hi"):
        if request.param == "whole":
            return await agent.process_message(message)
        return [event async for event in agent.stream(message)][-1].result

    return ask


@pytest.fixture
async def backup():
    async with ModelServer() as server:
        yield server
    assert server.rejections == []
