"""Models for when there is none."""

from andy_engine import (
    DeltaSink,
    ModelProfile,
    ModelReply,
    ModelRequest,
    ProviderError,
    ToolCall,
    UserMessage,
)
from andy_engine.testing import ScriptedProvider, call

NO_MODEL = (
    "No model is set. Set ANDY_MODEL (such as openai/gpt-6-luna) and the vendor's key, or pass "
    "--model, with --base-url for a server of your own. To try Andy without one, pass --mock."
)


class Absent:
    """Lets a session open, so that the commands that need no model work."""

    profile = ModelProfile("none")

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        raise ProviderError(NO_MODEL, provider="The model", kind="rejected")

    async def aclose(self) -> None:
        pass


class Mock(Absent):
    profile = ModelProfile("mock")

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        return await ScriptedProvider([_mock_step]).complete(request, deltas)


def _mock_step(request: ModelRequest) -> str | ToolCall:
    can_list = any(tool.name == "list_directory" for tool in request.tools)
    if can_list and isinstance(request.messages[-1], UserMessage):
        return call("list_directory", path=".")
    said = [message.text for message in request.messages if isinstance(message, UserMessage)]
    return f"This is the mock model. You said: {''.join(said[-1:])}"
