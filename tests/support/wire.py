"""One scripted reply, written in each vendor's wire format, and what each vendor refuses."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field, replace

from tests.support import sdk_types


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # (id, name, arguments as a dict or as raw text)
    finish: str = "stop"  # stop, length or filter
    thinking: str = ""
    signature: str = ""
    usage: tuple | None = (11, 7)  # input, output
    cached: int = 0
    interleaved: bool = False  # Claude: text first, then thinking before each call


def sse(payload, event=None):
    data = payload if isinstance(payload, str) else json.dumps(payload)
    return (f"event: {event}\n" if event else "") + f"data: {data}\n\n"


def pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def raw(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def chunk(delta=None, finish=None, **more):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return sse(head | {"choices": choices} | more)


def require_paired(groups):
    """`groups` holds, for each message, the call ids it makes and the ids it answers."""
    waiting, seen = [], set()
    for calls, answers in groups:
        assert answers or not waiting, f"calls without a result: {waiting}"
        for answer in answers:
            assert answer in waiting, f"result {answer} answers no open call"
            waiting.remove(answer)
        for call in calls:
            assert call and call not in seen, f"empty or repeated call id {call!r}"
            seen.add(call)
            waiting.append(call)
    assert not waiting, f"calls without a result: {waiting}"


def digest(*values):
    data = json.dumps(values, sort_keys=True).encode()
    return base64.b64encode(hashlib.sha384(data).digest()).decode()


def require_effort(model, effort):
    lacking = {
        "gpt-6-astra": ("none", "minimal"),
        "gpt-5.6": ("minimal",),
        "o3": ("none", "minimal"),
    }
    assert effort not in lacking.get(model, ()), f"{model} does not support effort {effort}"
    assert not (effort and model.startswith("gpt-4")), f"{model} does not reason"


class Dialect:
    @staticmethod
    def signed(say, body):
        """The reply with the signature that the vendor would give it."""
        return say


class OpenAI(Dialect):
    @staticmethod
    def check(body):
        sdk_types.check_chat(body)
        messages, model = body["messages"], body["model"]
        require_effort(model, body.get("reasoning_effort"))
        if re.match(r"gpt-(5\.[6-9]|[6-9])", model) and body.get("tools"):
            assert body.get("reasoning_effort") == "none", (
                f"Function tools with reasoning_effort are not supported for {model} in "
                "/v1/chat/completions."
            )
        if model == "test-model":  # as Mistral's chat templates do
            roles = [m["role"] for m in messages if not m.get("tool_calls")]
            turns = "".join(role[0] for role in roles if role in ("user", "assistant"))
            assert re.fullmatch("(ua)*u", turns), "conversation roles must alternate"
        for message in messages:
            assert message.get("content") or message.get("tool_calls"), "an empty message"
            for call in message.get("tool_calls") or ():
                assert isinstance(json.loads(call["function"]["arguments"]), dict)
        require_paired(
            (
                [call["id"] for call in m.get("tool_calls") or ()],
                [m["tool_call_id"]] if m["role"] == "tool" else [],
            )
            for m in messages
        )

    @staticmethod
    def whole(say):
        message = {"role": "assistant", "content": say.text or None}
        if say.thinking:
            message["reasoning_content"] = say.thinking
        if say.calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": raw(args)}}
                for id, name, args in say.calls
            ]
        finish = {"stop": "tool_calls" if say.calls else "stop", "filter": "content_filter"}
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": finish.get(say.finish, say.finish),
        }
        body = {
            "id": "c",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [choice],
        }
        if say.usage:
            body["usage"] = {
                "prompt_tokens": say.usage[0],
                "completion_tokens": say.usage[1],
                "total_tokens": sum(say.usage),
                "prompt_tokens_details": {"cached_tokens": say.cached},
            }
        return body

    @classmethod
    def events(cls, say):
        whole = cls.whole(say)
        yield chunk({"role": "assistant", "content": ""})
        yield from (chunk({"reasoning_content": piece}) for piece in pieces(say.thinking))
        yield from (chunk({"content": piece}) for piece in pieces(say.text))
        for index, (id, name, arguments) in enumerate(say.calls):
            function = {"name": name, "arguments": ""}
            yield chunk(
                {
                    "tool_calls": [
                        {"index": index, "id": id, "type": "function", "function": function}
                    ]
                }
            )
            for piece in pieces(raw(arguments)):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        yield chunk(finish=whole["choices"][0]["finish_reason"])
        if say.usage:
            yield chunk(choices=[], usage=whole["usage"])
        yield sse("[DONE]")

    @staticmethod
    def error(status, message, code=None):
        return {"error": {"message": message, "type": code or "error", "code": code}}

    @staticmethod
    def overloaded_event():
        return sse({"error": {"message": "Overloaded", "type": "overloaded_error", "code": 503}})


class Responses(Dialect):
    @staticmethod
    def check(body):
        sdk_types.check_responses(body)
        require_effort(body["model"], body.get("reasoning", {}).get("effort"))
        assert body.get("store") is False, "the conversation would be stored"
        assert body["max_output_tokens"] >= 16
        assert all(t["strict"] is False for t in body.get("tools", ()) if t["type"] == "function")
        items, groups = body["input"], []
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            match item.get("type"):
                case "reasoning":
                    assert item.get("encrypted_content") == digest(item["id"]), (
                        "The encrypted content could not be verified."
                    )
                    assert after.get("id", "").endswith(item["id"]), (
                        "Item of type 'reasoning' was provided without its required following item."
                    )
                case "function_call":
                    assert len(item["call_id"]) <= 64
                    assert isinstance(json.loads(item["arguments"]), dict)
                    if before.get("type") != "function_call":
                        groups.append(([], []))
                    groups[-1][0].append(item["call_id"])
                case "function_call_output":
                    groups.append(([], [item["call_id"]]))
                case _:
                    assert item["content"], "an empty message"
                    groups.append(([], []))
            if (needed := item.get("id", "").partition("_after_")[2]) and item[
                "type"
            ] != "reasoning":
                assert any(other.get("id") == needed for other in items), (
                    "Item was provided without its required 'reasoning' item."
                )
        require_paired(groups)

    @staticmethod
    def whole(say):
        output, after = [], ""
        if say.thinking:
            id = f"rs_{digest(say.thinking, say.calls, say.text)[:12]}"
            summary = [{"type": "summary_text", "text": say.thinking}]
            thought = {"type": "reasoning", "id": id, "summary": summary}
            output.append(thought | {"encrypted_content": digest(id)})
            after = f"_after_{id}"
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            phase = "commentary" if say.calls else "final_answer"
            head = {"type": "message", "id": f"msg{after}", "status": "completed", "phase": phase}
            output.append(head | {"role": "assistant", "content": content})
        for id, name, arguments in say.calls:
            head = {"type": "function_call", "id": f"fc_{id}{after}", "status": "completed"}
            output.append(head | {"call_id": id, "name": name, "arguments": raw(arguments)})
        reasons = {"length": "max_output_tokens", "filter": "content_filter"}
        is_whole = say.finish == "stop"
        return {
            "id": "resp",
            "object": "response",
            "created_at": 1,
            "model": "m",
            "status": "completed" if is_whole else "incomplete",
            "error": None,
            "incomplete_details": None
            if is_whole
            else {"reason": reasons.get(say.finish, say.finish)},
            "output": output,
            "usage": {
                "input_tokens": say.usage[0],
                "input_tokens_details": {"cached_tokens": say.cached},
                "output_tokens": say.usage[1],
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": sum(say.usage),
            },
        }

    @classmethod
    def events(cls, say):
        def event(kind, **fields):
            return sse({"type": f"response.{kind}", **fields}, f"response.{kind}")

        whole = cls.whole(say)
        yield event("created", response=whole | {"status": "in_progress", "output": []})
        for index, item in enumerate(whole["output"]):
            unfinished = {"encrypted_content": "not yet"} if item["type"] == "reasoning" else {}
            yield event("output_item.added", output_index=index, item=item | unfinished)
            kind, text = {
                "reasoning": ("reasoning_summary_text", say.thinking),
                "message": ("output_text", say.text),
                "function_call": ("function_call_arguments", item.get("arguments")),
            }[item["type"]]
            yield from (event(f"{kind}.delta", output_index=index, delta=p) for p in pieces(text))
            yield event(f"{kind}.done", output_index=index)
            yield event("output_item.done", output_index=index, item=item)
        yield event(whole["status"], response=whole)

    error = staticmethod(OpenAI.error)

    @staticmethod
    def overloaded_event():
        return sse({"type": "error", "code": "server_error", "message": "Overloaded"}, "error")


def _without_marks(value):
    if isinstance(value, dict):
        return {k: _without_marks(v) for k, v in value.items() if k != "cache_control"}
    return [_without_marks(item) for item in value] if isinstance(value, list) else value


class Anthropic(Dialect):
    """From Claude 5 on, a signature covers the prompt, the tools and every block before it."""

    @staticmethod
    def _prefixes(body):
        """Each block of the request and then None, with a digest of all that is before it."""
        prefix = digest(_without_marks([body.get("system"), body.get("tools")]))
        for message in body["messages"]:
            for block in message["content"]:
                yield block, prefix
                prefix = Anthropic._extended(prefix, block)
        yield None, prefix

    @staticmethod
    def _extended(prefix, block):
        return digest(prefix, _without_marks(block))

    @classmethod
    def signed(cls, say, body):
        if "-4-" in body["model"]:
            return say
        *_, (_, prefix) = cls._prefixes(body)
        return replace(say, signature=f"bound:{prefix}")

    @classmethod
    def _check_thinking(cls, body):
        model, kind = body["model"], body.get("thinking", {}).get("type")
        accepted = ("enabled", "disabled") if "-4-" in model else ("adaptive",)
        accepted += ("between_tools",) * ("sonnet-5-5" in model)
        assert kind in (None, *accepted), f"thinking.type.{kind} is not supported for this model"
        if kind == "enabled":
            assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"]
            opening = None
            for message in body["messages"]:
                kinds = [block["type"] for block in message["content"]]
                if message["role"] == "assistant":
                    opening = opening or kinds
                elif "tool_result" not in kinds:
                    opening = None
            assert not opening or "thinking" in opening, "the turn must start with thinking"
        for block, prefix in cls._prefixes(body) if "-4-" not in model else ():
            if block and "thinking" in block["type"]:
                assert block.get("signature", block.get("data")) == digest(prefix), (
                    "Invalid `signature` in `thinking` block. The block is bound to a different "
                    "conversation."
                )

    @classmethod
    def check(cls, body):
        sdk_types.check_anthropic(body)
        cls._check_thinking(body)
        assert json.dumps(body).count('"cache_control"') <= 4
        last = body["messages"][-1]
        is_paused = last["content"][-1]["type"] == "server_tool_use"
        assert last["role"] == "user" or is_paused, "this model does not support prefill"
        for message in body["messages"]:
            kinds = [block["type"] for block in message["content"]]
            assert "thinking" not in kinds[-1], "the final block cannot be thinking"
            assert kinds == sorted(kinds, key=lambda kind: kind != "tool_result")
            for block in message["content"]:
                assert block.get("text", "-").strip(), "text blocks must not be blank"
                assert re.fullmatch(r"[\w-]+", block.get("id", "-")), "not a valid id"
        if schema := body.get("output_config", {}).get("format", {}).get("schema"):
            text = json.dumps(schema)
            assert text.count('"type": "object"') == text.count('"additionalProperties": false')
            assert not re.search(r'[{ ]"(minimum|maxLength|oneOf)":', text), "unsupported keyword"
        contents = [m["content"] for m in body["messages"]]
        assert all(contents), "an empty message"
        blocks = [content if isinstance(content, list) else [] for content in contents]
        assert all(
            isinstance(b["input"], dict) for bs in blocks for b in bs if b["type"] == "tool_use"
        )
        require_paired(
            (
                [b["id"] for b in bs if b["type"] == "tool_use"],
                [b["tool_use_id"] for b in bs if b["type"] == "tool_result"],
            )
            for bs in blocks
        )

    @classmethod
    def _content(cls, say):
        thinking = [{"type": "thinking", "thinking": say.thinking}] if say.thinking else []
        text = [{"type": "text", "text": say.text}] if say.text else []
        calls = [{"type": "tool_use", "id": id, "name": n, "input": a} for id, n, a in say.calls]
        if say.interleaved:
            blocks = text + [block for call in calls for block in (*thinking, call)]
        else:
            blocks = thinking + [{"type": "redacted_thinking"}] * len(thinking) + text + calls
        prefix = say.signature.removeprefix("bound:")
        for block in blocks:
            is_bound = say.signature.startswith("bound:")
            if block["type"] == "thinking":
                block = block | {"signature": digest(prefix) if is_bound else say.signature}
            elif block["type"] == "redacted_thinking":
                block = block | {
                    "data": digest(prefix) if is_bound else f"redacted-{say.signature}"
                }
            prefix = cls._extended(prefix, block)
            yield block

    @classmethod
    def whole(cls, say):
        content = list(cls._content(say))
        finish = {
            "stop": "tool_use" if say.calls else "end_turn",
            "length": "max_tokens",
            "filter": "refusal",
        }
        usage = {
            "input_tokens": say.usage[0] - say.cached,
            "cache_read_input_tokens": say.cached,
            "output_tokens": say.usage[1],
        }
        head = {"id": "msg", "type": "message", "role": "assistant", "model": "m"}
        return head | {
            "content": content,
            "stop_reason": finish.get(say.finish, say.finish),
            "usage": usage,
        }

    @classmethod
    def events(cls, say):
        def event(kind, **fields):
            return sse({"type": kind, **fields}, kind)

        whole = cls.whole(say)
        opening = {
            "content": [],
            "stop_reason": None,
            "usage": whole["usage"] | {"output_tokens": 1},
        }
        yield event("message_start", message=whole | opening)
        for index, block in enumerate(whole["content"]):
            blank, deltas = {}, []
            if block["type"] == "thinking":
                blank = {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": p} for p in pieces(say.thinking)]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            elif block["type"] == "text":
                blank = {"text": ""}
                deltas = [{"type": "text_delta", "text": p} for p in pieces(say.text)]
            elif block["type"] == "tool_use":
                blank = {"input": {}}
                deltas = [
                    {"type": "input_json_delta", "partial_json": p}
                    for p in pieces(raw(block["input"]))
                ]
            yield event("content_block_start", index=index, content_block=block | blank)
            yield from (event("content_block_delta", index=index, delta=d) for d in deltas)
            yield event("content_block_stop", index=index)
        usage = {"output_tokens": say.usage[1]}
        yield event("message_delta", delta={"stop_reason": whole["stop_reason"]}, usage=usage)
        yield event("message_stop")

    @staticmethod
    def error(status, message, code=None):
        return {"type": "error", "error": {"type": code or "api_error", "message": message}}

    @staticmethod
    def overloaded_event():
        return sse(Anthropic.error(529, "Overloaded", "overloaded_error"), "error")


class Gemini(Dialect):
    _STAND_IN = base64.b64encode(b"skip_thought_signature_validator").decode()

    @staticmethod
    def signed(say, body):
        is_bound = "gemini-3" in body["model"] and say.calls
        return replace(say, signature=digest(say.calls[0][1:])) if is_bound else say

    @classmethod
    def check(cls, body):
        sdk_types.check_gemini(body)
        thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
        assert not thinking.keys() >= {"thinkingLevel", "thinkingBudget"}
        assert body["contents"][0]["role"] == "user"
        if "gemini-3.8" in body["model"]:
            assert thinking.get("thinkingLevel", "").upper() != "MINIMAL", "no such level"
            assert thinking.get("thinkingBudget") != 0, "this model only works in thinking mode"
        for content in body["contents"] if "gemini-3" in body["model"] else ():
            for part in content["parts"]:
                if call := part.get("functionCall") or part.get("function_call"):
                    own = digest((call["name"], call["args"]))
                    assert part.get("thoughtSignature") in (own, cls._STAND_IN), (
                        "Function call is missing a valid thought_signature."
                    )
                    break

        def names(content, *keys):
            return [part[key]["name"] for part in content["parts"] for key in keys if key in part]

        waiting = []
        for content in body["contents"]:
            assert content["parts"], "an empty message"
            assert names(content, "function_response", "functionResponse") == waiting
            waiting = names(content, "function_call", "functionCall")
        assert not waiting, f"calls without a result: {waiting}"

    @staticmethod
    def _body(parts, say=None):
        body = {"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0}]}
        if say:
            finish = {"stop": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"}
            body["candidates"][0]["finishReason"] = finish.get(say.finish, say.finish)
            body["usageMetadata"] = {
                "promptTokenCount": say.usage[0],
                "candidatesTokenCount": say.usage[1],
                "totalTokenCount": sum(say.usage),
                "cachedContentTokenCount": say.cached,
            }
        return body

    @staticmethod
    def _calls(say):
        calls = [{"functionCall": {"name": name, "args": args}} for _, name, args in say.calls]
        if calls and say.signature:
            calls[0]["thoughtSignature"] = say.signature
        return calls

    @classmethod
    def whole(cls, say):
        parts = [{"text": say.thinking, "thought": True}] if say.thinking else []
        return cls._body(parts + ([{"text": say.text}] if say.text else []) + cls._calls(say), say)

    @classmethod
    def events(cls, say):
        yield from (sse(cls._body([{"text": p, "thought": True}])) for p in pieces(say.thinking))
        yield from (sse(cls._body([{"text": p}])) for p in pieces(say.text))
        yield sse(cls._body(cls._calls(say) or [{"text": ""}], say))

    @staticmethod
    def error(status, message, code=None):
        return {"error": {"code": status, "message": message, "status": code or "UNKNOWN"}}

    @staticmethod
    def overloaded_event():
        return sse(Gemini.error(503, "Overloaded", "UNAVAILABLE"))
