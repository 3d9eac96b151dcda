"""An agent's options under a name, from which any process can build it."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Generic, Unpack

from andy_engine.events.result import OutputT
from andy_engine.journal.identity import checked_name
from andy_engine.runtime.options import AgentOptions, check_option_names


class AgentDefinition(Generic[OutputT]):
    """An agent's options under a name, so that any process can build the same agent.

        support = AgentDefinition("support", system_prompt="Be kind.", output_type=Verdict)
        container = AndyContainer(agents=[support])
        agent = container.agent(support)
        session = await container.sessions().open("chat-1", agent=support)

    It takes the options of `container.agent`. A session stores only the name, so register the
    definition in every process that may run that session.

    A misspelt option raises TypeError at once. The rest is checked when the container's lifespan is
    entered.
    """

    def __init__(self, name: str, **options: Unpack[AgentOptions[OutputT]]) -> None:
        self.name = checked_name("An agent's name", name)
        """What sessions store, and what another agent's `handoffs` call it."""
        check_option_names(options, AgentOptions.__annotations__)
        self.options: Mapping[str, Any] = MappingProxyType(options)
        """The options as they were given. They cannot be changed."""

    def __repr__(self) -> str:
        return f"AgentDefinition({self.name!r})"


Agents = Iterable[AgentDefinition] | Mapping[str, Mapping[str, Any] | AgentDefinition]


class Definitions:
    """The definitions of one container, by name."""

    def __init__(self, agents: Agents) -> None:
        self._agents = agents if isinstance(agents, Mapping) else _by_name(agents)

    @property
    def names(self) -> list[str]:
        return list(self._agents)

    def is_typed(self, name: str) -> bool:
        return isinstance(self._agents[name], AgentDefinition)

    def options(self, name: str | None) -> Mapping[str, Any]:
        if name is not None and name not in self._agents:
            raise ValueError(
                f"No agent is defined as {name!r}. Register it with AndyContainer(agents=...); "
                f"this container has: {', '.join(self._agents) or 'none'}."
            )
        found = {} if name is None else self._agents[name]
        return found.options if isinstance(found, AgentDefinition) else found

    def name_of(self, agent: AgentDefinition | str | None) -> str | None:
        """Raises ValueError unless another process could rebuild `agent` from that name."""
        if not isinstance(agent, AgentDefinition):
            self.options(agent)
            return agent
        if _without_code(self.options(agent.name)) != _without_code(agent.options):
            raise ValueError(
                f"The container has another definition called {agent.name!r}. Give this one a "
                "name of its own, and register it with AndyContainer(agents=...)."
            )
        return agent.name


def _by_name(agents: Iterable[AgentDefinition]) -> dict[str, AgentDefinition]:
    found: dict[str, AgentDefinition] = {}
    for agent in [agents] if isinstance(agents, AgentDefinition) else agents:
        if not isinstance(agent, AgentDefinition):
            raise TypeError("agents takes a list of AgentDefinition, or a dict of options by name.")
        if found.setdefault(agent.name, agent) is not agent:
            raise ValueError(f"Two agents are defined as {agent.name!r}. Rename one.")
    return found


def _without_code(options: Mapping[str, Any]) -> dict[str, object]:
    plain = {name: isinstance(value, str | int) and value for name, value in options.items()}
    return plain | {"output_type": repr(options.get("output_type"))}
