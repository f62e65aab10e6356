"""Replicas that die, stall and are replaced."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest

from hami_operator.cluster.api import ClusterError, Conflict, path
from hami_operator.cluster.leadership import LEASE
from hami_operator.formats import names
from hami_operator.sandbox.installation import NAMESPACE
from hami_operator.sandbox.kubelet import STOP
from hami_operator.sandbox.processes import free_port
from tests.bodies import container
from tests.chaos.proxy import BINDINGS, Parking, delay
from tests.faults.waiting import admitting, until
from tests.lab import eventually, scrape, total

FULL = "CardInsufficientMemory"
LEASES = path("leases", NAMESPACE, group="coordination.k8s.io/v1")
MOST_RENEWALS = 10
"""As many as are made in one duration of the rig's Lease."""
BLOWS = {
    "kill": lambda rig, leader: rig.killed(leader.operator, leader.scheduler),
    "pause": lambda rig, leader: rig.paused(leader.operator, leader.scheduler),
    "terminate": lambda rig, leader: rig.terminated(leader),
}


async def holder(lab):
    lease = await lab.api.get(f"{LEASES}/{LEASE}")
    return lease["spec"]["holderIdentity"]


async def runs_promptly(lab, rig, name, old_holder):
    """It is bound at the first try, within a few of the new holder's renewals of the Lease.

    Those stand in for a clock, as they leave out the time for which the old Lease had to run.
    """
    await rig.history.reaches(pod := await lab.running(name))
    uid = pod["metadata"]["uid"]
    own = [c for c in rig.history.changes if c.kind == "pods" and c.value and c.value.uid == uid]
    assert not any(change.value.refused for change in own)
    bound, renewals = next(change.revision for change in own if change.value.node), 0
    only = {"fieldSelector": f"metadata.name={LEASE}"}
    async for event in lab.api.watch(LEASES, str(own[0].revision), **only):
        if int(event["object"]["metadata"]["resourceVersion"]) > bound:
            break
        renewals += event["object"]["spec"]["holderIdentity"] not in ("", old_holder)
    assert renewals <= MOST_RENEWALS


async def test_a_terminating_pod_keeps_its_card_across_a_restart(lab, rig):
    node = await lab.node()
    await lab.run("a", mem=16000, annotations={STOP: "600"})
    await lab.delete("a", grace=600)
    async with rig.killed(*(replica.operator for replica in rig.replicas)):
        assert await lab.metric("hami_operator_leader") == 0
    await admitting(lab)
    await lab.create("b", mem=16000)
    await lab.waits("b", FULL)
    await lab.charged(node, 16000)
    await lab.set_phase("a", "Failed")
    await lab.running("b")


@pytest.mark.parametrize("blow", BLOWS)
async def test_the_standby_takes_over_and_the_old_leader_binds_nothing(lab, rig, proxy, blow):
    """The new leader cannot place `stale` itself, so it gives that pod's card to `rival`."""
    contested = await lab.node("contested", labels={"turn": "stale"}, lock_free=True)
    await lab.node("n1", labels={"turn": "burst"})
    await lab.node("n2", labels={"turn": "burst"}, lock_free=True)
    leader, before = await rig.leader(), await holder(lab)
    with proxy.applying(Parking(), BINDINGS) as late:
        await lab.create("stale", mem=16000, spec={"nodeSelector": {"turn": "stale"}})
        await until(lambda: late.parked, "the first Binding")
        await lab.workload("Job", "burst", 10, mem=4000, spec={"nodeSelector": {"turn": "burst"}})
        await until(lambda: len(late.parked) >= 6, "the burst's Bindings")
        turn = {"metadata": {"labels": {"turn": "rival"}}}
        await lab.api.patch(path("nodes", name=contested), turn)
        await lab.shows("hami_operator_waiting_pods", 2)
    async with BLOWS[blow](rig, leader):

        async def admitted():
            with suppress(
                ClusterError
            ):  # The Service takes a moment to leave out a paused replica.
                await lab.create("rival", mem=16000, spec={"nodeSelector": {"turn": "rival"}})
            return await lab.get("rival")

        await eventually(admitted, "the standby to serve the webhook")
        await runs_promptly(lab, rig, "rival", before)
        await lab.count("burst", running=8, waiting=2)
        if blow == "terminate":
            assert set(await late.deliver()) == {409}  # The operator is in its preStop sleep.
    sent = proxy.seen[BINDINGS]
    with proxy.applying(delay(), BINDINGS):
        assert set(await late.deliver()) <= {409}
        assert await rig.whole() != leader
        await lab.shows("hami_operator_leader", 1)
    assert proxy.seen[BINDINGS] == sent
    assert not (await lab.get("stale"))["spec"].get("nodeName")
    await lab.charged(contested, 16000)
    if blow == "pause":  # Until it finds its Lease gone, it would schedule the next test's pods.
        await rig.processes.stop(leader.scheduler)
        await rig.whole()


async def test_a_rolling_update_hands_the_lease_over_at_once(lab, rig):
    await lab.node()
    for name in "ab":
        leader, before = await rig.whole(), await holder(lab)
        async with rig.terminated(leader, operator=False):
            assert await holder(lab) != before
            await lab.create(name, mem=1000)
            await runs_promptly(lab, rig, name, before)
            assert await rig.leader() != leader


async def test_a_preemptor_keeps_its_room_across_a_failover_and_evicts_no_more(lab, rig):
    with suppress(Conflict):
        urgent = {"metadata": {"name": "urgent"}, "value": 100}
        await lab.api.post(path("priorityclasses", group="scheduling.k8s.io/v1"), urgent)
    await lab.node()
    await lab.run("victim", mem=8000, annotations={STOP: "600"})
    await lab.run("bystander", mem=4000)
    await lab.create("urgent", mem=12000, spec={"priorityClassName": "urgent"})
    await lab.until("victim", lambda pod: "deletionTimestamp" in pod["metadata"], "evicted")
    await lab.create("early", mem=4000)
    await lab.waits("early", FULL)
    async with rig.terminated(leader := await rig.leader(), operator=False):
        await lab.create("late", mem=4000)
        await lab.waits("late", FULL)
        await lab.shows("hami_operator_waiting_pods", 3)
        assert await rig.leader() != leader
    await lab.delete("victim")
    await lab.running("urgent")
    assert "deletionTimestamp" not in (await lab.get("bystander"))["metadata"]
    for name in ("early", "late"):
        await lab.waits(name, FULL)


async def test_a_group_that_was_partly_bound_at_a_failover_is_completed(lab, rig, proxy):
    await lab.node(cards=2, lock_free=True)
    member = {"labels": {names.GROUP_LABEL: "g"}, "annotations": {names.GROUP_MINIMUM: "2"}}
    gated = {"schedulingGates": [{"name": "example.com/later"}]}
    await lab.create("rival", mem=16000, spec=gated)  # The oldest pod is the first to be tried.
    with proxy.applying(Parking(), "POST .*/second/binding$") as late:
        for name in ("first", "second"):
            await lab.create(name, mem=16000, **member)
        await lab.running("first")
        await until(lambda: late.parked, "the second Binding")
    await lab.api.patch(lab.path("rival"), {"spec": {"schedulingGates": None}})
    await lab.waits("rival", FULL)
    async with rig.terminated(await rig.leader(), operator=False):
        await lab.running("second")
    await late.deliver()
    await lab.waits("rival", FULL)


async def test_series_are_unique_and_add_up_over_three_replicas(lab, rig, proxy):
    port = free_port()
    others = (f"--{name}-port={free_port()}" for name in ("webhook", "extender", "autoscaler"))
    command = rig.processes.command(rig.replicas[0].operator)
    rig.processes.start("third", [*command, "--identity=third", f"--metrics-port={port}", *others])
    third = rig.replicas[0]._replace(metrics_port=port)
    urls = [each.url("metrics") for each in (third, *rig.replicas)]
    node = await lab.node(lock_free=True)

    async def loaded():
        with suppress(OSError):
            return total(await scrape(urls[0]), "hami_operator_cache_fresh") >= 5

    async def mebibytes(name):
        pages = await asyncio.gather(*map(scrape, urls))
        for samples in pages:
            series = Counter(
                (each.name, *sorted(each.labels.items()))
                for family in samples.values()
                for each in family
            )
            assert max(series.values()) == 1
        return sum(total(samples, name, node=node) for samples in pages) / 2**20

    async def all_read(expected):
        for name in ("hami_vgpu_memory_allocated_bytes", "hami_gpu_memory_allocated_bytes"):
            assert await mebibytes(name) == expected

    try:
        await eventually(loaded, "the third replica")
        members = (container("a", mem=1000), container("b", mem=2000))
        await lab.run("web-0", *members)
        await lab.shows("hami_operator_holds", 0)
        await all_read(3000)
        with proxy.events(held=True):
            await lab.delete("web-0")
            await lab.run("web-0", *members)
            await all_read(6000)
        await lab.charged(node, 3000)
        await all_read(3000)
    finally:
        await rig.processes.stop("third")
