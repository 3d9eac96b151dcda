"""`andy doctor`: each part is tried, and what is wrong is said."""

import asyncio
from datetime import date

from andy_engine import AndyContainer, ModelRequest, ProviderError, StoreError, UserMessage
from andy_engine.cli.choices import COMPLETED, STOPPED, Choices
from andy_engine.cli.setup import Launch
from andy_engine.cli.showing import is_users_mistake, visible

_MODEL_SECONDS = 60


async def examine(choices: Choices) -> int:
    setup = Launch(choices)
    setup.warn_of_ignored_files()
    container = setup.container()
    outcomes = [_report("settings", None)]
    for name in container.settings().models or [None]:
        outcomes.append(_report(f"model {name or ''}".strip(), await _try_model(container, name)))
    for model, day in container.llm_providers().retirements().items():
        when = "was retired" if day <= date.today() else "retires"
        print(visible(f"warn  {model} {when} on {day}. Choose a newer model."), flush=True)
    try:
        await container.sessions().list(1)
        outcomes.append(_report("store", None))
    except (StoreError, ImportError) as error:
        outcomes.append(_report("store", str(error)))
    try:
        async with container.lifespan():
            for server in container.mcp().status.values():
                problem = (
                    None if server.state in ("ready", "disabled") else server.reason or server.state
                )
                outcomes.append(_report(f"MCP server {server.name}", problem))
            outcomes += [
                _report("skill", line)
                for line in container.skills().skipped
                if "shadowed" not in line
            ]
    except Exception as error:
        if not is_users_mistake(error):
            raise
        outcomes.append(_report("start-up", str(error)))
    return COMPLETED if all(outcomes) else STOPPED


async def _try_model(container: AndyContainer, name: str | None) -> str | None:
    try:
        llm = container.llm_provider() if name is None else container.llm_providers().get(name)
        async with asyncio.timeout(_MODEL_SECONDS):
            await llm.complete(
                ModelRequest(messages=(UserMessage("Say OK."),), max_output_tokens=16)
            )
    except (ProviderError, ImportError, TimeoutError) as error:
        return str(error) or f"It did not answer within {_MODEL_SECONDS} s."
    return None


def _report(part: str, problem: str | None) -> bool:
    print(visible(f"ok    {part}" if problem is None else f"FAIL  {part}: {problem}"), flush=True)
    return problem is None
