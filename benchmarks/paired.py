"""The throughput of several clusters in the same seconds.

A shared machine's speed drifts by more than the differences that we look for. So each cluster has
the whole machine for a slice of time while the others are suspended, and its own clock, which runs
only in its turns.
"""

import asyncio
import statistics
import time
from contextlib import asynccontextmanager

import rig
import throughput

from hami_operator.cluster.api import path

SLICE_SECONDS = 0.25
LEASE_SECONDS = 120
"""So that kube-scheduler can be suspended while pods are created."""


class Side:
    scheduler, busiest = "scheduler-0", "operator-0"
    pod_object = staticmethod(rig.pod_object)

    def __init__(self, cluster, api):
        self.processes, self.api = cluster.processes, api
        self._spent, self._since = 0.0, None

    def all(self):
        return list(filter(None, map(self.processes.find, self.processes.names())))

    def clock(self):
        return self._spent + (time.monotonic() - self._since if self._since else 0)

    async def take_turn(self, family):
        self._since = time.monotonic()
        for process in family:
            process.resume()
        await asyncio.sleep(SLICE_SECONDS)
        for process in family:
            process.suspend()
        self._spent, self._since = self.clock(), None

    async def cpu(self, seconds):
        """The operator's, in percent of a core. Without one, the API server's."""
        process = self.processes.find(self.busiest)
        before = sum(process.cpu_times()[:2])
        await asyncio.sleep(seconds)
        return 100 * (sum(process.cpu_times()[:2]) - before) / seconds

    async def until_idle(self):
        for _ in range(20):
            if await self.cpu(0.5) < 10:
                return

    async def submit(self, arrivals, spaces, label):
        """Leaves kube-scheduler suspended. Returns how many pods were gated."""
        self.processes.find(self.scheduler).suspend()
        gated = 0
        for at, space in enumerate(spaces):
            bodies = list(map(self.pod_object, arrivals[at :: len(spaces)]))
            for body in bodies:
                body["metadata"] |= {"name": f"{label}-{body['metadata']['name']}"}
                body["metadata"] |= {"labels": {"round": label}}
            gated += await rig.create_all(self.api, path("pods", space), bodies)
        await self.until_idle()
        return gated

    async def clear(self, spaces, label):
        for space in spaces:
            only, now = {"labelSelector": f"round={label}"}, {"gracePeriodSeconds": 0}
            await self.api.call("DELETE", path("pods", space), now, params=only, seconds=99)
        await self.until_idle()


class Stock(Side):
    scheduler, busiest = "kube-scheduler", "kube-apiserver"
    pod_object = staticmethod(throughput.plain_pod)


@asynccontextmanager
async def ours(hosts, **options):
    async with throughput.installed(hosts, lease_seconds=LEASE_SECONDS, **options) as cluster:
        yield Side(*cluster)


@asynccontextmanager
async def stock(hosts):
    async with throughput.plain(hosts) as (plane, api, start):
        start()
        yield Stock(plane, api)


@asynccontextmanager
async def sides(hosts, **options):
    async with ours(hosts, **options) as one, ours(hosts, **options) as other:
        yield one, other


async def _rates(all_sides, count):
    ready = asyncio.Semaphore(0)
    runs = {
        side: asyncio.create_task(
            throughput.binds(side.api, side.processes, count, ready.release, clock=side.clock)
        )
        for side in all_sides
    }
    families = {side: side.all() for side in all_sides}
    everything = [process for family in families.values() for process in family]
    try:
        async with asyncio.timeout(60):
            for _ in all_sides:
                await ready.acquire()
        for process in everything:
            process.suspend()
        while working := [side for side, run in runs.items() if not run.done()]:
            for side in working:
                await side.take_turn(families[side])
        return [run.result() for run in runs.values()]
    finally:
        for process in everything:
            process.resume()


async def rounds_of(all_sides, arrivals, rounds, spaces=("default",)):
    """For each round, every side's figures."""
    for label in (f"round-{number}" for number in range(rounds)):
        gated = await asyncio.gather(*(s.submit(arrivals, spaces, label) for s in all_sides))
        rates = await _rates(all_sides, len(arrivals))
        yield [rate | {"gated": count} for rate, count in zip(rates, gated, strict=True)]
        await asyncio.gather(*(side.clear(spaces, label) for side in all_sides))


async def compare(pair, arrivals, rounds, spaces=("default",)):
    """The second's rate over the first's, as the median of the rounds, and how many were gated."""
    ratios, gated = [], 0
    async for first, second in rounds_of(pair, arrivals, rounds, spaces):
        ratios.append(rig.note("with", second)["pods/s"] / rig.note("without", first)["pods/s"])
        gated += first["gated"] + second["gated"]
    return statistics.median(ratios), gated
