"""What the agent costs a node: CPU for a feedback round plus a scrape, and memory.

python -m benchmarks.agent [--repeats 15] [--no-memory]

Every container has a real region with two processes on one of eight cards, and is busy, so that
each round writes to each region.
"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click

from hami_operator.agent.drivers import Gpu
from hami_operator.agent.health import Condition, Inventory
from hami_operator.agent.lister import Lister
from hami_operator.agent.metrics import Scrape
from hami_operator.agent.monitor import Monitor
from hami_operator.agent.tenants import read_tenants
from hami_operator.cluster.api import connect, path
from hami_operator.formats import Json
from hami_operator.sandbox.binaries import install
from hami_operator.sandbox.control_plane import ControlPlane
from hami_operator.sandbox.processes import Processes
from tests.agent import values
from tests.agent.process import AgentProcess, simulated_card

PERIOD = 5
SIZES = (100, 1000)
CARDS = [f"GPU-{index:08}-0000-4000-8000-000000000000" for index in range(8)]
USED = "hami_vgpu_memory_used_bytes{"


def pod(number: int) -> Json:
    limits = {"nvidia.com/priority": str(number % 2)}
    main = values.container(memory=3000, cards=(CARDS[number % len(CARDS)],), limits=limits)
    return values.bound_pod(f"pod-{number}", main, phase="Running")


def region(root: Path, number: int, uid: str) -> Path:
    return values.put_region(root, uid, values.region_bytes((CARDS[number % len(CARDS)],)))


class Node:
    def __init__(self, root: Path, size: int) -> None:
        self.pods = {f"pod-{n}": read_tenants(pod(n)) for n in range(size)}
        self.files = [region(root, n, uid) for n, uid in enumerate(self.pods)]
        gpus = (Gpu(uuid, n, "A100", 2**36, 2**35, 0, 50, 50) for n, uuid in enumerate(CARDS))
        self.inventory = Inventory({gpu.uuid: Condition(gpu) for gpu in gpus})
        self.lister = Lister(root)
        self.monitor = Monitor(self.lister, PERIOD)

    def period(self) -> float:
        """CPU seconds for a round, the look for pods that have gone, and a scrape."""
        for file in self.files:
            values.poke(file, values.RECENT, 2)
        began, now = time.process_time(), time.time()
        self.monitor.round(self.pods, now)
        self.lister.sweep(self.pods, now, 300)
        text = Scrape("n1", self.inventory, self.lister.listing, {}, now).text()
        spent = time.process_time() - began
        assert text.decode().count(USED) == len(self.files)
        assert all(values.signals_in(file)[1] != 2 for file in self.files)
        return spent


def cpu(folder: Path, repeats: int) -> None:
    nodes = [Node(folder / str(size), size) for size in SIZES]
    rows = [[node.period() for node in nodes] for _ in range(repeats)]
    medians = [statistics.median(column) for column in zip(*rows, strict=True)]
    for size, spent in zip(SIZES, medians, strict=True):
        click.echo(
            f"{size:5} containers: {spent * 1000:6.1f} ms of CPU, "
            f"{spent / PERIOD:.2%} of the period, {spent / medians[0]:.1f} times the first"
        )


async def memory(folder: Path, sizes: Sequence[int]) -> None:
    """The real process, watching a real API server, with rounds and scrapes sped up."""
    processes = Processes(folder)
    plane = ControlPlane(folder, await install(), processes)
    cards = [simulated_card(uuid, n) for n, uuid in enumerate(CARDS)]
    try:
        await plane.start()
        with AgentProcess(folder, plane.kubeconfig, "n1", cards) as agent:
            async with connect(plane.kubeconfig) as api:
                await api.post(path("nodes"), {"metadata": {"name": "n1"}})
                for done, size in zip((0, *sizes), sizes, strict=False):
                    for number in range(done, size):
                        made = await api.post(path("pods", "default"), pod(number))
                        region(agent.regions, number, made["metadata"]["uid"])
                    full = 0
                    while full < 20:
                        full += agent.get().count(USED) == size
                    status = Path(f"/proc/{agent.process.pid}/status").read_text()
                    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
                    click.echo(f"{size:5} containers: {peak:6.1f} MiB resident at the peak")
    finally:
        await processes.stop(*processes.names())


@click.command(help=__doc__)
@click.option("--repeats", default=15)
@click.option("--memory/--no-memory", "with_memory", default=True)
def main(repeats: int, with_memory: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cpu(Path(folder), repeats)
        if with_memory:
            asyncio.run(memory(Path(folder), SIZES))


if __name__ == "__main__":
    main()
