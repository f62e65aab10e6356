"""What patience does for 8-card jobs among one-card jobs, and what it costs, in a simulation.

python benchmarks/patience.py

One-card jobs come at random and ask for 110 % of the cluster, and the large ones come on top. After
the measured hours the small ones keep coming until each large one has started, or as long again.
"""

import math
import random
import statistics
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import click
from virtual import CARDS, Job, Simulation

HOUR, LOAD = 3600, 1.1
MEAN_SECONDS = HOUR / 2
MOST_LOST = 3
"""In points of allocation."""


class Case(NamedTuple):
    nodes: int = 16
    share: float = 0.1
    """Of the cluster, which the large jobs ask for."""
    spread: float = 1
    """The standard deviation of the durations' logarithms."""
    seed: int = 1
    hours: float = 12


def duration(rng: random.Random, spread: float) -> float:
    return rng.lognormvariate(math.log(MEAN_SECONDS) - spread**2 / 2, spread)


def _jobs(case: Case) -> Iterator[Job]:
    """The cluster starts full. Large jobs come only in the measured hours."""
    rng, cards, end = random.Random(case.seed), case.nodes * CARDS, case.hours * HOUR
    yield from (Job("team", 0, duration(rng, case.spread)) for _ in range(cards))
    now = 0.0
    while now < 2 * end:
        share = case.share if now < end else 0
        small, large = (cards * load / MEAN_SECONDS for load in (LOAD, share / CARDS))
        now += rng.expovariate(small + large)
        size = CARDS if rng.random() < large / (small + large) else 1
        yield Job("team", now, duration(rng, case.spread), size)


def compare(case: Case) -> dict[str, float]:
    """Allocation is in % and waits are in minutes. A job that never starts waits for ever."""
    end, jobs = case.hours * HOUR, list(_jobs(case))
    large = [job for job in jobs if job.cards > 1]
    (patient := Simulation(case.nodes, jobs)).run(end)
    allocated = 100 * patient.card_seconds / patient.cards / end
    while patient.now < 2 * end and any(job.started is None for job in large):
        patient.run(patient.now + 600)
    waited, small = waits(large), waits([j for j in jobs if j.cards == 1 and j.submitted < end])
    others = list(_jobs(case))
    (plain := Simulation(case.nodes, others, patience=0)).run(end)
    return {
        "allocated": allocated,
        "points lost": 100 * plain.card_seconds / plain.cards / end - allocated,
        "large jobs": len(large),
        "never started": waited.count(math.inf),
        "median wait": statistics.median(waited or [0]),
        "longest wait": max(waited, default=0),
        "small jobs' median wait": statistics.median(small),
        "started without patience": sum(j.cards > 1 and j.started is not None for j in others),
    }


def waits(jobs: list[Job]) -> list[float]:
    return [math.inf if job.started is None else (job.started - job.submitted) / 60 for job in jobs]


def rows() -> Iterator[tuple[str, float, str]]:
    targets = {"points lost": f"<= {MOST_LOST}", "never started": "0"}
    for name, value in compare(Case()).items():
        yield f"8-card jobs among small ones: {name}", value, targets.get(name, "")


@click.command()
@click.option("--nodes", multiple=True, default=(4, 16, 64), type=click.IntRange(1))
@click.option("--share", multiple=True, default=(0.03, 0.1, 0.3), type=click.FloatRange(0, 1))
@click.option("--spread", multiple=True, default=(0.5, 1.0), type=click.FloatRange(0, 3))
@click.option("--seed", multiple=True, default=(1,), type=int)
@click.option("--hours", default=12, type=click.FloatRange(1))
def main(hours: float, **choices: tuple[float, ...]) -> None:
    for values in product(*(choices[name] for name in Case._fields[:4])):
        figures = compare(case := Case(*values, hours))
        met = not figures["never started"] and figures["points lost"] <= MOST_LOST
        text = ", ".join(f"{value:.3g} {name}" for name, value in figures.items())
        print(f"{case}: {text}: {'met' if met else 'MISSED'}", flush=True)


if __name__ == "__main__":
    main()
