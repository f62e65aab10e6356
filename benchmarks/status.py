"""`kubectl hami status` against `kubectl get pods -A -o json`, on a real API server.

python benchmarks/status.py
"""

import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import orjson

from hami_operator import __version__
from hami_operator.cluster.api import connect, path
from hami_operator.formats import Json, allocations, names, publication
from hami_operator.model.allocations import Share
from hami_operator.sandbox import binaries, nodes
from hami_operator.sandbox.cluster import Sandbox
from hami_operator.sandbox.state import State
from hami_operator.settings import OperatorSettings
from hami_operator.vendors.nvidia import NVIDIA

CARDS = 8
COMMANDS = ("get pods -A -o json", "hami status", "hami status -o wide", "hami status -o json")


def objects(node_count: int, pod_count: int) -> Iterator[tuple[str, Json]]:
    """The pods are as small as GPU pods come, which favours kubectl: its time goes by the byte."""
    inventories = [nodes.cards(f"node-{n}", CARDS, "NVIDIA A10", 24576) for n in range(node_count)]
    for number, cards in enumerate(inventories):
        yield path("nodes"), nodes.node_body(f"node-{number}", cards)
    for number in range(pod_count):
        turn, node = divmod(number, node_count)
        share = Share(inventories[node][turn % CARDS].uuid, 1000 + number % 4000, 10)
        limits = {NVIDIA.count: "1", NVIDIA.memory: str(share.memory), NVIDIA.cores: "10"}
        annotations = {NVIDIA.allocated: allocations.encode_slots([[share]])}
        spec = {
            "nodeName": f"node-{node}",
            "schedulerName": names.SCHEDULER,
            "containers": [{"name": "main", "image": "app", "resources": {"limits": limits}}],
        }
        metadata = {"name": f"pod-{number}", "annotations": annotations}
        yield path("pods", "default"), {"metadata": metadata, "spec": spec}


async def fill(sandbox: Sandbox, node_count: int, pod_count: int) -> None:
    async with connect(sandbox.kubeconfig) as api:
        await api.post(path("namespaces"), {"metadata": {"name": "hami-system"}})
        data = publication.encode(__version__, vars(OperatorSettings()))
        published = {"metadata": {"name": publication.CONFIG_MAP}, "data": data}
        await api.post(path("configmaps", "hami-system"), published)
        queue = objects(node_count, pod_count)

        async def create() -> None:
            for where, body in queue:
                await api.post(where, body)

        await asyncio.gather(*(create() for _ in range(16)))


def run(sandbox: Sandbox, command: str) -> tuple[float, float, bytes]:
    """Seconds on the clock, seconds of CPU, and the output."""
    environment = {"KUBECONFIG": str(sandbox.kubeconfig), "PATH": str(Path(sys.executable).parent)}
    words = [sandbox.state.binaries / "kubectl", *command.split()]
    cpu, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    output = subprocess.check_output(words, env=environment | {"HOME": str(sandbox.directory)})
    seconds = time.perf_counter() - started
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu, output


async def measure(sandbox: Sandbox, node_count: int, pod_count: int, rounds: int) -> None:
    State(await binaries.install(), 0, ()).write(sandbox.directory)
    try:
        await sandbox.plane.start()
        await fill(sandbox, node_count, pod_count)
        report = orjson.loads(run(sandbox, "hami status -o json")[2])
        listed = sum(len(card["pods"]) for node in report["nodes"] for card in node["cards"])
        assert (report["totals"]["nodes"], listed) == (node_count, pod_count)
        runs = [[run(sandbox, command)[:2] for command in COMMANDS] for _ in range(rounds)]
    finally:
        await sandbox.down()
    print(f"{node_count:,} nodes, {pod_count:,} pods, {os.cpu_count()} cores, median of {rounds}\n")
    print("| kubectl ... | Seconds | Ratio | CPU seconds |\n|---|---|---|---|")
    medians = [
        [statistics.median(side) for side in zip(*each, strict=True)]
        for each in zip(*runs, strict=True)
    ]
    for command, (seconds, cpu) in zip(COMMANDS, medians, strict=True):
        print(f"| `{command}` | {seconds:.2f} | {seconds / medians[0][0]:.2f} | {cpu:.2f} |")


@click.command()
@click.option("--nodes", "node_count", default=1000, type=click.IntRange(1), show_default=True)
@click.option("--pods", "pod_count", default=10000, type=click.IntRange(0), show_default=True)
@click.option("--rounds", default=5, type=click.IntRange(1), show_default=True)
def main(node_count: int, pod_count: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory(prefix="hami-bench-") as directory:
        asyncio.run(measure(Sandbox(Path(directory)), node_count, pod_count, rounds))


if __name__ == "__main__":
    main()
