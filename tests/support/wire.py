"""One scripted reply, written in each vendor's wire format, and each vendor's pairing rules."""

import json
from dataclasses import dataclass, field


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # (id, name, arguments as a dict or as raw text)
    finish: str = "stop"  # stop, length or filter
    thinking: str = ""
    signature: str = ""
    usage: tuple | None = (11, 7)  # input, output
    cached: int = 0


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


class OpenAI:
    @staticmethod
    def check(body):
        messages = body["messages"]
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


class Anthropic:
    @staticmethod
    def check(body):
        contents = [m["content"] for m in body["messages"]]
        assert all(contents), "an empty message"
        blocks = [content if isinstance(content, list) else [] for content in contents]
        assert all(
            isinstance(b["input"], dict) for bs in blocks for b in bs if b["type"] == "tool_use"
        )
        assert body["max_tokens"] > body.get("thinking", {}).get("budget_tokens", 0)
        require_paired(
            (
                [b["id"] for b in bs if b["type"] == "tool_use"],
                [b["tool_use_id"] for b in bs if b["type"] == "tool_result"],
            )
            for bs in blocks
        )

    @staticmethod
    def whole(say):
        content = []
        if say.thinking:
            content.append(
                {"type": "thinking", "thinking": say.thinking, "signature": say.signature}
            )
            content.append({"type": "redacted_thinking", "data": f"redacted-{say.signature}"})
        if say.text:
            content.append({"type": "text", "text": say.text})
        content += [{"type": "tool_use", "id": id, "name": n, "input": a} for id, n, a in say.calls]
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
        return head | {"content": content, "stop_reason": finish[say.finish], "usage": usage}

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
                deltas.append({"type": "signature_delta", "signature": say.signature})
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


class Gemini:
    @staticmethod
    def check(body):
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
            body["candidates"][0]["finishReason"] = finish[say.finish]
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
