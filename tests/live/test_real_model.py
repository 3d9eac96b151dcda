"""Opt-in: `./dev live`. Set LIVE_BASE_URL and LIVE_MODEL to an OpenAI-compatible server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.judging import Choice
from tests.support.agents import collect, entries, kinds

QUICKSTART = Path(__file__).parents[2] / "examples/quickstart/quickstart.py"
BASE_URL, MODEL = os.environ.get("LIVE_BASE_URL"), os.environ.get("LIVE_MODEL", "smollm2")
pytestmark = pytest.mark.live
needs_server = pytest.mark.skipif(not BASE_URL, reason="LIVE_BASE_URL is not set")


def ask_about_a_file(folder, *flags, **environment):
    (folder / "door.txt").write_text("The door code is 7391.\n")
    question = "What is the door code in door.txt?"
    command = [sys.executable, QUICKSTART, "--folder", folder, *flags, question]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "[tool] read_file" in done.stdout
    assert "7391" in done.stdout.rpartition("[tool]")[2].partition("\n")[2]
    return done.stdout


@needs_server
@pytest.mark.parametrize("provider", ["openai-compatible", "litellm", "openai", "anthropic"])
@pytest.mark.parametrize("flags", [[], ["--no-stream"], ["--max-turns=1"]], ids=" ".join)
def test_the_quickstart_reads_a_real_file(tmp_path, provider, flags):
    settings = {"ANDY_PROVIDER": provider, "ANDY_BASE_URL": BASE_URL, "ANDY_MODEL": MODEL}
    output = ask_about_a_file(tmp_path, *flags, **settings)
    assert "--max-turns=1" not in flags or "[checkpoint_created]" in output


@needs_server
def test_the_quickstart_lists_its_folder():
    settings = {"ANDY_BASE_URL": BASE_URL, "ANDY_MODEL": MODEL}
    command = [sys.executable, QUICKSTART, "List the files in the current directory"]
    print(output := subprocess.check_output(command, env=os.environ | settings, text=True))
    assert "trip.txt" in output.rpartition("[tool] list_directory")[2].partition("\n")[2]


def test_the_local_model_reads_a_real_file(tmp_path):
    ask_about_a_file(tmp_path, "--local")


@needs_server
async def test_a_conversation_several_times_the_window_carries_on():
    """The window (4,096 tokens on the reference server) is not configured: it has to be learned."""
    container = AndyContainer(settings=Settings(model=MODEL, base_url=BASE_URL))
    async with container.lifespan():
        agent = container.agent(system_prompt="Reply in one short sentence.", max_output_tokens=200)
        progress = collect(agent.continuation_progress)
        for day in range(1, 15):
            log = " ".join(
                f"Ship {day * 100 + n} docked at pier {n} with {n * 7} crates." for n in range(45)
            )
            result = await agent.process_message(
                f"Harbour log, day {day}: {log}\nWhich day is this log for?"
            )
            print(day, result.stop_reason, result.usage.input_tokens, repr(result.response[:70]))
            assert result.provider_error is None and result.stop_reason != "context_overflow"
    print(
        "overflows:",
        entries(agent, "overflowed"),
        "checkpoints:",
        kinds(progress).count("checkpoint_created"),
    )
    assert kinds(progress).count("checkpoint_created") >= 3


@needs_server
async def test_a_judge_answers():
    container = AndyContainer(settings=Settings(model=MODEL, base_url=BASE_URL))
    async with container.lifespan():
        judge = container.judge(timeout=300)
        answers = [
            await judge.ask("Paris is the capital of France.", "Is the statement true?"),
            await judge.ask(
                "My card was charged twice.", Choice("Which team?", ["billing", "shipping"])
            ),
        ]
    print(answers)
    assert answers[0].band == "yes" and answers[1].choice == "billing"
