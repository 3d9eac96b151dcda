"""Plays the model when none is set. It knows one job: refunding the order that it is told of."""

import asyncio
import re

from andy_engine import (
    DeltaSink,
    ModelProfile,
    ModelReply,
    ModelRequest,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_engine.testing import ScriptedProvider, call


class StandIn:
    profile = ModelProfile("stand-in")

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        await asyncio.sleep(0.2)
        return await ScriptedProvider([_next_step]).complete(request, deltas)

    async def aclose(self) -> None:
        pass


def _next_step(request: ModelRequest) -> str | ToolCall | list[ToolCall]:
    said = [message.text for message in request.messages if isinstance(message, UserMessage)]
    results = [message.result for message in request.messages if isinstance(message, ToolMessage)]
    if not (found := re.findall(r"[A-Z]-\d+", said[-1])):
        return "No model is set, so I only follow a script. Try: Please refund A-1042."
    if isinstance(request.messages[-1], UserMessage):
        return [_plan("in_progress", "pending"), call("find_order", order_id=found[0])]
    if results[-1].is_error:
        return f"I have not refunded it. {results[-1].text.removeprefix('Error: ')}"
    if results[-1].text.startswith("{"):
        return [
            _plan("completed", "in_progress"),
            call("refund", order_id=found[0], reason="asked"),
        ]
    if results[-1].text.startswith("Refunded"):
        return _plan("completed", "completed")
    return f"Order {found[0]} is refunded. The money should reach you within five days."


def _plan(*statuses: str) -> ToolCall:
    steps = zip(["Check the order", "Refund it"], statuses, strict=True)
    return call("update_plan", items=[{"text": text, "status": status} for text, status in steps])
