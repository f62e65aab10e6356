"""How long a container waits for Allocate, and what the agent costs a node in CPU and memory.

Every container has a real region with two processes on one of eight cards, and is busy, so that
each round writes to each region.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import click
import rig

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

sys.path.append(str(Path(__file__).parents[1]))  # For the tests' regions, agent and kubelet.

from tests.agent import values
from tests.agent.kubelet import ScriptedKubelet
from tests.agent.process import AgentProcess, simulated_card

PARTS = ("allocate", "cpu", "memory")
PERIOD = 5
SIZES = (100, 1000)
NEIGHBOURS = (0, 100)
"""A kubelet takes 110 pods by default."""
CARDS = [f"GPU-{index:08}-0000-4000-8000-000000000000" for index in range(8)]
USED = "hami_vgpu_memory_used_bytes{"


def pod(number: int, phase: str = "Running") -> Json:
    limits = {"nvidia.com/priority": str(number % 2)}
    main = values.container(memory=3000, cards=(CARDS[number % len(CARDS)],), limits=limits)
    return values.bound_pod(f"pod-{number}", main, phase=phase)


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


def cpu(folder: Path, repeats: int) -> list[float]:
    nodes = [Node(folder / str(size), size) for size in SIZES]
    rows = [[node.period() for node in nodes] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rows, strict=True)]


@asynccontextmanager
async def running(folder: Path, **settings):
    """The real process, watching a real API server."""
    folder.mkdir()
    processes = Processes(folder)
    plane = ControlPlane(folder, await install(), processes)
    cards = [simulated_card(uuid, n, 81920) for n, uuid in enumerate(CARDS)]
    try:
        await plane.start()
        with AgentProcess(folder, plane.kubeconfig, "n1", cards, **settings) as agent:
            async with connect(plane.kubeconfig) as api:
                await api.post(path("nodes"), {"metadata": {"name": "n1"}})
                yield agent, api
    finally:
        await processes.stop(*processes.names())


async def memory(folder: Path):
    """With rounds and scrapes sped up."""
    async with running(folder) as (agent, api):
        for done, size in zip((0, *SIZES), SIZES, strict=False):
            for number in range(done, size):
                made = await api.post(rig.PODS, pod(number))
                region(agent.regions, number, made["metadata"]["uid"])
            full = 0
            while full < 20:
                full += agent.get().count(USED) == size
            yield size, rig.peak_mebibytes(agent.process)


async def allocate(folder: Path, repeats: int):
    """Median seconds for the call, and for one read of the new pod from the API server."""
    kubelet = ScriptedKubelet(folder / "kubelet")

    async def admit(number: int) -> dict[str, float]:
        name = (await api.post(rig.PODS, pod(number, "Pending")))["metadata"]["name"]
        kubelet.pods["default", name] = []
        began = time.perf_counter()
        assert await kubelet.allocate() == "3000m"
        served = time.perf_counter()
        await api.get(f"{rig.PODS}/{name}")
        kubelet.pods["default", name] = ["main"]
        return {"Allocate": served - began, "read": time.perf_counter() - served}

    async def admit_and_remove(number: int) -> dict[str, float]:
        seconds = await admit(number)
        await api.delete(f"{rig.PODS}/pod-{number}", gracePeriodSeconds=0)
        del kubelet.pods["default", f"pod-{number}"]
        return seconds

    async with running(folder, period_seconds=PERIOD, split_count=20) as (_, api):
        await kubelet.start()
        try:
            async with asyncio.timeout(60):
                while not kubelet.devices:  # noqa: ASYNC110  # nothing signals this
                    await asyncio.sleep(0.05)
            for size in NEIGHBOURS:
                for number in range(len(kubelet.pods), size):
                    await admit(number)
                first = 1000 * (size + 1)
                yield size, rig.medians([await admit_and_remove(first + n) for n in range(repeats)])
        finally:
            await kubelet.stop()


async def measure(repeats: int = 15, parts=PARTS):
    """Rows of a measure, its value, and its target."""
    with tempfile.TemporaryDirectory(prefix="hami-bench-") as directory:
        folder = Path(directory)
        if "allocate" in parts:
            async for size, seconds in allocate(folder / "allocate", 3 * repeats):
                name = f"Allocate beside {size} GPU pods"
                yield f"ms for {name}", 1000 * seconds["Allocate"], ""
                yield f"{name} / one read of the pod", seconds["Allocate"] / seconds["read"], ""
        if "cpu" in parts:
            for size, spent in zip(SIZES, cpu(folder, repeats), strict=True):
                yield f"Agent's percent of a core, {size:,} containers", 100 * spent / PERIOD, ""
        if "memory" in parts:
            async for size, peak in memory(folder / "memory"):
                yield f"Agent's peak MiB, {size:,} containers", peak, ""


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--repeats", default=15, type=click.IntRange(1), show_default=True)
def main(parts: tuple[str, ...], repeats: int) -> None:
    asyncio.run(rig.report(measure(repeats, parts or PARTS)))


if __name__ == "__main__":
    main()
