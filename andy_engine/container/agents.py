"""From a host's options and a container's parts to an agent."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dependency_injector import providers

from andy_engine.agent import SimpleAgent, setup_of
from andy_engine.container.closers import Closers
from andy_engine.container.sharing import value_of
from andy_engine.delegation.tools import Delegation
from andy_engine.events.types import Event
from andy_engine.features.standard import set_up
from andy_engine.llm.config import fingerprint
from andy_engine.llm.pool import NoModelError, ProviderPool
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.retry import RetryPolicy
from andy_engine.llm.unchosen import NoModel
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.definition import AgentDefinition, Definitions
from andy_engine.runtime.hooks import Feature
from andy_engine.runtime.ledger import Ledger
from andy_engine.runtime.options import (
    AgentOptions,
    Setup,
    Wiring,
    check_option_names,
    completed,
)
from andy_engine.runtime.run_scope import ScopeFunction
from andy_engine.runtime.tool_offer import ToolOffer
from andy_engine.settings import Settings, instances_of
from andy_engine.stores.budgets import Books
from andy_tools.executor import ToolExecutor
from andy_tools.lifecycle import Toolset
from andy_tools.registry import ToolRegistry
from andy_tools.support.clock import Clock


def retry_of(settings: Settings) -> RetryPolicy:
    return RetryPolicy(settings.max_retries, settings.retry_base_delay, settings.retry_max_delay)


@dataclass(eq=False, repr=False)
class AgentBuilder:
    """It calls the container's providers for each agent, so that it sees their overrides."""

    first_settings: Settings
    closers: Closers
    current_settings: Callable[[], Settings]
    default_llm: Callable[[], LlmProvider]
    pool: Callable[[], ProviderPool]
    registry: Callable[[], ToolRegistry]
    executor: Callable[[], ToolExecutor]
    clock: Callable[[], Clock]
    delegation: Callable[[], Delegation]
    definitions: Callable[[], Definitions]
    run_scope: Callable[[], ScopeFunction | None]
    books: Callable[[], Books]
    listeners: Callable[[], Iterable[Callable[[Event], object]]]
    tools: Callable[[], Iterable[object]]

    def agent(
        self, definition: AgentDefinition | str | None = None, /, **given: Any
    ) -> SimpleAgent:
        name = definition.name if isinstance(definition, AgentDefinition) else definition
        if isinstance(definition, AgentDefinition):
            given = {**definition.options, **given}
        elif definition is not None:
            given = {**self.definitions().options(definition), **given}
        agent: SimpleAgent = SimpleAgent(**self._wired(given, name))
        for listener in value_of(self.listeners):
            agent.events.subscribe(listener)
        return agent

    def set_up(self, factory: providers.Factory[SimpleAgent], given: Mapping[str, Any]) -> Setup:
        """For a session. It builds an agent only if the host has changed the `factory`."""
        if not (factory.overridden or factory.kwargs):
            return set_up(completed(**self._wired(given, None)))
        if (setup := setup_of(factory(**given))).wiring.books is None:
            setup.wiring = Wiring(self.pool(), self)
            scope = setup.options["run_scope"] or self.run_scope()
            setup.options = setup.options | {"run_scope": scope}
        return setup

    def check_definitions(self, factory: providers.Factory[SimpleAgent]) -> None:
        """A dict may lean on a model or tool that comes later, so only its names are checked."""
        for name in (definitions := self.definitions()).names:
            try:
                if definitions.is_typed(name):
                    ToolOffer(self.set_up(factory, definitions.options(name)), None)
                elif not factory.overridden:
                    check_option_names(definitions.options(name), AgentOptions.__annotations__)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"The definition {name!r} is wrong: {error}") from None

    def ledger(self, budget: Budget) -> Ledger:
        return self.books().ledger(budget)

    def _wired(self, given: Mapping[str, Any], definition: str | None) -> dict[str, Any]:
        check_option_names(given, AgentOptions.__annotations__)
        options, settings, pool = dict(given), self._settings(), self.pool()
        model, thinking = options.pop("model", None), options.pop("thinking", None)
        summarizer = options.pop("summarizer", None)
        is_delegating = options.pop("enable_delegation", False)
        handoffs, _ = options.pop("handoffs", None), options.pop("description", None)
        scope = options.setdefault("run_scope", self.run_scope())
        llm = self._default_llm(scope) if model is None else pool.get(model)
        if thinking is not None and (model is not None or (pool.default and llm is pool.get())):
            llm = pool.get(model, thinking)
        wired: dict[str, Any] = {
            "llm": llm,
            "registry": self.registry(),
            "executor": self.executor(),
            "working_directory": settings.working_directory,
            "fallbacks": pool.fallbacks_for(llm),
            "retry": retry_of(settings),
            "summarizer": pool.summarizer_for(llm, summarizer),
            "clock": self.clock(),
            "delegation": self.delegation() if is_delegating else None,
            "_wiring": Wiring(
                pool,
                self,
                definition,
                summarizer,
                model is None,
                self._handoffs(handoffs) if handoffs else None,
            ),
            **options,
        }
        if not self.closers.is_open and (
            settings.mcp_config or settings.plugins or settings.skills or self._has_toolsets
        ):
            warnings.warn(
                "Toolsets, MCP servers, plugins and skills are offered only inside `async with "
                "container.lifespan()`, which has not been entered.",
                stacklevel=3,
            )
        if settings.project_instructions:
            from andy_engine.container.instructions import with_instructions

            prompt, folder = wired.get("system_prompt") or "", wired["working_directory"] or "."
            wired["system_prompt"] = with_instructions(prompt, Path(folder), wired["executor"])
        return wired

    def _handoffs(self, names: Sequence[str]) -> Feature:
        from andy_engine.features.handoffs import Handoffs

        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise TypeError("handoffs must be a list of the names of definitions.")
        definitions = self.definitions()

        def set_up_named(name: str) -> Setup | None:
            if name not in definitions.names:
                return None
            return set_up(completed(**self._wired(definitions.options(name), name)))

        targets = {name: definitions.options(name).get("description", "") for name in names}
        return Handoffs(targets, set_up_named)

    @cached_property
    def _has_toolsets(self) -> bool:
        return any(isinstance(each, Toolset) for each in value_of(self.tools))

    def _default_llm(self, scope: ScopeFunction | None) -> LlmProvider:
        try:
            return value_of(self.default_llm)
        except NoModelError:
            if scope is None:
                raise
            return NoModel()

    def _settings(self) -> Settings:
        settings, first = self.current_settings(), self.first_settings
        if settings is not first and _models(settings) != _models(first):
            raise ValueError(
                "The container's settings provider gave another model or key than it first did, "
                "but the container keeps the first. Give it one Settings, and choose each "
                "tenant's model with run_scope and RunScope(model=...)."
            )
        return settings


def _models(settings: Settings) -> list[object]:
    return [settings.model, *map(fingerprint, instances_of(settings).values())]
