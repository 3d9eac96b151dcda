"""The one gate: rules first, then a person if there is one to ask."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from andy_tools.calls import Invocation, Refuse, resolved
from andy_tools.context import state_of
from andy_tools.permissions.grants import GrantStore
from andy_tools.permissions.rules import Permissions, Rule, parse_rule
from andy_tools.permissions.rulings import Ruling
from andy_tools.prompts import PermissionRequest, Prompt, Reviewer
from andy_tools.support.globs import has_wildcard
from andy_tools.support.logs import log_failure
from andy_tools.tool import Tool

if TYPE_CHECKING:
    from andy_tools.permissions.clearance import Clearance

NEEDS_APPROVAL = "it always needs a person's approval"
_MAX_REASONS_SHOWN = 5


class Gate:
    def __init__(self, grants: GrantStore, reviewer: Reviewer | None) -> None:
        self._grants = grants
        self._reviewer = reviewer

    async def refusal(
        self, call: Invocation, permissions: Permissions, prompt: Prompt | None, turn: asyncio.Lock
    ) -> str | None:
        """Why the call may not run, or None. `turn` keeps one run's prompts from overlapping."""
        rulings = await self._judge(call, permissions)
        if not rulings:
            return None
        if permissions.edit_mode == "auto" and all(r.is_confined for r in rulings):
            if isinstance(verdict := await self._review(call, rulings), Refuse):
                return f"the reviewer declined. {verdict.reason}".strip()
            if verdict is True:
                return None
        if prompt is not None and not _denials(rulings):
            async with turn:
                rulings = await self._judge(call, permissions)  # an earlier answer may cover it
                if rulings and not _denials(rulings):
                    return await self._ask(call, rulings, prompt)
        if not rulings:
            return None
        if denials := _denials(rulings):
            return f"{_listed(denials)}.{_advice(denials)}"
        return (
            f"it needs approval, and there is nobody to ask. {_listed(rulings)}.{_advice(rulings)}"
        )

    async def _judge(self, call: Invocation, permissions: Permissions) -> list[Ruling]:
        rulings, state_of(call.context).clearance = _by_name(call.tool, permissions), None
        if call.tool.accesses is not None and not _denials(rulings):
            clearance = await asyncio.to_thread(self._clearance, call, permissions)
            state_of(call.context).clearance = clearance
            rulings += clearance.rulings
        elif call.tool.true_name is not None and not rulings:
            rulings = await self._judge_foreign(call, permissions)
        return rulings

    async def _judge_foreign(self, call: Invocation, permissions: Permissions) -> list[Ruling]:
        if _is_allowed(call.tool, permissions.allow):
            return []
        folder = call.context.working_directory.resolve()
        granted = await asyncio.to_thread(self._grants.of(call.context.owner).load, folder)
        if _is_allowed(call.tool, granted.allow):
            return []
        return [Ruling("ask", call.name, "no rule allows it", call.name, True)]

    def _clearance(self, call: Invocation, permissions: Permissions) -> "Clearance":
        from andy_tools.permissions.clearance import Clearance
        from andy_tools.permissions.policy import Policy

        assert call.tool.accesses is not None
        folder = call.context.working_directory.resolve()
        grants = self._grants.of(call.context.owner)
        policy = Policy(call.name, permissions, folder, grants.load(folder), grants.directory)
        return Clearance(policy, call.tool.accesses(call.arguments))

    async def _review(self, call: Invocation, rulings: Sequence[Ruling]) -> bool | Refuse:
        try:
            return self._reviewer is not None and await resolved(
                self._reviewer(_request(call, rulings))
            )
        except Exception as error:
            log_failure("reviewer_raised", error)
            return False

    async def _ask(self, call: Invocation, rulings: Sequence[Ruling], prompt: Prompt) -> str | None:
        folder, request = call.context.working_directory.resolve(), _request(call, rulings)
        try:
            answer = await resolved(prompt(request))
        except Exception as error:  # a prompt that breaks has approved nothing
            log_failure("prompt_raised", error)
            return f"asking for approval failed with {type(error).__name__}."
        grants = self._grants.of(call.context.owner)
        if answer == "always" and request.always_rules:
            await asyncio.to_thread(grants.add, folder, allow=request.always_rules)
        elif answer == "trust" and request.can_trust:
            await asyncio.to_thread(grants.add, folder, trusted=True)
        if answer in ("once", "always", "trust"):
            return None
        return f"the user declined. {answer.reason if isinstance(answer, Refuse) else ''}".strip()


def _request(call: Invocation, rulings: Sequence[Ruling]) -> PermissionRequest:
    folder, clearance = call.context.working_directory.resolve(), state_of(call.context).clearance
    rules = tuple(dict.fromkeys(ruling.rule or "" for ruling in rulings))
    return PermissionRequest(
        tool=call.name,
        arguments=call.given,
        reasons=tuple(map(str, rulings)),
        always_rules=rules if all(ruling.can_remember for ruling in rulings) else (),
        can_trust=clearance is not None
        and not clearance.policy.is_trusted
        and folder != folder.parent,
        context=call.context,
    )


def _by_name(tool: Tool, permissions: Permissions) -> list[Ruling]:
    rulings = []
    for text in (*permissions.deny, *permissions.ask):
        rule = parse_rule(text)
        # A host's tool has no subject to match, so a rule that names it covers all its calls.
        is_whole = rule.subject is None or (tool.accesses is None and _is_exact(rule, tool))
        if is_whole and rule.names(tool.plain_name, *_names(tool)):
            cause = f"the rule {text} covers it"
            rulings.append(Ruling("deny" if text in permissions.deny else "ask", tool.name, cause))
    if tool.needs_approval:
        rulings.append(Ruling("ask", tool.name, NEEDS_APPROVAL))
    if tool.uses_network and not permissions.network:
        rulings.append(Ruling("deny", tool.name, "the network is switched off"))
    if tool.effect == "destructive" and tool.accesses is None and not _denials(rulings):
        is_asked = bool(rulings) if tool.true_name is None else _is_allowed(tool, permissions.ask)
        if not (is_asked or _is_allowed(tool, permissions.allow)):
            rulings.append(Ruling("deny", tool.name, "it is destructive", tool.name))
    return rulings


def _is_allowed(tool: Tool, rules: Sequence[str]) -> bool:
    """A pattern never covers another party's destructive tool."""
    must_be_named = tool.true_name is not None and tool.effect == "destructive"
    return any(
        _is_exact(rule, tool) if must_be_named else rule.names(*_names(tool))
        for rule in map(parse_rule, rules)
        if rule.subject is None
    )


def _is_exact(rule: Rule, tool: Tool) -> bool:
    return not has_wildcard(rule.tool) and rule.names(*_names(tool))


def _names(tool: Tool) -> tuple[str, ...]:
    return (tool.name,) if tool.true_name is None else (tool.name, tool.true_name)


def _denials(rulings: Sequence[Ruling]) -> list[Ruling]:
    return [ruling for ruling in rulings if ruling.verdict == "deny"]


def _listed(rulings: Sequence[Ruling]) -> str:
    return "; ".join(map(str, rulings[:_MAX_REASONS_SHOWN]))


def _advice(rulings: Sequence[Ruling]) -> str:
    rules = list(dict.fromkeys(ruling.rule for ruling in rulings))[:_MAX_REASONS_SHOWN]
    return "" if None in rules else f" The host can allow it with Permissions(allow={rules!r})."
