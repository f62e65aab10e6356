"""Pods bound per second, as a share of the stock kube-scheduler's. The clusters take turns.

On nodes with HAMi's lock, something has to pass the lock on. One cluster has a stand-in that only
clears it, which leaves what scheduling costs. Another has the sandbox's kubelet, which makes every
call of HAMi's plugin and reports the pod as running. The stock cluster has no kubelet.
"""

import asyncio
import statistics
from contextlib import AsyncExitStack, asynccontextmanager

import click
import paired
import rig
import throughput

from hami_operator.cluster.api import path
from hami_operator.formats import names

_CLEARED = {"metadata": {"annotations": {names.LOCK: None}}}


async def _clear_locks(api, since):
    async with asyncio.TaskGroup() as calls:
        while True:
            async for event in api.watch(rig.PODS, since, 600, fieldSelector="spec.nodeName!="):
                since = event["object"]["metadata"]["resourceVersion"]
                if event["type"] == "ADDED":
                    node = path("nodes", name=event["object"]["spec"]["nodeName"])
                    calls.create_task(api.patch(node, _CLEARED))


@asynccontextmanager
async def locked(hosts):
    async with paired.ours(hosts, lock_free=False) as side, asyncio.TaskGroup() as tasks:
        clearing = tasks.create_task(_clear_locks(side.api, await rig.latest_version(side.api)))
        yield side
        clearing.cancel()


def with_plugin(hosts):
    return paired.ours(hosts, lock_free=False, idle=set(throughput.IDLE) - {"kubelet"})


CASES = {
    "lock-free nodes": (paired.ours, ">= 0.8"),
    "HAMi's lock": (locked, ">= 0.38"),
    "HAMi's lock, its plugin's calls and a kubelet": (with_plugin, ""),
}


async def measure(nodes, rounds):
    """Rows of a measure, its value, and its target."""
    hosts, arrivals = throughput.workload(nodes, nodes)
    ratios = {name: [] for name in CASES}
    async with AsyncExitStack() as stack:
        clusters = (paired.stock, *(cluster for cluster, _ in CASES.values()))
        sides = [await stack.enter_async_context(cluster(hosts)) for cluster in clusters]
        async for stock, *others in paired.rounds_of(sides, arrivals, rounds):
            rig.note("stock", stock)
            for name, run in zip(CASES, others, strict=True):
                ratios[name].append(rig.note(name, run)["pods/s"] / stock["pods/s"])
    for name, (_, target) in CASES.items():
        yield f"Pods/s, ours with {name} / stock", statistics.median(ratios[name]), target


async def against_dra(nodes):
    """One round each, as the gap is far wider than the noise.

    DRA spreads the pods, so one that needs a node's every card may find no empty node.
    """
    ours = rig.note("ours", await throughput.ours(nodes, nodes))
    dra = rig.note("DRA", await throughput.stock(nodes, nodes, dra=True))
    yield "Pods/s, ours / DRA", ours["pods/s"] / dra["pods/s"], ">= 3"
    yield "Pods that DRA left unbound", nodes - dra["bound"], ""


@click.command()
@click.option("--nodes", default=1000, type=click.IntRange(200), show_default=True)
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True)
@click.option("--dra", is_flag=True, help="Compare with DRA instead.")
def main(nodes, rounds, dra):
    asyncio.run(rig.report(against_dra(nodes) if dra else measure(nodes, rounds)))


if __name__ == "__main__":
    main()
