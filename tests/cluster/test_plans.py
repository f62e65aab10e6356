"""Plans that the real kube-scheduler has to accept."""

import pytest

from tests.bodies import apart, together
from tests.cluster.full import evicting, fill, group, pinned, settled
from tests.cluster.priorities import ranked, staying
from tests.lab import MINOR

ZONE = "topology.kubernetes.io/zone"
TAINT = {"taints": [{"key": "example.com/reserved", "effect": "NoSchedule"}]}


async def test_a_group_that_stays_apart_evicts_one_pod_on_each_node(lab):
    await fill(lab, nodes=4, cards=4)
    spec = await ranked(lab, 100, **apart(app="train"))
    async with evicting(lab, 4):
        await lab.workload("Job", "train", 4, gpu=1, spec=spec, **group("train", 4))
        await lab.count("train", running=4)


async def test_a_group_with_too_few_nodes_to_stay_apart_evicts_nobody(lab):
    await fill(lab, nodes=2, cards=4)
    spec = await ranked(lab, 100, **apart(app="train"), tolerations=[{"operator": "Exists"}])
    async with evicting(lab, 0):
        await lab.workload("Job", "train", 3, gpu=1, spec=spec, **group("train", 3))
        await lab.shows("hami_operator_waiting_pods", 3, reason="GroupDoesNotFit")
    async with evicting(lab, 2):
        await lab.node("n2", lock_free=True, spec=TAINT)
        await lab.count("train", running=3)


async def test_replicas_that_stay_apart_evict_one_pod_each(lab):
    await fill(lab, nodes=4, cards=4)
    spec = await ranked(lab, 100, **apart(app="web"))
    async with evicting(lab, 4):
        await lab.workload("Deployment", "web", 4, gpu=1, spec=spec)
        await lab.count("web", running=4)


async def test_preemptors_that_want_the_same_cpus_evict_for_one_of_them(lab):
    await fill(lab, nodes=1, cards=8, cpu="32")
    async with evicting(lab, 1):
        await lab.workload("Job", "high", 8, gpu=1, cpu=20, spec=await ranked(lab, 100))
        await lab.count("high", running=1, waiting=7)


async def test_a_group_evicts_only_where_its_extended_resource_is(lab):
    for number in range(8):
        fabric = {"fabric": 1} if number in (3, 6) else {}
        node = await lab.node(f"n{number}", cards=2, lock_free=True, offers=fabric)
        await lab.create(f"low-{number}", mem=1000, labels={"app": "low"}, spec=pinned(node))
    await lab.count("low", running=8)
    spec = await ranked(lab, 100)
    async with evicting(lab, 2) as victims:
        await lab.workload("Job", "train", 2, gpu=2, fabric=1, spec=spec, **group("train", 2))
        await lab.count("train", running=2)
    assert victims == {"low-3", "low-6"}


@pytest.mark.parametrize("zones", ["xyy", "yyx"])
async def test_a_group_that_keeps_to_one_zone_takes_the_zone_that_holds_it(lab, zones):
    for number, zone in enumerate(zones):
        await lab.node(f"{number}{zone}", cards=2, lock_free=True, labels={ZONE: zone})
    failures = await lab.metric("hami_operator_bind_seconds_count", result="failed")
    spec = together(ZONE, app="train")
    await lab.workload("Job", "train", 3, gpu=1, spec=spec, **group("train", 3))
    assert {pod["spec"]["nodeName"][-1] for pod in await lab.count("train", running=3)} == {"y"}
    assert await lab.metric("hami_operator_bind_seconds_count", result="failed") == failures


async def test_room_is_not_kept_for_replicas_that_may_not_use_it(lab):
    wide = await lab.node("wide", cards=2, lock_free=True)
    narrow = await lab.node("narrow", lock_free=True)
    for name, node in (("first", narrow), ("second", wide), ("third", wide)):
        await lab.run(name, gpu=1, spec=await ranked(lab, 100, **pinned(node)))
    spec = await ranked(lab, 100, **apart(app="web"))
    await lab.workload("Deployment", "web", 12, gpu=1, spec=spec)
    await lab.count("web", running=0, waiting=12)
    await lab.delete("first"), await lab.delete("second")
    await lab.count("web", running=2, waiting=10)
    await lab.create("low", gpu=1)
    await lab.refused("low")
    async with evicting(lab, 0):
        await lab.delete("third")
        await lab.running("low")


@pytest.mark.skipif(MINOR < 33, reason="Kubernetes resizes pods from 1.33 on")
async def test_a_resize_that_the_kubelet_finds_infeasible_takes_no_room_from_a_group(lab):
    await lab.node(cards=3, cpu="4", lock_free=True)
    pod = await lab.run("resized", cpu=1)
    actual = pod["spec"]["containers"][0]["resources"]
    granted = {"resources": actual, "allocatedResources": actual["requests"]}

    async def report(**status):
        await lab.api.patch(f"{lab.path('resized')}/status", {"status": status}, "strategic-merge")

    await report(containerStatuses=[pod["status"]["containerStatuses"][0] | granted])
    wanted = {"name": "main", "resources": {side: {"cpu": "100"} for side in actual}}
    await lab.api.patch(
        f"{lab.path('resized')}/resize", {"spec": {"containers": [wanted]}}, "strategic-merge"
    )
    await report(
        conditions=[{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
    )
    await lab.run("single", gpu=1, cpu=1)
    await lab.workload("Job", "pair", 2, gpu=1, cpu=1, **group("pair", 2))
    await lab.count("pair", running=2)


@pytest.mark.parametrize("shunned", ["n1", "n2"])
async def test_a_node_that_prefers_no_pods_is_taken_last(lab, shunned):
    taint = {"taints": [{"key": "example.com/draining", "effect": "PreferNoSchedule"}]}
    for short in ("n1", "n2"):
        await lab.node(short, lock_free=True, spec=taint if short == shunned else {})
    assert (await lab.run("first", gpu=1))["spec"]["nodeName"] != lab.node_name(shunned)
    assert (await lab.run("second", gpu=1))["spec"]["nodeName"] == lab.node_name(shunned)


async def test_a_second_job_with_the_same_group_label_waits_whole(lab):
    await lab.node(cards=4, lock_free=True)
    await lab.workload("Job", "monday", 3, gpu=1, **group("nightly", 3))
    monday = await lab.count("monday", running=3)
    await lab.workload("Job", "tuesday", 3, gpu=1, **group("nightly", 3))
    await lab.answered(3, "tuesday")
    await settled(lab)
    assert await staying(lab, "tuesday") == set()
    for pod in monday:
        await lab.set_phase(pod["metadata"]["name"], "Succeeded")
    await lab.count("tuesday", running=3)


async def test_a_group_may_span_controllers(lab):
    await lab.node(cards=3, lock_free=True)
    await lab.workload("Job", "workers", 2, gpu=1, **group("train", 3))
    await lab.count("workers", running=0, waiting=2)
    await lab.workload("Job", "chief", 1, gpu=1, **group("train", 3))
    await lab.count("workers", running=2), await lab.count("chief", running=1)


async def test_a_group_over_its_quota_is_told_of_the_quota(lab):
    await lab.node(cards=4, lock_free=True)
    await lab.quota("team", 2 * 16000)
    await lab.workload("Job", "train", 3, gpu=1, **group("train", 3))
    await lab.count("train", running=0, waiting=3)
    for pod in await lab.pods("train"):
        message = await lab.waits(pod["metadata"]["name"], "ResourceQuotaNotFit")
        assert "ResourceQuota team" in message
    await lab.quota("team", 3 * 16000)
    await lab.count("train", running=3)


async def test_workers_that_seek_their_launcher_start_on_a_quiet_cluster(lab):
    await lab.node(cards=2)
    group = {"scheduling.x-k8s.io/pod-group": "mpi"}
    minimum = {"hami.io/pod-group-min": "3"}
    launcher = {
        "labelSelector": {"matchLabels": {"role": "launcher"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    seeking = {
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [launcher]}}
    }
    for name in ("a", "b"):
        await lab.create(
            name, gpu=1, labels=group | {"app": "mpi"}, annotations=minimum, spec=seeking
        )
        await lab.waits(name, "didn't match pod affinity rules")
    await lab.create(
        "launcher", cpu=1, labels=group | {"app": "mpi", "role": "launcher"}, annotations=minimum
    )
    await lab.count("mpi", running=3)


async def test_a_preemptors_node_stays_nominated_while_its_cpu_victims_leave(lab):
    node = await lab.node(cpu="4")
    for name in ("a", "b"):
        await lab.run(name, cpu=2, annotations={"sandbox.hami.io/stop-seconds": "600"})
    await lab.create("high", gpu=1, cpu=4, spec=await ranked(lab, 100))
    await lab.until("a", lambda pod: "deletionTimestamp" in pod["metadata"], "evicted")
    await lab.delete("a")
    await lab.until("b", lambda pod: "deletionTimestamp" in pod["metadata"], "evicted")
    await lab.until("high", lambda pod: pod["status"].get("nominatedNodeName") == node, "nominated")
    await lab.delete("b")
    await lab.running("high")
