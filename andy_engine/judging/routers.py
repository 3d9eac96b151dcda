"""Hooks that choose. All fail open: when the judge fails or is unsure, nothing changes."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from andy_engine.features.names import ENGINE_NAMES
from andy_engine.journal.messages import AssistantMessage
from andy_engine.judging.judge import Judge
from andy_engine.judging.questions import Choice
from andy_engine.judging.situation import user_request
from andy_engine.llm.provider import LlmProvider, ModelRequest
from andy_engine.runtime.hooks import Hooks, RunInfo
from andy_engine.runtime.run import current_run
from andy_tools.calls import Invocation
from andy_tools.skills.library import TOOL_NAME, Skills, describe
from andy_tools.support.text import one_line
from andy_tools.tool import Tool


def tool_relevance(judge: Judge) -> Hooks:
    """Return hooks that leave out of a request the tools that the user clearly does not need.

    This saves tokens and forbids nothing. If the judge fails or is unsure, a tool stays.
    """
    unneeded_by = partial(_unneeded, judge, "tool")

    async def narrow(request: ModelRequest, run: RunInfo) -> ModelRequest | None:
        replies = (m for m in request.messages if isinstance(m, AssistantMessage))
        used = {call.name for reply in replies for call in reply.tool_calls}
        offered = {t.name: t.description for t in request.tools if t.name not in ENGINE_NAMES}
        unneeded = await unneeded_by(run, offered) - used
        return replace(request, tools=tuple(t for t in request.tools if t.name not in unneeded))

    return Hooks(before_model=narrow)


def skill_relevance(judge: Judge, skills: Skills) -> Hooks:
    """Return hooks that leave out of the catalogue the skills that are clearly not needed.

    If the judge fails or is unsure, a skill stays.
    """
    unneeded_by = partial(_unneeded, judge, "skill")

    async def narrow(request: ModelRequest, run: RunInfo) -> ModelRequest | None:
        if not any(tool.name == TOOL_NAME for tool in request.tools):
            return None
        unneeded = await unneeded_by(run, {s.name: s.description for s in skills if s.for_model})
        text = describe([s for s in skills if s.for_model and s.name not in unneeded])
        tools = (
            _described(t, text or "No skill applies.") if t.name == TOOL_NAME else t
            for t in request.tools
        )
        return replace(request, tools=tuple(tools)) if unneeded else None

    return Hooks(before_model=narrow)


def agent_router(judge: Judge) -> Hooks:
    """Return hooks that choose a sub-agent's type when its parent names none.

    If the judge fails or is unsure, the call is left as it is.
    """

    async def choose(call: Invocation) -> Mapping[str, Any] | None:
        run = current_run()
        if call.name != "agent" or "type" in call.given or run is None:
            return None
        known = (getattr(feature, "types", None) for feature in run.setup.features)
        types = next(filter(None, known), {"general": None})
        options = {name: getattr(kind, "description", "") for name, kind in types.items()}
        answer = await judge.ask(
            call.arguments["task"], Choice("Who should do this task?", options)
        )
        return {**call.arguments, "type": answer.choice} if answer.band == "yes" else None

    return Hooks(before_tool=choose)


def model_router(judge: Judge, routes: Mapping[str, LlmProvider]) -> Hooks:
    """Return hooks that choose each run's model from `routes`.

    Each key of `routes` says what its model is for. If the judge fails or is unsure, the agent
    keeps its own model.
    """
    options = {str(number): use for number, use in enumerate(routes, 1)}
    question = Choice("Which model suits this request?", options)

    async def choose(request: ModelRequest, info: RunInfo) -> None:
        run = current_run()
        if run is None or choose in info.scratch or run.parent or request.purpose != "turn":
            return
        info.scratch[choose] = True
        if (answer := await judge.ask(user_request(), question)).band == "yes" and answer.choice:
            chosen = routes[options[answer.choice]]
            run.providers[:] = [chosen, *(other for other in run.providers if other is not chosen)]

    return Hooks(before_model=choose)


async def _unneeded(
    judge: Judge, kind: str, run: RunInfo, described: Mapping[str, str]
) -> set[str]:
    """Asked once for each thing that the user says, so that the prompt cache survives a run."""
    if described and (key := (judge, kind, request := user_request())) not in run.scratch:
        questions = {
            name: f"Might the request need the {kind} {name}? {one_line(text, 300)}"
            for name, text in described.items()
        }
        answers = await judge.ask_all({"user_request": request}, questions)
        run.scratch[key] = {name for name, answer in answers.items() if answer.band == "no"}
    return run.scratch[key] if described else set()


def _described(tool: Tool, description: str) -> Tool:
    changed = copy(tool)
    changed.description = description
    vars(changed).pop("declaration", None)
    return changed
