"""What a long queue costs. Nobody waits in one cluster, and many do in another.

All pods are created through admission. Those that wait can use only one card, which is taken.
"""

import asyncio
import time
from contextlib import aclosing
from itertools import count

import click
import paired
import rig
import throughput

from hami_operator.cluster.api import path
from hami_operator.formats import gates, names
from hami_operator.sandbox.nodes import cards, node_body
from hami_operator.vendors.nvidia import NVIDIA

RELEASES, PODS_PER_ROUND = 9, 3000
CALM_SECONDS = 1.1
"""Longer than kube-scheduler's first back-off."""
IDLE_SECONDS = 20
WANTED, OTHER = "Wanted", "Other"
"""The models of two cards, each of which passes from pod to pod."""


class Run:
    def __init__(self, api):
        self._api, self._numbers, self._holders = api, count(), {}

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

    async def release(self, model, successor=True):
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


def _is_told(pod):
    return rig.is_refused(pod) or (gates.is_set(pod["spec"]) and "message" in pod["status"])


async def measure(nodes, pods, rounds, **settings):
    """Rows of a measure, its value, and its target."""
    hosts, arrivals = throughput.workload(nodes, PODS_PER_ROUND)
    async with paired.sides(hosts, settings=settings) as pair:
        none, many = (Run(side.api) for side in pair)
        for run, model in ((none, OTHER), (many, WANTED), (many, OTHER)):
            await run.add_card(model)
        queue = rig.note("queue", await many.enqueue(pods))
        await asyncio.sleep(CALM_SECONDS)
        idle = await pair[1].cpu(IDLE_SECONDS)
        releases = [
            {
                "alone": await none.release(OTHER),
                "first": await many.release(WANTED, successor=False),
                "other": await many.release(OTHER),
            }
            for _ in range(RELEASES)
        ]
        alone, first, other = rig.note("ms to the next bind", rig.medians(releases)).values()
        ratio, gated = await paired.compare(pair, arrivals, rounds)
    name = f"{pods:,} waiting"
    yield f"Release to the bind of the first of {name} / with none", first / alone, "<= 3"
    yield f"Release to the bind of another pod, {name} / none", other / alone, "<= 3"
    yield f"Pods/s, {name} / none", ratio, ">= 0.85"
    yield f"Percent of a core while nothing changes, {name}", idle, "< 2"
    yield f"Pods inside kube-scheduler, of {name}", queue["inside"], ""
    yield "Pods that fit and were gated", gated, "0"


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
