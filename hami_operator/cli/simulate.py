"""`hami-operator simulate`."""

import csv
import importlib.util
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Table

from hami_operator.formats import FormatError
from hami_operator.formats.choices import comma_list, one_of
from hami_operator.model.requests import Policy
from hami_operator.simulator.files import read_trace
from hami_operator.simulator.protocol import at_load
from hami_operator.simulator.replay import POLICIES, Outcome, ProtocolError, replay
from hami_operator.simulator.traces import MILLI, Trace

MOST_LOAD = 10

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


def _policies(_context: object, _option: object, given: tuple[str, ...]) -> list[str]:
    words = comma_list(",".join(given)) or (Policy().node,)
    try:
        return list(dict.fromkeys(one_of("policy", word, POLICIES) for word in words))
    except FormatError as error:
        raise click.UsageError(str(error)) from None


def _load(_context: object, _option: object, given: str | None) -> float | None:
    if given is None:
        return None
    text = given.strip().replace(",", ".")
    try:
        load = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        load = 0
    if not 0 < load <= MOST_LOAD:
        raise click.BadParameter(f"write a number above 0 and up to {MOST_LOAD}, as in 1.3 or 130%")
    return load


@click.command("simulate")
@click.option("--nodes", type=_INPUT, required=True, help="CSV of the cluster's nodes.")
@click.option("--pods", type=_INPUT, required=True, help="CSV of the pods that arrive.")
@click.option(
    "--policy",
    "policies",
    metavar="NAME",
    multiple=True,
    callback=_policies,
    help=f"One of {', '.join(POLICIES)}, or a comma list to compare.  [default: {Policy().node}]",
)
@click.option(
    "--load",
    metavar="RATIO",
    callback=_load,
    help="Shuffle, then add or delete pods until they ask for this many times the GPUs. "
    "Without it, each pod arrives once, in file order.",
)
@click.option("--seed", default=42, show_default=True, help="For the shuffling of --load.")
@click.option(
    "--spread-gpuless",
    is_flag=True,
    help="Spread pods without a GPU as kube-scheduler would, instead of by the policy.",
)
@click.option("--placements", type=_OUTPUT, help="Write a CSV of name,node,gpus for each arrival.")
@click.option("--plot", type=_OUTPUT, help="Draw allocation against load in a .png, .svg or .pdf.")
def command(
    nodes: Path,
    pods: Path,
    policies: list[str],
    load: float | None,
    seed: int,
    spread_gpuless: bool,
    placements: Path | None,
    plot: Path | None,
) -> None:
    """Replay a trace of GPU pods through the placement code."""
    _check_outputs({nodes.resolve(), pods.resolve()}, placements, plot)
    if placements and len(policies) > 1:
        raise click.UsageError("--placements holds one policy's choices; name only one")
    try:
        trace = read_trace(nodes, pods)
        trace = at_load(trace, load, seed) if load else trace
        outcomes = _replay_all(trace, policies, spread_gpuless)
        _report(trace, outcomes)
        if placements:
            _write_placements(placements, trace, outcomes[policies[0]])
        if plot:
            from hami_operator.simulator.plots import draw

            draw(outcomes, plot)
    except (FormatError, ProtocolError, OSError) as error:
        raise click.ClickException(str(error)) from None


def _check_outputs(taken: set[Path], placements: Path | None, plot: Path | None) -> None:
    """Before the run, so that none is wasted."""
    for file in filter(None, (placements, plot)):
        if file.resolve() in taken:
            raise click.UsageError(f"{file} is named twice and would be overwritten")
        if not file.parent.is_dir():
            raise click.UsageError(f"cannot write {file}: there is no folder {file.parent}")
        taken.add(file.resolve())
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError(f"--plot is {plot}; end it in .png, .svg or .pdf")
    if plot and not importlib.util.find_spec("matplotlib"):
        raise click.ClickException("--plot needs matplotlib; install hami-operator[plot]")


def _replay_all(trace: Trace, policies: list[str], spread_gpuless: bool) -> dict[str, Outcome]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def show(policy: str, bar: TaskID, done: int) -> None:
            if done % 100 == 0 or done == len(trace.pods):
                bars.update(bar, completed=done)
            if done % 2500 == 0 and not console.is_terminal:
                click.echo(f"{policy}: {done:,} of {len(trace.pods):,} pods", err=True)

        tasks = {policy: bars.add_task(policy, total=len(trace.pods)) for policy in policies}
        return {
            policy: replay(trace, policy, spread_gpuless, partial(show, policy, bar))
            for policy, bar in tasks.items()
        }


def _report(trace: Trace, outcomes: Mapping[str, Outcome]) -> None:
    demand = sum(pod.demand for pod in trace.pods) / trace.capacity
    gpuless = sum(not pod.gpus for pod in trace.pods)
    click.echo(
        f"{len(trace.pods):,} pods ask for {demand:.1%} of {trace.capacity // MILLI:,} GPUs "
        f"on {len(trace.nodes):,} nodes."
    )
    loads = sorted({100, round(100 * demand)}) if demand > 1 else []
    table = Table("Policy", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    titles = [f"At {load}%\nload" for load in loads] + ["Allocated\nin the end", "GPU pods\nplaced"]
    for title in (*titles, "Other pods\nplaced"):
        table.add_column(title, justify="right")
    for policy, outcome in outcomes.items():
        ratios = [*map(outcome.allocation_at, loads), outcome.allocation[-1]]
        placed = [bool(spot.gpus) for spot in outcome.spots if spot]
        table.add_row(
            policy,
            *("-" if ratio is None else f"{ratio:.2%}" for ratio in ratios),
            f"{sum(placed)}/{len(trace.pods) - gpuless}",
            f"{len(placed) - sum(placed)}/{gpuless}",
        )
    Console().print(table)


def _write_placements(file: Path, trace: Trace, outcome: Outcome) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(("name", "node", "gpus"))
        for pod, spot in zip(trace.pods, outcome.spots, strict=True):
            node, gpus = (trace.nodes[spot.node].name, spot.gpus) if spot else ("", ())
            writer.writerow((pod.name, node, " ".join(map(str, gpus))))
