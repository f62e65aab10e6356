"""A restart on a large cluster: the time until ready, and the peak memory."""

import asyncio
import statistics
import time
from dataclasses import replace

import aiohttp
import rig

from hami_operator.cluster.api import path
from hami_operator.formats.allocations import binding_annotations
from hami_operator.model.allocations import Grant, Share
from hami_operator.sandbox.probes import answers
from hami_operator.simulator.synthetic import independent

PODS_PER_NODE = 10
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
    annotations = binding_annotations((Grant(ask.container, (share,)),), 1, node.name, time.time())
    body["metadata"] |= {"annotations": annotations, "labels": {"hami.io/webhook": "ignore"}}
    body["spec"]["nodeName"] = node.name
    return body


async def fill(api, nodes, per_node=PODS_PER_NODE):
    trace = independent(nodes, load=3, seed=1)
    hosts = trace.model_nodes()
    await api.delete(_GUARD)
    await rig.create_all(api, path("nodes"), map(rig.node_object, hosts))
    pods = trace.model_pods()[: nodes * per_node]
    assert len(pods) == nodes * per_node
    await rig.create_all(
        api, rig.PODS, (_running(pod, hosts[i % nodes], i // nodes) for i, pod in enumerate(pods))
    )


async def restart(nodes, rounds):
    lists, readies, peaks = [], [], []
    idle = ("kubelet", "kube-controller-manager", "kube-scheduler", "operator-0")
    async with rig.cluster(*idle) as (sandbox, api), aiohttp.ClientSession() as session:
        processes, (replica,) = sandbox.processes, sandbox.state.replicas
        await fill(api, nodes)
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
            while True:  # The peak includes taking over and a whole scrape.
                async with session.get(replica.url("metrics")) as response:
                    if b"\nhami_vgpu_memory_allocated_bytes{" in await response.read():
                        break
                await asyncio.sleep(0.5)
            peaks.append(rig.peak_mebibytes(processes.find(replica.operator)))
            await processes.stop(replica.operator)
    return {
        "list s": statistics.median(lists),
        "ready s": statistics.median(readies),
        "peak MiB": max(peaks),
    }
