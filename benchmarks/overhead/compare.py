"""Start the model server, run peers x workloads interleaved, and print medians and targets.

    ./dev bench                                    # what the targets need, and pydantic-ai
    ./dev bench overhead andy agno --workloads turn
    ./dev bench overhead andy-postgres floor-postgres --workloads turn fleet

Each peer gets an environment of its own, kept in the user's cache, and every sample is a fresh
process. The exit status is 1 if a sample failed or a target was missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import report
from adapters import MODELS, PEERS
from peers import WORKLOADS, Metrics

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.support.postgres import Postgres

HERE = Path(__file__).parent
ENVIRONMENTS = Path.home() / ".cache" / "andy-bench"
# toolnexus never finishes a stream from this server, and takes 100 s over a fleet.
SKIPPED = {("toolnexus", "stream"), ("toolnexus", "fleet")}
DEFAULT_PAIRS = {
    (peer, w) for peer in ("floor", "toolnexus", "pydantic-ai", "andy") for w in WORKLOADS
}
DEFAULT_PAIRS |= {("agno", "stream")}  # the best peer there
DEFAULT_PAIRS -= {("pydantic-ai", "fleet")}  # 40 s a sample
DEFAULT_PAIRS |= {(peer, w) for peer in ("litellm", "andy-litellm") for w in ("turn",)}
# These last a few seconds at most, and so vary most. They get three samples in each round.
BRIEF = {(peer, w) for peer in ("andy", "toolnexus") for w in ("turn", "cold")}
BRIEF |= {(peer, "turn") for peer in ("litellm", "andy-litellm")}
BRIEF |= {(peer, "fleet") for peer in ("andy", "floor")}
BRIEF |= {(f"andy-{wire}", w) for wire in MODELS for w in ("turn", "stream")} | {("andy", "stream")}
DEFAULT_PAIRS |= BRIEF | {(f"pydantic-ai-{wire}", "turn") for wire in MODELS}
DEFAULT_PAIRS |= {
    (f"{peer}-sqlite", w) for peer in ("floor", "langgraph", "andy") for w in ("turn", "fleet")
}
BRIEF |= {(f"{peer}-sqlite", "turn") for peer in ("floor", "andy")}


def python_for(peer: str) -> str:
    return _python_for("andy" if PEERS[peer].requirements == "." else peer)


@cache
def _python_for(peer: str) -> str:
    venv = ENVIRONMENTS / peer
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", "3.11", venv], check=True)
    install = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", str(venv)]
    install += ["--reinstall-package", "andy-engine", *PEERS[peer].requirements.split()]
    if peer == "litellm" or peer.startswith("andy"):  # so that both sides run the same litellm
        install += ["--constraint", str(HERE.parents[1] / "constraints.txt")]
    subprocess.run(install, check=True)
    return str(venv / "bin" / "python")


@contextmanager
def model_server() -> Iterator[str]:
    command = [python_for("floor"), str(HERE / "model_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.terminate()


def sample(peer: str, workload: str, url: str, timeout: float) -> Metrics:
    command = [python_for(peer), str(HERE / "peers.py"), peer, workload, "--url", url]
    command += ["--started", str(time.time())]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise RuntimeError(done.stderr[-1000:])
    metrics: Metrics = json.loads(done.stdout.splitlines()[-1])["metrics"]
    return metrics


def collect(pairs: list[tuple[str, str]], repeats: int) -> tuple[report.Samples, bool]:
    """Return the samples, and whether all of them passed their checks."""
    samples: report.Samples = {}
    passed, order = True, random.Random(0)
    for peer, _ in pairs:
        python_for(peer)  # install everything before anything is timed
    with model_server() as url, ExitStack() as stack:
        if any("postgres" in peer for peer, _ in pairs):
            os.environ["BENCH_POSTGRES"] = stack.enter_context(Postgres()).new_database()
        for _ in range(repeats):
            plan = pairs + 2 * [pair for pair in pairs if pair in BRIEF]
            shuffled = order.sample(plan, len(plan))
            for peer, workload in sorted(shuffled, key=lambda pair: pair[1]):
                try:
                    metrics = sample(peer, workload, url, timeout=180)
                except (RuntimeError, subprocess.TimeoutExpired) as error:
                    print(f"FAILED {peer} {workload}: {error}", file=sys.stderr)
                    passed = False
                else:
                    samples.setdefault((peer, workload), []).append(metrics)
                    print(peer, workload, json.dumps(metrics), file=sys.stderr)
    return samples, passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peers", nargs="*", help=f"any of: {', '.join(PEERS)}")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    args = parser.parse_args()
    if unknown := set(args.peers) - set(PEERS):
        parser.error(f"unknown peers: {sorted(unknown)}")
    pairs = {(peer, workload) for peer in args.peers for workload in WORKLOADS} or DEFAULT_PAIRS
    samples, passed = collect(
        sorted(p for p in pairs - SKIPPED if p[1] in args.workloads), args.repeats
    )
    targets, met = report.verdicts(samples)
    print(report.overview(samples), targets, sep="\n\n")
    if args.chart:
        args.chart.write_text(report.chart(samples))
    return 0 if passed and met else 1


if __name__ == "__main__":
    sys.exit(main())
