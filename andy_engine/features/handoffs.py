"""Handoffs: a tool for each agent that may take the conversation over, and the change itself."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

from andy_engine.journal.entries import HandedOff
from andy_engine.runtime.hooks import Feature
from andy_engine.runtime.options import Options, Setup, combined
from andy_engine.runtime.run import Run, run_of
from andy_engine.runtime.scoping import evaluate_prompt, prepare_models
from andy_tools.context import ToolContext
from andy_tools.permissions.rules import restrictions_of
from andy_tools.results import ToolError
from andy_tools.support.logs import log
from andy_tools.tool import Tool

# These belong to the run, so they stay those of the agent that the host chose.
OF_THE_RUN = (
    *("max_turns", "continuation_policy", "budget", "run_scope", "max_tool_result_chars"),
    *("working_directory", "approval_timeout", "max_wakes", "enable_background"),
    *("registry", "executor", "clock"),
)
_OF_THE_MODEL = ("llm", "fallbacks", "summarizer")


class Handoffs(Feature):
    is_optional = True

    def __init__(self, targets: Mapping[str, str], set_up: Callable[[str], Setup | None]) -> None:
        """`targets` has each one's description. `set_up` gives None for a name that is unknown."""
        self._tools = [_transfer(name, description) for name, description in targets.items()]
        self._set_up = set_up
        self.tool_names = [tool.name for tool in self._tools]
        if len({*self.tool_names}) < len(targets):
            raise ValueError("Two names in handoffs differ only in what a tool's name cannot hold.")
        self.between_rounds = self._change_over

    def tools(self) -> Sequence[Tool]:
        return self._tools

    async def _change_over(self, run: Run) -> None:
        first: Setup = run.info.scratch.setdefault(Handoffs, run.setup)
        name = run.conversation.holder(run.options.agent)
        if name == run.info.agent:
            return
        setup = first
        if name is not None and name != run.options.agent:
            if (own := self._set_up(name)) is None:
                log(logging.WARNING, "handoff_dropped", agent=name, reason="it is not defined")
                name = run.state.agent = run.options.agent
                run.conversation.handoff = None
            else:
                setup = _within(first, own)
        await _take_over(run, name, setup)


async def _take_over(run: Run, name: str | None, setup: Setup) -> None:
    await prepare_models(run, setup.options)
    run.setup, run.info, run.output_ceiling = setup, replace(run.info, agent=name), None
    if run.is_live:  # else it only stands for the conversation, as beside a side question
        await run.commit()
        await evaluate_prompt(run)
    run.refresh()


def _within(first: Setup, own: Setup) -> Setup:
    """The agent `own`, under the limits and the permissions of the run's first."""
    shares_model = first.has_scopes_model and own.wiring.has_default_model
    given: Mapping[str, Any] = first.options
    kept = {name: given[name] for name in OF_THE_RUN + _OF_THE_MODEL * shares_model}
    narrower = own.options["permissions"] and restrictions_of(own.options["permissions"])
    kept["permissions"] = combined(first.options["permissions"], narrower)
    return replace(
        first,
        options=cast(Options, {**own.options, **kept}),
        features=own.features,
        reserved_names=(*first.reserved_names, *own.reserved_names),
        has_scopes_model=shares_model,
    )


@lru_cache(maxsize=1024)
def _transfer(agent: str, description: str) -> Tool:
    async def transfer(context: ToolContext, **_: Any) -> str:
        run = run_of(context)
        earlier = run.conversation.handoff
        if earlier is None or earlier.call_key not in run.conversation.calls.round:
            run.record(HandedOff(context.call_key, run.info.agent, agent, run.options.agent))
        elif earlier.call_key != context.call_key:
            raise ToolError(f"The conversation has already been handed to {earlier.to}.")
        return f"The conversation has been handed to {agent}. You are now that agent: carry on."

    return Tool(
        transfer,
        name=f"transfer_to_{re.sub('[^A-Za-z0-9_-]', '_', agent)}"[:64],
        description=f"Hand the conversation over to the agent {agent}. {description}".strip(),
        effect="read",
        parameters={"properties": {}},
    )
