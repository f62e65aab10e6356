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


async def binds(api, processes, count, start, on_first=lambda: None, clock=time.monotonic):
    """The stock scheduler spreads, so it is left with a few large pods that fit nowhere."""
    refused = set()
    since, times, writes, before = await rig.latest_version(api), {}, 0, {}

    def cpu():
        running = ((name, processes.find(name)) for name in processes.names())
        return {name: sum(each.cpu_times()[:2]) for name, each in running if each}

    start()
    async with asyncio.timeout(400), aclosing(rig.pod_events(api, since, path("pods"))) as events:
        async for _, pod in events:
            uid = pod["metadata"]["uid"]
            if rig.is_bound(pod):
                if not times:
                    before = cpu()
                    on_first()
                times.setdefault(uid, clock())
                refused.discard(uid)
            elif rig.is_refused(pod) and pod["spec"]["schedulerName"] == "default-scheduler":
                refused.add(uid)
            writes += bool(times)
            if len(times) + len(refused) == count:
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


@asynccontextmanager
async def plain(hosts, gates=()):
    """A cluster with nothing of ours, a client for it, and what starts its scheduler."""
    with tempfile.TemporaryDirectory(prefix="hami-bench-") as directory:
        processes = Processes(Path(directory))
        plane = ControlPlane(Path(directory), await binaries.install(), processes)
        flags = (f"--kubeconfig={plane.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        quick = ("--kube-api-qps=5000", "--kube-api-burst=5000")
        try:
            await plane.start(gates)
            async with connect(plane.kubeconfig) as api:
                await rig.create_all(api, path("nodes"), map(_plain_node, hosts))
                yield plane, api, lambda: plane.run("kube-scheduler", *flags, *quick, *gates)
        finally:
            await processes.stop(*processes.names())


async def stock(nodes, pods, dra=False):
    """Whole GPUs as counted resources, or the same shares as ours through DRA."""
    hosts, arrivals = workload(nodes, pods)
    async with plain(hosts, [_DRA_GATE] * dra) as (plane, api, start):
        if dra:
            await _describe_devices(api, hosts, arrivals)
        await rig.create_all(api, rig.PODS, (plain_pod(pod, dra) for pod in arrivals))
        return await binds(api, plane.processes, pods, start)


def _plain_node(node):
    body = rig.node_object(node)
    del body["metadata"]["annotations"]
    body["status"]["allocatable"][NVIDIA.count] = str(len(node.cards))
    return body


def plain_pod(pod, dra=False):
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
    """Works round a fault in 1.34's allocator, which would leave a quarter of the pods unbound.

    It checks a request's nth device a second time against the slice's nth, so a node is refused
    once its first card is full. So a slice begins with a decoy, and a request is for one card.
    """

    def device(name, card, real=True):
        return {
            "name": name,
            "allowMultipleAllocations": True,
            "attributes": {"real": {"bool": real}},
            "capacity": {"memory": {"value": f"{card.memory}Mi"}, "cores": {"value": "100"}},
        }

    def inventory(node):
        cards = (device(f"gpu-{card.index}", card) for card in node.cards)
        devices = [device("decoy", node.cards[0], real=False), *cards]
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
        exactly = {"deviceClassName": "gpu", "capacity": {"requests": amounts}}
        requests = [{"name": f"gpu-{number}", "exactly": exactly} for number in range(ask.cards)]
        return {"metadata": {"name": pod.name}, "spec": {"devices": {"requests": requests}}}

    real = {"cel": {"expression": 'device.attributes["gpu.example.com"].real'}}
    kind = {"metadata": {"name": "gpu"}, "spec": {"selectors": [real]}}
    await api.post(path("deviceclasses", group=_DRA), kind)
    await rig.create_all(api, path("resourceslices", group=_DRA), map(inventory, hosts))
    await rig.create_all(api, path("resourceclaims", "default", group=_DRA), map(claim, arrivals))


@asynccontextmanager
async def installed(hosts, lock_free=True, idle=IDLE, **options):
    async with rig.cluster(*idle, **options) as (sandbox, api):
        await rig.create_all(api, path("nodes"), (rig.node_object(n, lock_free) for n in hosts))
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
