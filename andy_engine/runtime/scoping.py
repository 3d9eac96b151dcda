"""Entering a run's scope and evaluating its system prompt, before any other work of the run."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

from andy_engine.journal.entries import Prompted
from andy_engine.llm.pool import spare_pool
from andy_engine.llm.provider import load_profiles
from andy_engine.runtime.budget import enforceable, require_prices, with_budget
from andy_engine.runtime.options import Options, combined, models_of, selection
from andy_engine.runtime.run import Run
from andy_engine.runtime.run_scope import RunScope
from andy_tools.calls import resolved
from andy_tools.permissions.rules import restrictions_of
from andy_tools.selection import check_names
from andy_tools.support.clock import Timeout
from andy_tools.support.logs import log_failure
from andy_tools.support.text import SHORTEST_SECRET, clean

SCOPE_SECONDS = 60
T = TypeVar("T")


def in_scope(run: Run, work: Callable[[], Awaitable[T]]) -> Awaitable[T]:
    """If the host's code fails, its exception is raised, and is also `run.scope_error`."""
    options = run.setup.options
    if options["run_scope"] is None and isinstance(options["system_prompt"], str):
        return work()
    return _in_own_task(run, work)


async def _in_own_task(run: Run, work: Callable[[], Awaitable[T]]) -> T:
    """The scope's context variables stay in the run, and no cancellation cuts its exit short."""
    task = asyncio.create_task(_scoped(run, work))
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
            if not run.is_leaving_scope:
                task.cancel()
    if cancellation is not None:
        if not task.cancelled() and (failure := task.exception()) is not None:
            log_failure("run_failed", failure)
        raise cancellation
    return task.result()


async def _scoped(run: Run, work: Callable[[], Awaitable[T]]) -> T:
    run.is_leaving_scope = False
    run.setup = copy(run.setup)
    run.setup.options = options = run.setup.options.copy()
    with _hosts_code(run, "run_scope", run.time_left()):
        function = options["run_scope"]
        manager = await _manager(None if function is None else function(run.info))
        scope = await manager.__aenter__()
    try:
        if scope is not None:
            with _hosts_code(run, "run_scope", run.time_left()):
                await _adopt(run, scope)
        await evaluate_prompt(run)
        run.refresh()
        outcome = await work()
    except BaseException:
        try:
            await _leave(run, manager)
        except Exception as error:  # the first failure, or the cancellation, is what matters
            log_failure("run_scope_raised", error)
        raise
    with _hosts_code(run, "run_scope", SCOPE_SECONDS):
        await _leave(run, manager)
    return outcome


async def _leave(run: Run, manager: AbstractAsyncContextManager[Any]) -> None:
    """No exception is thrown in: it would roll back work that the journal says is done."""
    run.is_leaving_scope = True
    with Timeout(run.setup.clock, SCOPE_SECONDS):
        await manager.__aexit__(None, None, None)


@contextmanager
def _hosts_code(run: Run, name: str, seconds: float) -> Iterator[None]:
    timeout = Timeout(run.setup.clock, seconds := max(min(seconds, SCOPE_SECONDS), 1))
    try:
        with timeout:
            yield
    except Exception as error:
        how = f"took over {seconds:g} s" if timeout.expired else "raised this"
        error.add_note(f"The host's {name} {how}.")
        run.scope_error = error
        raise


async def _manager(given: object) -> AbstractAsyncContextManager[Any]:
    if isinstance(given, AbstractAsyncContextManager):
        return given
    if inspect.isasyncgen(given):
        return asynccontextmanager(lambda: given)()
    if inspect.isgenerator(given):
        return _as_async(contextmanager(lambda: given)())
    if isinstance(given, AbstractContextManager):
        return _as_async(given)
    return nullcontext(await resolved(given))


@asynccontextmanager
async def _as_async(manager: AbstractContextManager[Any]) -> Any:
    with manager as scope:
        yield scope


async def _adopt(run: Run, scope: object) -> None:
    if not isinstance(scope, RunScope):
        raise TypeError(f"run_scope must give RunScope(deps=...), not {type(scope).__name__}.")
    setup, options = run.setup, run.setup.options
    run.options = run.options._replace(deps=scope.deps)
    if scope.model is not None and not setup.keeps_model:
        pool = setup.wiring.pool or spare_pool()
        options["llm"], *options["fallbacks"] = pool.for_scope(scope.model)
        # A tenant's conversation does not go to the settings' `summary_model` by default.
        choice = setup.wiring.summarizer or False
        options["summarizer"] = pool.summarizer_for(options["llm"], choice)
        secrets = [key for key in pool.secrets_in(scope.model) if len(key) >= SHORTEST_SECRET]
        run.options = run.options._replace(secrets=secrets)
        setup.has_scopes_model = True
    if (added := combined(scope.permissions, None)) is not None:
        added = added if run.parent is None else restrictions_of(added)  # never above its parent
        options["permissions"] = combined(options["permissions"], added)
    if (narrowing := selection(scope.tool_selection)) is not None:
        check_names(narrowing, {*setup.reserved_names, *options["registry"].toolbox.by_name})
        setup.ceiling = (*setup.ceiling, narrowing)
    run.ledgers = with_budget(run.ledgers, enforceable(scope.budget, ()), setup.wiring.books)
    await prepare_models(run, options)


async def prepare_models(run: Run, options: Options) -> None:
    """For models that a run changes to. Raises ValueError if a cost limit cannot hold on one."""
    await load_profiles(models := models_of(options))
    if any(ledger.cap.cost is not None for ledger in run.ledgers):
        require_prices(models)


async def evaluate_prompt(run: Run) -> None:
    if isinstance(function := run.setup.options["system_prompt"], str):
        return
    if (agent := run.info.agent) not in run.state.prompts:
        with _hosts_code(run, "system_prompt", run.time_left()):
            run.refresh()
            info = replace(run.info, _permissions=run.scope.permissions)
            if not isinstance(text := await resolved(function(info)), str):
                raise TypeError(f"system_prompt must return a str, not {type(text).__name__}.")
        run.record(Prompted(run.redacted(clean(text)), agent))
    run.setup.options["system_prompt"] = run.state.prompts[agent]
