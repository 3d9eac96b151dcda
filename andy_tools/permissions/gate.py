"""The one gate: rules first, then a person if there is one to ask."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from andy_tools.calls import Invocation, Refuse, resolved
from andy_tools.context import ToolContext, state_of
from andy_tools.permissions.grants import GrantStore
from andy_tools.permissions.rules import Permissions, Rule, parse_rule
from andy_tools.permissions.rulings import Ruling
from andy_tools.prompts import ALLOWING_ANSWERS, PermissionRequest, Prompt, Reviewer
from andy_tools.support.globs import has_wildcard
from andy_tools.support.logs import log_failure
from andy_tools.tool import Tool

if TYPE_CHECKING:
    from andy_tools.permissions.clearance import Clearance

NEEDS_APPROVAL = "it always needs a person's approval"
_MAX_REASONS_SHOWN = 5


class Gate:
    def __init__(self, grants: GrantStore, reviewer: Reviewer | None, has_person: bool) -> None:
        self._grants = grants
        self._reviewer = reviewer
        self._has_person = has_person
        """The host gave a prompt. A session's pause, or an MCP client's word, is not one."""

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
            clearance = await asyncio.to_thread(
                self.clearance, call.tool, call.context, permissions, call.arguments
            )
            state_of(call.context).clearance = clearance
            rulings += clearance.rulings
        elif call.tool.true_name is not None and not rulings:
            rulings = await self._judge_foreign(call, permissions)
        elif _needs_its_name(call.tool) and not (self._has_person or _denials(rulings)):
            is_named = _is_allowed(call.tool, (*permissions.ask, *permissions.allow))
            rulings += [] if is_named else [_destructive(call.tool)]
        return rulings

    async def _judge_foreign(self, call: Invocation, permissions: Permissions) -> list[Ruling]:
        if _is_allowed(call.tool, permissions.allow):
            return []
        folder = call.context.working_directory.resolve()
        granted = await asyncio.to_thread(self._grants.of(call.context.owner).load, folder)
        if _is_allowed(call.tool, granted.allow):
            return []
        if not _needs_its_name(call.tool):
            return [Ruling("ask", call.name, "no rule allows it", call.name, True)]
        if self._has_person:  # the hint means only that the tool does more than add
            return [Ruling("ask", call.name, "it may change or delete things", call.name, True)]
        return [_destructive(call.tool)]

    def clearance(
        self,
        tool: Tool,
        context: ToolContext,
        permissions: Permissions,
        arguments: Mapping[str, Any],
    ) -> "Clearance":
        from andy_tools.permissions.clearance import Clearance
        from andy_tools.permissions.policy import Policy

        assert tool.accesses is not None
        folder, grants = context.working_directory.resolve(), self._grants.of(context.owner)
        policy = Policy(tool.name, permissions, folder, grants.load(folder), grants.directory)
        return Clearance(policy, tool.accesses(arguments))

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
        elif answer == "always-prefix" and request.prefix_rules:
            await asyncio.to_thread(grants.add, folder, allow=request.prefix_rules)
        elif answer == "trust" and request.can_trust:
            await asyncio.to_thread(grants.add, folder, trusted=True)
        if answer in ALLOWING_ANSWERS:
            return None
        return f"the user declined. {answer.reason if isinstance(answer, Refuse) else ''}".strip()


def _request(call: Invocation, rulings: Sequence[Ruling]) -> PermissionRequest:
    folder, clearance = call.context.working_directory.resolve(), state_of(call.context).clearance
    exact = [ruling.rule if ruling.can_remember else None for ruling in rulings]
    widened = [ruling.prefix or rule for ruling, rule in zip(rulings, exact, strict=True)]
    return PermissionRequest(
        tool=call.name,
        arguments=call.given,
        reasons=tuple(map(str, rulings)),
        always_rules=_all_or_none(exact),
        prefix_rules=_all_or_none(widened) if widened != exact else (),
        can_trust=clearance is not None
        and not clearance.policy.is_trusted
        and folder != folder.parent,
        context=call.context,
    )


def _all_or_none(rules: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, rules))) if all(rules) else ()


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
    is_own = tool.accesses is None and tool.true_name is None
    is_guarded = is_own and tool.effect == "destructive"
    if is_guarded and not (rulings or _is_allowed(tool, permissions.allow)):
        rulings.append(_destructive(tool))
    return rulings


def _destructive(tool: Tool) -> Ruling:
    return Ruling("deny", tool.name, "it is destructive", tool.name)


def _needs_its_name(tool: Tool) -> bool:
    """A pattern never covers another party's destructive tool."""
    return tool.true_name is not None and tool.effect == "destructive"


def _is_allowed(tool: Tool, rules: Sequence[str]) -> bool:
    return any(
        _is_exact(rule, tool) if _needs_its_name(tool) else rule.names(*_names(tool))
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
