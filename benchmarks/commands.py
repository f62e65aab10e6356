"""How long a person waits for each command, on a small cluster and on a large one.

Each runs as a process of its own, with its bytecode compiled as after an installation. The
plugin's commands go through kubectl, and take turns with `kubectl get pods`.
"""

import asyncio
import csv
import statistics
import sys
import tempfile
import time
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

import click
import orjson
import rig

from hami_operator.cluster.api import Rejected, path
from hami_operator.formats import allocations, names, queues
from hami_operator.model.allocations import Share
from hami_operator.sandbox.nodes import cards, node_body
from hami_operator.simulator.synthetic import independent
from hami_operator.vendors.nvidia import NVIDIA

PARTS = ("small", "large", "simulate", "sandbox")
SMALL_NODES, CARDS, PODS_PER_NODE = 4, 8, 10
PROGRAMS = Path(sys.executable).parent
BASELINE = "get pods"
COMMANDS = {
    "hami status": b"default/late",
    "hami why late": b"CardInsufficient",
    "hami fit -f web.json": b"web",
    "hami doctor": b"every GPU pod is accounted for",
    "hami queues": b"team",
    "hami top": b"default/pod-0",
    "hami --help": b"Commands",
}
"""With words that show that it has done its work."""
_GUARD = path(
    "validatingadmissionpolicybindings",
    name="hami-operator",
    group="admissionregistration.k8s.io/v1",
)


async def run(folder, program, words, expected=b""):
    """Seconds from its start to its end."""
    # None of this user's variables, such as one that forbids bytecode, bear on it.
    environment = {"PATH": str(PROGRAMS), "HOME": str(folder), "KUBECONFIG": "kubeconfig"}
    pipe, started = asyncio.subprocess.PIPE, time.perf_counter()
    process = await asyncio.create_subprocess_exec(
        program, *words.split(), cwd=folder, env=environment, stdout=pipe, stderr=pipe
    )
    output, errors = await process.communicate()
    assert expected in output and b"Traceback" not in errors, (words, output, errors)
    return time.perf_counter() - started


def _asking(annotations):
    container = {"name": "main", "image": "app"}
    metadata = {"labels": {"app": "web"}, "annotations": annotations}
    return {"metadata": metadata, "spec": {"containers": [container]}}


def _bound(number, node, card):
    """As small as GPU pods come, which favours kubectl."""
    share = Share(card.uuid, 1000 + number % 4000, 10)
    limits = {NVIDIA.count: "1", NVIDIA.memory: str(share.memory), NVIDIA.cores: "10"}
    metadata = {
        "name": f"pod-{number}",
        "labels": {"hami.io/webhook": "ignore"},
        "annotations": {NVIDIA.allocated: allocations.encode_slots([[share]])},
    }
    container = {"name": "main", "image": "app", "resources": {"limits": limits}}
    spec = {"nodeName": node, "schedulerName": names.SCHEDULER, "containers": [container]}
    return {"metadata": metadata, "spec": spec}


async def _fill(sandbox, api, nodes):
    """The pods come ready bound, so the policy against that is off meanwhile."""
    hosts = {f"node-{n}": cards(f"node-{n}", CARDS, "NVIDIA A10", 24576) for n in range(nodes)}
    places = [(name, hosts[name][turn % CARDS]) for turn in range(PODS_PER_NODE) for name in hosts]
    first, *others = (_bound(number, *place) for number, place in enumerate(places))

    async def is_off():
        with suppress(Rejected):
            return await api.post(rig.PODS, first)

    guard = await api.get(_GUARD)
    await api.delete(_GUARD)
    bodies = (node_body(*each, lock_free=True) for each in hosts.items())
    await rig.create_all(api, path("nodes"), bodies)
    await sandbox.processes.until("kube-apiserver", is_off)
    await rig.create_all(api, rig.PODS, others)
    await api.post(_GUARD.rpartition("/")[0], guard | {"metadata": {"name": "hami-operator"}})


@asynccontextmanager
async def busy_cluster(nodes):
    """Every card has a pod, all in one queue. The pod `late` waits for a whole node."""
    async with rig.cluster("kubelet", "kube-scheduler") as (sandbox, api):
        await _fill(sandbox, api, nodes)
        kind = {"apiVersion": f"{queues.GROUP}/{queues.VERSION}", "kind": "GpuQueue"}
        spec = {"namespaces": ["default"], "cards": [{"guaranteed": 4 * nodes}]}
        queue = kind | {"metadata": {"name": "team"}, "spec": spec}
        await api.post(path(queues.PLURAL, group=kind["apiVersion"]), queue)
        since, late = await rig.latest_version(api), _asking({names.ASK_COUNT: str(CARDS)})
        await api.post(rig.PODS, late | {"metadata": late["metadata"] | {"name": "late"}})
        async with asyncio.timeout(120), aclosing(rig.pod_events(api, since)) as events:
            while not rig.is_refused((await anext(events))[1]):
                pass
        template = _asking({names.ASK_MEMORY: "10%"})
        selector = {"matchLabels": template["metadata"]["labels"]}
        web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}}
        web["spec"] = {"replicas": 3, "selector": selector, "template": template}
        (sandbox.directory / "web.json").write_bytes(orjson.dumps(web))
        yield sandbox


async def plugin(nodes, rounds, target):
    async with busy_cluster(nodes) as sandbox:
        kubectl, commands = sandbox.state.binaries / "kubectl", {BASELINE: b"late"} | COMMANDS
        runs = [
            {each: await run(sandbox.directory, kubectl, each, commands[each]) for each in commands}
            for _ in range(1 + rounds)
        ]
    # The first round fills kubectl's cache of the API, and compiles the bytecode.
    seconds = rig.note(f"s on {nodes} nodes", rig.medians(runs[1:]))
    for each in COMMANDS:
        name = f"`kubectl {' '.join(each.split()[:2])}` / `kubectl {BASELINE}`, {nodes:,} nodes"
        yield name, seconds[each] / seconds[BASELINE], target


def _write_trace(folder, nodes):
    trace = independent(nodes, load=1, seed=1)
    tables = {
        "nodes.csv": [
            ("sn", "cpu_milli", "memory_mib", "gpu", "model"),
            *((each.name, each.cpu, each.ram, each.gpus, each.model) for each in trace.nodes),
        ],
        "pods.csv": [
            ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
            *((each.name, each.cpu, each.ram, each.gpus, each.milli) for each in trace.pods),
        ],
    }
    for name, rows in tables.items():
        with (folder / name).open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
    return len(trace.pods)


async def simulate(folder, nodes, rounds):
    """A load of almost nothing leaves the start and the reading of the files."""
    for size in (SMALL_NODES, nodes):
        pods, load = _write_trace(folder, size), 1 / size
        words = f"simulate --nodes nodes.csv --pods pods.csv --load {load}"
        runs = [
            await run(folder, PROGRAMS / "hami-operator", words, b"Policy")
            for _ in range(1 + rounds)
        ]
        name = f"Seconds for `simulate` to read {size:,} nodes and {pods:,} pods, and fill one node"
        yield name, statistics.median(runs[1:]), ""


async def sandbox_up(folder, nodes):
    async def sandbox(*words):
        """With this user's variables, which lead to the programs that it has downloaded."""
        started, quiet = time.perf_counter(), asyncio.subprocess.DEVNULL
        command = PROGRAMS / "hami-operator", "sandbox", *words, f"--dir={folder / 'sandbox'}"
        process = await asyncio.create_subprocess_exec(*command, stdout=quiet, stderr=quiet)
        assert await process.wait() == 0, words
        return time.perf_counter() - started

    for size in (SMALL_NODES, nodes):
        try:
            seconds = await sandbox("up", f"--nodes={size}")
        finally:
            await sandbox("down")
        yield f"Seconds for `sandbox up`, {size:,} nodes", seconds, ""


async def measure(nodes, rounds, parts=PARTS):
    """Rows of a measure, its value, and its target. Short commands get five times the rounds."""
    with tempfile.TemporaryDirectory(prefix="hami-bench-") as directory:
        every = {
            "small": plugin(SMALL_NODES, 5 * rounds, "<= 4"),
            "large": plugin(nodes, rounds, ""),
            "simulate": simulate(Path(directory), nodes, rounds),
            "sandbox": sandbox_up(Path(directory), nodes),
        }
        for part in parts:
            async for row in every[part]:
                yield row


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--nodes", default=1000, type=click.IntRange(SMALL_NODES), show_default=True)
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True)
def main(parts, nodes, rounds):
    asyncio.run(rig.report(measure(nodes, rounds, parts or PARTS)))


if __name__ == "__main__":
    main()
