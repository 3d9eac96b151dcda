"""The one path by which any tool runs: find, validate, hook, gate, run, hook, sanitise."""

import asyncio
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from andy_tools.arguments import ArgumentError, parse
from andy_tools.builtin.catalogue import NAMES as BUILTIN_NAMES
from andy_tools.calls import AfterTool, BeforeTool, Invocation, Refuse, resolved
from andy_tools.context import ToolContext, state_of
from andy_tools.permissions.gate import Gate
from andy_tools.permissions.grants import GrantStore
from andy_tools.permissions.rules import Permissions, parse_rule
from andy_tools.prompts import Prompt, Reviewer
from andy_tools.registry import Toolbox, ToolRegistry
from andy_tools.results import ToolResult, failure, from_value, sanitised
from andy_tools.runner import Runner
from andy_tools.support.clock import SYSTEM_CLOCK, Clock
from andy_tools.support.frozen import frozen
from andy_tools.support.logs import log_failure
from andy_tools.support.text import SHORTEST_SECRET, did_you_mean, one_line
from andy_tools.tool import Tool

if TYPE_CHECKING:
    from andy_tools.builtin.edits import Edit, Edits

Arguments = Mapping[str, Any]


@frozen
class Scope:
    """What one run brings to each of its calls."""

    toolbox: Toolbox
    before: Sequence[BeforeTool] = ()
    after: Sequence[AfterTool] = ()
    permissions: Permissions | None = None
    """Added to the executor's own."""
    prompt: Prompt | None = None
    """Used if the executor has none."""
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    secrets: Sequence[str] = field(default=(), repr=False)
    """Hidden from results, besides the executor's own."""


@dataclass(slots=True)
class ToolStatistics:
    """Counts of one tool's calls, and the time that they took in all."""

    successes: int = 0
    failures: int = 0
    seconds: float = 0.0


class _NotRunError(Exception):
    """Carries the reason, for the model, why a call was not started."""


class ToolExecutor:
    """Runs tool calls: it validates the arguments, checks permission and applies the timeout.

    Whatever goes wrong comes back as an error result. Only cancellation raises.

        executor = ToolExecutor(ToolRegistry([order_status]))
        result = await executor.execute("order_status", {"order_id": "A-1042"})

    Args:
        registry: The tools that may be called.
        permissions: The rules for every call. An agent or a run may add its own.
        prompt: Puts a `PermissionRequest` or a `Question` to a person, and returns the answer.
        reviewer: Decides in the `auto` edit mode. True allows the call, `Refuse` refuses it, and
            False leaves it to a person.
        data_directory: Where "always" answers and trust are stored. The default is the user's.
        working_directory: The folder for calls that bring no context of their own.
        timeout: Seconds for a tool that sets no timeout itself. None means no limit.
        max_threads: How many sync tools may run at once.
        secrets: Strings to hide from results. Those under 12 characters are ignored.
        clock: The source of time for timeouts and statistics.
    """

    def __init__(
        self,
        registry: ToolRegistry,
        *,
        permissions: Permissions | None = None,
        prompt: Prompt | None = None,
        reviewer: Reviewer | None = None,
        data_directory: Path | None = None,
        working_directory: Path | None = None,
        timeout: float | None = 300,
        max_threads: int = 32,
        secrets: Iterable[str] = (),
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.registry = registry
        self._permissions = permissions or Permissions()
        self._prompt = prompt
        self._folder = working_directory and working_directory.expanduser()
        self._gate = Gate(GrantStore(data_directory), reviewer, has_person=prompt is not None)
        self._secrets: list[str] = []
        add_secrets(self, secrets)
        self._clock = clock
        self._runner = Runner(clock, timeout, max_threads)
        self.statistics: dict[str, ToolStatistics] = {}
        """By tool name, over the calls that ran."""
        self._on_edits: Callable[[ToolContext, Sequence[Edit]], None] | None = None

    @property
    def working_directory(self) -> Path:
        """The folder that was given, or else the process's current one."""
        return self._folder or Path.cwd()

    async def execute(
        self,
        name: str,
        arguments: str | Mapping[str, Any],
        context: ToolContext | None = None,
        *,
        scope: Scope | None = None,
        on_start: Callable[[Invocation], Awaitable[None]] | None = None,
    ) -> ToolResult:
        """Run one call, and return its result. A failure is a result with `is_error` set.

        Args:
            name: The tool's name.
            arguments: A mapping, or the JSON text that a model wrote.
            context: What the tool is told about the call. The default is a new one.
            scope: An agent's own tools, hooks and permissions. Agents pass it; hosts need not.
            on_start: Awaited once the call is permitted, just before the tool runs.
        """
        scope = scope or Scope(self.registry.toolbox)
        secrets = [*self._secrets, *scope.secrets] if scope.secrets else self._secrets
        try:
            tool = _find(name, scope.toolbox)
            given, validated = _validate(tool, arguments)
            context = context or ToolContext(working_directory=self.working_directory)
            call = Invocation(tool, validated, context, given)
            state_of(context).prompt = prompt = self._prompt or scope.prompt
            state_of(context).edits = edits = tool._plan and self._edits(call, scope, secrets)
            for before in scope.before:
                call = await _apply_before(before, call)
            state_of(context).permissions = permissions = self._permissions.plus(scope.permissions)
            if reason := await self._gate.refusal(call, permissions, prompt, scope.asking):
                raise _NotRunError(f"{name} was refused: {reason}")
        except _NotRunError as reason:
            return sanitised(failure(str(reason)), secrets)
        if on_start is not None:
            await on_start(call)
        result = await self._run(call)
        if edits is not None and edits.made:
            result = await self._with_diff(result, edits, context)
        for after in scope.after:
            result = await _apply_after(after, call, result)
        return sanitised(result, secrets)

    def close(self) -> None:
        """Release the threads of sync tools. A later call starts new ones."""
        self._runner.close()

    def _edits(self, call: Invocation, scope: Scope, secrets: Sequence[str]) -> "Edits":
        from andy_tools.builtin.edits import Edits

        permissions = self._permissions.plus(scope.permissions)
        clear = partial(self._gate.clearance, call.tool, call.context, permissions)
        return Edits(call.tool, clear, secrets)

    async def _with_diff(
        self, result: ToolResult, edits: "Edits", context: ToolContext
    ) -> ToolResult:
        made, diff = await asyncio.to_thread(edits.record, context)
        if diff and self._on_edits is not None:
            self._on_edits(context, made)
        return replace(result, metadata={**result.metadata, "diff": diff}) if diff else result

    async def _run(self, call: Invocation) -> ToolResult:
        started = self._clock.monotonic()
        result = await self._runner.run(call)
        if (statistics := self.statistics.get(call.name)) is None:
            statistics = self.statistics[call.name] = ToolStatistics()
        statistics.seconds += self._clock.monotonic() - started
        statistics.failures += result.is_error
        statistics.successes += not result.is_error
        return result


async def finish_call(
    executor: ToolExecutor,
    name: str,
    arguments: str,
    context: ToolContext,
    result: ToolResult,
    scope: Scope,
) -> ToolResult:
    """Pass a result that came later through the hooks that any other passes."""
    try:
        for after in scope.after:
            tool = scope.toolbox.by_name.get(name) or _find(name, executor.registry.toolbox)
            given, validated = _validate(tool, arguments)
            result = await _apply_after(after, Invocation(tool, validated, context, given), result)
    except _NotRunError:
        result = ToolResult("Its result was withheld: the host's hooks could not check it.")
    return sanitised(result, [*executor._secrets, *scope.secrets])


def permissions_of(executor: ToolExecutor) -> Permissions:
    return executor._permissions


def secrets_of(executor: ToolExecutor) -> Sequence[str]:
    """What the executor hides from results. Other text must not show these either."""
    return executor._secrets


def add_secrets(executor: ToolExecutor, secrets: Iterable[str]) -> None:
    """In place, for the calls that are running. The longest go first, as one may hold another."""
    known = {*executor._secrets, *(each for each in secrets if len(each) >= SHORTEST_SECRET)}
    executor._secrets[:] = sorted(known, key=len, reverse=True)


def hear_edits(
    executor: ToolExecutor, listener: "Callable[[ToolContext, Sequence[Edit]], None]"
) -> None:
    """For an editor, which shows whole files, old and new. No result could carry those."""
    executor._on_edits = listener


def warn_of_misspelt_rules(executor: ToolExecutor) -> None:
    """A deny rule with a typo would silently protect nothing."""
    known = [n.lower() for t in executor.registry for n in (t.name, t.true_name) if n]
    for rule in map(parse_rule, (*executor._permissions.deny, *executor._permissions.ask)):
        is_absent = not rule.names(*known, *BUILTIN_NAMES)
        if is_absent and (hint := did_you_mean(rule.tool, [*known, *BUILTIN_NAMES], 0.8)):
            warnings.warn(f"The permission rule {rule.text!r} matches no tool.{hint}", stacklevel=2)


def _find(name: str, toolbox: Toolbox) -> Tool:
    if (tool := toolbox.by_name.get(name)) is not None:
        return tool
    available = f"Available tools: {one_line(', '.join(toolbox.by_name), 2000) or 'none'}."
    if name in toolbox.withheld:
        raise _NotRunError(f"{name} was refused: it is not available here. {available}")
    hint = did_you_mean(name, toolbox.by_name)
    raise _NotRunError(f"There is no tool called {one_line(name, 80)!r}.{hint} {available}")


def _validate(tool: Tool, arguments: str | Arguments) -> tuple[Arguments, Arguments]:
    """The arguments as they were given, and as the function will get them."""
    try:
        given = parse(arguments) if isinstance(arguments, str) else arguments
        return given, tool.validate(given)
    except ArgumentError as error:
        problem = str(error)
    except Exception as error:  # the host's own validators run here
        log_failure("validator_raised", error, tool=tool.name)
        problem = f"checking them raised {type(error).__name__}"
    raise _NotRunError(
        f"Invalid arguments for {tool.name}: {problem}. It was not run; correct the call."
    )


async def _apply_before(hook: BeforeTool, call: Invocation) -> Invocation:
    before = dict(call.arguments)  # a hook may change them in place, and return them
    try:
        change = await resolved(hook(call))
        if not (change is None or isinstance(change, Mapping | Refuse)):
            raise TypeError("before_tool must return arguments, Refuse or None")
    except Exception as error:  # a guard that breaks must not let the call through
        log_failure("hook_raised", error, hook="before_tool", tool=call.name)
        change = Refuse(f"a before_tool hook failed with {type(error).__name__}.")
    if isinstance(change, Refuse):
        raise _NotRunError(f"{call.name} was refused: {change.reason}")
    if change is None:
        return call
    # Validators may convert, so they must see an unchanged value as it was first given.
    same = {name for name, value in change.items() if name in before and before[name] == value}
    merged = {name: call.given[name] for name in same & call.given.keys()}
    merged |= {name: value for name, value in change.items() if name not in same}
    given, validated = _validate(call.tool, merged)
    return Invocation(call.tool, validated, call.context, given)


async def _apply_after(hook: AfterTool, call: Invocation, result: ToolResult) -> ToolResult:
    try:
        change = await resolved(hook(call, result))
    except Exception as error:  # a filter that breaks must not let the output through
        log_failure("hook_raised", error, hook="after_tool", tool=call.name)
        change = Refuse(f"an after_tool hook failed with {type(error).__name__}.")
    if isinstance(change, Refuse):
        return ToolResult(
            f"{call.name} ran, but its result was withheld: {change.reason}",
            is_error=result.is_error,
            outcome_unknown=result.outcome_unknown,
        )
    if change is None or isinstance(change, ToolResult):
        return change or result
    content = from_value(change)  # a plain value replaces the content; a failure stays a failure
    images, files = content.images or result.images, content.files or result.files
    return replace(result, text=content.text, images=images, files=files, raised="")
