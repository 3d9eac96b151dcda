"""New models, agent types and reviewer for a container that is running."""

from typing import Any

from dependency_injector import providers

from andy_engine.container import wiring
from andy_engine.container.agents import AgentBuilder
from andy_engine.container.sharing import Shared
from andy_engine.llm.config import instance_key
from andy_engine.runtime.definition import Definitions
from andy_engine.settings import Settings, instances_of, with_models_of
from andy_tools.executor import add_secrets


async def reconfigure(
    shared: Shared, source: providers.Provider[Settings], definitions: Definitions, given: Settings
) -> None:
    if not isinstance(given, Settings):
        raise TypeError(f"reconfigure takes a Settings, not {type(given).__name__}.")
    settings = with_models_of(given, before := source())
    _check_definitions(definitions, instances_of(before).keys() - instances_of(settings).keys())
    _provide(source, settings)
    for executor in shared.built_by(wiring.build_executor):
        add_secrets(executor, wiring.secrets_in(settings))
    for builder in shared.built_by(AgentBuilder, source):
        builder.first_settings = settings
    for pool in (pools := shared.built_by(wiring.build_pool, source)):
        wiring.fill_pool(pool, settings)
    shared.forget(wiring.build_delegation)
    for pool in pools:  # nothing above waits, so no run starts on half of the change
        await pool.load_facts()


def _check_definitions(definitions: Definitions, removed: set[str]) -> None:
    for name in definitions.names:
        for model in map(definitions.options(name).get, ("model", "summarizer")):
            if isinstance(model, str) and instance_key(model) in removed:
                raise ValueError(
                    f"The definition {name!r} uses the model {model!r}, which the new settings "
                    "lack. Keep that instance."
                )


def _provide(source: providers.Provider[Any], settings: Settings) -> None:
    """An override would have every part built anew, so the provider itself gets the value."""
    while source.last_overriding is not None:
        source = source.last_overriding
    if isinstance(source, providers.Object):
        source.set_provides(settings)
    elif isinstance(source, providers.Singleton | providers.ThreadSafeSingleton):
        source.set_provides(lambda *_, **__: settings)
        source.reset()
    else:
        raise TypeError(
            f"The container's settings come from a {type(source).__name__}, which may give other "
            "settings each time. To reconfigure it, give it one Settings or a Singleton."
        )
