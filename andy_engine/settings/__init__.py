"""Settings, from arguments, then `ANDY_*` variables, then `.env`, then `andy.toml`."""

import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pydantic_settings
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from andy_engine.delegation.types import AgentType, with_shipped
from andy_engine.llm.config import ModelSettings, Seconds, instance_key
from andy_engine.media.settings import MediaSettings
from andy_engine.settings.sources import (
    PREFIX,
    SettingsError,
    Variables,
    assumed,
    file_folders,
    read_dotenv,
    read_toml,
)
from andy_engine.stores.store import check_url
from andy_tools.builtin.catalogue import check_names
from andy_tools.permissions.rules import Permissions
from andy_tools.support.given import Given, default
from andy_tools.support.places import usual_folders
from andy_tools.support.text import did_you_mean, one_line

_YES = ("true", "t", "yes", "y", "on", "1")


McpSource = Path | dict[str, Any]
_Table = Mapping[str, Any]
_Folders = str | Path | Sequence[str | Path]


class PluginSettings(BaseModel):
    """One plugin that the container's lifespan loads."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, defer_build=True)

    source: str | Path
    digest: str | None = None
    settings: dict[str, Any] = Field(default={}, repr=False)


class Settings(BaseSettings, ModelSettings):
    """The configuration of a container: its models, store, tools, permissions and limits.

        Settings(model="openai/gpt-6-luna", store="sqlite:///andy.db")
        Settings(model="fast", models={"fast": {"model": "anthropic/claude-haiku-4-5"}})

    Each field comes from the first of these that sets it: an argument, an `ANDY_*` variable, the
    current folder's `.env`, and its `andy.toml`. In a variable `__` nests, as in
    `ANDY_MODELS__FAST__API_KEY`. Times are seconds or a `timedelta`.

    The fields of `ModelSettings` describe the default model. Or `model` may name one of `models`.

    Raises:
        SettingsError: A setting is misspelt or invalid.
    """

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_nested_delimiter="__", env_ignore_empty=True, extra="forbid"
    )

    models: Given[dict[str, ModelSettings], Mapping[str, ModelSettings | _Table]] = default({})
    """Named model instances. An agent chooses one with `model="name"`."""
    summary_model: str | None = None
    """The instance that adds a summary to checkpoints. By default none is written."""
    reviewer_model: str | None = None
    """The instance behind the `auto` edit mode. By default it is the default model."""

    agent_types: Given[dict[str, AgentType], Mapping[str, AgentType | _Table]] = default({})
    """Your own kinds of sub-agent, and changes to the shipped ones, by name."""
    max_agents: int = Field(default=32, gt=0)
    """The most tasks and messages that the models of one run may give to sub-agents."""
    max_concurrent_agents: int = Field(default=4, gt=0)
    """The most sub-agents at work for one parent. Others wait their turn."""
    max_agent_depth: int = Field(default=2, gt=0, le=8)
    """How deep sub-agents nest: 1 allows children, and 2 allows grandchildren."""
    max_retries: int = Field(default=3, ge=0)
    """How often a request that failed for a passing reason is sent again."""
    retry_base_delay: Given[Seconds, timedelta] = default(1.0)
    """The wait before the first retry. Each later wait doubles."""
    retry_max_delay: Given[Seconds, timedelta] = default(60.0)
    """The longest wait before a retry."""
    stream_idle_timeout: Given[Seconds, timedelta] = default(Field(default=300.0, gt=0))
    """The longest silence in a streamed reply, before its first piece too."""
    request_timeout: Given[Seconds, timedelta] = default(Field(default=600.0, gt=0))
    """The longest wait for a reply that is not streamed."""
    working_directory: Given[Path | None, str] = default(None)
    """The folder that tools work in. By default it is the current folder."""
    data_directory: Given[Path | None, str] = default(None)
    """Where Andy stores things. By default it is the user's data folder."""
    store: Given[SecretStr | None, str] = default(None)
    """The URL of the SQLite or PostgreSQL database for sessions.

    By default it is `sessions.db` in the data folder.
    """
    session_lease: Given[Seconds, timedelta] = default(Field(default=30.0, gt=0))
    """How long a silent process keeps its claim on a session."""
    builtin_tools: bool | list[str] = False
    """True for all the built-in tools, or a list of their names."""
    permissions: Given[Permissions, _Table] = default(Field(default_factory=Permissions))
    """The rules that allow a call, refuse it, or put it to a person."""
    tool_timeout: Given[Seconds, timedelta] = default(Field(default=300.0, gt=0))
    """How long a call may take, if its tool sets no timeout."""
    max_tool_threads: int = Field(default=32, gt=0)
    """The most sync tools that run at once."""
    mcp_config: Given[
        McpSource | list[McpSource] | None, str | _Table | Sequence[str | Path | _Table]
    ] = default(Field(default=None, repr=False))
    """The MCP servers: the path of an mcp.json, its content as a dict, or a list of those."""
    mcp_startup_timeout: Given[Seconds, timedelta] = default(Field(default=15.0, gt=0))
    """How long the lifespan waits for MCP servers to start."""
    skills: Given[bool | list[Path], _Folders] = default(False)
    """True for the skills in the usual folders, or a list of folders."""
    saved_prompts: Given[bool | list[Path], _Folders] = default(False)
    """True for the saved prompts in the usual folders, or a list of folders."""
    project_instructions: bool = False
    """Whether the project's AGENTS.md or CLAUDE.md files join the system prompt."""
    plugins: Given[list[PluginSettings], Sequence[PluginSettings | _Table]] = default([])
    """The plugins to load, each with its `source`, and optionally `digest` and `settings`."""

    media: Given[dict[str, MediaSettings], Mapping[str, MediaSettings | _Table]] = default({})
    """The service behind each media verb, by the verb's name."""
    media_tools: bool = False
    """Whether the model is offered the media verbs as tools."""

    serve_token: Given[SecretStr | None, str] = default(None)
    """The bearer token of `andy serve`. By default one is generated."""
    max_request_bytes: int = Field(default=1_000_000, gt=0)
    """The largest HTTP body. A larger one gets status 413."""
    max_concurrent_runs: int = Field(default=500, gt=0)
    """The most runs at once in one server or worker. Over HTTP, one more gets status 429."""
    drain_timeout: Given[Seconds, timedelta] = default(20.0)
    """How long runs may go on at shutdown."""
    temporal_address: str | None = None
    """The address of a Temporal server, through which runs are sent to workers."""
    temporal_task_queue: str = "andy"
    """The Temporal task queue that the workers serve."""

    config_directory: Given[Path | None, str] = default(None)
    """A folder whose `.env` and `andy.toml` are read last."""
    local_files: bool = True
    """False turns off the current folder's `.env` and `andy.toml`."""
    _dotenv: dict[str, str] = PrivateAttr(default_factory=dict)

    if not TYPE_CHECKING:  # so that type checkers take the arguments from the fields

        def __init__(self, **values: Any) -> None:
            with _explained_errors():
                super().__init__(**_mergeable(values))
            for folder in reversed(file_folders(self.local_files, self.config_directory)):
                self._dotenv |= read_dotenv(folder)

    @staticmethod
    def assuming(
        files: Mapping[Path, str], *, variables: bool = True
    ) -> AbstractContextManager[None]:
        """Try an edit of `andy.toml` before it is written.

            with Settings.assuming({path: text}):
                Settings()  # raises SettingsError if the edit is invalid

        Inside the block, settings read the given text in place of the file at each path. With
        `variables=False` they read no `ANDY_*` variable either.
        """
        return assumed(files, variables)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        *_: PydanticBaseSettingsSource,
        **__: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Tell pydantic-settings where to read from, and in what order. Do not call it."""
        sources = [init_settings, Variables(settings_cls, os.environ, "the environment")]
        switch = init_settings().get("local_files", os.environ.get("ANDY_LOCAL_FILES") or True)
        own = init_settings().get("config_directory", os.environ.get("ANDY_CONFIG_DIRECTORY"))
        for folder in file_folders(str(switch).strip().lower() in _YES, own):
            sources.append(Variables(settings_cls, read_dotenv(folder), ".env"))
            sources.append(InitSettingsSource(settings_cls, read_toml(folder)))
        return tuple(sources)

    @field_validator("models")
    @classmethod
    def _name_instances(cls, models: dict[str, ModelSettings]) -> dict[str, ModelSettings]:
        for name, instance in models.items():
            if instance.model_name is None:
                raise ValueError(f"instance {name!r} needs `model`")
        return {instance_key(name): instance for name, instance in models.items()}

    @field_validator("agent_types")
    @classmethod
    def _check_types(cls, types: dict[str, AgentType]) -> dict[str, AgentType]:
        with_shipped(types)
        return types

    @field_validator("store")
    @classmethod
    def _check_store(cls, url: SecretStr | None) -> SecretStr | None:
        return url and SecretStr(check_url(url.get_secret_value().strip()))

    @field_validator("builtin_tools")
    @classmethod
    def _check_builtins(cls, chosen: bool | list[str]) -> bool | list[str]:
        return chosen if isinstance(chosen, bool) else check_names(chosen)

    @field_validator("skills", "saved_prompts", mode="before")
    @classmethod
    def _list_folders(cls, given: object) -> object:
        is_switch = str(given).lower() in (*_YES, "false", "no", "off", "0")
        return [given] if isinstance(given, str | Path) and not is_switch else given

    @field_validator("skills", "saved_prompts")
    @classmethod
    def _check_folders(cls, folders: bool | list[Path]) -> bool | list[Path]:
        for folder in folders if isinstance(folders, list) else ():
            if not folder.expanduser().is_dir():
                raise ValueError(f"{str(folder)!r} is not a folder")
        return folders

    @field_validator("working_directory")
    @classmethod
    def _check_directory(cls, path: Path | None) -> Path | None:
        if path is not None and not path.expanduser().is_dir():
            raise ValueError("is not a folder")
        return path

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        instances = instances_of(self)
        if self.base_url and self.model_name is None:
            raise ValueError("base_url needs `model`, the name that the server knows it by")
        ignored = self.model_fields_set & ModelSettings.model_fields.keys() - {"model", "fallback"}
        if (name := instance_key(self.model or "")) in self.models and ignored:
            raise ValueError(
                f"model {name!r} is an instance, so set {min(ignored)} in models.{name}, "
                "not at the top level"
            )
        is_plain_name = (
            self.model and "/" not in self.model and not (self.base_url or self.provider)
        )
        if (
            is_plain_name
            and name not in self.models
            and (hint := did_you_mean(name, self.models, 0.74))
        ):
            raise ValueError(f"model {name!r} is not in `models`.{hint}")
        chosen = {"summary_model": self.summary_model, "reviewer_model": self.reviewer_model}
        chosen |= {f"agent_types.{key}.model": t.model for key, t in self.agent_types.items()}
        named = [(setting, name) for setting, name in chosen.items() if name]
        for others in (self.fallback, *(instance.fallback for instance in self.models.values())):
            named += [("fallback", name) for name in others or ()]
        for setting, name in named:
            if instance_key(name) not in instances:
                hint = did_you_mean(name, instances)
                raise ValueError(f"{setting} names {name!r}, which is not in `models`.{hint}")
        return self


def instances_of(settings: Settings) -> dict[str, ModelSettings]:
    """Every instance, in fallback order. The top-level one, if any, is first."""
    if (name := settings.model_name) is None or instance_key(name) in settings.models:
        return settings.models
    return {instance_key(name): settings} | settings.models


def with_models_of(other: Settings, settings: Settings) -> Settings:
    """`settings`, with what `other` says of models, agent types and the reviewer."""
    names = {
        *ModelSettings.model_fields,
        "models",
        "summary_model",
        "reviewer_model",
        "agent_types",
    }
    merged = settings.model_copy(update={name: getattr(other, name) for name in names})
    merged.model_fields_set.difference_update(names - other.model_fields_set)
    merged._dotenv = other._dotenv
    return merged


def folders_of(settings: Settings, chosen: bool | list[Path], kind: str) -> list[Path]:
    if chosen is not True:
        return chosen or []
    own = [settings.config_directory / kind] if settings.config_directory else []
    return [*usual_folders(settings.working_directory or Path(), kind), *own]


def environment_of(settings: Settings) -> Mapping[str, str]:
    return ChainMap(os.environ, settings._dotenv)


@contextmanager
def _explained_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(problem)}" for problem in error.errors())
        raise SettingsError(f"Invalid settings:\n{problems}") from None
    except pydantic_settings.SettingsError as error:
        raise SettingsError(f"Invalid settings: {error}. A list or table must be JSON.") from None
    except RecursionError:
        raise SettingsError("Invalid settings: a value is nested too deeply.") from None


def _mergeable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Objects become dicts, so that what other sources set beside them is kept."""

    def as_dict(value: Any) -> Any:
        if not isinstance(value, BaseModel):
            return value
        return {name: getattr(value, name) for name in value.model_fields_set}

    merged = {name: as_dict(value) for name, value in values.items()}
    if isinstance(models := merged.get("models"), Mapping):
        merged["models"] = {instance_key(str(name)): as_dict(m) for name, m in models.items()}
    if "_env_file" in merged:  # pydantic-settings' own switch
        if merged.pop("_env_file") is not None:
            raise SettingsError("_env_file is not supported: Andy reads the current folder's .env.")
        merged["local_files"] = False
    return merged


def _explain(problem: ErrorDetails) -> str:
    place = one_line(".".join(map(str, problem["loc"])), 120)
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        tables = Settings, Permissions, AgentType, MediaSettings
        known = {name for table in tables for name in table.model_fields} - {problem["loc"][-1]}
        return f"{place} is not a setting.{did_you_mean(str(problem['loc'][-1]), map(str, known))}"
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": ")
