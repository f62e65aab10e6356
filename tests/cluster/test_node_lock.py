"""The hand-over to HAMi's device plugin."""

import pytest

from hami_operator.formats import names
from hami_operator.sandbox import kubelet
from hami_operator.vendors.nvidia import NVIDIA
from tests.lab import eventually

LONG_AGO = "2020-01-01T00:00:00Z"


async def locked_for(lab, node, name):
    async def probe():
        return (await lab.lock(node) or "").endswith(f",{lab.namespace},{name}")

    await eventually(probe, f"the lock to name {name}")


async def test_a_large_job_queues_for_the_lock_without_one_failed_bind(lab):
    await lab.node(cards=8)
    failures = await lab.metric("hami_operator_bind_seconds_count", result="failed")
    await lab.workload("Job", "many", 60, mem=1000, annotations={kubelet.ADMIT: "0.05"})
    await lab.count("many", running=60)
    assert await lab.metric("hami_operator_bind_seconds_count", result="failed") == failures


@pytest.mark.parametrize("fate", ["deleted", "failed", "served", "running"])
async def test_a_lock_that_is_no_longer_needed_is_taken_by_the_bind_that_queues(lab, fate):
    """Were the lock's end missed, that bind would fail as stalled, and a later one succeed."""
    node = await lab.node(served=False)
    await lab.create("a", mem=1000)
    await lab.bound("a")
    await locked_for(lab, node, "a")
    failures = await lab.metric("hami_operator_bind_seconds_count", result="failed")
    await lab.create("b", mem=1000)
    await lab.charged(node, 2000)
    assert "nodeName" not in (await lab.get("b"))["spec"]
    if fate == "deleted":
        await lab.delete("a")
    elif fate == "served":
        await lab.api.patch(
            lab.path("a"), {"metadata": {"annotations": {NVIDIA.to_allocate: ";;"}}}
        )
    else:
        await lab.set_phase("a", fate.title())
    await lab.bound("b")
    await locked_for(lab, node, "b")
    assert await lab.metric("hami_operator_bind_seconds_count", result="failed") == failures


async def test_time_alone_never_passes_the_lock_on(lab):
    node = await lab.node()
    await lab.create("a", mem=1000, annotations={kubelet.ADMIT: "6"})
    await lab.bound("a")
    await lab.annotate_node(node, {names.LOCK: f"{LONG_AGO},{lab.namespace},a"})
    await lab.create("b", mem=3000)
    await lab.waits("b", f"still locked for pod {lab.namespace}/a")
    assert (await lab.running("a"))["status"]["message"] == "main has 1000 MiB of n1-0"
    assert (await lab.running("b"))["status"]["message"] == "main has 3000 MiB of n1-0"


async def test_a_burst_of_different_limits_gives_each_its_own(lab):
    await lab.node(cards=2)
    sizes = range(101, 116)
    for size in sizes:
        await lab.create(f"p{size}", mem=size)
    for size in sizes:
        assert f"has {size} MiB" in (await lab.running(f"p{size}"))["status"]["message"]


async def test_pods_leave_a_stalled_node_for_another(lab):
    stuck = await lab.node("stuck", served=False)
    await lab.create("a", mem=8000)
    await lab.bound("a")
    other = await lab.node("other")
    pod = await lab.run("b", mem=1000, annotations={names.NODE_POLICY: "binpack"})
    assert pod["spec"]["nodeName"] == other
    await lab.shows("hami_operator_node_problem", 1, node=stuck, reason="NodeHandOverStalled")
    await lab.delete("a")
    await lab.shows("hami_operator_node_problem", 0, node=stuck)


@pytest.mark.parametrize(
    "lock",
    [
        LONG_AGO,
        f"{LONG_AGO},nowhere,nobody",
        "junk,nowhere,nobody",
        f"{LONG_AGO},default,a%b/c",
        f"{LONG_AGO},a/b,c",
    ],
)
async def test_an_abandoned_lock_is_taken(lab, lock):
    await lab.node(annotations={names.LOCK: lock})
    await lab.run("a", mem=1000)


async def test_a_lock_is_cleared_once_its_holder_has_ended_although_nobody_queues(lab):
    nodes = {}
    for name in ("starting", "deleted", "failed"):
        nodes[name] = await lab.node(name, served=False)
        await lab.create(name, gpu=1)
        assert (await lab.bound(name))["spec"]["nodeName"] == nodes[name]
    await lab.delete("deleted")
    await lab.set_phase("failed", "Failed")

    async def cleared():
        return not (await lab.lock(nodes["deleted"]) or await lab.lock(nodes["failed"]))

    await eventually(cleared, "the locks to be cleared")
    await locked_for(lab, nodes["starting"], "starting")


async def test_an_unreadable_lock_is_respected_and_named(lab):
    node = await lab.node(annotations={names.LOCK: "junk"})
    await lab.create("a", mem=1000)
    await lab.waits("a", "an unknown holder, 'junk'")
    await lab.annotate_node(node, {names.LOCK: None})
    await lab.running("a")


async def test_a_node_name_too_long_for_a_label_still_gets_pods(lab):
    node = await lab.node("n" * 70)
    pod = await lab.run("a", mem=1000)
    assert pod["metadata"]["annotations"][names.ASSIGNED_NODE] == node
    assert names.ASSIGNED_NODE not in pod["metadata"].get("labels", {})


async def test_a_stalled_node_is_noticed_before_anyone_is_evicted_or_bound_there(lab):
    stuck = await lab.node("stuck", served=False)
    await lab.create("a", mem=1000)
    await lab.bound("a")
    await lab.shows("hami_operator_node_problem", 1, node=stuck, reason="NodeHandOverStalled")
    await lab.delete("a")
    await lab.shows("hami_operator_node_problem", 0, node=stuck)
