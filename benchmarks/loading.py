"""The operator's start and memory, on clusters from 4 nodes to 5,000.

python benchmarks/loading.py [small] [restart] [largest]
"""

import asyncio
import compileall
import statistics
import time
from contextlib import aclosing
from dataclasses import replace

import aiohttp
import click
import costs
import rig

import hami_operator
from hami_operator.cluster.api import path
from hami_operator.formats.allocations import binding_annotations
from hami_operator.model.allocations import Grant, Share
from hami_operator.model.charges import Charge, Stage
from hami_operator.sandbox.probes import answers
from hami_operator.simulator.synthetic import independent

PARTS = ("small", "restart", "largest")
PODS_PER_NODE = 10
PLAIN_PER_NODE = 20
"""Pods without cards, in the largest cluster."""
_GUARD = path(
    "validatingadmissionpolicybindings",
    name="hami-operator",
    group="admissionregistration.k8s.io/v1",
)


def _running(pod, node, turn):
    """Cut down to what fits when a card has two such pods."""
    (ask,) = pod.request.asks
    ask = ask._replace(cards=1, memory=ask.memory // 2, cores=ask.cores // 2)
    body = rig.pod_object(replace(pod, request=pod.request._replace(asks=(ask,))))
    share = Share(node.cards[turn % len(node.cards)].uuid, ask.memory, ask.cores)
    charge = Charge.of(
        replace(pod, request=pod.request._replace(asks=(ask,))),
        node.name,
        (Grant(ask.container, (share,)),),
        Stage.SENT,
    )
    annotations = binding_annotations(charge, node.cards, time.time())
    body["metadata"] |= {"annotations": annotations, "labels": {"hami.io/webhook": "ignore"}}
    body["spec"]["nodeName"] = node.name
    return body


def _plain(number, node):
    """A replica of one of a thousand services."""
    service = f"service-{number % 1000}"
    resources = {"requests": {"cpu": f"{50 + number % 1000}m", "memory": "256Mi"}}
    return {
        "metadata": {
            "name": f"{service}-{number}",
            "labels": {"app": service, "hami.io/webhook": "ignore"},
        },
        "spec": {
            "nodeName": node.name,
            "containers": [{"name": "main", "image": "app", "resources": resources}],
        },
    }


async def fill(api, nodes, per_node=PODS_PER_NODE, plain=0):
    trace = independent(nodes, load=3, seed=1)
    hosts = trace.model_nodes()
    await api.delete(_GUARD)
    await rig.create_all(api, path("nodes"), map(rig.node_object, hosts))
    pods = trace.model_pods()[: nodes * per_node]
    assert len(pods) == nodes * per_node
    await rig.create_all(
        api, rig.PODS, (_running(pod, hosts[i % nodes], i // nodes) for i, pod in enumerate(pods))
    )
    await rig.create_all(api, rig.PODS, (_plain(i, hosts[i % nodes]) for i in range(nodes * plain)))


async def _whole_scrape(session, replica):
    while True:
        async with session.get(replica.url("metrics")) as response:
            if b"\nhami_vgpu_memory_allocated_bytes{" in await response.read():
                return
        await asyncio.sleep(0.5)


async def small(nodes=4):
    """The peak in MiB, once pods have passed admission and been bound, and after a scrape."""
    trace = independent(nodes, load=0.5, seed=1)
    async with rig.cluster() as (sandbox, api), aiohttp.ClientSession() as session:
        (replica,), unbound = sandbox.state.replicas, {pod.name for pod in trace.pods}
        await rig.create_all(api, path("nodes"), map(rig.node_object, trace.model_nodes()))
        since = await rig.latest_version(api)
        await rig.create_all(api, rig.PODS, map(rig.pod_object, trace.model_pods()))
        async with asyncio.timeout(60), aclosing(rig.pod_events(api, since)) as events:
            while unbound:
                if rig.is_bound(pod := (await anext(events))[1]):
                    unbound.discard(pod["metadata"]["name"])
        await _whole_scrape(session, replica)
        return rig.peak_mebibytes(sandbox.processes.find(replica.operator))


async def restart(nodes, rounds, plain=0):
    lists, readies, peaks = [], [], []
    idle = ("kubelet", "kube-controller-manager", "kube-scheduler", "operator-0")
    async with rig.cluster(*idle) as (sandbox, api), aiohttp.ClientSession() as session:
        processes, (replica,) = sandbox.processes, sandbox.state.replicas
        await fill(api, nodes, plain=plain)
        for _ in range(rounds):
            started = time.monotonic()
            for plural in ("nodes", "pods"):
                async for _ in api.pages(path(plural)):
                    pass
            lists.append(time.monotonic() - started)
            started = time.monotonic()
            for name in (replica.operator, replica.scheduler):
                if not processes.find(name):
                    processes.start(name)
            await processes.until(replica.operator, lambda: answers(session, replica.url("readyz")))
            readies.append(time.monotonic() - started)
            await _whole_scrape(session, replica)  # The peak includes this, and taking over.
            peaks.append(rig.peak_mebibytes(processes.find(replica.operator)))
            await processes.stop(replica.operator)
    return {
        "list s": statistics.median(lists),
        "ready s": statistics.median(readies),
        "peak MiB": max(peaks),
    }


async def measure(parts, nodes, rounds):
    """Rows of a measure, its value, and its target. Filling the largest cluster takes minutes."""
    # The image has its bytecode. A checkout may never get any, and be compiled at each start.
    compileall.compile_dir(hami_operator.__path__[0], quiet=1)
    if "small" in parts:
        yield "Peak MiB, 4 nodes", await small(), "<= 90"
    if "restart" in parts:
        run = rig.note("restart", await restart(nodes, rounds))
        yield "Restart to ready / paged list", run["ready s"] / run["list s"], "<= 2"
        size = f"{nodes:,} nodes and {nodes * PODS_PER_NODE:,} pods"
        yield f"Peak MiB, {size}", run["peak MiB"], "<= 300"
    if "largest" in parts:
        most = 5 * nodes
        size = f"{most:,} nodes and {most * (PODS_PER_NODE + PLAIN_PER_NODE):,} pods"
        steps = rig.note("ms", await costs.scaling(most // 10, most, PLAIN_PER_NODE))
        yield f"Filter, {size} / a tenth", steps["large filter"] / steps["small filter"], "<= 1.5"
        run = rig.note("largest", await restart(most, 1, PLAIN_PER_NODE))
        yield f"Restart to ready / paged list, {size}", run["ready s"] / run["list s"], "<= 2"
        yield f"Peak MiB, {size}", run["peak MiB"], "< 1024"


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--nodes", default=1000, type=click.IntRange(200), show_default=True)
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True)
def main(parts, nodes, rounds):
    asyncio.run(rig.report(measure(parts or ("small", "restart"), nodes, rounds)))


if __name__ == "__main__":
    main()
