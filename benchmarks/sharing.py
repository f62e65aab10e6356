"""Four teams with staggered bursts: with queues, with fixed quotas and with neither, simulated.

python benchmarks/sharing.py

Each team has a quarter of the cluster. It always asks for a little, and in its turn for more than
the whole cluster.
"""

import math
import random
import statistics
from collections.abc import Iterator, Sequence

import click
from patience import HOUR, MEAN_SECONDS, duration
from virtual import CARDS, Job, Simulation

from hami_operator.model.parts import CARD
from hami_operator.model.queues import Entry, Queue

TEAMS = ("a", "b", "c", "d")
TURN_SECONDS, BURST_SECONDS = 2 * HOUR, HOUR
QUIET_LOAD, BURST_LOAD = 0.05, 1.5
SIZES = (1, 1, 1, 1, 1, 1, 1, 2, 2, 4)
BACKLOGS = {"1 card": (1,), "1, 2 and 4 cards": SIZES, "1 and 8 cards": (1, 1, 1, 8)}
SEEDS = (1, 2, 3)


def _jobs(nodes: int, seed: int, end: float) -> Iterator[Job]:
    rng, now = random.Random(seed), 0.0
    rate = nodes * CARDS / MEAN_SECONDS / statistics.mean(SIZES)
    while (now := now + rng.expovariate(rate * (BURST_LOAD + QUIET_LOAD * len(TEAMS)))) < end:
        turn, into = divmod(now, TURN_SECONDS)
        team = rng.choices([*TEAMS, ""], [QUIET_LOAD] * len(TEAMS) + [BURST_LOAD])[0]
        if team or into < BURST_SECONDS:
            team = team or TEAMS[int(turn) % len(TEAMS)]
            yield Job(team, now, duration(rng, 1), rng.choice(SIZES))


def _run(nodes: int, seed: int, end: float, entry: Entry | None) -> dict[str, float]:
    jobs = list(_jobs(nodes, seed, end))
    queues = [Queue(team, (team,), entries=(entry,)) for team in TEAMS] if entry else []
    simulation, since, waits = Simulation(nodes, jobs, queues), dict[str, float](), [0.0]

    def note_shortfalls() -> None:
        """A team is short while it waits for cards, and any of its jobs would fit its quarter."""
        for team, wanted in simulation.wanted.items():
            held = simulation.held.get(team, 0)
            if held < wanted and held + max(SIZES) <= simulation.cards / len(TEAMS):
                since.setdefault(team, simulation.now)
            elif team in since:
                waits.append(simulation.now - since.pop(team))

    simulation.watch = note_shortfalls
    simulation.run(end)
    waits = waits[1:] + [end - start for start in since.values()] or waits
    whole = simulation.cards * end / 100
    return {
        "% allocated": simulation.card_seconds / whole,
        "% not lost to evictions": (simulation.card_seconds - simulation.lost_seconds) / whole,
        "evictions per 100 pods": 100 * simulation.evictions / len(jobs),
        "s median wait for a guarantee": statistics.median(waits),
        "s longest wait for a guarantee": max(waits),
    }


def compare(nodes: int = 16, seed: int = 1, hours: float = 16) -> dict[str, dict[str, float]]:
    quarter = nodes * CARDS * CARD // len(TEAMS)
    entries = {
        "no quotas": None,
        "fixed quotas": Entry("", quarter, quarter),
        "queues": Entry("", quarter),
    }
    return {name: _run(nodes, seed, hours * HOUR, entry) for name, entry in entries.items()}


def backlog(sizes: Sequence[int], seed: int, nodes: int = 8, hours: float = 4) -> float:
    """What a queue of weight 3 gets for each card of one of weight 1, whose backlog is older."""
    rng, many = (
        random.Random(seed),
        math.ceil(nodes * CARDS * hours * HOUR / MEAN_SECONDS / statistics.mean(sizes)),
    )
    arrivals = [("light", 0), ("heavy", 60)] * many
    jobs = [Job(team, at, duration(rng, 0.5), rng.choice(sizes)) for team, at in arrivals]
    queues = [Queue("light", ("light",)), Queue("heavy", ("heavy",), weight=3)]
    simulation, held = Simulation(nodes, jobs, queues), {"light": 0, "heavy": 0}
    for minute in range(60, int(60 * hours)):
        simulation.run(60 * minute)
        held = {team: total + simulation.held.get(team, 0) for team, total in held.items()}
    return held["heavy"] / held["light"]


def rows() -> Iterator[tuple[str, float, str]]:
    runs = compare()
    ratio = runs["queues"]["% allocated"] / runs["no quotas"]["% allocated"]
    yield "Four teams: allocated, queues / no quotas", ratio, ">= 0.95"
    for name, figures in runs.items():
        yield from ((f"Four teams, {name}: {key}", value, "") for key, value in figures.items())
    for name, sizes in BACKLOGS.items():
        ratios = [backlog(sizes, seed) for seed in SEEDS]
        yield f"Weights of 3 to 1, jobs of {name}: lowest", min(ratios), "near 3"
        yield f"Weights of 3 to 1, jobs of {name}: highest", max(ratios), "near 3"


@click.command()
@click.option("--nodes", default=16, type=click.IntRange(2))
@click.option("--seed", "seeds", multiple=True, default=SEEDS, type=int)
def main(nodes: int, seeds: tuple[int, ...]) -> None:
    for seed in seeds:
        for name, figures in compare(nodes, seed).items():
            text = ", ".join(f"{value:.4g} {key}" for key, value in figures.items())
            print(f"Seed {seed}, {name}: {text}", flush=True)
        for name, sizes in BACKLOGS.items():
            ratio = backlog(sizes, seed)
            print(f"Seed {seed}, weights of 3 to 1, jobs of {name}: {ratio:.2f} to 1", flush=True)


if __name__ == "__main__":
    main()
