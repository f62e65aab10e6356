"""Pods bound per second on a live control plane, by us and by the stock kube-scheduler.

The pods are created while the scheduler is down. The clock runs from the first bind to the last.
Only etcd, the API server, one scheduler and (for us) the operator run meanwhile.
"""

import asyncio
import signal
import statistics
import tempfile
import time
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import aiohttp
import rig

from hami_operator.cluster.api import connect, path
from hami_operator.formats import names
from hami_operator.sandbox import binaries
from hami_operator.sandbox.control_plane import ControlPlane
from hami_operator.sandbox.processes import Processes
from hami_operator.simulator.synthetic import independent
from hami_operator.vendors.nvidia import NVIDIA

IDLE = ("kubelet", "kube-controller-manager", "kube-scheduler")
_DRA = "resource.k8s.io/v1"
_DRA_GATE = "--feature-gates=DRAConsumableCapacity=true"


def workload(nodes, pods):
    trace = independent(nodes, load=3, seed=1)
    return trace.model_nodes(), trace.model_pods()[:pods]


async def binds(api, processes, count, start, on_first=lambda: None):
    """The stock scheduler spreads, so it is left with a few large pods that fit nowhere."""
    refused = set()
    since, times, writes, before = await rig.latest_version(api), {}, 0, {}

    def cpu():
        running = ((name, processes.find(name)) for name in processes.names())
        return {name: sum(each.cpu_times()[:2]) for name, each in running if each}

    start()
    async with asyncio.timeout(400), aclosing(rig.pod_events(api, since, path("pods"))) as events:
        async for now, pod in events:
            if pod["spec"].get("nodeName"):
                if not times:
                    before = cpu()
                    on_first()
                times.setdefault(pod["metadata"]["uid"], now)
            writes += bool(times)
            if rig.is_refused(pod) and pod["spec"]["schedulerName"] == "default-scheduler":
                refused.add(pod["metadata"]["uid"])
            if len(times) + len([uid for uid in refused if uid not in times]) == count:
                break
    count = len(times)
    return {
        "pods/s": (count - 1) / (max(times.values()) - min(times.values())),
        "bound": count,
        "pod writes per pod": writes / count,
        **{
            f"{name} CPU ms per pod": 1000 * (now - before[name]) / count
            for name, now in cpu().items()
        },
    }


async def stock(nodes, pods, dra=False):
    """Whole GPUs as counted resources, or the same shares as ours through DRA."""
    hosts, arrivals = workload(nodes, pods)
    gates = [_DRA_GATE] if dra else []
    with tempfile.TemporaryDirectory(prefix="hami-bench-") as directory:
        processes = Processes(Path(directory))
        plane = ControlPlane(Path(directory), await binaries.install(), processes)
        try:
            await plane.start(gates)
            async with connect(plane.kubeconfig) as api:
                await rig.create_all(api, path("nodes"), map(_plain_node, hosts))
                if dra:
                    await _describe_devices(api, hosts, arrivals)
                await rig.create_all(api, rig.PODS, (_plain_pod(pod, dra) for pod in arrivals))
                flags = (
                    f"--kubeconfig={plane.kubeconfig}",
                    "--secure-port=0",
                    "--leader-elect=false",
                )
                quick = ("--kube-api-qps=5000", "--kube-api-burst=5000")
                return await binds(
                    api,
                    processes,
                    pods,
                    lambda: plane.run("kube-scheduler", *flags, *quick, *gates),
                )
        finally:
            await processes.stop(*processes.names())


def _plain_node(node):
    body = rig.node_object(node)
    del body["metadata"]["annotations"]
    body["status"]["allocatable"][NVIDIA.count] = str(len(node.cards))
    return body


def _plain_pod(pod, dra):
    body = rig.pod_object(pod)
    spec = body["spec"]
    del spec["schedulerName"]
    resources = spec["containers"][0]["resources"]
    resources["limits"] = {} if dra else {NVIDIA.count: str(pod.request.devices)}
    if dra:
        resources["claims"] = [{"name": "gpu"}]
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": pod.name}]
    return body


async def _describe_devices(api, hosts, arrivals):
    def inventory(node):
        devices = [
            {
                "name": f"gpu-{card.index}",
                "allowMultipleAllocations": True,
                "capacity": {"memory": {"value": f"{card.memory}Mi"}, "cores": {"value": "100"}},
            }
            for card in node.cards
        ]
        pool = {"name": node.name, "generation": 1, "resourceSliceCount": 1}
        spec = {
            "driver": "gpu.example.com",
            "nodeName": node.name,
            "pool": pool,
            "devices": devices,
        }
        return {"metadata": {"name": node.name}, "spec": spec}

    def claim(pod):
        (ask,) = pod.request.asks
        amounts = {"memory": f"{ask.memory}Mi", "cores": str(ask.cores)}
        exactly = {"deviceClassName": "gpu", "count": ask.cards, "capacity": {"requests": amounts}}
        requests = [{"name": "gpu", "exactly": exactly}]
        return {"metadata": {"name": pod.name}, "spec": {"devices": {"requests": requests}}}

    await api.post(path("deviceclasses", group=_DRA), {"metadata": {"name": "gpu"}, "spec": {}})
    await rig.create_all(api, path("resourceslices", group=_DRA), map(inventory, hosts))
    await rig.create_all(api, path("resourceclaims", "default", group=_DRA), map(claim, arrivals))


@asynccontextmanager
async def installed(hosts, **options):
    async with rig.cluster(*IDLE, **options) as (sandbox, api):
        await rig.create_all(api, path("nodes"), map(rig.node_object, hosts))
        yield sandbox, api


async def _scrape(url):
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return await response.read()


async def ours(nodes, pods, scraped=False):
    hosts, arrivals = workload(nodes, pods)
    bodies = list(map(rig.pod_object, arrivals))
    async with installed(hosts) as (sandbox, api):
        processes, url = sandbox.processes, sandbox.state.replicas[0].url("metrics")
        await _scrape(url)
        await processes.stop("scheduler-0", number=signal.SIGTERM)
        gated = await rig.create_all(api, rig.PODS, bodies)
        nodes_before = await api.items(path("nodes"))
        scraping = []

        async def scrape_often():
            while scraped:
                await asyncio.gather(_scrape(url), asyncio.sleep(5))

        result = await binds(
            api,
            processes,
            pods,
            lambda: processes.start("scheduler-0"),
            lambda: scraping.append(asyncio.create_task(scrape_often())),
        )
        scraping[0].cancel()
        assert await api.items(path("nodes")) == nodes_before
        failed = (await _scrape(url)).partition(b'bind_seconds_count{result="failed"} ')[2]
        return result | {"failed binds": float(failed.split()[0]), "gated": gated}


def _asking(name, memory, **annotations):
    metadata = {"name": name, "annotations": {names.ASK_MEMORY: str(memory), **annotations}}
    return {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "app"}]}}


async def groups(nodes, size=64, rounds=5):
    """Seconds from creating the first pod to binding the last."""
    seconds = {"loose": [], "group": []}
    async with installed(workload(nodes, 0)[0]) as (_, api):
        for turn in range(rounds):
            for kind, each in seconds.items():
                bodies = [_asking(f"{kind}-{turn}-{number}", 8000) for number in range(size)]
                for body in bodies if kind == "group" else ():
                    body["metadata"]["labels"] = {names.GROUP_LABEL: f"group-{turn}"}
                    body["metadata"]["annotations"][names.GROUP_MINIMUM] = str(size)
                since, started, bound = await rig.latest_version(api), time.monotonic(), set()
                await rig.create_all(api, rig.PODS, bodies)
                async with asyncio.timeout(120), aclosing(rig.pod_events(api, since)) as events:
                    while len(bound) < size:
                        now, pod = await anext(events)
                        bound |= {pod["metadata"]["name"]} if rig.is_bound(pod) else set()
                each.append(now - started)
    return {f"{kind} s": statistics.median(each) for kind, each in seconds.items()}
