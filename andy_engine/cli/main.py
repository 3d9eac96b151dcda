"""The flags and subcommands."""

import sys
from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from andy_engine.cli.choices import INTERRUPTED, USAGE, Choices, Rehearsing, UsageError

_PLAIN: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}
cli, mcp = typer.Typer(**_PLAIN), typer.Typer(**_PLAIN)
cli.add_typer(mcp, name="mcp", help="Be an MCP server.")


class LogLevel(StrEnum):
    quiet = "quiet"
    default = "default"
    verbose = "verbose"


class EditMode(StrEnum):
    always_ask = "always-ask"
    accept_edits = "accept-edits"
    auto = "auto"


App = Annotated[str | None, Option(metavar="MODULE:NAME", help="Use your own container.")]
Agent = Annotated[str | None, Option(metavar="NAME", help="One of its agent definitions.")]
ConfigDir = Annotated[Path | None, Option(help="Your settings, and your sessions, are here.")]
Trust = Annotated[bool, Option("--trust", help="Trust this folder, this once.")]
Mock = Annotated[bool, Option("--mock", help="Use a scripted model.")]
Model = Annotated[str | None, Option("--model", "-m", help="A model, or an instance's name.")]
Rules = Annotated[list[str] | None, Option(metavar="RULE", help="A permission rule. Repeatable.")]
StoreUrl = Annotated[str | None, Option(metavar="URL", help="A database, or a SQLite file.")]
Host = Annotated[str, Option(help="The address to listen on.")]


@cli.callback(invoke_without_command=True)
def andy(
    context: typer.Context,
    prompt: Annotated[
        str | None, Option("--print", "-p", metavar="GOAL", help="Answer, and exit.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print the result as one object.")] = False,
    events: Annotated[bool, Option("--events", help="Print events as JSON lines.")] = False,
    continues: Annotated[
        bool, Option("--continue", "-c", help="Go on with the latest session here.")
    ] = False,
    resume: Annotated[
        str | None,
        Option("--resume", "-r", metavar="ID", help="Go on with that one. Alone, pick one."),
    ] = None,
    sessions: Annotated[bool, Option("--sessions", help="List this folder's sessions.")] = False,
    everywhere: Annotated[bool, Option("--all", help="With --sessions: every folder's.")] = False,
    model: Model = None,
    base_url: Annotated[str | None, Option(help="An OpenAI-compatible server.")] = None,
    mock: Mock = False,
    max_turns: Annotated[int | None, Option(min=1, help="Turns in a window. Default 25.")] = None,
    max_total_turns: Annotated[
        int | None, Option(min=1, help="Turns in a run. Default 200.")
    ] = None,
    max_time: Annotated[float | None, Option(metavar="SECONDS", help="Time for a run.")] = None,
    max_tokens: Annotated[int | None, Option(min=0, help="The session's budget in tokens.")] = None,
    max_cost: Annotated[str | None, Option(metavar="DOLLARS", help="Its budget in money.")] = None,
    allow: Rules = None,
    ask: Rules = None,
    deny: Rules = None,
    edit_mode: Annotated[
        EditMode | None, Option(case_sensitive=False, help="When edits ask.")
    ] = None,
    sandbox: Annotated[bool, Option("--sandbox", help="Confine shell commands.")] = False,
    trust: Trust = False,
    log_level: Annotated[
        LogLevel, Option(case_sensitive=False, help="How much to show.")
    ] = LogLevel.default,
    quiet: Annotated[bool, Option("--quiet", "-q", help="The same as quiet.")] = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="The same as verbose.")] = False,
    inline: Annotated[
        bool, Option("--inline", help="Print into the scrollback, not on a full screen.")
    ] = False,
    no_banner: Annotated[bool, Option("--no-banner", help="Start without a banner.")] = False,
    config_dir: ConfigDir = None,
    app: App = None,
    agent: Agent = None,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Talk to an agent in this folder, or give it one goal with -p.

    The exit status is 0 if it completed, 1 if it stopped short, 2 for a mistake in the flags or
    settings, and 130 if it was interrupted.
    """
    if version:
        from importlib.metadata import version as version_of

        print("andy", version_of("andy-engine"))
        raise typer.Exit
    context.obj = Choices()
    choices = _chosen(context)
    choices.log_level = "quiet" if quiet else "verbose" if verbose else choices.log_level
    if context.invoked_subcommand is not None:
        return
    if sum([continues, resume is not None, sessions]) > 1 or (json and events):
        raise UsageError(
            "Give only one of -c, -r and --sessions, and only one of --json and --events."
        )
    if sessions:
        _run("headless", "list_sessions", choices, everywhere, json)
    if prompt is not None or json or events or not sys.stdin.isatty():
        form = "json" if json else "events" if events else "text"
        _run("headless", "answer", choices, prompt or "", form)
    _run("interactive", "converse", choices, inline)


@cli.command()
def serve(
    context: typer.Context,
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    host: Host = "127.0.0.1",
    app: App = None,
    agent: Agent = None,
    model: Model = None,
    mock: Mock = False,
    trust: Trust = False,
    config_dir: ConfigDir = None,
) -> None:
    """Serve sessions over HTTP, behind a bearer token."""
    _run("servers", "serve", _chosen(context), host, port)


@cli.command()
def worker(
    context: typer.Context,
    app: App = None,
    model: Model = None,
    mock: Mock = False,
    trust: Trust = False,
    config_dir: ConfigDir = None,
) -> None:
    """Carry on the runs that Temporal hands out."""
    _run("servers", "work", _chosen(context))


@mcp.command("serve")
def serve_mcp(
    context: typer.Context,
    as_agent: Annotated[bool, Option("--as-agent", help="Serve the agent as one tool.")] = False,
    port: Annotated[int | None, Option(min=0, max=65535, help="Use HTTP, not stdio.")] = None,
    host: Host = "127.0.0.1",
    app: App = None,
    agent: Agent = None,
    model: Model = None,
    mock: Mock = False,
    allow: Rules = None,
    deny: Rules = None,
    trust: Trust = False,
    config_dir: ConfigDir = None,
) -> None:
    """Serve the tools and skills to an MCP client."""
    _run("servers", "serve_mcp", _chosen(context), as_agent, host, port)


@cli.command()
def acp(
    context: typer.Context,
    app: App = None,
    agent: Agent = None,
    model: Model = None,
    mock: Mock = False,
    allow: Rules = None,
    deny: Rules = None,
    trust: Trust = False,
    config_dir: ConfigDir = None,
) -> None:
    """Serve an editor over the Agent Client Protocol."""
    _run("servers", "serve_editor", _chosen(context))


@cli.command()
def inspect(
    context: typer.Context,
    store: StoreUrl = None,
    port: Annotated[int, Option(min=0, max=65535, help="By default, any that is free.")] = 0,
    app: App = None,
    trust: Trust = False,
    config_dir: ConfigDir = None,
) -> None:
    """See what sessions did, and what their models were sent, in a browser."""
    _run("inspecting", "inspect", _chosen(context), port)


@cli.command()
def rehearse(
    context: typer.Context,
    ids: Annotated[list[str] | None, Argument(help="Sessions. By default, the latest.")] = None,
    store: StoreUrl = None,
    app: App = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Play to this definition.")] = None,
    model: Model = None,
    system_prompt: Annotated[
        Path | None, Option(metavar="FILE", exists=True, dir_okay=False, help="A new prompt.")
    ] = None,
    owner: Annotated[str, Option(help="Only this owner's sessions.")] = "",
    recorded_agent: Annotated[str, Option(metavar="NAME", help="Only this definition's.")] = "",
    limit: Annotated[int, Option(min=1, max=100_000, help="How many sessions.")] = 20,
    jobs: Annotated[int, Option(min=1, help="How many at once.")] = 4,
    max_tokens: Annotated[int | None, Option(min=0, help="A budget for all of them.")] = None,
    max_cost: Annotated[str | None, Option(metavar="DOLLARS", help="The same in money.")] = None,
    same_wording: Annotated[
        bool, Option("--same-wording", help="Also fail if an answer is worded otherwise.")
    ] = False,
    json: Annotated[bool, Option("--json", help="Print one object for each session.")] = False,
    mock: Mock = False,
    trust: Trust = False,
    config_dir: ConfigDir = None,
) -> None:
    """Play stored sessions to a changed agent, and show where the two part. No tool runs.

    The exit status is 0 if none parted, 1 if one did or could not be played, and 2 for a mistake.
    """
    asked = Rehearsing(ids or [], owner, recorded_agent, limit, jobs, system_prompt, same_wording)
    _run("rehearsing", "rehearse_many", _chosen(context), asked, json)


@cli.command()
def doctor(
    context: typer.Context,
    app: App = None,
    model: Model = None,
    mock: Mock = False,
    trust: Trust = False,
    config_dir: ConfigDir = None,
) -> None:
    """Check the settings, the model, the store and the MCP servers."""
    _run("doctor", "examine", _chosen(context))


@cli.command("trust")
def trust_folder(context: typer.Context, config_dir: ConfigDir = None) -> None:
    """Trust this folder from now on, so that its own settings take effect."""
    _run("setup", "remember_trust", _chosen(context))


def _chosen(context: typer.Context) -> Choices:
    """Flags count before a subcommand's name as well as after it."""
    choices: Choices = context.obj
    for name in (field.name for field in fields(Choices)):
        if (value := context.params.get(name)) is not None and value is not False and value != ():
            setattr(choices, name, list(value) if isinstance(value, tuple) else value)
    return choices


def _run(module: str, function: str, *arguments: object) -> None:
    import asyncio
    import importlib

    try:
        work = getattr(importlib.import_module(f"andy_engine.cli.{module}"), function)
        raise typer.Exit(asyncio.run(work(*arguments)))
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None


def main() -> None:
    try:
        if " " in (first := "".join(sys.argv[1:2])) and not first.startswith("-"):
            raise UsageError('Give a goal with -p, as in: andy -p "fix the bug"')
        is_picking = sys.argv[-1] in ("-r", "--resume") and sys.stdin.isatty()
        cli([*sys.argv[1:], *[""] * is_picking], prog_name="andy")
    except Exception as error:
        from andy_engine.cli.showing import is_users_mistake, visible

        if not is_users_mistake(error):
            raise
        print(f"andy: {visible(str(error))}", file=sys.stderr)
        sys.exit(USAGE)
