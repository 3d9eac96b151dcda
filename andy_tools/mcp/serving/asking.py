"""Asking the person behind an MCP client, on either generation of the protocol."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from andy_tools.calls import CallDeferred, Invocation, Refuse
from andy_tools.mcp import sdk
from andy_tools.permissions.gate import NEEDS_APPROVAL
from andy_tools.prompts import PermissionRequest, Question
from andy_tools.support.text import one_line

types = sdk.types
_ANSWERS = TypeAdapter(dict[str, types.ElicitResult])
_NO_FIELDS = {"type": "object", "properties": {}}


class Asker:
    """On 2026-07-28 the call ends with its question, and the client sends it again with answers."""

    def __init__(
        self,
        request: sdk.ServerRequestContext[Any, Any],
        params: types.CallToolRequestParams,
        *,
        can_repeat: bool,
        may_approve_all: bool,
    ) -> None:
        self._session, self._request_id = request.session, request.request_id
        self._is_modern = request.protocol_version in sdk.MODERN_PROTOCOL_VERSIONS
        self._call = to_json([params.name, params.arguments]).decode()
        self._can_repeat = can_repeat
        self._may_approve_all = may_approve_all
        self._unanswered: dict[str, Any] = {}
        # The state holds only the client's own earlier answers, so it needs no seal.
        self._answers: dict[str, types.ElicitResult] = {}
        with suppress(ValueError):
            self._answers = _ANSWERS.validate_json(params.request_state or "{}")
        given = (params.input_responses or {}).items()
        self._answers |= {k: v for k, v in given if isinstance(v, types.ElicitResult)}

    async def confirm(self, call: Invocation) -> Refuse | None:
        return await self._confirm(call.name, call.given, ())

    async def prompt(self, asked: PermissionRequest | Question) -> str | Refuse:
        if isinstance(asked, Question):
            return await self._question(asked)
        is_own_choice = asked.reasons == (f"{asked.tool}: {NEEDS_APPROVAL}",)
        if not (is_own_choice or self._may_approve_all):
            return Refuse(f"Only the server's host can allow this: {'; '.join(asked.reasons)}.")
        reasons = () if is_own_choice else asked.reasons
        return await self._confirm(asked.tool, asked.arguments, reasons) or "once"

    def input_required(self) -> types.InputRequiredResult:
        state = _ANSWERS.dump_json(self._answers, by_alias=True).decode()
        return types.InputRequiredResult(input_requests=self._unanswered, request_state=state)

    async def _confirm(
        self, tool: str, arguments: Mapping[str, Any], reasons: tuple[str, ...]
    ) -> Refuse | None:
        texts = {name: to_json(value, fallback=str).decode() for name, value in arguments.items()}
        shown = ", ".join(f"{one_line(k, 100)}={one_line(v, 1000)}" for k, v in texts.items())
        answer = await self._ask("\n".join([f"Run {tool}({shown})?", *reasons]), _NO_FIELDS)
        if answer is None:
            return Refuse("it needs confirmation, and this client cannot ask for one.")
        return None if answer.action == "accept" else Refuse("it was not confirmed.")

    async def _question(self, question: Question) -> str | Refuse:
        if self._is_modern and not self._can_repeat:
            return Refuse("Asking now would mean running the call twice.")
        text = question.text + "".join(f"\n- {option}" for option in question.options)
        plain = {
            "type": "object",
            "properties": {"answer": {"type": "string"}},
            "required": ["answer"],
        }
        answer = await self._ask(text, question.form or plain)
        if answer is None or answer.action != "accept":
            return Refuse("This client cannot ask." if answer is None else "")
        content = answer.content or {}
        return to_json(content).decode() if question.form else str(content.get("answer", ""))

    async def _ask(self, text: str, form: Mapping[str, Any]) -> types.ElicitResult | None:
        offered = self._session.client_capabilities
        if offered is None or offered.elicitation is None:
            return None
        key = hashlib.sha256(f"{self._call}{text}".encode()).hexdigest()[:24]
        if key not in self._answers and self._is_modern:
            params = types.ElicitRequestFormParams(message=text, requested_schema=dict(form))
            self._unanswered[key] = types.ElicitRequest(params=params)
            raise CallDeferred
        if key not in self._answers:
            self._answers[key] = await self._session.elicit_form(text, dict(form), self._request_id)
        return self._answers[key]
