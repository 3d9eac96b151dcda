"""What the command line asked for."""

from dataclasses import dataclass, field
from pathlib import Path

COMPLETED, STOPPED, USAGE, INTERRUPTED = 0, 1, 2, 130


class UsageError(Exception):
    """The flags or the settings are wrong."""


@dataclass(slots=True, kw_only=True)
class Choices:
    app: str | None = None
    agent: str | None = None
    config_dir: Path | None = None
    store: str | None = None
    trust: bool = False
    mock: bool = False
    model: str | None = None
    base_url: str | None = None
    max_turns: int | None = None
    max_total_turns: int | None = None
    max_time: float | None = None
    max_tokens: int | None = None
    max_cost: str | None = None
    allow: list[str] = field(default_factory=list)
    ask: list[str] = field(default_factory=list)
    deny: list[str] = field(default_factory=list)
    edit_mode: str | None = None
    sandbox: bool = False
    log_level: str = "default"
    continues: bool = False
    resume: str | None = None
    is_interactive: bool = False
    no_banner: bool = False


@dataclass(slots=True)
class Rehearsing:
    ids: list[str]
    owner: str
    recorded_agent: str
    limit: int
    jobs: int
    system_prompt: Path | None
    same_wording: bool
