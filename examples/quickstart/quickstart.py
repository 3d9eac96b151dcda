"""An agent that answers questions about the files in a folder."""

import argparse
import asyncio
import sys
from pathlib import Path

from andy_engine import AgentContinuationPolicy, AndyContainer, Event, Settings
from andy_engine.testing import ScriptedProvider, call
from andy_tools import tool

WORKSPACE = Path(__file__).parent / "workspace"
QUESTION = "When does the train leave, according to trip.txt?"


@tool(effect="read")
def add(numbers: list[float]) -> float:
    """Add numbers."""
    return sum(numbers)


def scripted_model() -> ScriptedProvider:
    def plan(*statuses: str):
        steps = zip(["List the files", "Read each file"], statuses, strict=True)
        return call("update_plan", items=[{"text": t, "status": s} for t, s in steps])

    reads = [call("read_file", path=path.name) for path in sorted(WORKSPACE.iterdir())]
    opening = [
        plan("in_progress", "pending"),
        call("list_directory"),
        plan("completed", "in_progress"),
    ]
    return ScriptedProvider(
        [*opening, *reads, plan("completed", "completed"), "I read every file."]
    )


def say(text: str, end: str = "\n") -> None:
    """Print model or tool text without letting it send control codes to the terminal."""
    print("".join(c if c.isprintable() or c in "\n\t" else "?" for c in text), end=end, flush=True)


def show(event: Event) -> None:
    if event.kind == "text_delta":
        say(event.text, end="")
    elif event.kind == "attempt_discarded":
        say(f"\n[retrying] {event.error}")
    elif event.kind == "tool_called" and event.call.name != "update_plan":
        say(f"  [tool] {event.call.name} {event.call.arguments} -> {event.result.text[:60]!r}")
    elif event.kind == "plan_changed":
        say("  [plan] " + "; ".join(f"{item.text}: {item.status}" for item in event.plan.items))
    elif event.kind in ("window_started", "checkpoint_created"):
        say(f"[{event.kind}] window {event.window_number}, {event.total_turns} turns so far")


async def main(options: argparse.Namespace) -> int:
    chosen = {"provider": "local"} if options.local else {}
    # With no permission rules, these may read the working directory and nothing else.
    settings = Settings(builtin_tools=["list_directory", "read_file"], **chosen)
    container = AndyContainer(settings=settings, tools=[add])
    is_scripted = not (settings.model or settings.models or settings.provider == "local")
    if is_scripted:
        print("No model is set (ANDY_MODEL, or --local), so a scripted one plays. It ignores the")
        print("question, but the tools, the files and the checkpoints are real.\n")
        container.llm_provider.override(scripted_model())

    async with container.lifespan():
        agent = container.agent(
            system_prompt="You answer questions about files. Use the tools to look first.",
            working_directory=WORKSPACE if is_scripted else options.folder,
            enable_planning=is_scripted,  # small models do better with fewer tools
            max_turns=options.max_turns,
            max_output_tokens=1024,
            continuation_policy=AgentContinuationPolicy(
                max_total_turns=12, max_continuation_windows=11
            ),
        )
        if options.no_stream:
            agent.events.subscribe(show)
            result = await agent.process_message(options.question)
        else:
            async for event in agent.stream(options.question):
                show(event)
            result = event.result
    if options.no_stream or not result.success:
        say(str(result.provider_error or result.response), end="")
    print(f"\n[{result.stop_reason}] {result.turn_count} turns, {result.usage.total_tokens} tokens")
    return 0 if result.success else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--local", action="store_true", help="use the in-process model")
    parser.add_argument("--no-stream", action="store_true", help="wait for the whole answer")
    parser.add_argument("--folder", default=WORKSPACE, help="the folder that the tools see")
    parser.add_argument("--max-turns", type=int, default=3, help="turns in each window")
    try:
        sys.exit(asyncio.run(main(parser.parse_args())))
    except (ValueError, ImportError) as problem:
        sys.exit(str(problem))
