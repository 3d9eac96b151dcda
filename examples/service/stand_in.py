"""Plays the model when none is set. It goes by keywords: it lists, finds, refunds and ships."""

import asyncio
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from andy_engine import (
    AssistantMessage,
    DeltaSink,
    ModelProfile,
    ModelReply,
    ModelRequest,
    Notice,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_engine.testing import call
from andy_tools import ToolResult

HELP = (
    "No model is set, so I am only a stand-in. I can list your orders, look one up, ship it or "
    "refund it. Try “What have I ordered?”"
)


@dataclass
class StandIn:
    seconds_per_word: float = 0.06
    profile = ModelProfile("stand-in")

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        message = _reply(request)
        await asyncio.sleep(5 * self.seconds_per_word)
        for word in re.findall(r"\s*\S+", message.text):
            if deltas is not None:
                deltas.text(word)
            await asyncio.sleep(self.seconds_per_word)
        return ModelReply(message)

    async def aclose(self) -> None:
        pass


def _reply(request: ModelRequest) -> AssistantMessage:
    messages = [m for m in request.messages if not isinstance(m, Notice) or m.topic == "result"]
    if isinstance(last := messages[-1], Notice):
        return _say(f"The carrier has answered. {last.text.splitlines()[-1]}")
    if isinstance(last, UserMessage):
        return _begin([m.text for m in messages if isinstance(m, UserMessage)])
    results = {m.call_key: m.result for m in messages if isinstance(m, ToolMessage)}
    rounds = [m.tool_calls for m in messages if isinstance(m, AssistantMessage) and m.tool_calls]
    latest = {each.name for each in rounds[-1]}
    calls = rounds[-2] if latest == {"update_plan"} else rounds[-1]
    done = [(each, results[each.key]) for each in calls if each.name != "update_plan"]
    if latest == {"update_plan", "find_order"}:
        orders = [json.loads(result.text) for _, result in done if not result.is_error]
        if orders := [order for order in orders if not order["is_refunded"]]:
            reason = "The customer asked for it."
            return _say(
                f"A manager must approve the refund of {' and '.join(map(_name, orders))}. "
                "I will ask now.",
                _plan("completed", "in_progress"),
                *(call("refund", order_id=order["id"], reason=reason) for order in orders),
            )
        return _say("", _plan("completed", "cancelled"))
    if "refund" in latest:
        has_failed = all(result.is_error for _, result in done)
        return _say("", _plan("completed", "cancelled" if has_failed else "completed"))
    return _say("\n".join(_outcome(each, result) for each, result in done))


def _begin(said: Sequence[str]) -> AssistantMessage:
    text, ids = said[-1].lower(), _order_ids(said[-1])
    if not ids and re.search(r"\b(it|that)\b|^wait\b|(not|n.t) refund", text):
        ids = next((found for each in reversed(said) if len(found := _order_ids(each)) == 1), ids)
    finds = [call("find_order", order_id=id) for id in ids]
    if ids and _asks_for("refund|money back", text):
        return _say("Let me check the order first.", _plan("in_progress", "pending"), *finds)
    if ids and _asks_for("ship", text):
        return _say("I will ask the carrier.", *(call("ship", order_id=id) for id in ids))
    if ids:
        return _say("", *finds)
    if _asks_for("refund|money back|ship", text):
        return _say("Which order? Ask again with its number.", call("list_orders"))
    return _say("", call("list_orders")) if "order" in text else _say(HELP)


def _order_ids(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\b[A-Z]-\d+", text.upper())))


def _asks_for(verb: str, text: str) -> bool:
    """A request, and not a question about the thing or a plea against it."""
    question = rf"\b(what|when|where|why|how|is|was|has|did|does)\b[^.,!?]*\b({verb})\b"
    refusal = rf"(\b(not|no|never|dont|cancel|stop)|n.t)\b[^.,!?]*\b({verb})\b"
    return bool(re.search(rf"\b({verb})\b", text)) and not re.search(f"{question}|{refusal}", text)


def _outcome(made: ToolCall, result: ToolResult) -> str:
    _, is_denied, reason = result.text.partition("declined. ")
    if result.is_error and is_denied:
        return f"A manager denied the refund of {json.loads(made.arguments)['order_id']}: {reason}"
    if result.is_error:
        return f"That did not work. {result.text.removeprefix('Error: ')}"
    if made.name == "refund":
        return f"{result.text} The money should reach you within five days."
    if made.name == "ship":
        return f"It is on its way. {result.text}"
    orders = json.loads(result.text if made.name == "list_orders" else f"[{result.text}]")
    lines = [f"{_name(o)} has {'' if o['is_refunded'] else 'not '}been refunded." for o in orders]
    return "\n".join(lines) or "You have no orders."


def _name(order: dict[str, Any]) -> str:
    return f"{order['id']} ({order['item']}, ${order['cents'] / 100:.2f})"


def _plan(*statuses: str) -> ToolCall:
    steps = zip(["Check the order", "Refund it"], statuses, strict=True)
    return call("update_plan", items=[{"text": text, "status": status} for text, status in steps])


def _say(text: str, *calls: ToolCall) -> AssistantMessage:
    return AssistantMessage(text, calls)
