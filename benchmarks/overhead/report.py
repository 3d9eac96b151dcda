"""Andy's targets, and the tables and chart that show where the samples stand."""

from statistics import median
from typing import NamedTuple

from adapters import MODELS
from peers import Metrics

Samples = dict[tuple[str, str], list[Metrics]]  # by (peer, workload)
HEADLINE = {
    "turn": "cpu_ms",
    "long": "cpu_ms",
    "stream": "cpu_us",
    "fleet": "wall_s",
    "cold": "wall_s",
}


class Target(NamedTuple):
    workload: str
    peer: str
    against: str
    at_most: float
    metric: str = ""


TARGETS = [
    Target("turn", "andy", "toolnexus", 0.75),
    Target("long", "andy", "floor", 0.5),
    Target("stream", "andy", "floor", 1.5),
    Target("fleet", "andy", "floor", 1.5),
    Target("cold", "andy", "toolnexus", 1.0),
    Target("turn", "andy-litellm", "litellm", 1.15),
    Target("turn", "andy-sqlite", "floor-sqlite", 1.5),
    Target("fleet", "andy-sqlite", "floor-sqlite", 1.5, "cpu_s"),
]
for wire in MODELS:
    TARGETS += [
        Target("turn", f"andy-{wire}", "andy", 1.25),
        Target("stream", f"andy-{wire}", "andy", 1.25),
        Target("turn", f"andy-{wire}", f"pydantic-ai-{wire}", 0.125),
    ]
MAX_KB_PER_RUN = 100


def typical(samples: Samples, peer: str, workload: str, metric: str = "") -> float:
    return median(run[metric or HEADLINE[workload]] for run in samples[peer, workload])


def verdicts(samples: Samples) -> tuple[str, bool]:
    """A table of the targets that were measured, and whether all of those were met."""
    rows, met = [["workload", "measure", "result", "at most"]], True
    for workload, peer, against, at_most, metric in TARGETS:
        if (peer, workload) in samples and (against, workload) in samples:
            own, theirs = (typical(samples, each, workload, metric) for each in (peer, against))
            ratio = own / theirs
            rows.append(
                [
                    f"{workload} {metric}".strip(),
                    f"{peer} / {against}",
                    f"{ratio:.2f}",
                    f"{at_most:g}",
                ]
            )
            met &= ratio <= at_most
    if ("andy", "fleet") in samples:
        size = typical(samples, "andy", "fleet", "kb_per_run")
        rows.append(["fleet", "KB a run", f"{size:.0f}", str(MAX_KB_PER_RUN)])
        met &= size < MAX_KB_PER_RUN
    return markdown(rows), met


def overview(samples: Samples) -> str:
    """Each workload's headline metric for each peer: the median, then the range."""
    columns = [*HEADLINE.items(), ("fleet", "cpu_s")]
    rows = [["", *(f"{workload} ({metric})" for workload, metric in columns)]]
    for peer in dict.fromkeys(sorted(peer for peer, _ in samples)):
        cells = [[run[m] for run in samples.get((peer, w), [])] for w, m in columns]
        rows.append(
            [peer, *(f"{median(v):.3g} ({min(v):.3g}-{max(v):.3g})" if v else "" for v in cells)]
        )
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    return "\n".join(
        f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    )


def chart(samples: Samples) -> str:
    """An SVG bar chart of each peer as a multiple of the floor."""
    ratios = {
        workload: sorted(
            (typical(samples, peer, workload) / typical(samples, "floor", workload), peer)
            for peer, measured in samples
            if measured == workload
        )
        for workload in HEADLINE
        if ("floor", workload) in samples
    }
    scale = 420 / max(ratio for bars in ratios.values() for ratio, _ in bars)
    parts, y = (
        ['<text x="10" y="20">Multiples of a bare aiohttp loop. Shorter is better.</text>'],
        26,
    )
    for workload, bars in ratios.items():
        parts.append(f'<text x="10" y="{y + 24}" font-weight="bold">{workload}</text>')
        y += 12
        for ratio, peer in bars:
            colour = "#1f6feb" if peer.startswith("andy") else "#9aa4b1"
            parts += [
                f'<text x="170" y="{y + 12}" text-anchor="end">{peer}</text>',
                f'<rect x="178" y="{y}" width="{ratio * scale:.1f}" height="14" fill="{colour}"/>',
                f'<text x="{184 + ratio * scale:.1f}" y="{y + 12}">{ratio:.1f}</text>',
            ]
            y += 18
    font = 'font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="650" height="{y + 10}" {font}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
