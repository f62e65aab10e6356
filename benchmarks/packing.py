"""How tightly each policy packs: on Alibaba's traces, and on workloads with what those lack.

python benchmarks/packing.py TRACES [--seeds 10] [--only traces|synthetic] [--jobs N]

TRACES is a folder with openb_node_list_gpu_node.csv and openb_pod_list_*.csv.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import click
import numpy as np

from hami_operator.model.requests import CardPolicy, NodePolicy, Policy
from hami_operator.simulator.files import read_trace
from hami_operator.simulator.protocol import at_load
from hami_operator.simulator.replay import replay
from hami_operator.simulator.synthetic import independent, with_departures
from hami_operator.simulator.traces import Trace

FIRST_SEED = 42
SMALL_CLUSTER = 200
CHURN_LOAD, LIFETIMES = 1.1, 6

TRACE_ROWS = {
    "least-waste": {"policy": "least-waste"},
    "least-waste, 100 nodes offered": {"policy": "least-waste", "sample": 100},
    "least-waste, GPU-less pods spread": {"policy": "least-waste", "spread_gpuless": True},
    "fgd": {"policy": "fgd"},
    "best-fit": {"policy": "best-fit"},
}
SYNTHETIC_ROWS = {
    "least-waste": Policy(),
    "binpack": Policy(NodePolicy.BINPACK),
    "binpack, cards too": Policy(NodePolicy.BINPACK, (CardPolicy.BINPACK,)),
}
WORKLOADS = ("departures", "independent", "independent, departures", "independent, three sizes")


@cache
def listed(folder: Path, name: str) -> Trace:
    return read_trace(
        folder / "openb_node_list_gpu_node.csv", folder / f"openb_pod_list_{name}.csv"
    )


def on_trace(folder: Path, name: str, seed: int) -> list[tuple[float | None, ...]]:
    """The rows run in turn, so that their CPU times can be compared."""
    trace = at_load(listed(folder, name), 1.3, seed)
    outcomes = (replay(trace, **row) for row in TRACE_ROWS.values())
    return [(each.allocation_at(100), each.allocation_at(130), each.seconds) for each in outcomes]


def made_up(folder: Path, workload: str, seed: int) -> Trace:
    if workload == "departures":
        trace = at_load(listed(folder, "default"), 1, seed)
        trace = trace._replace(nodes=trace.nodes[:SMALL_CLUSTER])
    else:
        sizes = (1000, 1500, 2500) if "sizes" in workload else (1000,)
        trace = independent(SMALL_CLUSTER // 2, 1, seed, sizes)
    if "departures" in workload:
        return with_departures(trace, CHURN_LOAD, LIFETIMES, seed)
    return trace


def on_made_up(folder: Path, workload: str, seed: int) -> list[tuple[float | None, ...]]:
    """Memory and cores: at the end, or with departures as a mean over the run's second half."""
    trace = made_up(folder, workload, seed)
    start = len(trace.pods) // 2 if "departures" in workload else -1
    outcomes = (replay(trace, policy) for policy in SYNTHETIC_ROWS.values())
    return [(o.allocation[start:].mean(), o.core_allocation[start:].mean()) for o in outcomes]


def measure(
    pool: ProcessPoolExecutor, run: Callable[..., object], columns: Sequence[str], seeds: range
) -> np.ndarray:
    """Means by row, column and figure."""
    runs = []
    for seed in seeds:
        runs.append(list(pool.map(run, columns, [seed] * len(columns))))
        means = np.array(runs, float).mean(0).swapaxes(0, 1)
        so_far = " ".join(map(percentages, means[0]))
        click.echo(f"{len(runs)} of {len(seeds)} seeds, least-waste so far: {so_far}", err=True)
    return means


def percentages(figures: np.ndarray) -> str:
    return f"{100 * figures[0]:.2f} / {100 * figures[1]:.2f}"


def print_table(title: str, columns: Sequence[str], rows: Iterable[tuple[str, ...]]) -> None:
    lines = [(title, *columns), ("---",) * (len(columns) + 1), *rows]
    print(*("| " + " | ".join(line) + " |" for line in lines), sep="\n", end="\n\n", flush=True)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", default=10, type=click.IntRange(1), show_default=True)
@click.option("--only", type=click.Choice(["traces", "synthetic"]))
@click.option("--jobs", default=1, type=click.IntRange(1), show_default=True)
def main(folder: Path, seeds: int, only: str | None, jobs: int) -> None:
    lists = sorted(folder.glob("openb_pod_list_*.csv"))
    names = [file.stem.removeprefix("openb_pod_list_") for file in lists]
    if "default" not in names:
        raise click.UsageError(f"{folder} has no openb_pod_list_default.csv")
    chosen = range(FIRST_SEED, FIRST_SEED + seeds)
    with ProcessPoolExecutor(jobs) as pool:
        if only != "synthetic":
            means = measure(pool, partial(on_trace, folder), names, chosen)
            rows = [(n, *map(percentages, row)) for n, row in zip(TRACE_ROWS, means, strict=True)]
            print_table("% allocated at 100 / 130 % load", names, rows)
            seconds = dict(zip(TRACE_ROWS, means[:, :, 2], strict=True))
            seconds = {name: seconds[name] for name in ("least-waste", "fgd")}
            seconds["ratio"] = seconds["least-waste"] / seconds["fgd"]
            rows = [(name, *(f"{each:.1f}" for each in row)) for name, row in seconds.items()]
            print_table("CPU seconds a run", names, rows)
        if only != "traces":
            means = measure(pool, partial(on_made_up, folder), WORKLOADS, chosen)
            by_name = zip(SYNTHETIC_ROWS, means, strict=True)
            rows = [(name, *map(percentages, row)) for name, row in by_name]
            print_table("% of memory / cores allocated", WORKLOADS, rows)


if __name__ == "__main__":
    main()
