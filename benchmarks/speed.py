"""`make bench`: every speed target, as a ratio within one run. It needs an idle machine."""

import asyncio
from functools import partial

import agent
import binding
import click
import commands
import costs
import creating
import instances
import loading
import moves
import patience
import queues
import sharing
import small_clusters
import throughput
import waiting
from rig import medians, note, report


async def steps(nodes, _):
    filters = note("ms", await costs.scaling(nodes // 2, 5 * nodes))
    snapshots = filters["large snapshot"] / filters["small snapshot"]
    yield "Snapshot, 100 times the pods", snapshots, "<= 1.5"
    extra = filters["full filter"] - filters["bare filter"]
    yield "ms that priorities and groups add to a plain pod's filter", extra, ""
    scrape = note("scrape ms", costs.scrapes(nodes))
    yield "Scrape after 1 % changed / first", scrape["after 1 %"] / scrape["first"], "<= 0.1"
    plan = note("full cluster ms", costs.plans(nodes))
    yield "Preemption plan / filter decision", plan["plan"] / plan["filter"], "<= 20"


async def scraped(nodes, rounds):
    runs = {False: [], True: []}
    for _ in range(rounds):
        for scraping, done in runs.items():
            run = await throughput.ours(nodes, 3 * nodes, scraping)
            done.append(note("scraped" if scraping else "not scraped", run))
    without, scraping = map(medians, runs.values())
    yield "Pods/s, scraped / not", scraping["pods/s"] / without["pods/s"], ">= 0.9"
    yield "Writes per pod", without["pod writes per pod"], "1"


async def groups(nodes, _):
    run = note("64 pods", await throughput.groups(nodes))
    yield "A group of 64 / 64 loose pods", run["group s"] / run["loose s"], "<= 2"


async def simulated(rows, *_):
    for row in rows():
        yield row


PARTS = {
    "throughput": binding.measure,
    "dra": lambda nodes, _: binding.against_dra(nodes),
    "scraped": scraped,
    "groups": groups,
    "creating": lambda nodes, _: creating.measure(nodes),
    "waiting": lambda nodes, rounds: waiting.measure(nodes, 10 * nodes, rounds),
    "queues": queues.measure,
    "sharing": partial(simulated, sharing.rows),
    "patience": partial(simulated, patience.rows),
    "moves": moves.measure,
    "packing": partial(simulated, small_clusters.rows),
    "instances": partial(simulated, instances.rows),
    "costs": steps,
    "restart": partial(loading.measure, ("small", "restart")),
    "largest": partial(loading.measure, ("largest",)),
    "commands": commands.measure,
    "agent": lambda *_: agent.measure(),
}
"""Each takes the nodes and the rounds, and gives rows of a measure, its value and its target."""


async def measure(parts, nodes, rounds):
    for part in parts:
        async for row in PARTS[part](nodes, rounds):
            yield row


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--nodes", default=1000, type=click.IntRange(200), show_default=True)
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True)
def main(parts, nodes, rounds):
    asyncio.run(report(measure(parts or PARTS, nodes, rounds)))


if __name__ == "__main__":
    main()
