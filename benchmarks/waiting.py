"""What a long queue costs. One cluster is measured with nobody waiting, and then with many.

All pods are created through admission. Those that wait can use only one card, which is taken.
"""

import asyncio
import signal
import statistics
import time
from contextlib import aclosing
from itertools import count

import click
import rig
import throughput

from hami_operator.cluster.api import path
from hami_operator.formats import gates, names
from hami_operator.sandbox.nodes import cards, node_body
from hami_operator.vendors.nvidia import NVIDIA

RELEASES, PODS_PER_ROUND = 9, 500
CALM_SECONDS = 1.1
"""Longer than kube-scheduler's first back-off."""
IDLE_SECONDS = 20
LEASE_SECONDS = 120
"""So that kube-scheduler can be paused while pods are created."""
WANTED, OTHER = "Wanted", "Other"
"""The models of two cards, each of which passes from pod to pod."""


class Run:
    def __init__(self, sandbox, api, arrivals):
        self._processes, self._api, self._arrivals = sandbox.processes, api, arrivals
        self._numbers, self._holders = count(), {}

    def _asking(self, model):
        annotations = {names.ASK_COUNT: "1", NVIDIA.use_models: f"={model}"}
        metadata = {"name": f"{model.lower()}-{next(self._numbers)}", "annotations": annotations}
        return {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "app"}]}}

    async def _first(self, since, condition):
        async with asyncio.timeout(600), aclosing(rig.pod_events(self._api, since)) as events:
            while True:
                now, pod = await anext(events)
                if condition(pod):
                    return now, pod["metadata"]["name"]

    async def _create(self, model, condition):
        since, body = await rig.latest_version(self._api), self._asking(model)
        await self._api.post(rig.PODS, body)
        name = body["metadata"]["name"]
        await self._first(since, lambda pod: pod["metadata"]["name"] == name and condition(pod))
        return name

    async def add_card(self, model):
        name = model.lower()
        body = node_body(name, cards(name, 1, model, 16_000), lock_free=True)
        await self._api.post(path("nodes"), body)
        self._holders[model] = await self._create(model, rig.is_bound)

    async def _release(self, model, successor):
        """Milliseconds from deleting the card's pod to the next bind."""
        if successor:
            await self._create(model, _is_told)
        await asyncio.sleep(CALM_SECONDS)
        old, since = self._holders[model], await rig.latest_version(self._api)
        started = time.monotonic()
        await self._api.delete(f"{rig.PODS}/{old}", gracePeriodSeconds=0)
        now, self._holders[model] = await self._first(
            since, lambda pod: rig.is_bound(pod) and pod["metadata"]["name"] != old
        )
        return 1000 * (now - started)

    async def releases(self, model, successor=True):
        return statistics.median([await self._release(model, successor) for _ in range(RELEASES)])

    async def rate(self):
        """As in `throughput`, the clock runs from the first bind to the last."""
        scheduler, label = self._processes.find("scheduler-0"), f"round-{next(self._numbers)}"
        bodies = list(map(rig.pod_object, self._arrivals))
        for body in bodies:
            body["metadata"] |= {"name": f"{label}-{body['metadata']['name']}"}
            body["metadata"] |= {"labels": {"round": label}}
        scheduler.send_signal(signal.SIGSTOP)
        try:
            gated = await rig.create_all(self._api, rig.PODS, bodies)
            await self._until_idle()
            result = await throughput.binds(
                self._api,
                self._processes,
                len(bodies),
                lambda: scheduler.send_signal(signal.SIGCONT),
            )
        finally:
            scheduler.send_signal(signal.SIGCONT)
        only = {"labelSelector": f"round={label}"}
        await self._api.call("DELETE", rig.PODS, {"gracePeriodSeconds": 0}, params=only, seconds=99)
        await self._until_idle()
        return result | {"gated": gated}

    async def enqueue(self, pods):
        """Returns once each of them says why it waits."""
        since, started, told = await rig.latest_version(self._api), time.monotonic(), set()

        def is_last(pod):
            told.update([pod["metadata"]["name"]] * _is_told(pod))
            return len(told) == pods

        telling = asyncio.create_task(self._first(since, is_last))
        gated = await rig.create_all(
            self._api, rig.PODS, (self._asking(WANTED) for _ in range(pods))
        )
        created = time.monotonic()
        await telling
        return {
            "inside": pods - gated,
            "s to create": created - started,
            "s more until all are told": time.monotonic() - created,
        }

    async def cpu(self, seconds):
        """The operator's, in percent of a core."""
        operator = self._processes.find("operator-0")
        before = sum(operator.cpu_times()[:2])
        await asyncio.sleep(seconds)
        return 100 * (sum(operator.cpu_times()[:2]) - before) / seconds

    async def _until_idle(self):
        for _ in range(20):
            if await self.cpu(0.5) < 10:
                return


def _is_told(pod):
    return rig.is_refused(pod) or (gates.is_set(pod["spec"]) and "message" in pod["status"])


async def measure(nodes, pods, rounds, **settings):
    """Rows of a measure, its value, and its target."""
    hosts, arrivals = throughput.workload(nodes, PODS_PER_ROUND)
    options = {"settings": settings, "lease_seconds": LEASE_SECONDS}
    async with throughput.installed(hosts, **options) as (sandbox, api):
        run = Run(sandbox, api, arrivals)

        async def rates(name):
            return rig.medians([rig.note(name, await run.rate()) for _ in range(rounds)])

        for model in (WANTED, OTHER):
            await run.add_card(model)
        none = await rates("none waiting")
        alone = await run.releases(OTHER)
        queue = rig.note("queue", await run.enqueue(pods))
        await asyncio.sleep(CALM_SECONDS)
        idle = await run.cpu(IDLE_SECONDS)
        first, other = await run.releases(WANTED, successor=False), await run.releases(OTHER)
        rig.note(
            "ms from a release to the next bind", {"alone": alone, "first": first, "other": other}
        )
        many = await rates("many waiting")
    name = f"{pods:,} waiting"
    yield f"Release to the bind of the first of {name} / with none", first / alone, "<= 3"
    yield f"Release to the bind of another pod, {name} / none", other / alone, "<= 3"
    yield f"Pods/s, {name} / none", many["pods/s"] / none["pods/s"], ">= 0.85"
    yield f"Percent of a core while nothing changes, {name}", idle, "< 2"
    yield f"Pods inside kube-scheduler, of {name}", queue["inside"], ""
    yield "Pods that fit and were gated", none["gated"] + many["gated"], "0"


@click.command()
@click.option("--nodes", default=1000, type=click.IntRange(200), show_default=True)
@click.option("--pods", default=10_000, type=click.IntRange(2 * RELEASES), show_default=True)
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True)
@click.option("--window", type=click.IntRange(0), help="The setting window_pods.")
def main(nodes, pods, rounds, window):
    settings = {} if window is None else {"window_pods": window}
    asyncio.run(rig.report(measure(nodes, pods, rounds, **settings)))


if __name__ == "__main__":
    main()
