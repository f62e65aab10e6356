"""Whose turn it is, and who need not or may be evicted."""

import asyncio
import time

from hami_operator.sandbox import kubelet
from tests.cluster.full import evicting
from tests.cluster.priorities import protect, ranked, staying
from tests.lab import eventually


async def next_second():
    """A pod's age is stored in whole seconds."""
    await asyncio.sleep(1 - time.time() % 1)


async def test_the_oldest_waiting_pod_goes_first_though_new_ones_keep_arriving(lab):
    """The names sort against the ages, except among the five that may be of one age."""
    await lab.node(lock_free=True)
    await lab.run(current := "running", gpu=1)
    queue = ["oldest", *(f"later-{number}" for number in range(5))]
    for name in queue:
        await lab.create(name, gpu=1)
        await lab.refused(name)
        if name in (queue[0], queue[-1]):
            await next_second()
    for number, due in enumerate(queue):
        await asyncio.gather(lab.delete(current), lab.create(f"fresh-{number}", gpu=1))
        assert await eventually(lambda: staying(lab), "the next pod") == {due}
        current = due


async def test_a_replacement_waits_for_its_terminating_predecessors_room(lab):
    await lab.node(cards=2, lock_free=True)
    high = await ranked(lab, 100)
    await lab.run("old", gpu=1, annotations={kubelet.STOP: "600"}, spec=high)
    await lab.run("low", gpu=1)
    async with evicting(lab, 0):
        await lab.delete("old", grace=600)
        for name, spec in (("new", high), ("rival", {})):
            await lab.create(name, gpu=1, spec=spec)
            await lab.refused(name)
        await lab.delete("old")
        await lab.running("new")
    assert await staying(lab) == {"low", "new"}


async def test_an_unready_pod_is_evicted_if_its_budget_always_allows_that(lab):
    await lab.node(cards=2, lock_free=True)
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    for name, policy in (("guarded", "IfHealthyBudget"), ("loose", "AlwaysAllow")):
        await lab.run(name, gpu=1, labels={"app": name})
        await lab.api.patch(f"{lab.path(name)}/status", unready)
        await protect(lab, name, 1, unhealthyPodEvictionPolicy=policy)
    async with evicting(lab, 1) as victims:
        await lab.run("urgent", gpu=1, spec=await ranked(lab, 100))
    assert victims == {"loose"}


async def test_a_pod_past_its_deletion_deadline_keeps_its_card_and_not_its_quota(lab):
    lost = await lab.node("lost", served=False, lock_free=True)
    await lab.quota("team", 16000)
    await lab.create("stuck", gpu=1)
    await lab.bound("stuck")
    await lab.set_phase("stuck", "Running")
    other = await lab.node("other", lock_free=True)
    await lab.create("replacement", gpu=1)
    await lab.waits("replacement", "ResourceQuota team")
    await lab.delete("stuck", grace=1)
    assert (await lab.running("replacement"))["spec"]["nodeName"] == other
    assert await lab.get("stuck")
    await lab.charged(lost, 16000)
