"""The throughput of two clusters in the same seconds.

A shared machine's speed drifts by more than the differences that we look for. So each cluster has
the whole machine for a slice of time while the other is suspended. That halves both rates, and only
their ratio means anything.
"""

import asyncio
import statistics
from contextlib import asynccontextmanager
from itertools import cycle

import rig
import throughput

from hami_operator.cluster.api import path

SLICE_SECONDS = 0.25
LEASE_SECONDS = 120
"""So that kube-scheduler can be suspended while pods are created."""


class Side:
    def __init__(self, sandbox, api):
        self.processes, self.api = sandbox.processes, api

    def all(self):
        return list(filter(None, map(self.processes.find, self.processes.names())))

    async def cpu(self, seconds):
        """The operator's, in percent of a core."""
        operator = self.processes.find("operator-0")
        before = sum(operator.cpu_times()[:2])
        await asyncio.sleep(seconds)
        return 100 * (sum(operator.cpu_times()[:2]) - before) / seconds

    async def until_idle(self):
        for _ in range(20):
            if await self.cpu(0.5) < 10:
                return

    async def submit(self, arrivals, spaces, label):
        """Leaves kube-scheduler suspended. Returns how many pods were gated."""
        self.processes.find("scheduler-0").suspend()
        gated = 0
        for at, space in enumerate(spaces):
            bodies = list(map(rig.pod_object, arrivals[at :: len(spaces)]))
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


@asynccontextmanager
async def sides(hosts, **options):
    options["lease_seconds"] = LEASE_SECONDS
    async with (
        throughput.installed(hosts, **options) as one,
        throughput.installed(hosts, **options) as other,
    ):
        yield Side(*one), Side(*other)


async def _take_turns(pair, ready):
    await ready.wait()
    families = [side.all() for side in pair]
    try:
        for resting, working in cycle([families, families[::-1]]):
            for process in resting:
                process.suspend()
            for process in working:
                process.resume()
            await asyncio.sleep(SLICE_SECONDS)
    finally:
        for process in (*families[0], *families[1]):
            process.resume()


async def _rates(pair, count):
    ready, waiting = asyncio.Event(), set(pair)

    def start(side):
        waiting.remove(side)
        if not waiting:
            ready.set()

    turns = asyncio.create_task(_take_turns(pair, ready))
    try:
        return await asyncio.gather(
            *(throughput.binds(s.api, s.processes, count, lambda s=s: start(s)) for s in pair)
        )
    finally:
        turns.cancel()
        await asyncio.wait([turns])


async def compare(pair, arrivals, rounds, spaces=("default",)):
    """The second's rate over the first's, as the median of the rounds, and how many were gated."""
    ratios, gated = [], 0
    for label in (f"round-{number}" for number in range(rounds)):
        gated += sum(await asyncio.gather(*(s.submit(arrivals, spaces, label) for s in pair)))
        first, second = await _rates(pair, len(arrivals))
        ratios.append(rig.note("with", second)["pods/s"] / rig.note("without", first)["pods/s"])
        await asyncio.gather(*(side.clear(spaces, label) for side in pair))
    return statistics.median(ratios), gated
