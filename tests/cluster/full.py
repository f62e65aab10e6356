"""What the tests of a full cluster share."""

from contextlib import asynccontextmanager

from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.sandbox import kubelet

LINGERING = {kubelet.STOP: "1"}
"""A victim that takes a moment to leave, so that plans overlap."""


def group(name, minimum):
    return {
        "labels": {names.GROUP_LABEL: name},
        "annotations": {names.GROUP_MINIMUM: str(minimum)},
    }


def pinned(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


async def fill(lab, nodes, cards, **options):
    """New nodes, with a pod of the Deployment `low` on every card."""
    for number in range(nodes):
        await lab.node(f"n{number}", cards, lock_free=True, **options)
    await lab.workload("Deployment", "low", nodes * cards, gpu=1, annotations=LINGERING)
    await lab.count("low", running=nodes * cards)


async def settled(lab):
    """Wait until no plan is under way."""
    await lab.shows("hami_operator_claims", 0)
    await lab.shows("hami_operator_holds", 0)


@asynccontextmanager
async def evicting(lab, count):
    """Just so many pods are preempted in the block, by anyone. The set has their names after it."""
    pods, victims = path("pods", lab.namespace), set()
    since = (await lab.api.get(pods))["metadata"]["resourceVersion"]
    try:
        yield victims
        await settled(lab)
    finally:
        await lab.unattended("last-event")
        async for event in lab.api.watch(pods, since):
            name, status = event["object"]["metadata"]["name"], event["object"]["status"]
            if name == "last-event":
                break
            if any(each["type"] == "DisruptionTarget" for each in status.get("conditions", ())):
                victims.add(name)
        await lab.delete("last-event")
        assert len(victims) == count, f"{len(victims)} evictions, not {count}"
