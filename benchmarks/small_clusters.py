"""`least-waste` against best-fit on small, mixed clusters whose pods come in runs of replicas."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click
import numpy as np

from hami_operator.simulator.replay import replay
from hami_operator.simulator.synthetic import change_of_work, pool_in_large_cluster, small_cluster

CLUSTERS, LIFETIMES = 200, 6


def allocated(lifetimes: int, mixed: bool, seed: int) -> list[float]:
    """In percent: at the end, or with departures as a mean over the run's second half."""
    trace = small_cluster(seed, lifetimes, mixed)
    start = len(trace.pods) // 2 if lifetimes else -1
    outcomes = (replay(trace, policy) for policy in ("least-waste", "best-fit"))
    return [100 * each.allocation[start:].mean() for each in outcomes]


def in_pool(seed: int) -> list[float]:
    """In percent of the pool. The other nodes make no difference to best-fit, so it gets none."""
    pool, whole = pool_in_large_cluster(seed)
    placed = zip(whole.pods, replay(whole, "least-waste").spots, strict=True)
    ours = sum(pod.demand for pod, spot in placed if spot and spot.node < len(pool.nodes))
    return [100 * ours / pool.capacity, 100 * replay(pool, "best-fit").allocation[-1]]


def after_a_change(seed: int) -> list[float]:
    trace = change_of_work(seed)
    return [100 * replay(trace, policy).allocation[-1] for policy in ("least-waste", "best-fit")]


CASES = {
    "pods stay": (partial(allocated, 0, False), ">= 0", ">= -5"),
    "pods leave": (partial(allocated, LIFETIMES, False), ">= 1", ""),
    "cards of mixed sizes": (partial(allocated, 0, True), "", ""),
    "as a pool in a large one": (in_pool, "", ""),
    "up to 120 nodes, large pods after only shares": (after_a_change, "", ""),
}
"""With the targets for the mean and for the worst cluster."""


def rows(first: int = 0, clusters: int = CLUSTERS) -> Iterator[tuple[str, float, str]]:
    with ProcessPoolExecutor() as pool:
        for case, (run, mean, least) in CASES.items():
            # The last case has about ten times the pods.
            seeds = range(first, first + clusters, 5 if run is after_a_change else 1)
            runs = pool.map(run, seeds)
            ours, simple = np.array(list(runs)).T
            name, gains = f"Small clusters, {case}", ours - simple
            yield f"{name}: % that best-fit allocates", simple.mean(), ""
            yield f"{name}: mean points above best-fit", gains.mean(), mean
            yield f"{name}: its standard error", gains.std() / np.sqrt(len(seeds)), ""
            yield f"{name}: points above it in the worst cluster", gains.min(), least


@click.command(help=__doc__)
@click.option("--first-seed", default=0, show_default=True)
@click.option("--clusters", default=CLUSTERS, type=click.IntRange(1), show_default=True)
def main(first_seed: int, clusters: int) -> None:
    for name, value, _ in rows(first_seed, clusters):
        print(f"{name}: {value:.2f}", flush=True)


if __name__ == "__main__":
    main()
