"""What unasked moves do for 8-card pods, and what they cost, in a simulation.

python benchmarks/moves.py

The same pods come twice: once all movable, and once none. A pod that is moved keeps its cards for
its grace period and then starts over. After the measured hours pods keep coming until each large
one has started, or as long again.
"""

import math
import random
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

import click
from patience import HOUR, MEAN_SECONDS, duration, waits
from virtual import CARDS, Job, Simulation

SIZES = (0.25, 0.5, 1, 2, 4, 8)
MIXES = {"training": (20, 20, 40, 10, 6, 4), "inference": (35, 30, 25, 5, 3, 2)}
"""The percentage of the pods that has each size, in cards."""
WARM_UP = 2 * HOUR
NODE_HOURS = 800
"""Are measured in each run, so a small cluster runs for longer."""
SEEDS = (11, 12, 13)
"""The rules were chosen on seeds 1 to 3, and on the first mix."""
MOST_WAIT, MOST_MOVES = 0.5, 5


class Case(NamedTuple):
    nodes: int
    mix: str = "training"
    load: float = 0.9

    @property
    def end(self) -> float:
        return WARM_UP + NODE_HOURS / self.nodes * HOUR


CASES = Case(20), Case(200), Case(200, load=1)
"""On 200 nodes it takes the higher load for most 8-card pods to wait at all."""


class Run(NamedTuple):
    """Of the measured hours."""

    allocated: float
    useful: float
    pods: int
    moves: int
    unblocked: int
    large: list[float]
    """Their waits, in minutes."""
    others: list[float]


def _jobs(case: Case, seed: int, movable: bool) -> Iterator[Job]:
    rng, weights, now = random.Random(seed), MIXES[case.mix], 0.0
    rate = case.load * case.nodes * CARDS / statistics.fmean(SIZES, weights) / MEAN_SECONDS
    while now < 2 * case.end:
        now += rng.expovariate(rate)
        (size,) = rng.choices(SIZES, weights)
        yield Job("team", now, duration(rng, 1), size, movable=movable)


def _run(case: Case, movable: bool, seed: int) -> Run:
    jobs = list(_jobs(case, seed, movable))
    simulation = Simulation(case.nodes, jobs)

    def totals(until: float) -> tuple[float, float, int, int]:
        simulation.run(until)
        seconds = simulation.card_seconds, simulation.card_seconds - simulation.lost_seconds
        return *seconds, simulation.evictions, simulation.unblocked

    first, last = totals(WARM_UP), totals(case.end)
    held, useful, moves, unblocked = (b - a for a, b in zip(first, last, strict=True))
    measured = [job for job in jobs if WARM_UP <= job.submitted < case.end]
    large = [job for job in measured if job.cards == CARDS]
    while simulation.now < 2 * case.end and any(job.started is None for job in large):
        simulation.run(simulation.now + 600)
    percent = 100 / simulation.cards / (case.end - WARM_UP)
    others = waits([job for job in measured if job.cards < CARDS])
    return Run(
        held * percent, useful * percent, len(measured), moves, unblocked, waits(large), others
    )


def _figures(runs: Sequence[Run]) -> dict[str, float]:
    moves, large = sum(run.moves for run in runs), [w for run in runs for w in run.large]
    others = [wait for run in runs for wait in run.others]
    return {
        "% allocated": statistics.fmean(run.allocated for run in runs),
        "% less lost work": statistics.fmean(run.useful for run in runs),
        "median wait of 8-card pods, min": statistics.median(large),
        "their 90th percentile": _ninetieth(large),
        "that of the other pods": _ninetieth(others),
        "moves per 100 pods": 100 * moves / sum(run.pods for run in runs),
        "pods unblocked per eviction": sum(run.unblocked for run in runs) / max(1, moves),
    }


def _ninetieth(values: Sequence[float]) -> float:
    return sorted(values)[len(values) * 9 // 10]


def compare(case: Case, seeds: Sequence[int]) -> Iterator[tuple[str, float, str]]:
    """The pods of all seeds are taken together."""
    with ProcessPoolExecutor() as pool:
        pending = [pool.map(partial(_run, case, movable), seeds) for movable in (False, True)]
        without, moving = (_figures(list(runs)) for runs in pending)
    title, wait = f"{case.nodes} nodes at {case.load:.0%} load", "median wait of 8-card pods, min"
    for name, value in without.items():
        if value or name == wait:
            yield f"{title}, no moves: {name}", value, ""
    for name, value in moving.items():
        yield f"{title}, all movable: {name}", value, f"<= {MOST_MOVES}" * name.startswith("moves")
    ratio = moving[wait] / without[wait] if without[wait] else math.nan
    yield f"{title}: that median wait, with moves / without", ratio, f"<= {MOST_WAIT}"


async def measure(*_):
    for case in CASES:
        for row in compare(case, SEEDS):
            yield row


@click.command()
@click.option("--nodes", multiple=True, default=(20, 200), type=click.IntRange(2, 400))
@click.option("--mix", multiple=True, default=("training",), type=click.Choice(list(MIXES)))
@click.option("--load", multiple=True, default=(0.9,), type=click.FloatRange(0.5, 1))
@click.option("--seed", "seeds", multiple=True, default=SEEDS, type=int)
def main(seeds: tuple[int, ...], **choices: tuple) -> None:
    for values in product(*(choices[name] for name in Case._fields)):
        click.echo(case := Case(*values))
        for name, value, target in compare(case, seeds):
            click.echo(f"  {name}: {value:.3g} {target}".rstrip())


if __name__ == "__main__":
    main()
