"""The kinds of child that a parent can start."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field

from andy_engine.llm.config import instance_key
from andy_tools.support.text import one_line
from andy_tools.tool import VALID_NAME


class AgentType(BaseModel):
    """One kind of sub-agent that a model can start. Name it in `Settings(agent_types=...)`.

    A type with the name "general", "explorer" or "planner" changes only the fields that it sets of
    that shipped type.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    description: str = ""
    """What the type is for. The parent's model chooses by it, so a new type needs one."""
    briefing: str = ""
    """Instructions for the sub-agent, which follow its parent's system prompt."""
    model: str | None = None
    """The name of a model instance. By default it has its parent's model."""
    tools: list[str] | None = None
    """Its tools, by name or pattern. By default its parent's. List "agent" to let it delegate."""
    read_only: bool = False
    """Whether it is kept to the tools whose effect is `read`."""
    max_turns: int | None = Field(default=None, gt=0)
    """The most model requests in one of its runs. By default it has its parent's limits."""


_SHIPPED = {
    "general": {"description": "Carries out a self-contained task with your tools."},
    "explorer": {
        "description": "Searches and reads to answer a question. It changes nothing.",
        "briefing": "Find the answer by reading. Say where you found each fact, and what you "
        "looked for and did not find.",
        "read_only": True,
    },
    "planner": {
        "description": "Studies a problem and returns a plan. It changes nothing.",
        "briefing": "Read what the task touches, then report a numbered plan that someone else "
        "can follow: what to change, where, in what order, and how to check it.",
        "read_only": True,
    },
}


def with_shipped(own: Mapping[str, AgentType]) -> dict[str, AgentType]:
    """A type with a shipped name changes only the fields that it sets."""
    types = {name: AgentType.model_validate(fields) for name, fields in _SHIPPED.items()}
    for name, given in own.items():
        known = types.get(key := instance_key(name), AgentType())
        types[key] = known.model_copy(update=given.model_dump(exclude_unset=True))
        if not VALID_NAME.fullmatch(name):
            raise ValueError(f"the type {name[:80]!r} needs a name of letters, digits and `_`")
        if not types[key].description:
            raise ValueError(f"the type {name!r} needs a description, which its parent chooses by")
    return types


def is_shipped(name: str) -> bool:
    return name in _SHIPPED


def type_named(name: str, types: Mapping[str, AgentType]) -> str:
    if (key := instance_key(name.strip())) not in types:
        raise LookupError(
            f"There is no type {one_line(name, 80)!r}. Use one of: {', '.join(types)}."
        )
    return key
