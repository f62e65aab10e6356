"""Scrapes of a live operator."""

import asyncio
from collections import Counter

from hami_operator.sandbox import kubelet
from tests.bodies import container
from tests.lab import scrape


def by_card(samples, name):
    totals = Counter()
    for sample in samples.get(name, ()):
        totals[sample.labels["node"], sample.labels["device_uuid"]] += sample.value
    return +totals


async def test_each_scrape_is_consistent_while_pods_churn(lab):
    await lab.node(cards=2, lock_free=True), await lab.node("n2", cards=2, lock_free=True)

    async def churn():
        for number in range(60):
            members = (container(mem=1000 + number, cores=10), container("b", gpu=2, mem=500))
            init = [container("i", mem=3000)] if number % 2 else []
            await lab.create(f"p{number}", *members, init=init, annotations={kubelet.RUN: "0.1"})
        await lab.until("p59", lambda pod: pod["status"]["phase"] == "Succeeded", "finished")

    churning, states = asyncio.create_task(churn()), set()
    while not churning.done():
        samples = await scrape(lab.sandbox.state.replicas[0].url("metrics"))
        for kind in ("memory_allocated_bytes", "core_allocated_ratio"):
            cards = by_card(samples, f"hami_gpu_{kind}")
            assert by_card(samples, f"hami_vgpu_{kind}") == cards
        states.add(frozenset(cards.items()))
    await churning
    assert len(states) > 2
