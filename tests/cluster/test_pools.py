"""Our nodes beside nodes that something else serves."""

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.vendors.nvidia import NVIDIA
from tests.cluster.priorities import ranked, staying
from tests.lab import eventually

THEIRS = {"nodeSelector": {"pool": "theirs"}}


async def foreign(lab, gpus):
    """A node under NVIDIA's own plugin."""
    node = await lab.node("theirs", cards=0, labels={"pool": "theirs"}, served=False)
    await lab.api.patch(
        path("nodes", name=node), {"metadata": {"annotations": {NVIDIA.register: None}}}
    )
    await lab.advertise(node, gpus)
    return node


async def test_whole_gpu_pods_run_under_nvidias_plugin_and_nothing_objects(lab):
    await lab.node()
    await lab.create("early", gpu=2, spec=THEIRS)
    node = await foreign(lab, 3)
    pod = await lab.bound("early")
    assert pod["spec"]["nodeName"] == node
    assert NVIDIA.allocated not in pod["metadata"].get("annotations", {})
    assert "annotations" not in (await lab.api.get(path("nodes", name=node)))["metadata"]
    await lab.create("share", mem=1000, spec=THEIRS)
    await lab.waits("share", "NodeUnregistered")
    await lab.create("second", gpu=2)
    await lab.waits("second", "NodeGpusTaken")
    for series in ("hami_operator_node_problem", "hami_operator_unaccounted_pod"):
        assert await lab.metric(series, node=node) == 0
    await lab.delete("early")
    await lab.bound("second")
    warnings = "source=hami-operator,type=Warning"
    assert not await lab.api.items(path("events", lab.namespace), fieldSelector=warnings)


async def test_a_whole_gpu_pod_without_a_selector_takes_either_pool(lab):
    ours, theirs = await lab.node(), await foreign(lab, 1)
    for name, node in (("a", ours), ("b", theirs)):
        await lab.create(name, gpu=1)
        assert (await lab.bound(name))["spec"]["nodeName"] == node


async def test_groups_and_priorities_hold_under_nvidias_plugin(lab):
    await foreign(lab, 3)
    for name in ("low-a", "low-b"):
        await lab.create(name, gpu=1)
        await lab.bound(name)
    member = {"labels": {names.GROUP_LABEL: "g"}, "annotations": {names.GROUP_MINIMUM: "2"}}
    for name in "ab":
        await lab.create(name, gpu=1, spec=await ranked(lab, 100), **member)
    await lab.waits("a", "WaitingForVictims")

    async def gone():
        return {"low-a", "low-b"} - await staying(lab)

    (victim,) = await eventually(gone, "an eviction")
    await lab.delete(victim)
    await lab.bound("a"), await lab.bound("b")


async def test_a_pod_that_can_run_only_under_nvidias_plugin_is_left_as_it_is(lab):
    await lab.node()
    node = await foreign(lab, 4)
    await lab.create("seen", gpu=1, spec=THEIRS | {"schedulerName": names.SCHEDULER})
    await lab.bound("seen")
    await lab.quota("none", 0)
    for name, spec in (("selects", THEIRS), ("names", {"nodeName": node})):
        body = lab.body(name, gpu=1, spec=spec)
        body["spec"]["containers"][0]["securityContext"] = {"privileged": True}
        created = await lab.api.post(path("pods", lab.namespace), body)
        assert created["spec"]["schedulerName"] == "default-scheduler"
        assert (await lab.bound(name))["spec"]["nodeName"] == node


@pytest.mark.parametrize(("devices", "lock_free"), [(2, True), (8, False)])
async def test_a_node_whose_plugin_is_displaced_takes_no_pods_and_says_why(lab, devices, lock_free):
    node = await lab.node(cards=2, lock_free=lock_free)
    await lab.advertise(node, devices)
    await lab.shows("hami_operator_node_problem", 1, node=node)
    await lab.create("a", mem=1000)
    await lab.waits("a", "NodeDevicePluginDisplaced")
    await lab.advertise(node, 20)
    await lab.running("a")


async def test_a_node_that_also_publishes_its_gpus_through_dra_takes_no_pods(lab):
    slices = path("resourceslices", group="resource.k8s.io/v1")
    if not await lab.api.find("/apis/resource.k8s.io/v1"):
        pytest.skip("this version of Kubernetes has no DRA by default")
    node = await lab.node()

    async def publish(name, driver):
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": [{"name": "gpu-0"}]}
        await lab.api.post(slices, {"metadata": {"name": name}, "spec": spec})

    await publish(f"{node}-net", "net.example.com")
    await lab.run("a", mem=1000)
    await publish(node, NVIDIA.dra_driver)
    await lab.shows("hami_operator_node_problem", 1, node=node)
    await lab.create("b", mem=1000)
    await lab.waits("b", "NodeGpusAlsoInDra")
    await lab.api.delete(f"{slices}/{node}")
    await lab.running("b")


async def test_a_quota_on_cards_counts_those_under_nvidias_plugin(lab):
    await foreign(lab, 3)
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpu": "1"}}}
    await lab.api.post(path("resourcequotas", lab.namespace), quota)
    await lab.shows("hami_operator_quota_limit", 1, namespace=lab.namespace)
    await lab.create("first", gpu=1, spec=THEIRS)
    await lab.bound("first")
    await lab.create("second", gpu=1, spec=THEIRS)
    await lab.waits("second", "GPU count in ResourceQuota q")
    await lab.delete("first")
    await lab.bound("second")
