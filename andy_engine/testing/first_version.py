"""Replaying a recording of version 1, whose checkpoints, masks and recall were worded otherwise.

Once anything is hidden, only what is new in a request and is the host's own is compared. Every
message is new once, so a change in the host's program still shows.
"""

import json
from typing import Any

from andy_engine.features.names import RECALL, WRITE_NOTE

Request = dict[str, Any]
_OWN_STARTS = ("[Checkpoint]", "[System notice]")
_SHORTENED = "recall(ref="
_GAINED = {"ask_user": ("multiple", "more"), "skill": ("arguments",)}
"""Parameters that Andy's own tools did not have then."""


def is_summary(request: Request) -> bool:
    return str(request["system_prompt"]).startswith("You are given part of an assistant's working")


def comparable(recorded: Request, sent: Request) -> tuple[Request, Request]:
    if is_summary(recorded):
        return {}, {}
    recorded, sent = _undescribed(recorded), _undescribed(sent)
    if not any(map(_hides_something, (recorded, sent))):
        return recorded, sent
    results = _new_results(recorded), _new_results(sent)
    shared = sorted(results[0].keys() & results[1].keys())
    words = [text for request in (recorded, sent) for text in _new_words(request)]

    def hosts_part(request: Request, own: dict[str, str]) -> Request:
        everything = json.dumps(request["messages"])
        said = {text: json.dumps(text)[1:-1] in everything for text in words}
        return request | {"messages": {"said": said, "results": [own[key] for key in shared]}}

    return hosts_part(recorded, results[0]), hosts_part(sent, results[1])


def _undescribed(request: Request) -> Request:
    """That version lost some descriptions of parameters."""

    def bare(node: Any) -> Any:
        if isinstance(node, dict):
            return {
                k: bare(v) for k, v in node.items() if k != "description" or not isinstance(v, str)
            }
        return [*map(bare, node)] if isinstance(node, list) else node

    for tool in (tools := bare(request["tools"])):
        for name in _GAINED.get(tool["name"], ()):
            tool["parameters"].get("properties", {}).pop(name, None)
    return request | {"tools": tools}


def _hides_something(request: Request) -> bool:
    text = json.dumps(request["messages"])
    return any(mark in text for mark in ("[Checkpoint]", _SHORTENED, f'"name": "{RECALL}"'))


def _since_last_reply(request: Request) -> tuple[list[Any], list[Any]]:
    """That reply's calls, and the messages after it."""
    messages = request["messages"]
    for place in reversed(range(len(messages))):
        if messages[place]["role"] == "assistant":
            return messages[place].get("tool_calls", []), messages[place + 1 :]
    return [], messages


def _new_results(request: Request) -> dict[str, str]:
    calls, messages = _since_last_reply(request)
    hosts = {c["id"] for c in calls if c["function"]["name"] not in (RECALL, WRITE_NOTE)}
    results = (m for m in messages if m.get("tool_call_id") in hosts)
    return {m["tool_call_id"]: m["content"] for m in results if _SHORTENED not in m["content"]}


def _new_words(request: Request) -> list[str]:
    said = (m["content"] for m in _since_last_reply(request)[1] if m["role"] == "user")
    return [text for text in said if isinstance(text, str) and not text.startswith(_OWN_STARTS)]
