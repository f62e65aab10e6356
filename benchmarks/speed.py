"""`make bench`: every speed target, as a ratio within one run. It needs an idle machine."""

import asyncio
from itertools import chain

import click
import costs
import loading
import patience
import queues
import sharing
import throughput
import waiting
from rig import medians, note, report

PARTS = (
    "costs",
    "throughput",
    "waiting",
    "queues",
    "sharing",
    "patience",
    "groups",
    "restart",
    "largest",
)
SIMULATED = {"sharing": sharing.rows, "patience": patience.rows}


async def interleaved(cases, rounds):
    runs = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            runs[name].append(note(name, await case()))
    return {name: note(f"median {name}", medians(each)) for name, each in runs.items()}


async def measure(parts, nodes, rounds):
    """Rows of a measure, its value, and its target."""
    pods = 3 * nodes
    if "costs" in parts:
        steps = note("ms", await costs.scaling(nodes // 2, 5 * nodes))
        yield "Filter, 10 times the cluster", steps["large filter"] / steps["small filter"], "<= 3"
        yield (
            "Snapshot, 100 times the pods",
            steps["large snapshot"] / steps["small snapshot"],
            "<= 1.5",
        )
        extra = steps["full filter"] - steps["bare filter"]
        yield "ms that priorities and groups add to a plain pod's filter", extra, ""
        scrape = note("scrape ms", costs.scrapes(nodes))
        yield "Scrape after 1 % changed / first", scrape["after 1 %"] / scrape["first"], "<= 0.1"
        plan = note("full cluster ms", costs.plans(nodes))
        yield "Preemption plan / filter decision", plan["plan"] / plan["filter"], "<= 20"
    if "throughput" in parts:
        cases = {
            "stock": lambda: throughput.stock(nodes, pods),
            "ours": lambda: throughput.ours(nodes, pods),
            "scraped": lambda: throughput.ours(nodes, pods, scraped=True),
            "DRA": lambda: throughput.stock(nodes, pods, dra=True),
        }
        runs = await interleaved(cases, rounds)
        rate = {name: run["pods/s"] for name, run in runs.items()}
        yield "Pods/s, ours / stock whole GPUs", rate["ours"] / rate["stock"], ">= 0.6"
        yield "Pods/s, ours / DRA", rate["ours"] / rate["DRA"], ">= 3"
        yield "Pods/s, scraped / not", rate["scraped"] / rate["ours"], ">= 0.9"
        yield "Writes per pod", runs["ours"]["pod writes per pod"], "1"
    if "waiting" in parts:
        async for row in waiting.measure(nodes, 10 * nodes, rounds):
            yield row
    if "queues" in parts:
        async for row in queues.measure(nodes, rounds):
            yield row
    for row in chain(*(rows() for part, rows in SIMULATED.items() if part in parts)):
        yield row
    if "groups" in parts:
        run = note("64 pods", await throughput.groups(nodes))
        yield "A group of 64 / 64 loose pods", run["group s"] / run["loose s"], "<= 2"
    if "restart" in parts:
        run = note("restart", await loading.restart(nodes, rounds))
        yield "Restart to ready / paged list", run["ready s"] / run["list s"], "<= 5"
        yield "Peak MiB", run["peak MiB"], "<= 300"
    if "largest" in parts:
        run = note("largest", await loading.restart(5 * nodes, 1))
        yield "Peak MiB, 5 times the cluster", run["peak MiB"], "<= 1024"


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--nodes", default=1000, type=click.IntRange(200), show_default=True)
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True)
def main(parts, nodes, rounds):
    asyncio.run(report(measure(parts or PARTS, nodes, rounds)))


if __name__ == "__main__":
    main()
