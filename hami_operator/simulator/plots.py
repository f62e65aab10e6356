"""Allocation against load. Needs the `plot` extra."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from hami_operator.simulator.replay import Outcome


def draw(outcomes: Mapping[str, Outcome], file: Path) -> None:
    """Policies part only near the top, so a second panel enlarges that."""
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    whole, top = figure.subplots(1, 2)
    floor = 0.9 * min(outcome.allocation.max(initial=0) for outcome in outcomes.values())
    for policy, outcome in outcomes.items():
        load, allocation = 100 * outcome.load, 100 * outcome.allocation
        whole.plot(load, allocation, label=policy)
        top.plot(load[outcome.load >= floor], allocation[outcome.load >= floor])
    for axes, title in ((whole, "The whole run"), (top, "As the cluster fills")):
        axes.set(title=title, xlabel="Arrived load (% of GPUs)", ylabel="GPUs allocated (%)")
        axes.grid(alpha=0.3)
    whole.legend()
    figure.savefig(file, dpi=120)
