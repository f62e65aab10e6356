"""What the live benchmarks share: a throw-away cluster, and traces as Kubernetes objects."""

import asyncio
import statistics
import tempfile
import time
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import click

from hami_operator.cluster.api import connect, path
from hami_operator.formats import gates, names
from hami_operator.sandbox.cluster import Options, Sandbox
from hami_operator.sandbox.nodes import node_body
from hami_operator.vendors.nvidia import NVIDIA

PODS = path("pods", "default")


@asynccontextmanager
async def cluster(*without, **options):
    """A sandbox with no nodes, less the named processes, and a client for it."""
    with tempfile.TemporaryDirectory(prefix="hami-bench-") as directory:
        sandbox = Sandbox(Path(directory))
        await sandbox.up(Options(nodes=0, **options))
        try:
            await sandbox.processes.stop(*without)
            async with connect(sandbox.kubeconfig) as api:
                yield sandbox, api
        finally:
            await sandbox.down()


def node_object(node, lock_free=True):
    room = {"cpu": f"{node.cpu}m", "ram": f"{node.ram}Mi"}
    return node_body(node.name, node.cards, lock_free=lock_free, **room)


def pod_object(pod):
    request, limits = pod.request, {}
    for ask in request.asks:
        limits = {NVIDIA.count: ask.cards, NVIDIA.memory: ask.memory, NVIDIA.cores: ask.cores}
    host = {"cpu": f"{request.cpu}m", "memory": f"{request.ram}Mi"}
    resources = {"requests": host, "limits": {key: str(value) for key, value in limits.items()}}
    models = ",".join(request.selector.models)
    return {
        "metadata": {
            "name": pod.name,
            "annotations": {NVIDIA.use_models: models} if models else {},
        },
        "spec": {
            "schedulerName": names.SCHEDULER,
            "containers": [{"name": "main", "image": "app", "resources": resources}],
        },
    }


async def create_all(api, where, bodies):
    """Returns how many of them admission has gated."""
    queue = iter(bodies)

    async def worker():
        return sum([gates.is_set((await api.post(where, b)).get("spec", {})) for b in queue])

    return sum(await asyncio.gather(*(worker() for _ in range(8))))


async def latest_version(api):
    return (await api.get(PODS, limit="1"))["metadata"]["resourceVersion"]


async def pod_events(api, since, where=PODS, **params):
    """Each pod as it changes, with the time."""
    while True:
        async with aclosing(api.watch(where, since, 600, **params)) as events:
            async for event in events:
                since = event["object"]["metadata"]["resourceVersion"]
                yield time.monotonic(), event["object"]


def is_bound(pod):
    return "nodeName" in pod["spec"]


def is_refused(pod):
    conditions = pod["status"].get("conditions", ())
    return any(each.get("reason") == "Unschedulable" for each in conditions)


def peak_mebibytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def note(name, figures):
    click.echo(
        f"{name}: " + ", ".join(f"{value:.3g} {key}" for key, value in figures.items()), err=True
    )
    return figures


def medians(runs):
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


async def report(rows):
    print("| Measure | Result | Target |\n|---|---|---|")
    async for name, value, target in rows:
        print(f"| {name} | {value:.3g} | {target} |", flush=True)
