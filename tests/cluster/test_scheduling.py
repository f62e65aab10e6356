"""A pod's path, through the real API server and kube-scheduler."""

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import container
from tests.lab import allocated, eventually


async def test_an_annotated_pod_gets_its_share_and_shows_in_the_metrics(lab):
    node = await lab.node()
    pod = await lab.run("a", annotations={"hami.io/gpu-memory": "8Gi", "hami.io/gpu-cores": "30%"})
    written = pod["metadata"]["annotations"]
    assert allocated(pod) == "n1-0,NVIDIA,8192,30:;"
    assert written[names.ASSIGNED_NODE] == pod["metadata"]["labels"][names.ASSIGNED_NODE] == node
    assert written[names.BIND_PHASE] == "success"
    assert written[names.BIND_TIME].isdigit()
    assert pod["status"]["message"] == "main has 8192 MiB of n1-0"
    assert await lab.lock(node) is None
    await lab.charged(node, 8192)
    await lab.shows("hami_vgpu_core_allocated_ratio", 30, node=node, pod="a", container_index="0")


async def test_a_lock_free_node_costs_one_write(lab):
    node = await lab.node(served=False, lock_free=True)
    before = await lab.api.get(path("nodes", name=node))
    created = await lab.create("a", mem=1000)
    since = created["metadata"]["resourceVersion"]
    async for event in lab.api.watch(path("pods", lab.namespace), since):
        first = event["object"]
        break
    assert (first["spec"]["nodeName"], allocated(first)) == (node, "n1-0,NVIDIA,1000,0:;")
    await lab.shows("hami_operator_holds", 0)
    assert await lab.get("a") == first
    assert await lab.api.get(path("nodes", name=node)) == before


async def test_byte_sizes_are_converted_and_never_zero(lab):
    await lab.node()
    for name, size, mebibytes in (("a", "1Gi", 1024), ("b", "500Mi", 500), ("c", "5k", 5000)):
        assert allocated(await lab.run(name, mem=size)) == f"n1-0,NVIDIA,{mebibytes},0:;"
    await lab.create("d", mem="15Gi")
    await lab.waits("d", "too few cards have 15360 MiB free")


async def test_a_limit_of_zero_means_unset(lab):
    await lab.node(cards=2)
    assert "16000,0:" in allocated(await lab.run("a", pct=0))
    pod = await lab.run("b", container(), init=[container("i", mem=0)])
    assert allocated(pod).endswith(",16000,0:;;")


async def test_impossible_pods_harm_no_one(lab):
    await lab.node(cards=2)
    await lab.node("n2", lab.cards("n2", memory=0))
    await lab.create("many", gpu=4, mem=1)
    await lab.create("huge", mem=999999)
    assert "counts physical cards" in await lab.waits("many", "fewer than 4 cards")
    await lab.waits("huge", "even an empty card lacks 999999 MiB")
    await lab.run("ordinary", mem=1000)
    await lab.shows("hami_operator_waiting_pods", 1, reason="CardTooSmall")
    assert "CardTooSmall" in await lab.event("huge", "FailedScheduling")


async def test_every_container_has_a_position_and_takes_a_slot(lab):
    await lab.node(cards=lab.cards(slots=2))
    members = (container("a"), container("b", mem=1000), container("c"), container("d", mem=2000))
    pod = await lab.run("two", *members, init=[container("i")])
    assert allocated(pod) == ";;n1-0,NVIDIA,1000,0:;;n1-0,NVIDIA,2000,0:;"
    assert pod["status"]["message"] == "b has 1000 MiB of n1-0; d has 2000 MiB of n1-0"
    await lab.create("third", mem=1)
    await lab.waits("third", "CardTimeSlicingExhausted")


async def test_a_sidecar_is_charged_beside_the_app_for_good(lab):
    node = await lab.node()
    await lab.run("a", container(mem=6000), init=[container("side", sidecar=True, mem=6000)])
    exited = {"name": "side", "image": "app", "imageID": "", "ready": False, "restartCount": 0}
    status = {"initContainerStatuses": [exited | {"state": {"terminated": {"exitCode": 0}}}]}
    await lab.api.patch(f"{lab.path('a')}/status", {"status": status})
    await lab.create("b", mem=6000)
    await lab.waits("b", "CardInsufficientMemory")
    await lab.charged(node, 12000)


async def test_an_init_container_alone_takes_the_lock_and_keeps_its_charge(lab):
    node = await lab.node(served=False)
    await lab.create("a", container(), init=[container("i", mem=9000)])
    await lab.bound("a")
    assert (await lab.lock(node)).endswith(f",{lab.namespace},a")
    await lab.set_phase("a", "Running")
    await lab.create("b", mem=9000)
    await lab.waits("b", "CardInsufficientMemory")


@pytest.mark.parametrize("end", ["Succeeded", "Failed", "deleted"])
async def test_a_share_returns_when_its_pod_ends(lab, end):
    await lab.node()
    await lab.run("a", gpu=1)
    await lab.create("b", mem=1000)
    await lab.waits("b", "CardInsufficientMemory")
    await (lab.delete("a") if end == "deleted" else lab.set_phase("a", end))
    await lab.running("b")


async def test_only_the_pods_that_now_fit_are_woken(lab):
    """The test plays kube-scheduler, which might otherwise retry before anyone is woken."""
    node = await lab.node(cards=lab.cards(memory=1000), lock_free=True, served=False)
    for name, size in (("a-large", 9000), ("b-first", 3000), ("c-second", 3000)):
        answer = await lab.filter(await lab.unattended(name, gpu=1, mem=size), node)
        assert not answer["NodeNames"]

    def woken(pod):
        return names.WAKE in pod["metadata"].get("annotations", {})

    before = await lab.metric("hami_operator_wakes_total")
    await lab.register(node, lab.cards(memory=4000))
    first = await lab.until("b-first", woken, "woken")
    assert (await lab.filter(first, node))["NodeNames"] == [node]
    assert await lab.bind(first, node) == ""
    assert await lab.metric("hami_operator_wakes_total") == before + 1
    assert not any(woken(pod) for pod in (await lab.get("a-large"), await lab.get("c-second")))


async def test_bind_is_the_authority_and_a_bound_pod_never_changes(lab):
    one, two = await lab.node("n1"), await lab.node("n2")
    pod = await lab.unattended("a", gpu=1, mem=5000)
    assert (await lab.filter(pod, one))["NodeNames"] == [one]
    await lab.charged(one, 5000)
    assert await lab.bind(pod, two) == ""
    running = await lab.running("a")
    assert (running["spec"]["nodeName"], allocated(running)) == (two, "n2-0,NVIDIA,5000,0:;")
    assert (await lab.filter(pod, one, two))["NodeNames"] == [two]
    assert (await lab.filter(pod, one))["Error"]
    assert await lab.bind(pod, two) == ""
    assert "already bound" in await lab.bind(pod, one)
    assert allocated(await lab.get("a")) == allocated(running)
    await lab.charged(one, 0)
    await lab.charged(two, 5000)


async def test_a_hold_is_replaced_by_a_repeat_and_expires_unused(lab):
    node = await lab.node()
    pod = await lab.unattended("a", gpu=1, mem=10000)
    for _ in range(3):
        assert (await lab.filter(pod, node))["NodeNames"] == [node]
    await lab.create("b", mem=10000)
    assert allocated(await lab.running("b")) == "n1-0,NVIDIA,10000,0:;"
    assert "CardInsufficientMemory" in await lab.bind(pod, node)
    await lab.charged(node, 10000)


async def test_a_pod_that_changed_since_filter_is_still_bound(lab):
    node = await lab.node(lock_free=True)
    pod = await lab.unattended("a", gpu=1, mem=1000)
    await lab.filter(pod, node)
    await lab.api.patch(lab.path("a"), {"metadata": {"labels": {"changed": "yes"}}})
    assert await lab.bind(pod, node) == ""


async def test_a_hold_on_a_card_that_failed_moves_before_binding(lab):
    node = await lab.node(cards=2)
    pod = await lab.unattended("a", gpu=1, mem=1000)
    await lab.filter(pod, node)
    first, second = lab.cards(count=2)
    await lab.register(node, [first._replace(healthy=False), second])
    await lab.shows("hami_operator_card_available", 1, node=node)
    assert await lab.bind(pod, node) == ""
    assert allocated(await lab.get("a")) == "n1-1,NVIDIA,1000,0:;"


async def test_replicas_created_together_do_not_overfill(lab):
    node = await lab.node(cards=lab.cards(memory=24000))
    await lab.workload("Deployment", "web", 3, mem=12000)
    await lab.count("web", running=2, waiting=1)
    await lab.charged(node, 24000)


async def test_preferred_affinity_beats_packing(lab):
    one, two = await lab.node("n1"), await lab.node("n2")
    await lab.run("filler", mem=8000, spec={"nodeSelector": {"kubernetes.io/hostname": two}})
    binpack = {names.NODE_POLICY: "binpack"}
    assert (await lab.run("plain", mem=1000, annotations=binpack))["spec"]["nodeName"] == two
    term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [one]}
    wish = [{"weight": 100, "preference": {"matchExpressions": [term]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}}
    pod = await lab.run("picky", mem=1000, annotations=binpack, spec={"affinity": affinity})
    assert (pod["spec"]["nodeName"], allocated(pod)) == (one, "n1-0,NVIDIA,1000,0:;")
    await lab.charged(two, 9000)


async def test_soft_spreading_beats_packing(lab):
    await lab.node("n1"), await lab.node("n2")
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    await lab.workload(
        "Deployment", "web", 4, mem=1000, spec={"topologySpreadConstraints": [spread]}
    )
    await lab.count("web", running=4)
    for short in ("n1", "n2"):
        await lab.charged(lab.node_name(short), 2000)


async def test_card_lists_match_by_part_or_whole_word_and_a_ban_wins(lab):
    await lab.node("big", lab.cards("big", model="NVIDIA A100-SXM4-40GB"))
    await lab.create("exact", mem=1, annotations={NVIDIA.use_models: "A10"})
    await lab.waits("exact", "CardTypeMismatch")
    await lab.run("part", mem=1, annotations={NVIDIA.use_models: "a100", NVIDIA.use_uuids: " "})
    await lab.create(
        "both", mem=1, annotations={NVIDIA.use_uuids: "big-0", NVIDIA.ban_uuids: "big-0"}
    )
    await lab.waits("both", "CardUuidMismatch")
    await lab.node("small")
    assert allocated(await lab.running("exact")).startswith("small-0,")


async def test_a_pod_without_gpus_that_names_our_scheduler_is_placed(lab):
    node = await lab.node(cards=0)
    pod = await lab.run("a", cpu=1, spec={"schedulerName": names.SCHEDULER})
    assert pod["spec"]["nodeName"] == node
    assert NVIDIA.allocated not in pod["metadata"].get("annotations", {})


async def test_a_restarted_operator_rebuilds_its_books_and_its_waiting_list(lab):
    node = await lab.node()
    await lab.run("a", mem=12000)
    await lab.create("b", mem=12000)
    await lab.waits("b", "CardInsufficientMemory")
    await lab.sandbox.restart_operator()
    assert await lab.metric("hami_gpu_memory_allocated_bytes", node=node) == 12000 * 2**20
    await eventually(lambda: lab.metric("hami_operator_waiting_pods"))
    await lab.delete("a")
    await lab.running("b")


@pytest.mark.parametrize("change", ["joins", "is uncordoned"])
async def test_a_pod_that_no_node_admitted_starts_when_one_does(lab, change):
    """kube-scheduler refuses it without asking us, and before 1.32 overlooks the node for it."""
    await lab.node("other", labels={"pool": "a"})
    if change == "is uncordoned":
        node = await lab.node(labels={"pool": "b"}, spec={"unschedulable": True})
    await lab.create("a", mem=1000, spec={"nodeSelector": {"pool": "b"}})
    await lab.waits("a", "nodes are available")
    if change == "joins":
        await lab.node(labels={"pool": "b"})
    else:
        await lab.api.patch(path("nodes", name=node), {"spec": {"unschedulable": False}})
    await lab.running("a")


async def test_a_few_gpu_nodes_among_many_plain_ones_are_all_considered(lab):
    for number in range(300):
        await lab.node(f"plain{number}", cards=0, served=False)
    for short in ("n1", "n2", "n3"):
        await lab.node(short, lock_free=True)
    refusals = await lab.metric("hami_operator_decision_seconds_count", result="refused")
    await lab.workload("Deployment", "web", 8, mem=1000, annotations={names.NODE_POLICY: "binpack"})
    assert len({pod["spec"]["nodeName"] for pod in await lab.count("web", running=8)}) == 1
    assert await lab.metric("hami_operator_decision_seconds_count", result="refused") == refusals
